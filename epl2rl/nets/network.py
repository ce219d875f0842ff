"""A recurrent network: an optional encoder, a core, an optional top layer, and a linear head."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from epl2rl.maths.jit import Array
from epl2rl.maths.matmul import matmul
from epl2rl.nets.cores import Carry, Cell, Core, map_carry
from epl2rl.nets.dense import Dense, dense

H_GAIN = 2  # h is about half the size of the encoder's features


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
    key_loss: Tensor | None = None  # by which a memory learns its keys


class Network(nn.Module):
    """The `top` layer sees h and the encoder's features. The head's last row is its bias, and
    where there is a `gain`, the head counts for that times as much, element by element."""

    gain: Tensor | None
    resumes = False  # an LSTM begins a visit with what it recalls as its c

    def __init__(
        self,
        core: nn.Module,
        hidden: int,
        outputs: int,
        encoder: nn.Module | None = None,
        top: Dense | None = None,
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.encoder = encoder
        self.core = core
        self.top = top
        width = hidden if top is None else top.weight.shape[1]
        self.head = nn.Parameter(0.01 * torch.randn(width + 1, outputs))
        self.register_buffer("gain", None, persistent=False)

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

    def encode(self, inputs: Array | Tensor) -> Tensor:
        rows = self.tensor(inputs)
        return rows if self.encoder is None else self.encoder(rows)

    def head_matrix(self) -> Tensor:
        return self.head if self.gain is None else self.head * self.gain

    def read_out(self, hidden: Tensor, features: Tensor | None) -> Tensor:
        if self.top is not None:
            assert features is not None
            hidden = self.top(torch.cat([H_GAIN * hidden, features], -1))
        weight, bias = self.head_matrix().split([hidden.shape[-1], 1])
        return torch.addmm(bias, hidden.flatten(0, -2), weight).unflatten(0, hidden.shape[:-1])

    @contextmanager
    def buffers_kept(self) -> Iterator[None]:
        """For a pass that is only a measurement, and must not move any running statistics."""
        before = [(buffer, buffer.clone()) for buffer in self.core.buffers()]
        yield
        for buffer, value in before:
            buffer.copy_(value)


class Ends:
    """A network's encoder and head on arrays, for acting while its weights stay as they are."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._encodes = network.encoder is not None
        self._first = _fused_weight(network.encoder)
        self._top = _fused_weight(network.top)
        self._in_torch = network.top is not None and self._top is None
        self._head = network.head_matrix().numpy(force=True)

    def encode(self, inputs: Array) -> Array:
        if not self._encodes:
            return inputs
        if self._first is not None:
            return dense(inputs, self._first)[0]
        with torch.no_grad():
            return self._network.encode(inputs).numpy(force=True)

    def read_out(self, hidden: Array, features: Array) -> Array:
        if self._in_torch or self._head.dtype != np.float32:
            tensor = self._network.tensor
            with torch.no_grad():
                return self._network.read_out(tensor(hidden), tensor(features)).numpy(force=True)
        if self._top is not None:
            hidden = dense(np.concatenate([H_GAIN * hidden, features], 1), self._top)[0]
        outputs = self._head[-1:].repeat(len(hidden), 0)
        matmul(hidden, self._head[:-1], outputs, True)
        return outputs


def _fused_weight(layer: nn.Module | None) -> Array | None:
    return layer.matrix().detach().numpy() if isinstance(layer, Dense) and layer.fused else None
