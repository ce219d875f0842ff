"""The tape for the epLSTM cell on a CPU. It keeps its gates, so going back needs no second pass."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.nets import kernels
from epl2rl.nets.cell import EpLSTMCell
from epl2rl.nets.cores import Carry
from epl2rl.nets.kernels import Activations, Gradients
from epl2rl.nets.network import Ends, Frame, Network, Unrolled
from epl2rl.nets.tape import Latest, Peek, Record, Tape

NOTHING = np.zeros((0, 0, 0), np.float32)  # in place of a gradient that is not there, or wanted
LARGE = 1 << 24  # bytes of a rollout's inputs, past which they are stacked as they come


def _aligned(*shape: int) -> Array:
    """Torch aligns to cache lines, and NumPy does not."""
    return torch.zeros(shape).numpy()


class Pass:
    """Room for the activations of so many steps and lanes, and the kernels that use it.

    They apply the head too, unless a top layer comes before it.
    """

    def __init__(self, network: Network, steps: int, lanes: int) -> None:
        self._cell = cast(EpLSTMCell, network.core)
        self._network = network
        hidden = network.hidden
        rows, gates = self._cell.matrix().shape
        self._no_head = torch.zeros(hidden + 1, 0)
        outputs = self._head().shape[1]
        self.kept = Activations(
            rows=_aligned(steps, lanes, rows),
            gates=_aligned(steps, lanes, gates),
            squashed=_aligned(steps, lanes, gates - 4 * hidden),
            resumed=_aligned(steps, lanes, hidden if network.resumes else 0),
            fresh=np.zeros((steps, lanes), bool),
            h=_aligned(steps + 1, lanes, hidden),
            c=_aligned(steps + 1, lanes, hidden),
            outputs=_aligned(steps, lanes, outputs),
        )
        shards = kernels.count_shards(lanes)
        self._sums = Gradients(
            gates=_aligned(lanes, gates),
            weight=_aligned(shards, rows, gates),
            head=_aligned(shards, hidden + 1, outputs),
            x=NOTHING,
            recalled=NOTHING,
        )
        self._transposed = _aligned(gates, hidden)
        self.take_weights()

    def _head(self) -> Tensor:
        return self._network.head if self._network.top is None else self._no_head

    def take_weights(self) -> None:
        self.weight = self._cell.matrix().detach().numpy()
        self.head = self._head().detach().numpy()

    def with_gradients(self, steps: int, x: Tensor | None, recalled: Tensor | None) -> Unrolled:
        """The first `steps`, as the result of the weights, and of `x` and `recalled` if given."""
        weight = self._cell.matrix()
        hidden, outputs, _ = _Unroll.apply(self, steps, weight, self._head(), x, recalled)
        if self._network.top is not None:
            outputs = self._network.read_out(hidden, x)
        return Unrolled(hidden, outputs)

    def last_cell(self, steps: int, x: Tensor | None) -> Tensor:
        return _Unroll.apply(self, steps, self._cell.matrix(), self._head(), x, None)[2]

    def run(self, frames: Frame, recalled: Tensor | None) -> Tensor | None:
        """Go forward under the current weights. Returns the encoder's features, if there is one."""
        self.take_weights()
        x = None if self._network.encoder is None else self._network.encode(frames.inputs)
        kernels.forward(
            x=frames.inputs if x is None else x.detach().numpy(),
            context=frames.context,
            recalled=frames.recalled if recalled is None else recalled.detach().numpy(),
            fresh=frames.fresh,
            weight=self.weight,
            head=self.head,
            kept=self.kept,
            first=0,
        )
        return x

    def backward(
        self, steps: int, incoming: Sequence[Tensor | None], x_width: int, to_recalled: bool
    ) -> Gradients:
        """`incoming` are the gradients of every h, of every output, and of the last c."""
        d_hidden, d_outputs, d_c = (
            NOTHING if d is None else d.contiguous().numpy() for d in incoming
        )
        lanes = self.kept.fresh.shape[1]
        sums = self._sums._replace(
            x=torch.empty(steps, lanes, x_width).numpy() if x_width else NOTHING,
            recalled=np.empty_like(self.kept.squashed[:steps]) if to_recalled else NOTHING,
        )
        weight, head = kernels.backward(
            steps=steps,
            d_hidden=d_hidden,
            d_outputs=d_outputs,
            d_c=np.zeros_like(self.kept.c[0]) if d_c is NOTHING else d_c.copy(),
            kept=self.kept,
            weight=self.weight,
            head=self.head,
            h_weight=self._transposed,
            d=sums,
        )
        return sums._replace(weight=weight, head=head)


