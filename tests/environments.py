"""Small Gymnasium environments, each with a known right outcome. Most alter `Side`."""

import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Side(gym.Env):
    """Name the side shown, 8 times; the best return is 8 and chance gives 4."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def show(self):
        return np.float32([2 * self.side - 1])

    def pay(self, action):
        return float(action == self.side)

    def draw(self):
        self.side = int(self.np_random.random() < 0.5)
        return self.show()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        return self.draw(), reward, self.t == 8, False, {}


class Pressure(Side):
    observation_space = spaces.Box(950, 1050, (1,))

    def show(self):
        return np.float32([980 + 40 * self.side])


class Door(gym.Env):
    """Three tries at four doors, of which a hidden one pays. It shows nothing."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(4)

    def __init__(self, prize=1.0):
        self.prize = prize

    def choose(self, options):
        return (options or {}).get("door", self.np_random.integers(4))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.good = 0, self.choose(options)
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, "f4"), self.prize * (action == self.good), self.t == 3, False, {}

    def render(self):
        """Red is the door, and green the step."""
        return np.full((8, 8, 3), (60 * self.good, 60 * self.t, 0), np.uint8)


class DarkRoom(gym.Env):
    """20 steps from the centre of a square, and 1 for each on a hidden goal."""

    action_space = spaces.Discrete(5)
    MOVES = np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)])

    def __init__(self, side=9):
        self.side = side
        self.observation_space = spaces.Box(0, side - 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.integers(self.side, size=2)
        self.at, self.t = np.full(2, self.side // 2), 0
        return np.float32(self.at), {}

    def step(self, action):
        self.at = np.minimum(np.maximum(self.at + self.MOVES[action], 0), self.side - 1)
        self.t += 1
        return np.float32(self.at), float((self.at == self.goal).all()), False, self.t == 20, {}


class Stay(gym.Env):
    """Each step pays x / 10 for ever, so with a discount of 0.9 the value is x."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.float32([self.np_random.uniform(-1, 1)])
        return self.x, {}

    def step(self, action):
        return self.x, float(self.x[0]) / 10, False, False, {}


class Uneven(Door):
    """Episodes of different lengths, with a mask, and a success that only some lanes ever have."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.good / 4]), {"action_mask": np.arange(4) != (self.good + 1) % 4}

    def step(self, action):
        _, reward, _, _, _ = super().step(action)
        info = {"action_mask": np.arange(4) != self.t % 4} | ({"success": 1} if reward else {})
        return self.np_random.random(1, "f4"), reward, self.np_random.random() < 0.3, False, info


class Slow(Door):
    prize_now = 1.0

    def step(self, action):
        time.sleep(0.0004)
        self.prize = self.prize_now
        return super().step(action)
