"""Writing at every step: an episodic memory of the visit under way."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from epl2rl.maths.jit import Array
from epl2rl.nets.dense import Dense
from epl2rl.nets.memory_policy import HIT, Held, MemoryPolicy, Recollection, Sight, with_rows

AGES = 256  # that can be told apart
AGE_PACE = 10  # by which the preference for each age learns faster than other weights
LESIONS = ("no-read", "shuffle-values")


class StepAttention(nn.Module):
    """Each step's features are its key, and through `value` its value."""

    def __init__(self, inputs: int, width: int, hidden: int) -> None:
        super().__init__()
        self.features = Dense(inputs, width, deviation=0.3, bias_deviation=0.3)
        self.query = nn.Parameter(0.1 * torch.randn(width, width) / width)
        self.value = nn.Parameter(torch.randn(width, hidden) / width**0.5)
        self.by_age = nn.Parameter(torch.zeros(AGES))

    def forward(self, now: Tensor, past: Tensor, age: Tensor) -> Tensor:
        """[B, T, hidden] from features [B, T, F] and [B, N, F]. An `age` [B, T, N] of 0 is no
        entry, and with no entries the result is zeros."""
        preference = functional.pad(AGE_PACE * self.by_age, (1, 0), value=-1e9)
        bias = preference.index_select(0, age.clamp(max=AGES).flatten()).view(age.shape)
        weights = torch.baddbmm(bias, now @ self.query, past.transpose(1, 2)).softmax(-1)
        blend = functional.layer_norm(weights @ past @ self.value, self.value.shape[1:])
        return blend * age.any(-1, keepdim=True)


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
        self._features = np.zeros((lanes, capacity, width), np.float32)
        hidden = attention.value.shape[1]
        super().__init__(None, "gate", (lanes, 1, 0), hidden, every_step=True)

    def begin(self) -> None:
        super().begin()
        if self._attention.training:
            self._encode_again()
            age = self._ages(self.length)
            self._before = self.inputs[:, : age.shape[1]].copy(), age
            self._seen: list[Array] = []
            self._starting: list[Array] = []

    @torch.no_grad()
    def _encode_again(self) -> None:
        used = np.s_[:, : self.length.max()]
        if self.length.any():
            self._features[used] = self._encode(self.inputs[used]).numpy(force=True)

    def read(self, sight: Sight, t: int) -> None:
        lanes = sight.lanes
        self.held, features = self._recall(sight)
        self.length[sight.starting] = 0
        slots = self.length[lanes] % self.inputs.shape[1]
        self.inputs[lanes, slots] = sight.inputs[lanes]
        self._features[lanes, slots] = features
        self.length[lanes] += 1
        if self._attention.training:
            self._seen.append(sight.inputs)
            self._starting.append(self.length == 1)

    def preview(self, sight: Sight) -> Held:
        return self._recall(sight)[0]

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._attention.query.device)

    def _encode(self, inputs: Array) -> Tensor:
        return self._attention.features(self._tensor(inputs))

    def _ages(self, length: Array) -> Array:
        """[B, N] of the ring's first slots at the next step; 0 where they are empty."""
        capacity = self.inputs.shape[1]
        slots = np.arange(min(max(length.max(), 1), capacity))
        return ((length[:, None] - 1 - slots) % capacity + 1) * (slots < length[:, None])

    @torch.no_grad()
    def _recall(self, sight: Sight) -> tuple[Held, Array]:
        lanes, length = sight.lanes, self.length.copy()
        length[sight.starting] = 0
        if self.lesion == "no-read" or (self.lesion and len(length) == 1):  # with no other lane's
            length[:] = 0
        age = self._ages(length[lanes])
        past = self._features[:, : age.shape[1]]
        if self.lesion == "shuffle-values":
            past = np.roll(past, 1, 0)
        now = self._encode(sight.inputs[lanes])
        past = past if len(lanes) == len(past) else past[lanes]
        value = self._attention(now[:, None], self._tensor(past), self._tensor(age[:, None]))
        context = np.zeros((len(lanes), self.held.context.shape[1]), np.float32)
        context[:, HIT] = age.any(1)
        held = Held(
            context=with_rows(self.held.context, lanes, context),
            recalled=with_rows(self.held.recalled, lanes, value.numpy(force=True)),
        )
        return held, now.numpy(force=True)

    def recollect(self, steps: int, lanes: Array, afresh: bool) -> Recollection:
        before, age_before = (part[lanes] for part in self._before)
        visit = np.cumsum(self._starting, 0).T[lanes]  # [B, T]; 0 is the one that was under way
        t = np.arange(steps)
        is_kept = (visit == 0)[:, :, None] & (age_before > 0)[:, None]
        older = (age_before[:, None] + t[:, None]) * is_kept
        newer = np.maximum(t[:, None] - t, 0) * (visit[:, :, None] == visit[:, None])
        age = np.concatenate([older, newer], 2)
        age[age > self.inputs.shape[1]] = 0
        seen = np.array(self._seen).swapaxes(0, 1)[lanes]
        features = self._encode(np.concatenate([before, seen], 1))
        value = self._attention(features[:, -steps:], features, self._tensor(age))
        return Recollection(value.transpose(0, 1), None)
