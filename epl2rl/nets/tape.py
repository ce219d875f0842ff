"""A tape steps a network while it acts, on arrays, and then unrolls it for learning, in torch."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.nets.cores import Carry, leaves, map_carry
from epl2rl.nets.network import Frame, Network, Unrolled


class Record(NamedTuple):
    """Enough to run a rollout again."""

    frames: Frame  # [T, B, ...]
    start: Carry
    first_step: int  # counted over the whole run; it seeds any noise in the core


class Peek(NamedTuple):
    """A step of some lanes. It is valid until the next."""

    outputs: Array
    hidden: Array
    stored: Array  # what the core would write to memory
    carry: Carry


class Latest(NamedTuple):
    """The last step of every lane, for diagnostics and traces."""

    outputs: Array
    hidden: Array
    stored: Array
    gates: Array | None  # for reinstatement, if the core has any


class Tape(ABC):
    carry: Carry

    def __init__(self, network: Network, lanes: int) -> None:
        self.network = network
        self.lanes = lanes
        self.frames: list[Frame] = []
        self.first_step = 0
        self._start: Carry = None
        self._stacked: Frame | None = None

    def begin(self) -> None:
        """Start a rollout with the current weights, from where the last one ended."""
        self.first_step += len(self.frames)
        self.frames = []
        self._stacked = None

    @abstractmethod
    def step(self, frame: Frame) -> Array:
        """The outputs of every lane, [B, O]."""

    @abstractmethod
    def peek(self, frame: Frame, lanes: Array) -> Peek:
        """The step that these lanes would take, without taking it. `frame` has only their rows."""

    @abstractmethod
    def put(self, lanes: Array, carry: Carry) -> None:
        """Make a peek's carry these lanes' own."""

    @property
    @abstractmethod
    def outputs(self) -> Array:
        """[T, B, O], as they were while acting. They are valid until the next `begin`."""

    @abstractmethod
    def latest(self) -> Latest: ...

    @abstractmethod
    def unroll(self, recalled: Tensor | None = None) -> Unrolled:
        """This rollout, if the weights have not changed. `recalled` stands in for the frames'."""

    @abstractmethod
    def replay(self, record: Record, lanes: Array, recalled: Tensor | None = None) -> Unrolled:
        """Some lanes of any rollout under the current weights, valid until the next replay.

        `recalled` has only those lanes.
        """

    @abstractmethod
    def stored_after(self, frames: Frame) -> Tensor:
        """What the core would store after `frames` [T, N, ...] that start fresh, with gradients."""

    def record(self) -> Record:
        if self._stacked is None or len(self._stacked.fresh) < len(self.frames):
            _, *others = zip(*self.frames)
            self._stacked = Frame(self._stacked_inputs(), *map(np.array, others))
        return Record(self._stacked, self._start, self.first_step)

    def _stacked_inputs(self) -> Array:
        return np.array([frame.inputs for frame in self.frames])

    def state_dict(self) -> dict[str, object]:
        return {"carry": leaves(self.carry), "steps": self.first_step + len(self.frames)}

    def load_state_dict(self, state: dict) -> None:
        saved = iter(state["carry"])
        self.put(np.arange(self.lanes), map_carry(lambda _: next(saved), self.carry))
        self.first_step = state["steps"]
        self.frames = []
        self._stacked = None
