"""The array type and the Numba settings that all kernels share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Kernel: TypeAlias = Callable[..., Any]


def _can_cache() -> bool:
    """Numba caches beside the source, or else under the home folder; both may be read-only."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


# Only fused multiply-adds. With the rest of fastmath NaNs would vanish, and a kernel that has
# just been compiled would round differently from the same one loaded from the cache.
OPTIONS = {"cache": _can_cache(), "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Kernel) -> Kernel:
    return numba.njit(**OPTIONS)(function)


def in_place_kernel(function: Kernel) -> Kernel:
    """A kernel that allocates nothing, and so slices arrays without counting references."""
    return numba.njit(_nrt=False, **OPTIONS)(function)


def parallel_kernel(function: Kernel) -> Kernel:
    """Only explicit `prange` loops use threads, so that sums keep a fixed order."""
    only_prange = dict.fromkeys(
        ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"],
        False,
    )
    return numba.njit(parallel=only_prange, **OPTIONS)(function)
