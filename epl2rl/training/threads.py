"""How a run uses the machine: its threads, and a GPU's convolutions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numba
import numpy as np
import torch

from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.config import Config
from epl2rl.machine import cores
from epl2rl.maths.jit import forked
from epl2rl.tasks import Spec

MOST_THREADS = 4  # by default
SMALL_NETWORK = 256  # units

if hasattr(os, "register_at_fork"):  # or the child would wait for its parent's threads for ever
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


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


def usable_cores(config: Config) -> int:
    return 1 if forked() else config.threads or cores()


def thread_count(config: Config) -> int:
    return min(usable_cores(config), config.threads or MOST_THREADS)


def _torch_has_large_work(config: Config, spec: Spec) -> bool:
    """Beside the fused kernels its operations are small, and threads would only wait on them."""
    agent = config.agent
    if not isinstance(agent, ActorCriticConfig):
        return True
    fused = agent.fused and agent.is_lstm and max(agent.hidden, agent.encoder) <= SMALL_NETWORK
    return not fused or bool(spec.images) or config.memory.index == "approximate"


def suit_torch(config: Config, spec: Spec) -> None:
    """Within `threads`. Torch's results can depend on its threads, so this is decided once."""
    if not _torch_has_large_work(config, spec):
        torch.set_num_threads(1)


@contextmanager
def threads(config: Config) -> Iterator[None]:
    count = thread_count(config)
    np.empty(30 << 20, np.uint8)  # once glibc has freed this much, it stops trimming its heap
    torch_before = torch.get_num_threads()
    numba_before = numba.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)
    try:
        with nullcontext() if config.device == "cpu" else exact_convolutions():
            yield
    finally:
        numba.set_num_threads(numba_before)
        torch.set_num_threads(torch_before)
