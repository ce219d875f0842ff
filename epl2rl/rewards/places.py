"""A number for where a step arrived, by which to keep a table."""

from collections.abc import Callable

import numpy as np

from epl2rl.maths.jit import Array, kernel

BINS = 7  # to a unit of an input
BUCKETS = 1 << 14


class Places:
    """A hash of the first `columns` of the inputs, once `prepare` has standardised them."""

    def __init__(
        self, columns: int, size: int = BUCKETS, prepare: Callable[[Array], Array] | None = None
    ) -> None:
        self.size = size
        self._multipliers = np.random.default_rng(0).integers(max(size, BUCKETS), size=columns)
        self._prepare = prepare

    def __call__(self, inputs: Array) -> Array:
        """[N], for inputs [N, width]."""
        rows = self._prepare(inputs) if self._prepare else inputs
        return _hashed(rows, self._multipliers, self.size)


@kernel
def _hashed(rows: Array, multipliers: Array, size: int) -> Array:
    places = np.empty(len(rows), np.int64)
    for n in range(len(rows)):
        total = 0
        for i in range(len(multipliers)):
            total += int(np.rint(np.float32(BINS) * rows[n, i])) * multipliers[i]
        places[n] = total % size
    return places
