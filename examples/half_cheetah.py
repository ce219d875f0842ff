"""HalfCheetah, paid for its speed in a hidden direction. First: pip install "gymnasium[mujoco]"

epl2rl train gym --task.env=half_cheetah:HiddenDirection --steps 1e7
"""

import gymnasium as gym
import numpy as np


class HiddenDirection(gym.Wrapper):
    def __init__(self, render_mode=None):
        super().__init__(gym.make("HalfCheetah-v5", max_episode_steps=200, render_mode=render_mode))

    def reset(self, *, seed=None, options=None):
        self.direction = np.random.default_rng(seed).choice([-1, 1])
        return self.env.reset(seed=seed)

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        reward = self.direction * info["x_velocity"] - 0.05 * np.square(action).sum()
        return observation, reward, terminated, truncated, {}
