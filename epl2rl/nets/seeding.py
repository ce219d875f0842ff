"""Torch's modules draw from one generator for the whole process. This lends it to a run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_turn = threading.RLock()  # runs on other Python threads wait


def _free_the_turn() -> None:
    global _turn
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):  # the thread that held it is not in the child
    os.register_at_fork(after_in_child=_free_the_turn)


@contextmanager
def torch_seeded(seed: int, device: torch.device | None = None) -> Iterator[torch.Generator]:
    """Draws within come from `seed`, and the user's own stream is left as it was."""
    generator = torch.default_generator
    if device is not None and device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    with _turn:
        before = generator.get_state()
        try:
            yield generator.manual_seed(seed)
        finally:
            generator.set_state(before)
