"""The tape for the epLSTM cell on a CPU. It keeps its gates, so going back needs no second pass."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from epl2rl.maths.jit import Array
from epl2rl.nets import kernels
from epl2rl.nets.cell import EpLSTMCell
from epl2rl.nets.network import Frame, Network, State, Tape


def _aligned(*shape: int) -> Array:
    """Torch aligns to cache lines, and NumPy does not."""
    return torch.zeros(shape).numpy()


class FusedTape(Tape):
    def __init__(self, network: Network, steps: int, lanes: int) -> None:
        self.network, self.lanes = network, lanes
        self._cell, hidden = cast(EpLSTMCell, network.core), network.hidden
        rows, gates = self._cell.matrix().shape
        slots, outputs = steps + 1, network.head.shape[1]  # the last slot is for peeks
        self._rows, self._gates = _aligned(slots, lanes, rows), _aligned(slots, lanes, gates)
        self._squashed = _aligned(slots, lanes, gates - 4 * hidden)
        self._h, self._c = _aligned(2, slots + 1, lanes, hidden)  # slot t enters step t
        self._fresh, self._out = np.zeros((slots, lanes), bool), _aligned(slots, lanes, outputs)
        written = self._rows, self._gates, self._squashed, self._fresh, self._h[1:], self._c[1:]
        self._slots = list(zip(*written, self._out))
        self._states = list(zip(self._h, self._c))
        shards = kernels.count_shards(lanes)
        self._d_weight = _aligned(shards, rows, gates)
        self._d_head = _aligned(shards, hidden + 1, outputs)
        self._scratch, self._back = _aligned(lanes, gates), _aligned(gates, hidden)
        self._encoder, self._head = network.encoder, network.head.detach().numpy()
        self._unwanted = np.zeros((steps, lanes, 0), np.float32)
        self.state = self._states[0]
        self.begin()

    def begin(self, state: State | None = None) -> None:
        self._h[0], self._c[0] = state or self.state
        self.state = self.start = self._states[0]
        self.frames, self._matrix = [], self._cell.matrix()
        self._weight = self._matrix.detach().numpy()

    def step(self, frame: Frame) -> Array:
        return self._step(frame, self._encode(frame.inputs))

    def _step(self, frame: Frame, x: Array) -> Array:
        slot = self._slots[len(self.frames)]
        kernels.forward(x, *frame[1:], *self.state, self._weight, self._head, *slot)
        self.frames.append(frame)
        self.state = self._states[len(self.frames)]
        return slot[-1]

    def peek(self, frame: Frame, lanes: Array) -> tuple[Array, State]:
        slot, (h, c) = self._slots[-1], self.state
        if len(lanes) < self.lanes:
            h, c = h[lanes], c[lanes]
        x = self._encode(frame.inputs)
        kernels.forward(x, *frame[1:], h, c, self._weight, self._head, *slot)
        return slot[-1][: len(x)], (slot[-3][: len(x)], slot[-2][: len(x)])

    def _encode(self, inputs: Array) -> Array:
        if self._encoder is None:
            return inputs
        with torch.no_grad():
            return self._encoder(torch.from_numpy(inputs)).numpy()

    def replay(self, frames: Sequence[Frame], state: State) -> Array:
        self.begin(state)
        for frame, x in zip(frames, self._encode(np.array([frame.inputs for frame in frames]))):
            self._step(frame, x)
        return self.outputs

    @property
    def outputs(self) -> Array:
        return self._out[: len(self.frames)]

    def reinstatement(self) -> Array:
        """The last step's reinstatement gates, [B, reads * H]."""
        return self._gates[len(self.frames) - 1, :, 4 * self.network.hidden :]

    def backward(self, d_outputs: Array, to_recalled: bool = False) -> Array:
        onward, d_x, d_recalled = [], self._unwanted, self._unwanted
        if self._encoder is not None:
            x = self._encoder(torch.from_numpy(np.array([frame.inputs for frame in self.frames])))
            d_x = _aligned(*x.shape)
            onward.append((x, torch.from_numpy(d_x)))
        if to_recalled:
            d_recalled = np.empty_like(self._squashed[: len(self.frames)])
        d_weight, d_head = kernels.backward(
            *(d_outputs, self._rows, self._gates, self._squashed, self._fresh, self._h, self._c),
            *(self._weight, self._head, self._scratch, self._back),
            *(self._d_weight, self._d_head, d_x, d_recalled),
        )
        for tensor, gradient in ((self._matrix, d_weight), (self.network.head, d_head)):
            if not tensor.is_leaf:
                onward.append((self._cell.matrix(), torch.from_numpy(gradient)))
            elif tensor.grad is None:
                tensor.grad = torch.from_numpy(gradient)
            else:
                tensor.grad += torch.from_numpy(gradient)
        if onward:
            torch.autograd.backward(*zip(*onward))
        return d_recalled
