"""The origin and the unit of rewards that may be sparse, or far from zero."""

import numpy as np

from epl2rl.maths.jit import Array


def sums_of(rewards: Array) -> Array:
    """The count, the sum and the sum of squares of those that are not zero."""
    paid = rewards.astype(float).ravel()
    return np.array([np.count_nonzero(paid), paid.sum(), paid @ paid])


def origin_and_variance(steps: float, sums: Array) -> tuple[float, float]:
    """Where some steps pay nothing, that is the origin, and the rest vary about it."""
    paying, total, squares = sums.tolist()
    origin = total / steps * (paying / steps) ** 32
    return origin, max((squares - 2 * total * origin) / paying + origin**2, 0)
