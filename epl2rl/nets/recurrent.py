"""A network and its memory, following the stream. Policies and reward networks both use it."""

from collections.abc import Callable

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.nets.memory_policy import Held, MemoryPolicy
from epl2rl.nets.network import Frame, Unrolled
from epl2rl.nets.tape import Peek, Record, Tape
from epl2rl.tasks import Step, View


class Recurrent:
    """`inputs` and `cue` always have a row for every lane, and `lanes` are in ascending order."""

    saved = ("tape", "memory")

    def __init__(self, tape: Tape, memory: MemoryPolicy) -> None:
        self.tape = tape
        self.memory = memory
        self.network = tape.network
        self._layered = tape.network.top is not None
        self._all = np.arange(tape.lanes)
        self._never = np.zeros(tape.lanes, bool)

    def begin(self) -> None:
        """A rollout starts."""
        self.tape.begin()
        self.memory.begin()

    def _frame(self, inputs: Array, held: Held, fresh: Array) -> Frame:
        if self._layered and held.context.size:  # so that the top layer sees it too
            inputs = np.concatenate([inputs, held.context], 1)
        return Frame(inputs, held.context, held.recalled, fresh)

    def step(self, inputs: Array, view: View) -> Array:
        """Read memory where a visit begins, and take one step."""
        if view.starting.size:
            self.memory.read(view.starting, view.cue, t=len(self.tape.frames))
        return self.tape.step(self._frame(inputs, self.memory.held, view.fresh))

    def peek(self, inputs: Array, lanes: Array, fresh: Array | None = None) -> Peek:
        """The step that these lanes would take next, with the memories that they hold."""
        frame = self._frame(inputs, self.memory.held, self._never if fresh is None else fresh)
        return self.tape.peek(frame.of(lanes), lanes)

    def look_ahead(self, inputs: Array, view: View) -> Array:
        """The outputs of every lane's next step, leaving state and memory as they are."""
        held = self.memory.preview(view.starting, view.cue)
        return self.tape.peek(self._frame(inputs, held, view.fresh), self._all).outputs

    def remember(self, outcome: Callable[[Step], Array], step: Step) -> None:
        """Write where the memory policy says so, and forget where an epoch is over.

        `outcome` gives the network's inputs after the step.
        """
        lanes = self.memory.writers(step)
        if lanes.size:
            self.write(outcome(step), step.before.cue, lanes)
        self.memory.forget(step.epoch_ending)

    def write(self, inputs: Array, cue: Array, lanes: Array) -> None:
        """Show these lanes the outcome of their last actions, and then store their cells."""
        if lanes.size:
            closed = self.peek(inputs, lanes)
            self.memory.write(lanes, cue, closed.hidden, closed.stored)

    def unroll(self) -> Unrolled:
        """This rollout with gradients, before any update."""
        steps = len(self.tape.frames)
        return self.tape.unroll(self.memory.recalled_with_gradients(steps, afresh=False))

    def replay(self, record: Record, lanes: Array | None = None) -> Unrolled:
        """A recorded rollout under the current weights. With learned keys, it must be this one."""
        recalled = self.memory.recalled_with_gradients(len(record.frames.fresh), afresh=True)
        return self.tape.replay(record, self._all if lanes is None else lanes, recalled)
