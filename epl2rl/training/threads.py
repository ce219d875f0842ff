"""How a run uses the machine: its threads, and a GPU's convolutions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numba
import torch

from epl2rl.config import Config


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """By default cuDNN does not repeat its results, and rounds too coarsely for shaping."""
    cudnn: Any = torch.backends.cudnn
    newer = hasattr(cudnn, "conv")  # torch refuses a mix of the two ways to set this
    owner, name, exact = (
        (cudnn.conv, "fp32_precision", "ieee") if newer else (cudnn, "allow_tf32", False)
    )
    before = getattr(owner, name), cudnn.deterministic
    setattr(owner, name, exact)
    cudnn.deterministic = True
    try:
        yield
    finally:
        setattr(owner, name, before[0])
        cudnn.deterministic = before[1]


@contextmanager
def threads(config: Config) -> Iterator[None]:
    count = config.threads or min(cores(), 4)
    before = (torch.get_num_threads(), numba.get_num_threads())
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)
    try:
        with nullcontext() if config.device == "cpu" else exact_convolutions():
            yield
    finally:
        numba.set_num_threads(before[1])
        torch.set_num_threads(before[0])