class _Unroll(torch.autograd.Function):
    """Hands back the activations of a `Pass` that has been run already."""

    @staticmethod
    def forward(
        ctx: Any,
        run: Pass,
        steps: int,
        weight: Tensor,
        head: Tensor,
        x: Tensor | None,
        recalled: Tensor | None,
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.run = run
        ctx.steps = steps
        ctx.x_width = 0 if x is None else x.shape[2]
        ctx.to_recalled = recalled is not None
        results = run.kept.h[1 : steps + 1], run.kept.outputs[:steps], run.kept.c[steps]
        return tuple(map(torch.from_numpy, results))

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        d = ctx.run.backward(ctx.steps, incoming, ctx.x_width, ctx.to_recalled)
        wanted = d.weight, d.head, d.x, d.recalled
        return None, None, *(None if own is NOTHING else torch.from_numpy(own) for own in wanted)


class FusedTape(Tape):
    def __init__(self, network: Network, lanes: int, steps: int) -> None:
        super().__init__(network, lanes)
        self._acting = Pass(network, steps, lanes)
        self._peeking = Pass(network, 1, lanes)
        self._replaying: dict[int, Pass] = {}  # by the number of lanes
        self._encoder = network.encoder
        self._has_top = network.top is not None
        self._outputs = self._acting.kept.outputs
        if self._has_top:
            self._outputs = _aligned(steps, lanes, network.head.shape[1])
        self._ends = Ends(network)
        self._large_inputs: Array | None = None
        self.carry = self._acting.kept.h[0], self._acting.kept.c[0]

    def begin(self) -> None:
        super().begin()
        self._large_inputs = None
        kept = self._acting.kept
        kept.h[0], kept.c[0] = self.carry
        self.carry = kept.h[0], kept.c[0]
        self._acting.take_weights()
        if self._encoder is not None:
            self._ends = Ends(self.network)

    def step(self, frame: Frame) -> Array:
        t = len(self.frames)
        kept = self._acting.kept
        outputs = self._step(kept, frame, t)
        if self._has_top:
            self._outputs[t] = outputs
        if t == 0 and frame.inputs.nbytes * len(kept.fresh) > LARGE:
            self._large_inputs = np.empty((len(kept.fresh), *frame.inputs.shape), np.float32)
        if self._large_inputs is not None:
            self._large_inputs[t] = frame.inputs
            frame = frame._replace(inputs=self._large_inputs[t])
        self.frames.append(frame)
        self.carry = kept.h[t + 1], kept.c[t + 1]
        return outputs

    def peek(self, frame: Frame, lanes: Array) -> Peek:
        count = len(lanes)
        kept = self._peeking.kept
        for own, source in zip((kept.h, kept.c), self.carry):
            own[0, :count] = source if count == self.lanes else source[lanes]
        outputs = self._step(kept, frame, 0)
        h, c = kept.h[1, :count], kept.c[1, :count]
        return Peek(outputs, hidden=h, stored=c, carry=(h, c))

    def _step(self, kept: Activations, frame: Frame, t: int) -> Array:
        x = self._ends.encode(frame.inputs)
        kernels.forward(
            x[None],
            frame.context[None],
            frame.recalled[None],
            frame.fresh[None],
            self._acting.weight,
            self._acting.head,
            kept,
            t,
        )
        if self._has_top:
            return self._ends.read_out(kept.h[t + 1, : len(x)], x)
        return kept.outputs[t, : len(x)]

    def put(self, lanes: Array, carry: Carry) -> None:
        for own, new in zip(self.carry, carry):
            own[lanes] = new

    @property
    def outputs(self) -> Array:
        return self._outputs[: len(self.frames)]

    def latest(self) -> Latest:
        gates = self._acting.kept.gates[len(self.frames) - 1, :, 4 * self.network.hidden :]
        h, c = self.carry
        return Latest(self.outputs[-1], h, c, gates if gates.size else None)

    def record(self) -> Record:
        kept = self._acting.kept
        return super().record()._replace(start=(kept.h[0].copy(), kept.c[0].copy()))

    def _stacked_inputs(self) -> Array:
        if self._large_inputs is None:
            return super()._stacked_inputs()
        return self._large_inputs[: len(self.frames)]

    def unroll(self, recalled: Tensor | None = None) -> Unrolled:
        x = None
        if self._encoder is not None:
            x = self.network.encode(self._stacked_inputs())
        return self._acting.with_gradients(len(self.frames), x, recalled)

    def replay(self, record: Record, lanes: Array, recalled: Tensor | None = None) -> Unrolled:
        frames = record.frames.of(lanes)
        if len(lanes) not in self._replaying:
            steps = len(self._acting.kept.fresh)
            self._replaying[len(lanes)] = Pass(self.network, steps, len(lanes))
        run = self._replaying[len(lanes)]
        run.kept.h[0], run.kept.c[0] = (part[lanes] for part in record.start)
        if recalled is not None:
            recalled = recalled.contiguous()
        return run.with_gradients(len(frames.fresh), run.run(frames, recalled), recalled)

    def stored_after(self, frames: Frame) -> Tensor:
        run = Pass(self.network, *frames.fresh.shape)
        return run.last_cell(len(frames.fresh), run.run(frames, None))
