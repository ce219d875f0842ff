"""The episodic two-step task of Ritter et al. (2018)."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field

from epl2rl.maths.jit import Array
from epl2rl.tasks.config import TaskConfig
from epl2rl.tasks.cues import Barcodes, Cues
from epl2rl.tasks.recurrence import Recurrence, Twice
from epl2rl.tasks.task import Outcome, Spec, Task


class TwoStepConfig(TaskConfig):
    """The episodic two-step task. Results are per trial: exposure 0 is uncued and 1 is cued."""

    kind: Literal["two-step"] = "two-step"
    trials: int = Field(50, ge=2, le=10_000)
    """Uncued trials; as many cued ones follow."""
    common: float = Field(0.9, ge=0.5, le=1)
    """Chance that an action leads to its usual second state."""
    reversal: float = Field(0.1, ge=0, le=1)
    """Chance, each trial, that the two states exchange their odds of 0.9 and 0.1."""

    def order(self) -> Recurrence:
        return Twice(self.trials, blocks=2)

    def cues(self) -> Cues:
        return Barcodes(16, self.cue_noise)


class TwoStep(Task):
    """A trial is a choice, then a step in the second state, whose action does not matter.

    The observation is the first state or one of two second states; a trial closes on the latter.
    """

    lockstep = True

    def __init__(self, config: TwoStepConfig, lanes: int, rng: Generator) -> None:
        self.spec, self.rng, self._config = Spec(3, (2,), steps=2, trials=True), rng, config
        self._all, self._views = np.arange(lanes), np.eye(3, dtype=np.float32)
        self.good, self.reached, self.tag = np.zeros((3, lanes), np.int64)
        self.odds = np.zeros((lanes, 2))
        self.tagged = np.zeros((lanes, config.trials, 2), np.int64)  # second state and reward
        self.trial, self.choosing = -1, True

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return np.zeros((lanes, tasks))

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self.trial, self.tag = (self.trial + 1) % (2 * self._config.trials), ids[:, 0].copy()
        self.good ^= self.rng.random(len(lanes)) < (self._config.reversal if self.trial else 0.5)
        self.odds = np.where(self.good[:, None] == np.arange(2), 0.9, 0.1)
        if self.trial >= self._config.trials:
            state, reward = self.tagged[self._all, self.tag].T
            self.odds[self._all, state] = reward

    def reset(self, lanes: Array) -> Array:
        return self._views[np.zeros(len(lanes), int)]

    def step(self, action: Array) -> Outcome:
        luck, measures = self.rng.random(len(action)), {}
        if self.choosing:
            self.reached = np.where(luck < self._config.common, action, 1 - action)
            reward = np.zeros(len(luck), bool)
            gap = self.odds.max(1) - self.odds[self._all, action]
            measures["regret"] = (2 * self._config.common - 1) * gap
        else:
            reward = luck < self.odds[self._all, self.reached]
            if self.trial < self._config.trials:
                self.tagged[:, self.trial] = np.column_stack([self.reached, reward])
        self.choosing = not self.choosing
        seen = self._views[1 + self.reached]
        return Outcome(seen, reward.astype(np.float32), None, None, measures)
