"""The cores and memory that this process may use, within a container, Slurm job or ulimit."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from math import ceil, inf
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = []
    for group in _groups("cpu"):
        limit = _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        )
        if len(limit) == 2 and limit[0] > 0:
            quotas.append(ceil(limit[0] / limit[1]))
    return min([allowed, *quotas])


def shared_memory() -> int:
    """Bytes for this process and its children together."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def memory() -> float:
    """Bytes for this process's arrays."""
    return min(shared_memory(), _left_under_ulimit())


def _left_under_ulimit() -> float:
    if sys.platform != "linux":
        return inf
    process = psutil.Process()
    used = process.memory_info()
    left = [inf]
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        limit = process.rlimit(kind)[0]
        if limit != psutil.RLIM_INFINITY:
            left.append(limit - taken)
    return min(left)


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, any of which may set a limit."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / part for part in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Nothing if the file is absent, or says "max"."""
    with suppress(OSError, ValueError):
        return [int(word) for word in path.read_text().split()]
    return []
