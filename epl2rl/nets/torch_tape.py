"""The tape for any core, precision and device. It is the definition; `fused.py` is its twin."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.nets.cores import Carry, map_carry
from epl2rl.nets.network import Ends, Frame, Network, Unrolled
from epl2rl.nets.seeding import torch_seeded
from epl2rl.nets.tape import Latest, Peek, Record, Tape


class TorchTape(Tape):
    """With `keeps_graph`, acting builds the graph, so that `unroll` needs no second pass.

    Each step has a seed, so noise in a core, such as dropout, is the same when it is run again.
    """

    def __init__(
        self, network: Network, lanes: int, keeps_graph: bool = False, seed: int = 0
    ) -> None:
        super().__init__(network, lanes)
        self._core = network.as_core()
        self._seed = seed
        self._all = np.arange(lanes)
        self._keeps_graph = keeps_graph and network.encoder is None
        self._device = network.head.device
        with torch.no_grad():
            self.carry = network.initial(lanes)
        self.begin()

    def begin(self) -> None:
        super().begin()
        self._start = map_carry(lambda leaf: leaf.detach().clone(), self.carry)
        self.carry = map_carry(torch.clone, self._start)  # a core may change its carry in place
        self._hidden: list[Tensor] = []
        self._outputs: list[Array] = []
        self._has_graph = self._keeps_graph and self.network.training
        self._ends = Ends(self.network)

    def step(self, frame: Frame) -> Array:
        features, x = self._core_inputs(frame)
        with torch.set_grad_enabled(self._has_graph):
            carry = self._restarted(self.carry, frame.fresh, frame.recalled)
            self._entered = carry, x
            number = self.first_step + len(self.frames)
            hidden, self.carry = self._step(carry, x, self.network.tensor(frame.recalled), number)
        self.frames.append(frame)
        self._hidden.append(hidden)
        self._outputs.append(self._ends.read_out(hidden.numpy(force=True), features))
        return self._outputs[-1]

    def peek(self, frame: Frame, lanes: Array) -> Peek:
        rows = self.network.tensor(lanes)
        with torch.no_grad(), self._not_training():
            carry = map_carry(lambda leaf: leaf[rows], self.carry)
            carry = self._restarted(carry, frame.fresh, frame.recalled)
            features, x = self._core_inputs(frame)
            number = self.first_step + len(self.frames)
            hidden, carry = self._step(carry, x, self.network.tensor(frame.recalled), number)
            stored = self._stored(hidden, carry).numpy(force=True)
        h = hidden.numpy(force=True)
        return Peek(self._ends.read_out(h, features), h, stored, carry)

    def put(self, lanes: Array, carry: Carry) -> None:
        rows = self.network.tensor(lanes)
        self.carry = map_carry(
            lambda leaf, new: leaf.detach().index_copy(0, rows, torch.as_tensor(new).to(leaf)),
            self.carry,
            carry,
        )

    @property
    def outputs(self) -> Array:
        return np.array(self._outputs)

    @torch.no_grad()
    def latest(self) -> Latest:
        hidden = self._hidden[-1]
        opening = getattr(self._core, "opening", None)
        gates = None
        if opening and self.frames[-1].recalled.size:
            gates = opening(*self._entered).numpy(force=True)
        stored = self._stored(hidden, self.carry).numpy(force=True)
        return Latest(self._outputs[-1], hidden.numpy(force=True), stored, gates)

    def unroll(self, recalled: Tensor | None = None) -> Unrolled:
        if not self._has_graph or recalled is not None:
            return self.replay(self.record(), self._all, recalled)
        self._has_graph = False  # going back through it frees it
        hidden = torch.stack(self._hidden)
        return Unrolled(hidden, self.network.read_out(hidden, None))

    def replay(self, record: Record, lanes: Array, recalled: Tensor | None = None) -> Unrolled:
        network = self.network
        played = self._all if self._is_noisy else lanes  # noise depends on the batch's shape
        rows = network.tensor(played)
        frames = record.frames.of(played)
        held = network.tensor(frames.recalled)
        if recalled is not None:
            everyone = len(played) > len(lanes)
            held = held.index_copy(1, network.tensor(lanes), recalled) if everyone else recalled
        carry = map_carry(lambda leaf: leaf[rows], record.start)
        features = network.encode(frames.inputs)
        x = torch.cat([features, network.tensor(frames.context)], -1)
        if hasattr(self._core, "unroll") and not self._is_noisy:
            hidden = self._core.unroll(carry, x, held, network.tensor(frames.fresh))
        else:
            hidden, _ = self._steps(carry, x, held, frames.fresh, record.first_step)
        if len(played) > len(lanes):
            hidden = hidden[:, network.tensor(lanes)]
            features = features[:, network.tensor(lanes)]
        return Unrolled(hidden, network.read_out(hidden, features))

    def stored_after(self, frames: Frame) -> Tensor:
        network = self.network
        x = torch.cat([network.encode(frames.inputs), network.tensor(frames.context)], -1)
        start = network.initial(frames.fresh.shape[1])
        with self._not_training():
            hidden, carry = self._steps(start, x, network.tensor(frames.recalled), frames.fresh, 0)
        return self._stored(hidden[-1], carry)

    def _steps(
        self, carry: Carry, x: Tensor, recalled: Tensor, fresh: Array, first: int
    ) -> tuple[Tensor, Carry]:
        steps = []
        for t, (x_t, recalled_t) in enumerate(zip(x, recalled)):
            carry = self._restarted(carry, fresh[t], recalled_t)
            h, carry = self._step(carry, x_t, recalled_t, first + t)
            steps.append(h)
        return torch.stack(steps), carry

    def _core_inputs(self, frame: Frame) -> tuple[Array, Tensor]:
        """The encoder's features, and those with the context. They carry no gradient."""
        features = self._ends.encode(frame.inputs)
        return features, self.network.tensor(np.concatenate([features, frame.context], 1))

    def _restarted(self, carry: Carry, fresh: Array, recalled: Array | Tensor) -> Carry:
        if not fresh.any():
            return carry
        initial = self.network.initial(len(fresh))
        if self.network.resumes:
            initial = initial[0], self.network.tensor(recalled)
        if fresh.all():
            return initial
        where = self.network.tensor(fresh)
        return map_carry(
            lambda new, old: torch.where(where.view(-1, *[1] * (old.ndim - 1)), new, old),
            initial,
            carry,
        )

    def _step(self, carry: Carry, x: Tensor, recalled: Tensor, number: int) -> tuple[Tensor, Carry]:
        with torch_seeded(self._seed + number, self._device):
            return self._core.step(carry, x, recalled)

    def _stored(self, hidden: Tensor, carry: Carry) -> Tensor:
        return self._core.stored(carry) if hasattr(self._core, "stored") else hidden

    @cached_property
    def _is_noisy(self) -> bool:
        """Whether a step draws random numbers."""
        network, frame = self.network, self.frames[-1]
        with torch.no_grad(), network.buffers_kept(), torch_seeded(0, self._device) as generator:
            before = generator.get_state()
            carry = network.initial(self.lanes)
            self._core.step(carry, self._core_inputs(frame)[1], network.tensor(frame.recalled))
            return not torch.equal(before, generator.get_state())

    @contextmanager
    def _not_training(self) -> Iterator[None]:
        """So that what is stored is what evaluation would store."""
        training = [module for module in self.network.core.modules() if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True
