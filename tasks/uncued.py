"""Tasks in which all that there is to remember by is in the observations."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat

from epl2rl.maths.jit import Array
from epl2rl.tasks.bandits import Bandit, BanditConfig
from epl2rl.tasks.config import BarcodedConfig
from epl2rl.tasks.task import Outcome, Spec, Task


class GlimpseConfig(BanditConfig, BarcodedConfig):
    """Barcode bandits in which each step shows a noisy glimpse of the task's signature."""

    kind: Literal["glimpse"] = "glimpse"
    signature: int = Field(16, ge=1, le=10_000)
    """Bits in a signature. As many more dimensions of a glimpse hold only noise."""
    glimpse_noise: NonNegativeFloat = 1.0
    """Deviation of the normal noise on every dimension."""


class TMazeConfig(BarcodedConfig):
    """A sign at the first step, a corridor, and one turn, which pays 1 if the sign named it."""

    kind: Literal["t-maze"] = "t-maze"
    corridor: int = Field(500, ge=1, le=100_000)
    """Steps from the sign to the turn. Any action goes one step along."""


class Glimpse(Bandit):
    saved = (*Bandit.saved, "signature")

    def __init__(self, config: GlimpseConfig, lanes: int, rng: Generator) -> None:
        super().__init__(config.arms, config.pulls, lanes, rng)
        self.spec = Spec(2 * config.signature, choices=(config.arms,), steps=config.pulls)
        self.signature = np.zeros((lanes, config.signature), np.float32)
        self._noise = np.float32(config.glimpse_noise)

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        signatures = rng.choice([-1, 1], (lanes, tasks, self.signature.shape[1]))
        return np.concatenate([super().draw(rng, lanes, tasks), signatures], 2)

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        super().begin(lanes, truth, ids)
        self.signature[lanes] = truth[:, self.odds.shape[1] :]

    def reset(self, lanes: Array) -> Array:
        return self._glimpse(self.signature[lanes])

    def step(self, action: Array) -> Outcome:
        return super().step(action)._replace(observation=self._glimpse(self.signature))

    def _glimpse(self, signature: Array) -> Array:
        shape = len(signature), self.spec.observation
        seen = self._noise * self.rng.standard_normal(shape, np.float32)
        seen[:, : signature.shape[1]] += signature
        return seen


class TMaze(Task):
    """The observation is a one-hot: a sign for left or for right, the corridor, or the turn."""

    CORRIDOR, TURN = 2, 3

    def __init__(self, config: TMazeConfig, lanes: int) -> None:
        self.spec = Spec(4, choices=(2,), steps=config.corridor + 1, one_hots=((0, 4),))
        self.side, self.walked = np.zeros((2, lanes), np.int64)

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return rng.integers(2, size=(lanes, tasks))

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self.side[lanes] = truth

    def reset(self, lanes: Array) -> Array:
        self.walked[lanes] = 0
        return np.eye(4, dtype=np.float32)[self.side[lanes]]

    def step(self, action: Array) -> Outcome:
        self.walked += 1
        turned = self.walked == self.spec.steps
        paid = turned & (action == self.side)
        place = np.where(self.walked == self.spec.steps - 1, self.TURN, self.CORRIDOR)
        seen = np.eye(4, dtype=np.float32)[place]
        return Outcome(seen, paid, measures={"regret": 1.0 * turned - paid})
