"""A gradient from a read back into the visit that wrote the entry, by playing that visit again."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.nets.network import Frame
from epl2rl.nets.tape import Record, Tape


class Visits(NamedTuple):
    """The last steps before some writes. Each array starts with the same leading axes."""

    inputs: Array  # [..., steps, I], ending with the step that was stored
    length: Array  # how many of those steps belong to the visit
    context: Array  # [..., C] what the visit itself had read
    recalled: Array  # [..., H]


class Reads(NamedTuple):
    t: Array
    lane: Array
    hit: Array
    visits: Visits  # that wrote what was found


class Rehearsal:
    """Keeps, beside each entry of a dictionary, the last `steps` inputs that led to it.

    A longer visit is rehearsed from there as if it began there. Only the gradient comes from the
    rehearsal: the value that is read is the stored one.
    """

    saved = ("recent", "clock", "length", "written")

    def __init__(self, example: Frame, capacity: int, steps: int) -> None:
        lanes, width = example.inputs.shape
        self.recent = np.zeros((lanes, steps, width), np.float32)  # a ring
        self.clock = 0
        self.length = np.zeros(lanes, np.int64)
        self.written = Visits(
            inputs=np.zeros((lanes, capacity, steps, width), np.float32),
            length=np.zeros((lanes, capacity), np.int64),
            context=np.zeros((lanes, capacity, example.context.shape[1]), np.float32),
            recalled=np.zeros((lanes, capacity, example.recalled.shape[1]), np.float32),
        )
        self.begin()

    def begin(self) -> None:
        """A rollout starts."""
        self._reads: list[Reads] = []

    def step(self, frame: Frame) -> None:
        self.recent[:, self.clock % self.recent.shape[1]] = frame.inputs
        self.clock += 1
        self.length[frame.fresh] = 0
        self.length += 1

    def wrote(self, lanes: Array, slots: Array, closing: Frame) -> None:
        """`closing` is the step whose cell was stored, with a row for each of `lanes`."""
        steps = self.recent.shape[1]
        order = np.arange(self.clock - steps + 1, self.clock) % steps
        self.written.inputs[lanes, slots, :-1] = self.recent[lanes[:, None], order]
        self.written.inputs[lanes, slots, -1] = closing.inputs
        self.written.length[lanes, slots] = np.minimum(self.length[lanes] + 1, steps)
        self.written.context[lanes, slots] = closing.context
        self.written.recalled[lanes, slots] = closing.recalled

    def read(self, t: int, lanes: Array, slots: Array) -> None:
        """At step t of the rollout these lanes read these slots, or -1."""
        visits = Visits(*(part[lanes, slots] for part in self.written))
        self._reads.append(Reads(np.full(len(lanes), t), lanes, slots >= 0, visits))

    def recalled(self, tape: Tape, record: Record, lanes: Array) -> Tensor | None:
        """The rollout's `recalled`, in these `lanes`, with gradients to the weights."""
        if not self._reads:
            return None
        *columns, visits = zip(*self._reads)
        t, lane, hit = map(np.concatenate, columns)
        chosen = hit & np.isin(lane, lanes)
        if not chosen.any():
            return None
        rehearsed = Visits(*(np.concatenate(part)[chosen] for part in zip(*visits)))
        stored = tape.stored_after(_frames(rehearsed))
        rows = _held(record.frames.fresh.shape, t, lane, chosen * np.cumsum(chosen))
        gradient_only = torch.cat([torch.zeros_like(stored[:1]), stored - stored.detach()])
        tensor = tape.network.tensor
        through = gradient_only.index_select(0, tensor(rows[:, lanes].ravel()))
        return tensor(record.frames.recalled[:, lanes]) + through.view(len(rows), len(lanes), -1)


def _frames(visits: Visits) -> Frame:
    steps = int(visits.length.max())
    return Frame(
        inputs=np.ascontiguousarray(visits.inputs[:, -steps:].swapaxes(0, 1)),
        context=visits.context[None].repeat(steps, 0),
        recalled=visits.recalled[None].repeat(steps, 0),
        fresh=np.arange(steps, 0, -1)[:, None] >= visits.length,
    )


def _held(shape: tuple[int, ...], t: Array, lane: Array, numbers: Array) -> Array:
    """[T, B]: the number of each lane's latest read, or 0 before its first."""
    table, when = np.zeros((2, *shape), np.int64)
    table[t, lane] = numbers
    when[t, lane] = t
    return np.take_along_axis(table, np.maximum.accumulate(when), 0)
