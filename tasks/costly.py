"""Tasks in which finding out costs more than it wins within one visit, as plain Gymnasium classes.

The first two are twins of the presets `sure-arm` and `treasure`, in any unit of reward.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from epl2rl.maths.jit import Array
from epl2rl.tasks.dark import MOVES
from epl2rl.tasks.standard import Reset, Stepped


class SureArm(gym.Env[Array, Any]):
    """Ten pulls. Arm 0 pays 0.6; of nine others, one pays 1 with chance 0.9, the rest with 0.1."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(10)

    def __init__(self, unit: float = 1) -> None:
        self.unit = unit

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self.good = self.np_random.integers(1, 10)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> Stepped:
        self.t += 1
        won = self.np_random.random() < (0.9 if action == self.good else 0.1)
        paid = 0.6 if action == 0 else float(won)
        return np.zeros(1, np.float32), self.unit * paid, self.t == 10, False, {}


class Treasure(gym.Env[Array, Any]):
    """5 x 5, 12 steps from the centre, which pays 0.4 a step. A hidden cell pays 1 a step."""

    observation_space = spaces.Box(0, 4, (2,))
    action_space = spaces.Discrete(5)

    def __init__(self, unit: float = 1) -> None:
        self.unit = unit

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        cell = self.np_random.integers(24)
        self.treasure = divmod(cell + (cell >= 12), 5)
        self.at = 2, 2
        self.t = 0
        return np.array(self.at, np.float32), {}

    def step(self, action: int) -> Stepped:
        row, column = self.at + MOVES[action]
        self.at = min(max(row, 0), 4), min(max(column, 0), 4)
        self.t += 1
        paid = 0.4 if self.at == (2, 2) else float(self.at == self.treasure)
        return np.array(self.at, np.float32), self.unit * paid, self.t == 12, False, {}


class Sign(gym.Env[Array, Any]):
    """One step: open one of 16 doors, of which one pays 1; take a sure 0.3; or read a sign, which
    pays nothing and names the door."""

    DOORS = 16
    observation_space = spaces.Box(0, 1, (DOORS,))
    action_space = spaces.Discrete(DOORS + 2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self.door = self.np_random.integers(self.DOORS)
        return np.zeros(self.DOORS, np.float32), {}

    def step(self, action: int) -> Stepped:
        seen = np.zeros(self.DOORS, np.float32)
        seen[self.door] = action == self.DOORS
        paid = 0.3 if action == self.DOORS + 1 else float(action == self.door)
        return seen, paid, True, False, {}
