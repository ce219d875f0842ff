"""The context vectors that identify tasks, and serve as the memory's keys."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator, default_rng

from epl2rl.maths.jit import Array
from epl2rl.tasks.recurrence import history

SAMPLE = 256  # cues that stand for a family's


class Cues(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def noise(self) -> float: ...

    def clean(self) -> Array | None:
        """Some tasks' cues without noise, [N, width]; None if they vary in other ways too."""

    def draw(self, rng: Generator, ids: Array) -> Array:
        """Cues [visits, lanes, parts, width] for task ids [visits, lanes, parts]."""


def per_visit(pool: Array, ids: Array) -> Array:
    """Rows of a pool [lanes, tasks, ...] for ids [visits, lanes, parts]."""
    rows = ids + pool.shape[1] * np.arange(len(pool))[:, None]
    return pool.reshape(pool.shape[0] * pool.shape[1], *pool.shape[2:]).take(rows, 0)


def _distinct(rng: Generator, options: int, ids: Array) -> Array:
    """[lanes, tasks] numbers below `options`, with none repeated in a lane."""
    drawn = rng.integers(options, size=(ids.shape[1], ids.max() + 1))
    for lane in np.flatnonzero((np.diff(np.sort(drawn)) == 0).any(1)):
        drawn[lane] = rng.choice(options, drawn.shape[1], replace=False)
    return drawn


def _noisy(rng: Generator, cues: Array, deviation: float) -> Array:
    return cues + deviation * rng.standard_normal(cues.shape, np.float32) if deviation else cues


@dataclass(frozen=True)
class Barcodes:
    """A distinct code of -1 and +1 for each task, with fresh normal noise on each visit."""

    width: int
    noise: float = 0.0

    def clean(self) -> Array:
        return default_rng(0).choice(np.array([-1, 1], np.float32), (SAMPLE, self.width))

    def draw(self, rng: Generator, ids: Array) -> Array:
        bits = _distinct(rng, 2**self.width, ids)[..., None] >> np.arange(self.width) & 1
        return _noisy(rng, per_visit((2 * bits - 1).astype(np.float32), ids), self.noise)


@dataclass(frozen=True)
class Prototypes:
    """A standard normal vector for each task. The last `nuisance` columns are noise alone."""

    width: int
    noise: float = 0.0
    nuisance: int = 0
    nuisance_scale: float = 1.0

    def clean(self) -> Array | None:
        if self.nuisance:
            return None
        return default_rng(0).standard_normal((SAMPLE, self.width), np.float32)

    def draw(self, rng: Generator, ids: Array) -> Array:
        shape = ids.shape[1], ids.max() + 1, self.width - self.nuisance
        signal = _noisy(rng, per_visit(rng.standard_normal(shape, np.float32), ids), self.noise)
        junk = self.nuisance_scale * rng.standard_normal((*ids.shape, self.nuisance), np.float32)
        return np.concatenate([signal, junk], -1)


@dataclass(frozen=True)
class Examples:
    """Each task is a class, and each visit shows another example, until they run out."""

    embeddings: Array  # [classes, examples, width]
    noise = 0.0

    def clean(self) -> None:
        return None

    @property
    def width(self) -> int:
        return self.embeddings.shape[2]

    def draw(self, rng: Generator, ids: Array) -> Array:
        classes, examples = self.embeddings.shape[:2]
        drawn = _distinct(rng, classes, ids)
        order = per_visit(rng.random((*drawn.shape, examples)).argsort(-1), ids)
        turn = history(ids)[0][..., None] % examples
        return self.embeddings[per_visit(drawn, ids), np.take_along_axis(order, turn, -1)[..., 0]]


@dataclass(frozen=True)
class FromTask:
    """Noise alone, to which `Task.cue` is added as each visit begins."""

    width: int
    noise: float
    sample: Array  # of the task's cues, [N, width]

    def clean(self) -> Array:
        return self.sample

    def draw(self, rng: Generator, ids: Array) -> Array:
        return _noisy(rng, np.zeros((*ids.shape, self.width), np.float32), self.noise)


class NoCues:
    """One zero, whatever the task."""

    width = 1
    noise = 0.0

    def clean(self) -> None:
        return None

    def draw(self, rng: Generator, ids: Array) -> Array:
        return np.zeros((*ids.shape, 1), np.float32)
