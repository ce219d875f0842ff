"""The array type and the Numba settings that all kernels share."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias

import numba
from numba.core.codegen import get_host_cpu_features
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Kernel: TypeAlias = Callable[..., Any]

PACKAGE = Path(__file__).parent.parent
# Only fused multiply-adds. With the rest of fastmath NaNs would vanish, and a kernel that has
# just been compiled would round differently from the same one loaded from the cache.
OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}
_IMPORTED_BY = os.getpid()


def _can_cache() -> bool:
    """Numba caches beside the source, or else under the home folder; both may be read-only."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CACHED = _can_cache()


def cpu_has(feature: str) -> bool:
    """Whether kernels are compiled for it, which NUMBA_CPU_FEATURES can rule out."""
    features = numba.config.CPU_FEATURES
    return f"+{feature}" in (get_host_cpu_features() if features is None else features).split(",")


def forked() -> bool:
    """A forked process cannot use OpenMP's threads, which stayed behind in its parent."""
    return os.getpid() != _IMPORTED_BY


def kernel(function: Kernel) -> Kernel:
    return _compiler(function)


def in_place_kernel(function: Kernel) -> Kernel:
    """A kernel that allocates nothing, and so slices arrays without counting references."""
    return _compiler(function, _nrt=False)


def typed_kernel(signature: Any) -> Callable[[Kernel], Kernel]:
    """An in-place kernel that is compiled once, for any arguments that fit `signature`."""

    def decorate(function: Kernel) -> Kernel:
        compiler = _compiler(function, _nrt=False)
        compiler.compile(signature)
        compiler.disable_compile()
        return compiler

    return decorate


def parallel_kernel(function: Kernel) -> Kernel:
    """Only explicit `prange` loops use threads, so that sums keep a fixed order."""
    only_prange = dict.fromkeys(
        ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"],
        False,
    )
    threaded = _compiler(function, parallel=only_prange)
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += "_serial"  # the cache goes by name
    serial = _compiler(copy)

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return (serial if forked() else threaded)(*arguments, **named)

    return call


class Settled:
    """A kernel for a caller whose arguments' types never change, which are looked at only once.

    On small batches, working out the types of named tuples takes longer than the kernel does.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self.call: Kernel = self._first_call

    def _first_call(self, *arguments: Any) -> Any:
        self.call = self._kernel.compile(tuple(map(numba.typeof, arguments)))
        return self.call(*arguments)


def _compiler(function: Kernel, **options: Any) -> Any:
    compiler = numba.njit(cache=CACHED, **OPTIONS, **options)(function)
    if CACHED:
        # Numba would watch only the kernel's own file, though it compiles in all that it calls.
        compiler._cache._cache_file._source_stamp = _stamp(Path(inspect.getfile(function)))
    return compiler


@cache
def _stamp(file: Path) -> str:
    """A digest of a file and of every file of ours that it imports, directly or not."""
    files = [file]
    for importer in files:  # grows as it goes
        files += [imported for imported in _imports(importer) if imported not in files]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@cache
def _imports(file: Path) -> list[Path]:
    found = []
    statement = r"^from epl2rl([\w.]*) import (\([^)]*\)|.*)"
    for module, names in re.findall(statement, file.read_text("utf-8"), re.M):
        home = PACKAGE.joinpath(*module.split("."))
        found += [home.with_suffix(".py"), *(home / f"{n}.py" for n in re.findall(r"\w+", names))]
    return [path for path in dict.fromkeys(found) if path.is_file()]
