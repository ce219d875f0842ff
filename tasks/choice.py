"""The contextual choice task."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt, PositiveInt

from epl2rl.maths.jit import Array
from epl2rl.tasks.config import TaskConfig
from epl2rl.tasks.cues import Cues, Prototypes
from epl2rl.tasks.recurrence import Recurrence, Twice
from epl2rl.tasks.task import Outcome, Spec, Task


class ChoiceConfig(TaskConfig):
    """Name the sign of noisy evidence, whose first steps say nothing."""

    kind: Literal["contextual-choice"] = "contextual-choice"
    tasks: PositiveInt = 50
    """Tasks in an epoch; each comes twice."""
    width: int = Field(32, ge=1, le=10_000)
    """Width of the evidence and of the cue."""
    visit_steps: PositiveInt = 10
    """Steps in a visit."""
    noisy_steps: NonNegativeInt = 5
    """First steps, whose evidence is pure noise."""

    def order(self) -> Recurrence:
        return Twice(self.tasks)

    def cues(self) -> Cues:
        return Prototypes(self.width, self.cue_noise)


class ContextualChoice(Task):
    """Rewards are hidden from the agent, since they would give the sign away."""

    lockstep = True

    def __init__(self, config: ChoiceConfig, lanes: int, rng: Generator) -> None:
        self.spec = Spec(config.width, (2,), steps=config.visit_steps, shows_reward=False)
        self.rng, self._noisy = rng, config.noisy_steps
        self.positive, self.time = np.zeros(lanes, bool), 0

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return rng.random((lanes, tasks)) < 0.5

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self.positive[lanes] = truth
        self.time = 0

    def reset(self, lanes: Array) -> Array:
        evidence = self.rng.standard_normal((len(lanes), self.spec.observation), np.float32)
        if self.time >= self._noisy:
            evidence += np.where(self.positive, np.float32(1), np.float32(-1))[:, None]
        return evidence

    def step(self, action: Array) -> Outcome:
        reward = (action == self.positive).astype(np.float32)
        measures = {"regret": 1 - reward}
        if self.time < self._noisy:
            measures["noisy_accuracy"] = reward / self._noisy
        self.time += 1
        return Outcome(self.reset(action), reward, None, None, measures)
