"""Memory without a cue: the agent keys each visit by what it has seen in it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.either import ABSENT, Either
from epl2rl.maths.jit import Array
from epl2rl.memory import DND, Neighbours
from epl2rl.memory.kernels import gather
from epl2rl.memory.lesions import Probe
from epl2rl.nets.memory_policy import Held, MemoryPolicy, Recollection, Sight, WriteRule
from epl2rl.nets.task_keys import Keying, TaskKeys, contrastive_loss, key_of

TO_LENGTH_1 = np.float32(2**0.5)  # from that of a key in the index


class Nearest(NamedTuple):
    """Each query's nearest entries, [..., K, ...]."""

    keys: Either
    values: Either
    absent: Either


class Glance(NamedTuple):
    """One step of every lane, kept for learning."""

    observation: Array
    starting: Array  # [B] flags


class Recognising(MemoryPolicy):
    """A read blends the nearest entries and nothing. Its strength is the entries' share.

    Unless it reads at `every_step`, it has only a visit's first observation to go by.
    """

    saved = (*MemoryPolicy.saved, "evidence")
    dictionary: DND

    def __init__(
        self, dictionary: DND, keys: TaskKeys, every_step: bool, rule: WriteRule | None
    ) -> None:
        lanes, _, hidden = dictionary.values.shape
        self.module = self._keys = keys
        self.evidence = np.zeros((lanes, dictionary.key_width + 1), np.float32)  # of each visit
        self._reads_on = every_step
        super().__init__(dictionary, "gate", (lanes, 1, 0), hidden, rule, every_step=True)

    def begin(self) -> None:
        super().begin()
        self._keying = self._keys.on_arrays()
        self._evidence_before = self.evidence.copy()
        self._glances: list[Glance] = []
        self._read: list[Nearest] = []
        self._stacked: tuple[Glance, Nearest | None] | None = None

    def refresh(self) -> None:
        """What a write would take for the same task must count as a match. Left free, the
        threshold can rise past every cosine, as a way to turn all reads down."""
        with torch.no_grad():
            self._keys.threshold.clamp_(max=1 - (self.dictionary.config.replace_radius or 0))

    def read(self, sight: Sight, t: int) -> None:
        self.evidence = self._evidence_after(sight)
        self.held = self._recall(self.evidence, sight, counted=True)
        if self._keys.training:
            starting = np.zeros(len(self.evidence), bool)
            starting[sight.starting] = True
            self._glances.append(Glance(self._observation(sight), starting))

    def preview(self, sight: Sight) -> Held:
        return self._recall(self._evidence_after(sight), sight, counted=False)

    def write(self, lanes: Array, cue: Array, hidden: Array, stored: Array) -> Array:
        return super().write(lanes, key_of(self.evidence)[:, None], hidden, stored)

    def _observation(self, sight: Sight) -> Array:
        return sight.inputs[:, : len(self._keying.projection)]

    def _evidence_after(self, sight: Sight) -> Array:
        evidence = self.evidence.copy()
        evidence[sight.starting] = 0
        rows = slice(None) if len(sight.lanes) == len(evidence) else sight.lanes
        evidence[rows] += self._keying.evidence(self._observation(sight)[rows])
        return evidence

    def _recall(self, evidence: Array, sight: Sight, counted: bool) -> Held:
        lanes = sight.lanes if self._reads_on else sight.starting
        if not lanes.size:
            return self.held
        cues = key_of(evidence if len(lanes) == len(evidence) else evidence[lanes])
        if isinstance(self.memory, Probe):
            value, found = self.memory.recall(cues, lanes, reader=self._recognise)
        else:
            kept = counted and self._reads_on and self._keys.training
            value, found = self._recognise(cues, lanes, kept)
        if counted:
            hit = found.slots[:, 0] >= 0
            self.dictionary.eviction.read(lanes[hit], found.slots[hit, 0])
        return self._holding(lanes, value, found, counted)

    def _recognise(self, cues: Array, lanes: Array, kept: bool = False) -> tuple[Array, Neighbours]:
        """The blend, and as the one neighbour the nearest entry, if it is a match."""
        found = self.dictionary.search(cues, lanes, touch=False)
        nearest = Nearest(
            keys=TO_LENGTH_1 * gather(self.dictionary.index.keys, lanes, found.slots),
            values=gather(self.dictionary.values, lanes, found.slots),
            absent=np.where(found.slots < 0, ABSENT, np.float32(0)),
        )
        if kept:
            self._read.append(nearest)
        value, share = self._blend(self._keying, cues, nearest)
        slots = np.where(share[:, None] > 0.5, found.slots[:, :1], -1)
        return value, Neighbours(slots, found.distance, share)

    def _blend(self, keying: Keying, query: Either, nearest: Nearest) -> tuple[Either, Either]:
        temperature = self.dictionary.config.temperature
        weights = keying.weights(query, nearest.keys, nearest.absent, temperature)
        return (weights[..., None, :] @ nearest.values)[..., 0, :], weights.sum(-1)

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._keys.threshold.device)

    def recollect(self, steps: int, lanes: Array, afresh: bool) -> Recollection:
        if self._stacked is None:
            read = Nearest._make(map(np.array, zip(*self._read))) if self._read else None
            self._stacked = Glance._make(map(np.array, zip(*self._glances))), read
        glances, read = self._stacked
        keying = self._keys.on_tensors()
        evidence = keying.evidence(self._tensor(glances.observation.take(lanes, 1)))
        visit = glances.starting[:, lanes].cumsum(0)  # 0 is the one that was under way
        loss = self._contrast(evidence, visit)
        if read is None:  # what is held stays as it was read, and only that loss trains
            return Recollection(None, loss)
        earlier = np.tri(steps, dtype=bool) & (visit.T[:, :, None] == visit.T[:, None])
        sums = self._tensor(earlier).to(evidence) @ evidence.transpose(0, 1)
        before = self._tensor((visit == 0)[..., None] * self._evidence_before[lanes])
        nearest = Nearest._make(self._tensor(part.take(lanes, 1)) for part in read)
        value, _ = self._blend(keying, key_of(sums.transpose(0, 1) + before), nearest)
        return Recollection(value, loss)

    def _contrast(self, evidence: Tensor, visit: Array) -> Tensor | None:
        """Visits are cut in two in turns: after their first third, or into odd and even steps,
        which parts even a sign that shows for only two."""
        steps, lanes = visit.shape
        numbered = (visit + np.arange(lanes) * (steps + 1)).T.ravel()
        names, first, number, length = np.unique(
            numbered, return_index=True, return_inverse=True, return_counts=True
        )
        t = np.arange(len(number)) - first[number]
        second = np.where(number % 2, t % 2, 3 * t >= length[number])
        rows = evidence.transpose(0, 1).flatten(0, 1)
        sums = rows.new_zeros(2 * len(names), rows.shape[1])
        sums = sums.index_add(0, self._tensor(2 * number + second), rows).unflatten(0, (-1, 2))
        whole = length > 1
        if not whole.any():
            return None
        one, other = key_of(sums[self._tensor(whole)]).unbind(1)
        return contrastive_loss(one, other, self._tensor(names[whole] // (steps + 1)))
