"""How a run uses the machine: its threads, and a GPU's convolutions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

from epl2rl.config import Config


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def threads(config: Config) -> Iterator[None]:
    count = config.threads or min(cores(), 4)
    before = (torch.get_num_threads(), numba.get_num_threads())
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)
    try:
        # By default cuDNN does not repeat its results, and rounds too coarsely for shaping.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        numba.set_num_threads(before[1])
        torch.set_num_threads(before[0])
