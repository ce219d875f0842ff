"""A network and its memory, following the stream. Policies and reward networks both use it."""

from collections.abc import Callable

import numpy as np
import torch

from epl2rl.maths.jit import Array
from epl2rl.nets.memory_policy import Held, MemoryPolicy, Sight
from epl2rl.nets.network import Frame, Unrolled
from epl2rl.nets.rehearsal import Rehearsal
from epl2rl.nets.tape import Peek, Record, Tape
from epl2rl.tasks import Step, View


class Recurrent:
    """`inputs` and `cue` always have a row for every lane, and `lanes` are in ascending order."""

    saved = ("tape", "memory", "rehearsal")

    def __init__(self, tape: Tape, memory: MemoryPolicy) -> None:
        self.tape = tape
        self.memory = memory
        self.rehearsal: Rehearsal | None = None
        self.network = tape.network
        self._layered = tape.network.top is not None
        self._all = np.arange(tape.lanes)
        self._never = np.zeros(tape.lanes, bool)

    def begin(self) -> None:
        """A rollout starts."""
        self.tape.begin()
        self.memory.begin()
        if self.rehearsal:
            self.rehearsal.begin()

    def rehearse(self, inputs: int, steps: int) -> None:
        """From now on, send each read's gradient into the last `steps` before its write."""
        assert self.memory.dictionary is not None
        rows = np.zeros((self.tape.lanes, inputs), np.float32)
        example = self._frame(rows, self.memory.held, self._never)
        self.rehearsal = Rehearsal(example, self.memory.dictionary.capacity, steps)

    def _frame(self, inputs: Array, held: Held, fresh: Array) -> Frame:
        if self._layered and held.context.size:  # so that the top layer sees it too
            inputs = np.concatenate([inputs, held.context], 1)
        return Frame(inputs, held.context, held.recalled, fresh)

    def step(self, inputs: Array, view: View) -> Array:
        """Read memory where that is due, and take one step."""
        t = len(self.tape.frames)
        if view.starting.size or self.memory.every_step:
            self.memory.read(Sight(inputs, view.cue, self._all, view.starting), t)
            if self.rehearsal:
                self.rehearsal.read(t, view.starting, self.memory.nearest)
        frame = self._frame(inputs, self.memory.held, view.fresh)
        if self.rehearsal:
            self.rehearsal.step(frame)
        return self.tape.step(frame)

    def peek(self, inputs: Array, lanes: Array, fresh: Array | None = None) -> Peek:
        """The step that these lanes would take next, with the memories that they hold."""
        frame = self._frame(inputs, self.memory.held, self._never if fresh is None else fresh)
        return self.tape.peek(frame.of(lanes), lanes)

    def look_ahead(self, inputs: Array, view: View) -> Array:
        """The outputs of every lane's next step, leaving state and memory as they are."""
        held = self.memory.preview(Sight(inputs, view.cue, self._all, view.starting))
        return self.tape.peek(self._frame(inputs, held, view.fresh), self._all).outputs

    def begin_again(self, inputs: Array, cue: Array, lanes: Array) -> Array:
        """The outputs of a first step under these lanes' cues, with memory as it is now."""
        held = self.memory.preview(Sight(inputs, cue, lanes, starting=lanes))
        frame = self._frame(inputs, held, ~self._never)
        return self.tape.peek(frame.of(lanes), lanes).outputs

    def remember(self, outcome: Callable[[Step], Array], step: Step) -> None:
        """Write where the memory policy says so. `outcome` gives the inputs after the step."""
        lanes = self.memory.writers(step)
        if lanes.size:
            self.write(outcome(step), step.before.cue, lanes)

    def write(self, inputs: Array, cue: Array, lanes: Array) -> None:
        """Show these lanes the outcome of their last actions, and then store their cells."""
        if lanes.size:
            closed = self.peek(inputs, lanes)
            slots = self.memory.write(lanes, cue, closed.hidden, closed.stored)
            if self.rehearsal:
                closing = self._frame(inputs, self.memory.held, self._never)
                self.rehearsal.wrote(lanes, slots, closing.of(lanes))

    def unroll(self) -> Unrolled:
        """This rollout with gradients, before any update."""
        if self.rehearsal:
            return self.replay(self.tape.record())
        recalled, loss = self.memory.recollect(len(self.tape.frames), self._all, afresh=False)
        unrolled = self.tape.unroll(recalled)
        return unrolled if loss is None else unrolled._replace(key_loss=loss)

    def replay(self, record: Record, lanes: Array | None = None) -> Unrolled:
        """A recorded rollout under the current weights. It must be this one if its reads have
        gradients."""
        lanes = self._all if lanes is None else lanes
        if self.rehearsal and torch.is_grad_enabled():
            return self.tape.replay(
                record, lanes, self.rehearsal.recalled(self.tape, record, lanes)
            )
        recalled, loss = self.memory.recollect(len(record.frames.fresh), lanes, afresh=True)
        return self.tape.replay(record, lanes, recalled)._replace(key_loss=loss)
