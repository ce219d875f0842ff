"""Writing at every step: an episodic memory of the visit under way."""

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.either import ABSENT
from epl2rl.maths.jit import Array, kernel
from epl2rl.nets.dense import dense
from epl2rl.nets.memory_policy import HIT, Held, MemoryPolicy, Recollection, Sight, with_rows
from epl2rl.nets.step_attention import StepAttention

LESIONS = ("no-read", "shuffle-values")


class WithinVisit(MemoryPolicy):
    """Each step reads the `capacity` steps before it in its visit, and is then written.

    Inputs are what is kept, so that keys and values follow the weights.
    """

    saved = ("held", "inputs", "length")
    lesion: str | None = None

    def __init__(self, attention: StepAttention, lanes: int, capacity: int) -> None:
        inputs, width = attention.features.weight.shape
        self.module = self._attention = attention
        self.inputs = np.zeros((lanes, capacity, inputs - 1), np.float32)  # a ring
        self.length = np.zeros(lanes, np.int64)
        self._capacity = capacity
        self._features = np.zeros((lanes, capacity, width), np.float32)
        self._rarity = np.zeros((lanes, capacity), np.float32)
        hidden = attention.value.shape[1]
        super().__init__(None, "gate", (lanes, 1, 0), hidden, every_step=True)

    def begin(self) -> None:
        super().begin()
        attention = self._attention
        self._attending = attention.on_arrays()
        self._preference = self._attending.preference(np.arange(self._capacity + 1))
        self._weight = attention.features.weight.numpy(force=True)
        self._usual = attention.usual()
        if not attention.training:
            return
        used = self._used(self.length)
        self._features[:, :used] = self._encode(self.inputs[:, :used])
        self._rarity[:, :used] = self._usual.rarity(self.inputs[:, :used])
        in_order = (self.length[:, None] - used + np.arange(used)) % self._capacity
        self._seen = [self.inputs[np.arange(len(in_order))[:, None], in_order]]
        self._ages: list[Array] = []  # of each lane's visit, as each step read

    def refresh(self) -> None:
        rows = np.concatenate(self._seen[1:], 1).reshape(-1, self.inputs.shape[2])
        self._attention.observe(self._tensor(rows))

    def read(self, sight: Sight, t: int) -> None:
        lanes = sight.lanes
        self.held, features = self._recall(sight)
        self.length[sight.starting] = 0
        if self._attention.training:
            self._seen.append(sight.inputs[:, None])
            self._ages.append(self.length.copy())
        entry = lanes, self.length[lanes] % self._capacity
        self.inputs[entry] = inputs = sight.inputs[lanes]
        self._features[entry] = features
        self._rarity[entry] = self._usual.rarity(inputs)
        self.length[lanes] += 1

    def preview(self, sight: Sight) -> Held:
        return self._recall(sight)[0]

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._attention.query.device)

    def _encode(self, inputs: Array) -> Array:
        rows = np.ascontiguousarray(inputs.reshape(-1, inputs.shape[-1]))
        return dense(rows, self._weight)[0].reshape(*inputs.shape[:-1], -1)

    def _used(self, length: Array) -> int:
        """How many of the ring's first slots hold an entry in some lane."""
        return min(max(int(length.max()), 1), self._capacity)

    def _recall(self, sight: Sight) -> tuple[Held, Array]:
        lanes, length = sight.lanes, self.length.copy()
        length[sight.starting] = 0
        if self.lesion == "no-read" or (self.lesion and len(length) == 1):  # with no other lane's
            length[:] = 0
        rows = slice(None) if len(lanes) == len(length) else lanes
        if self.lesion == "shuffle-values":
            rows = lanes - 1
        length = length[lanes]
        used = self._used(length)
        now = self._encode(sight.inputs[lanes])
        value = self._attending.blend(
            now=now[:, None],
            past=self._features[rows, :used],
            rarity=self._rarity[rows, :used],
            by_age=_by_age(self._preference, length, used)[:, None],
            absent=ABSENT * (np.arange(used) >= length[:, None, None]),
        )
        context = np.zeros((len(lanes), self.held.context.shape[1]), np.float32)
        context[:, HIT] = length > 0
        held = Held(
            context=with_rows(self.held.context, lanes, context),
            recalled=with_rows(self.held.recalled, lanes, value[:, 0] * context[:, HIT, None]),
        )
        return held, now

    def recollect(self, steps: int, lanes: Array, afresh: bool) -> Recollection:
        """The entries are put in the order in which they were written, so that ages are alike in
        all lanes."""
        if len(self._seen) > 2:
            self._seen[1:] = [np.concatenate(self._seen[1:], 1)]
        seen = np.concatenate([part[lanes] for part in self._seen], 1)
        order = np.arange(seen.shape[1], dtype=np.int32)
        age = order[-steps:, None] - order  # [T, N]
        oldest = np.array(self._ages, np.int32).T[lanes].clip(max=self._capacity)  # [B, T]
        absent = (age < 1) | (age > oldest[..., None])
        attending = self._attention.on_tensors()
        features = self._attention.features(self._tensor(seen))
        by_age = attending.preference(self._tensor(np.arange(1 - steps, len(order))))
        value = attending.blend(
            now=features[:, -steps:],
            past=features,
            rarity=self._tensor(self._usual.rarity(seen)),
            by_age=by_age.unfold(0, len(order), 1).flip(1),  # of `age`, with a quick gradient
            absent=self._tensor(ABSENT * absent),
        )
        return Recollection((value * self._tensor(oldest[..., None] > 0)).transpose(0, 1), None)


@kernel
def _by_age(preference: Array, length: Array, used: int) -> Array:
    """The preference for each of a ring's first slots at the next step, [B, used]."""
    capacity = len(preference) - 1
    bias = np.zeros((len(length), used), np.float32)
    for b in range(len(length)):
        following = length[b] % capacity
        for slot in range(min(length[b], used)):
            age = following - slot
            bias[b, slot] = preference[age if age > 0 else age + capacity]
    return bias
