"""Standard meta-RL tasks as plain Gymnasium classes, the way that a user would write them.

The `standard` study plays these, so that it tests the path that users' environments take. Their
presets are batched twins, which are tested against them.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from epl2rl.maths.jit import Array
from epl2rl.tasks.dark import MOVES

Reset = tuple[Array, dict[str, Any]]
Stepped = tuple[Array, float, bool, bool, dict[str, Any]]


class DarkRoom(gym.Env[Array, Any]):
    """9 x 9, 20 steps from the centre, and 1 for each step on a hidden goal.

    With `sign_from`, the task's 8-bit sign joins the observation from that step of an episode,
    for `sign_steps`.
    """

    action_space = spaces.Discrete(5)

    def __init__(self, sign_from: int | None = None, sign_steps: int = 21) -> None:
        self.shown = None if sign_from is None else range(sign_from, sign_from + sign_steps)
        self.observation_space = spaces.Box(-1, 8, (2 if self.shown is None else 10,))

    def observe(self) -> Array:
        sign = [] if self.shown is None else self.sign * (self.t in self.shown)
        return np.array([*self.at, *sign], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self.goal = tuple(self.np_random.integers(9, size=2))
        if self.shown is not None:
            self.sign = self.np_random.choice([-1, 1], 8)
        self.at = 4, 4
        self.t = 0
        return self.observe(), {}

    def step(self, action: int) -> Stepped:
        row, column = self.at + MOVES[action]
        self.at = min(max(row, 0), 8), min(max(column, 0), 8)
        self.t += 1
        return self.observe(), float(self.at == self.goal), False, self.t == 20, {}


class PointRobot(gym.Env[Array, Array]):
    """20 steps toward a hidden goal on the unit half circle, each costing the distance to it."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-0.1, 0.1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, np.pi)
        self.goal = np.array([np.cos(angle), np.sin(angle)])
        self.at = np.zeros(2)
        self.t = 0
        return self.at.astype(np.float32), {}

    def step(self, action: Array) -> Stepped:
        self.at = self.at + action
        self.t += 1
        distance = np.hypot(*(self.at - self.goal))
        return self.at.astype(np.float32), -distance, False, self.t == 20, {}


class Bernoulli(gym.Env[Array, Any]):
    """The bandits of Duan et al. (2016): each arm's chance of paying 1 is uniform on [0, 1]."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, arms: int = 10, pulls: int = 100) -> None:
        self.action_space = spaces.Discrete(arms)
        self.arms = arms
        self.pulls = pulls

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self.chances = self.np_random.random(self.arms)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> Stepped:
        self.t += 1
        paid = self.np_random.random() < self.chances[action]
        return np.zeros(1, np.float32), float(paid), self.t == self.pulls, False, {}


class CheetahDirection(gym.Wrapper[Array, Array, Array, Array]):
    """HalfCheetah for 200 steps, paid for its speed in a hidden direction. It needs MuJoCo."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(gym.make("HalfCheetah-v5", max_episode_steps=200, render_mode=render_mode))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        self.direction = np.random.default_rng(seed).choice([-1, 1])
        return self.env.reset(seed=seed)

    def step(self, action: Array) -> Stepped:
        seen, _, terminated, truncated, info = self.env.step(action)
        reward = self.direction * info["x_velocity"] - 0.05 * np.square(action).sum()
        return seen, reward, terminated, truncated, info


class InOtherUnits(gym.Wrapper[Array, Any, Array, Any]):
    """One of the first two, with its units changed. `info["earned"]` is its own reward."""

    def __init__(self, task: str, reward: float = 1, stretch: float = 1, offset: float = 0) -> None:
        super().__init__({"DarkRoom": DarkRoom, "PointRobot": PointRobot}[task]())
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self._reward = reward
        self._stretch = stretch
        self._offset = offset

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        return self.env.reset(seed=seed)[0] * self._stretch + self._offset, {}

    def step(self, action: Any) -> Stepped:
        seen, reward, terminated, truncated, _ = self.env.step(action)
        seen = seen * self._stretch + self._offset
        return seen, float(reward) * self._reward, terminated, truncated, {"earned": reward}
