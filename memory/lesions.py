"""Ways to damage a trained agent's memory, and a probe that sees what it retrieves.

These know which task is which, so they are for evaluation only.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from epl2rl.maths.jit import Array
from epl2rl.memory.dictionary import DND, Neighbours
from epl2rl.schema import InputError, unknown

Reader = Callable[[Array, Array], tuple[Array, Neighbours]]  # of cues and lanes
# Each lesion's default amount, if it takes one, and its greatest.
LESIONS: dict[str, tuple[float, float] | None] = {
    "no-read": None,
    "shuffle-values": None,
    "random-entry": None,
    "most-recent": None,
    "oracle-retrieval": None,
    "noisy-keys": (1.0, 1e6),
    "wipe": (0.5, 1),
    "top-units": (0.25, 1),
    "random-units": (0.25, 1),
}


@dataclass(frozen=True)
class Lesion:
    name: str
    amount: float = 0.0

    @staticmethod
    def parse(text: str) -> "Lesion":
        """NAME, or NAME:AMOUNT."""
        name, colon, given = text.partition(":")
        if name not in LESIONS:
            raise unknown("lesion", name, LESIONS)
        default, most = LESIONS[name] or (0.0, 0.0)
        try:
            amount = float(given) if colon else default
        except ValueError:
            amount = np.nan
        if not 0 <= amount <= most:
            takes = f"a number from 0 to {most:g}" if most else "no amount"
            raise InputError(f"lesion {name} takes {takes}; got {given!r}")
        return Lesion(name, amount)


class Probe:
    """Stands in for a dictionary. `where()` gives each lane's task ids [B, parts] and visit.

    After a read, the `retrieved_*` arrays [B, parts] describe the nearest entry that was used.
    """

    def __init__(
        self,
        dictionary: DND,
        where: Callable[[], tuple[Array, Array]],
        visits: int,
        lesion: Lesion,
        rng: Generator,
        silenced: Array | None = None,
    ) -> None:
        self.dictionary, self._where, self._lesion, self._rng = dictionary, where, lesion, rng
        self._silenced, self._wipe_at = silenced, round(lesion.amount * visits)
        self._task, self._written = np.full((2, *dictionary.values.shape[:2]), -1)
        self._visiting, self._visit = (part.copy() for part in where())
        self.retrieved_task = np.full(self._visiting.shape, -1)
        self.retrieved_age, self.retrieved_distance = np.full((2, *self._visiting.shape), np.nan)
        self.on_store: Callable[[Array, Array, Array], None] | None = None

    def _parts(self, lanes: Array) -> tuple[Array, Array]:
        return lanes, np.arange(len(lanes)) % self._visiting.shape[1]

    def recall(
        self, cues: Array, lanes: Array, touch: bool = True, reader: Reader | None = None
    ) -> tuple[Array, Neighbours]:
        """`reader` makes the intact read, if that is not the dictionary's own."""
        name, memory, rows = self._lesion.name, self.dictionary, self._parts(lanes)
        self._visiting[lanes], self._visit[lanes] = (part[lanes] for part in self._where())
        if name == "wipe":
            self.clear(lanes[self._visit[lanes] == self._wipe_at])
        value, found = (reader or memory.recall)(cues, lanes)
        source = lanes
        slots = intact = found.slots
        if name == "no-read":
            found = Neighbours(slots[:, :1] * 0 - 1, found.distance + np.inf, found.strength * 0)
            slots = found.slots
        elif name in ("random-entry", "most-recent", "oracle-retrieval"):
            slots = self._chosen(lanes, self._visiting[rows])
            hit = slots[:, 0] >= 0
            missed = found.strength * (found.slots[:, 0] < 0)
            found = Neighbours(slots, found.distance, np.where(hit, np.float32(1), missed))
        elif name == "noisy-keys":
            noise = self._lesion.amount * self._rng.standard_normal(cues.shape, np.float32)
            nearest = memory.index.search(memory.keys(cues + noise), lanes, slots.shape[1])[1]
            slots = np.where(slots >= 0, nearest, -1)
        elif name == "shuffle-values":
            source, slots = self._strangers(lanes, slots[:, 0] >= 0)
        if slots is not intact:
            value = memory.fetch(cues, source, slots)
        if self._silenced is not None:
            value[:, self._silenced] = 0
        hit, entry = slots[:, 0] >= 0, (source, slots[:, 0])
        self.retrieved_task[rows] = np.where(hit & (source == lanes), self._task[entry], -1)
        self.retrieved_age[rows] = np.where(hit, self._visit[lanes] - self._written[entry], np.nan)
        self.retrieved_distance[rows] = found.distance
        return value, found

    def _chosen(self, lanes: Array, task: Array) -> Array:
        allowed, merit = self._task[lanes] >= 0, self._written[lanes]
        if self._lesion.name == "oracle-retrieval":
            allowed = self._task[lanes] == task[:, None]
        elif self._lesion.name == "random-entry":
            merit = self._rng.random(merit.shape)
        return np.where(allowed.any(1), np.where(allowed, merit, -1).argmax(1), -1)[:, None]

    def _strangers(self, lanes: Array, hit: Array) -> tuple[Array, Array]:
        """For each hit, an entry of another lane: a real cell, from an unrelated task."""
        sizes = self.dictionary.sizes
        stocked = np.flatnonzero(sizes)
        if len(stocked) < 2:
            return lanes, np.full((len(lanes), 1), -1)
        shift = self._rng.integers(1, len(stocked), len(lanes))
        others = stocked[(np.searchsorted(stocked, lanes) + shift) % len(stocked)]
        return others, np.where(hit, self._rng.integers(sizes[others]), -1)[:, None]

    def store(self, cues: Array, values: Array, lanes: Array) -> Array:
        slots, task = self.dictionary.store(cues, values, lanes), self._visiting[self._parts(lanes)]
        self._task[lanes, slots], self._written[lanes, slots] = task, self._visit[lanes]
        if self.on_store:
            self.on_store(lanes, task, values)
        return slots

    def clear(self, lanes: Array) -> None:
        self.dictionary.clear(lanes)
        self._task[lanes] = -1
