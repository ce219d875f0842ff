"""Student's t intervals and tests, which keep their coverage at three seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from epl2rl.maths.jit import Array

ROUNDING = 3e-7  # scores this close, relatively, differ only by single-precision rounding


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    n: int
    p: float  # two-sided, against a mean of zero


def estimate(scores: Sequence[float] | Array) -> Estimate:
    """The mean of independent scores with its 95% interval, which one score cannot give.

    Scores that are all the same leave the t-test undefined, and get the exact sign test.
    """
    values = np.asarray(scores, float)
    n = len(values)
    mean = float(values.mean())
    if n < 2:
        return Estimate(mean, np.nan, np.nan, n, np.nan)
    if np.ptp(values) <= ROUNDING * abs(mean):
        return Estimate(mean, mean, mean, n, p=2.0 ** (1 - n) if mean else 1.0)
    error = float(values.std(ddof=1)) / n**0.5
    half = float(stdtrit(n - 1, 0.975)) * error
    p = float(2 * stdtr(n - 1, -abs(mean) / error))
    return Estimate(mean, mean - half, mean + half, n, p)


def holm(p: Sequence[float] | Array) -> Array:
    """Holm's adjusted p-values, which bound the chance of any false finding. NaNs stay NaN."""
    adjusted = np.array(p, float)
    order = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    scaled = adjusted[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted
