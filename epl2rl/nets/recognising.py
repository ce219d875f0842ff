"""Memory without a cue: the agent keys each visit by what it has seen in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.memory import DND, Neighbours
from epl2rl.memory.blend import Entries
from epl2rl.memory.lesions import Probe
from epl2rl.nets.memory_policy import Held, MemoryPolicy, Recollection, Sight, WriteRule
from epl2rl.nets.task_keys import TaskKeys, contrastive_loss, key_of


class Glance(NamedTuple):
    """One step of every lane, kept for learning."""

    observation: Array
    starting: Array  # [B] flags
    entries: Entries | None  # the nearest, where they are read at every step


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
        self._evidence_before = self.evidence.copy()
        self._glances: list[Glance] = []

    def read(self, sight: Sight, t: int) -> None:
        self.evidence = self._evidence_after(sight)
        lanes = sight.lanes if self._reads_on else sight.starting
        self.held = self._recall(self.evidence, lanes, counted=True)
        if self._keys.training:
            starting = np.zeros(len(self.evidence), bool)
            starting[sight.starting] = True
            entries = self._entries if self._reads_on else None
            self._glances.append(Glance(self._observation(sight), starting, entries))

    def preview(self, sight: Sight) -> Held:
        lanes = sight.lanes if self._reads_on else sight.starting
        return self._recall(self._evidence_after(sight), lanes, counted=False)

    def write(self, lanes: Array, cue: Array, hidden: Array, stored: Array) -> Array:
        return super().write(lanes, self._cues(self.evidence)[:, None], hidden, stored)

    def _observation(self, sight: Sight) -> Array:
        return sight.inputs[:, : self._keys.projection.in_features]

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._keys.threshold.device)

    @torch.no_grad()
    def _evidence_after(self, sight: Sight) -> Array:
        evidence = self.evidence.copy()
        evidence[sight.starting] = 0
        seen = self._tensor(self._observation(sight)[sight.lanes])
        evidence[sight.lanes] += self._keys.evidence(seen).numpy(force=True)
        return evidence

    @staticmethod
    def _cues(evidence: Array) -> Array:
        return key_of(torch.from_numpy(evidence)).numpy()

    def _recall(self, evidence: Array, lanes: Array, counted: bool) -> Held:
        if not lanes.size:
            return self.held
        cues = self._cues(evidence[lanes])
        if isinstance(self.memory, Probe):
            value, found = self.memory.recall(cues, lanes, reader=self._recognise)
        else:
            value, found = self._recognise(cues, lanes)
        if counted:
            hit = found.slots[:, 0] >= 0
            self.dictionary.eviction.read(lanes[hit], found.slots[hit, 0])
        return self._holding(lanes, value, found, counted)

    @torch.no_grad()
    def _recognise(self, cues: Array, lanes: Array) -> tuple[Array, Neighbours]:
        """The blend, and as the one neighbour the nearest entry, if it is a match."""
        found = self.dictionary.search(cues, lanes, touch=False)
        self._entries: Entries = self.dictionary.entries(lanes, found.slots)
        value, strength = self._blend(self._tensor(cues), self._entries)
        share = strength.numpy(force=True)
        slots = np.where(share[:, None] > 0.5, found.slots[:, :1], -1)
        return value.numpy(force=True), Neighbours(slots, found.distance, share)

    def _blend(self, query: Tensor, entries: Entries) -> tuple[Tensor, Tensor]:
        keys, values, present = map(self._tensor, entries)
        weights = self._keys.weights(query, keys, present)
        return (weights[..., None] * values).sum(-2), weights.sum(-1)

    def recollect(self, steps: int, lanes: Array, afresh: bool) -> Recollection:
        observations, starting, read = zip(*self._glances)
        evidence = self._keys.evidence(self._tensor(_of(lanes, observations)))
        visit = np.cumsum(_of(lanes, starting), 0)  # 0 is the one that was under way
        loss = self._contrast(evidence, visit)
        if not self._reads_on:  # what is held stays as it was read, and only that loss trains
            return Recollection(None, loss)
        earlier = np.tri(steps, dtype=bool) & (visit.T[:, :, None] == visit.T[:, None])
        sums = self._tensor(earlier).to(evidence) @ evidence.transpose(0, 1)
        before = self._tensor((visit == 0)[..., None] * self._evidence_before[lanes])
        entries = Entries(*(_of(lanes, part) for part in zip(*read)))
        return Recollection(self._blend(key_of(sums.transpose(0, 1) + before), entries)[0], loss)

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


def _of(lanes: Array, steps: Sequence[Array]) -> Array:
    return np.array([step.take(lanes, 0) for step in steps])
