"""How near a key must be to count as the same one, when cues are noisy."""

from typing import NamedTuple

import numpy as np
from numpy.random import default_rng

from epl2rl.maths.jit import Array
from epl2rl.memory import kernels

EXACT = 1e-5  # above rounding, and far below the distance between any two barcodes
RISK, PAIRS = 1e-3, 8192


class Radii(NamedTuple):
    read: float
    replace: float


def radii(cues: Array, noise: float, cosine: bool) -> Radii:
    """For different tasks' clean `cues` [N, D], each shown with normal noise of that deviation.

    A read misses its own task's entry, and a write replaces another task's, at most `RISK` of the
    time. So without noise only exact matches count, and as it grows the dictionary comes to read
    the nearest entry and to append.
    """
    if not noise:
        return Radii(EXACT, EXACT)
    rng = default_rng(0)
    cues = np.unique(cues, axis=0)
    pairs = min(PAIRS, 2**24 // cues.shape[1])

    def keys(rows: Array) -> Array:
        shown = cues[rows] + noise * rng.standard_normal((pairs, cues.shape[1]), np.float32)
        return kernels.on_sphere(shown) if cosine else shown

    own = rng.integers(len(cues), size=pairs)
    others = (own + rng.integers(1, max(2, len(cues)), size=pairs)) % len(cues)
    stored = keys(own)
    to_own = np.quantile(np.square(keys(own) - stored).sum(1), 1 - RISK)
    to_others = np.quantile(np.square(keys(others) - stored).sum(1), RISK)
    return Radii(read=EXACT + float(to_own), replace=EXACT + float(min(to_own, to_others)))
