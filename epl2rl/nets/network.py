"""A recurrent network: an optional encoder, a core and a head."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from epl2rl.maths.jit import Array
from epl2rl.nets.cores import Carry, Cell, Core, map_carry


class Frame(NamedTuple):
    """All that enters the network in one step, or with a leading T in a whole rollout."""

    inputs: Array  # [B, I], for the encoder
    context: Array  # [B, C], straight to the core: match strength, or the cue
    recalled: Array  # [B, reads * H]
    fresh: Array  # [B] start from the initial carry

    def of(self, lanes: Array) -> "Frame":
        if len(lanes) == self.fresh.shape[-1]:
            return self
        return Frame(*(part.take(lanes, self.fresh.ndim - 1) for part in self))


class Unrolled(NamedTuple):
    """A rollout's pass through the network, with gradients, [T, B, ...]."""

    hidden: Tensor
    outputs: Tensor


class Network(nn.Module):
    """The head is linear, and its last row is its bias."""

    def __init__(
        self, core: nn.Module, hidden: int, outputs: int, encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.encoder = encoder
        self.core = core
        self.head = nn.Parameter(0.01 * torch.randn(hidden + 1, outputs))

    def as_core(self) -> Core:
        core: Any = self.core
        return core if hasattr(core, "step") else Cell(core, self.hidden)

    def tensor(self, array: Array | Tensor) -> Tensor:
        """On the network's device, and if it is not whole numbers, in its precision."""
        head = self._parameters["head"]  # several times faster than the attribute
        assert head is not None
        tensor = array if isinstance(array, Tensor) else torch.from_numpy(array)
        if tensor.dtype is head.dtype and head.is_cpu:
            return tensor
        return tensor.to(head if tensor.is_floating_point() else head.device)

    def initial(self, lanes: int) -> Carry:
        return map_carry(self.tensor, self.as_core().initial(lanes))

    def encode(self, inputs: Array) -> Tensor:
        rows = self.tensor(inputs)
        return rows if self.encoder is None else self.encoder(rows)

    def read_out(self, hidden: Tensor) -> Tensor:
        weight, bias = self.head.split([self.hidden, 1])
        return torch.addmm(bias, hidden.flatten(0, -2), weight).unflatten(0, hidden.shape[:-1])

    @contextmanager
    def buffers_kept(self) -> Iterator[None]:
        """For a pass that is only a measurement, and must not move any running statistics."""
        before = [(buffer, buffer.clone()) for buffer in self.core.buffers()]
        yield
        for buffer, value in before:
            buffer.copy_(value)
