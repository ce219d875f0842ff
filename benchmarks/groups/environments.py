"""An environment with pictures that costs almost nothing itself, so that the learner is timed."""

import gymnasium as gym
import numpy as np


class Pictures(gym.Env):
    """84 x 84 x 3 bytes. A bright square lies in one of four corners, which is to be named."""

    observation_space = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = gym.spaces.Discrete(4)

    def show(self):
        self.corner = self.np_random.integers(4)
        picture = np.full((84, 84, 3), 40, np.uint8)
        row, column = (10 + 44 * side for side in divmod(self.corner, 2))
        picture[row : row + 20, column : column + 20] = 255
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        reward = float(action == self.corner)
        self.t += 1
        return self.show(), reward, self.t == 50, False, {}
