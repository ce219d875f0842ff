"""The size of the extrinsic reward, of which a bonus is a share."""

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.maths.rewards import origin_and_variance, sums_of


class RewardUnit:
    """It is measured as the run goes, and is 1 until something has been paid."""

    saved = ("steps", "sums", "size")

    def __init__(self) -> None:
        self.steps = 0
        self.sums = np.zeros(3)
        self.size = 1.0

    def observe(self, rewards: Array) -> None:
        self.steps += rewards.size
        self.sums += sums_of(rewards)
        if self.sums.any():
            origin, variance = origin_and_variance(self.steps, self.sums)
            is_constant = variance <= 1e-10 * origin**2
            self.size = abs(origin) if is_constant else variance**0.5
