"""In what order tasks come, and come back, within an epoch."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator

from epl2rl.maths.jit import Array, kernel


class Recurrence(Protocol):
    @property
    def visits(self) -> int:
        """Visits in an epoch."""

    def draw(self, rng: Generator, lanes: int) -> Array:
        """Task ids [visits, lanes], or [visits, lanes, parts]. Equal ids in a lane are one task."""


def _shuffled(rng: Generator, ids: Array, lanes: int) -> Array:
    return rng.permuted(np.tile(ids, (lanes, 1)), axis=1).T


@dataclass(frozen=True)
class Bag:
    """Copies of each task, shuffled. With one copy nothing recurs."""

    tasks: int
    copies: int

    @property
    def visits(self) -> int:
        return self.tasks * self.copies

    def draw(self, rng: Generator, lanes: int) -> Array:
        return _shuffled(rng, np.repeat(np.arange(self.tasks), self.copies), lanes)


@dataclass(frozen=True)
class Urn:
    """Visit v is new with probability alpha / (alpha + v), else repeats an earlier visit."""

    visits: int
    alpha: float = 1.0

    def draw(self, rng: Generator, lanes: int) -> Array:
        v = np.arange(self.visits)[:, None]
        is_new = rng.random((self.visits, lanes)) < self.alpha / (self.alpha + v)
        source = np.where(is_new, v, (rng.random(is_new.shape) * v).astype(np.int64))
        for _ in range(self.visits.bit_length()):  # follow repeats back to the first visit
            source = np.take_along_axis(source, source, 0)
        return np.take_along_axis(is_new.cumsum(0) - 1, source, 0)


@dataclass(frozen=True)
class Twice:
    """Every task once, then every task again, shuffled within each of `blocks` runs."""

    tasks: int
    blocks: int = 1

    @property
    def visits(self) -> int:
        return 2 * self.tasks

    def draw(self, rng: Generator, lanes: int) -> Array:
        ids = np.arange(self.tasks)
        again = [_shuffled(rng, block, lanes) for block in np.array_split(ids, self.blocks)]
        return np.concatenate([np.tile(ids[:, None], lanes), *again])


@dataclass(frozen=True)
class Pairings:
    """Every pairing of two pools, once each, shuffled: parts recur but no task does."""

    pool: int

    @property
    def visits(self) -> int:
        return self.pool**2

    def draw(self, rng: Generator, lanes: int) -> Array:
        left, right = np.divmod(_shuffled(rng, np.arange(self.visits), lanes), self.pool)
        return np.stack([left, self.pool + right], -1)


@kernel
def history(ids: Array) -> tuple[Array, Array]:
    """For ids [visits, lanes, parts]: earlier sightings of each, and visits since the last."""
    seen, lag = np.zeros(ids.shape, np.int64), np.zeros(ids.shape, np.int64)
    count = np.zeros((ids.shape[1], ids.max() + 1), np.int64)
    last = np.zeros_like(count)
    for v, b, part in np.ndindex(ids.shape):
        task = ids[v, b, part]
        seen[v, b, part] = count[b, task]
        lag[v, b, part] = v - last[b, task] if count[b, task] else 0
        count[b, task] += 1
        last[b, task] = v
    return seen, lag
