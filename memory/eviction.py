"""Which entry leaves when a lane is full."""

from typing import Protocol

import numpy as np

from epl2rl.maths.jit import Array, kernel


class Eviction(Protocol):
    """Built as `rule(lanes, capacity)`. Its array attributes are saved with the dictionary."""

    def wrote(self, lanes: Array, slots: Array) -> None:
        """These slots now hold new entries."""

    def read(self, lanes: Array, slots: Array) -> None:
        """These entries were retrieved."""

    def victims(self, lanes: Array) -> Array:
        """A slot to overwrite in each of these full lanes; distinct ones for a repeated lane."""


class Fifo:
    """Evict the entry written longest ago. Each lane is a ring of slots, so all steps are O(1)."""

    def __init__(self, lanes: int, capacity: int) -> None:
        ring = np.arange(capacity + 1, dtype=np.int32)  # the extra node marks the ring's ends
        self._newer = np.tile(np.roll(ring, -1), (lanes, 1))
        self._older = np.tile(np.roll(ring, 1), (lanes, 1))

    def wrote(self, lanes: Array, slots: Array) -> None:
        _renew(self._newer, self._older, lanes, slots)

    def read(self, lanes: Array, slots: Array) -> None:
        pass

    def victims(self, lanes: Array) -> Array:
        slots = np.full(len(lanes), -1)
        _renew(self._newer, self._older, lanes, slots)
        return slots

    def order(self, sizes: Array) -> Array:
        """Writing to these slots, lane after lane, brings another such rule to this state."""
        return oldest_first(self._newer, sizes)


class Lru(Fifo):
    """Evict the entry read or written longest ago."""

    read = Fifo.wrote


RULES = {"lru": Lru, "fifo": Fifo}


@kernel
def _renew(newer: Array, older: Array, lanes: Array, slots: Array) -> None:
    """Make each slot its lane's newest. A slot of -1 is first set to the lane's oldest."""
    mark = newer.shape[1] - 1
    for n, b in enumerate(lanes):
        if slots[n] < 0:
            slots[n] = newer[b, mark]
        slot = slots[n]
        newer[b, older[b, slot]], older[b, newer[b, slot]] = newer[b, slot], older[b, slot]
        newer[b, slot], older[b, slot] = mark, older[b, mark]
        newer[b, older[b, mark]] = slot
        older[b, mark] = slot


@kernel
def oldest_first(newer: Array, sizes: Array) -> Array:
    """The slots that are in use, lane after lane."""
    slots, n = np.empty(sizes.sum(), np.int64), 0
    mark = newer.shape[1] - 1
    for b in range(len(sizes)):
        slot = newer[b, mark]
        while slot != mark:
            if slot < sizes[b]:
                slots[n] = slot
                n += 1
            slot = newer[b, slot]
    return slots
