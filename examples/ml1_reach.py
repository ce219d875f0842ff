"""Meta-World ML1 reach: train on its 50 training goals, and score success on its 50 test goals.

First: pip install metaworld. Then, in this folder: epl2rl study ml1_reach.toml
"""

from functools import cache

import gymnasium as gym
import metaworld


@cache
def benchmark():
    return metaworld.ML1("reach-v3", seed=0)


class Reach(gym.Wrapper):
    """A reset's options name the goal, which the agent does not see."""

    def __init__(self):
        super().__init__(benchmark().train_classes["reach-v3"]())

    def reset(self, *, seed=None, options=None):
        goals = benchmark().test_tasks if "test" in options else benchmark().train_tasks
        self.env.set_task(goals[options.get("test", options.get("train"))])
        return self.env.reset(seed=seed)
