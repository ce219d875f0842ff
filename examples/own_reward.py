"""Your own intrinsic reward.

epl2rl train water-maze --reward.kind=own_reward:KeepMoving --reward.options.cost=0.1
"""

import numpy as np

import epl2rl
from epl2rl.rewards.reward import Reward


class KeepMoving(Reward):
    """A cost for walking into a wall. Scores still count extrinsic reward only."""

    def __init__(self, spec, lanes, rng, cost=0.05):
        self.cost = np.float32(cost)

    def score(self, step):
        return -self.cost * (step.state == step.before.state)


if __name__ == "__main__":
    run = epl2rl.train("water-maze", {"reward.kind": KeepMoving, "eval.lanes": 16}, steps=100_000)
    print(run.result["return_by_exposure"])
