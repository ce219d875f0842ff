"""The point robot: continuous steps toward a hidden goal on the unit half circle."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import PositiveInt

from epl2rl.maths.jit import Array
from epl2rl.tasks.config import BarcodedConfig
from epl2rl.tasks.task import Outcome, Spec, Task

SPEED = 0.1  # along each axis


class PointRobotConfig(BarcodedConfig):
    """From the origin, each step costs the distance to a hidden goal on the unit half circle."""

    kind: Literal["point-robot"] = "point-robot"
    visit_steps: PositiveInt = 20
    """Steps in a visit."""


class PointRobot(Task):
    def __init__(self, config: PointRobotConfig, lanes: int) -> None:
        self.spec = Spec(observation=2, controls=2, steps=config.visit_steps, reward_bounds=(-2, 0))
        self.goal, self.at = np.zeros((2, lanes, 2))
        self.steps = np.zeros(lanes, np.int64)

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        angle = rng.uniform(0, np.pi, (lanes, tasks))
        return np.stack([np.cos(angle), np.sin(angle)], -1)

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self.goal[lanes] = truth

    def reset(self, lanes: Array) -> Array:
        self.at[lanes] = 0
        self.steps[lanes] = 0
        return self.at[lanes].astype(np.float32)

    def step(self, action: Array) -> Outcome:
        self.at += SPEED * action.clip(-1, 1)
        self.steps += 1
        distance = np.hypot(*(self.at - self.goal).T)
        least = np.hypot(*np.maximum(np.abs(self.goal) - SPEED * self.steps[:, None], 0).T)
        return Outcome(self.at.astype(np.float32), -distance, measures={"regret": distance - least})
