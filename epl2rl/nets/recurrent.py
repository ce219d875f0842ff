"""A network and its dictionary, following the stream. Policies and reward networks both use it."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.memory import DND, Neighbours
from epl2rl.nets.fused import FusedTape
from epl2rl.nets.network import Frame, Network, State, Tape
from epl2rl.tasks import Step, View

# How the cue reaches the core: not at all, as an input, or through memory by gate or as an input.
Route: TypeAlias = Literal["none", "cue", "gate", "input"]


def context_width(route: Route, parts: int, cue: int, hidden: int) -> int:
    return parts * {"none": 0, "cue": cue, "gate": 2, "input": 2 + hidden}[route]


class Memory(Protocol):
    """The dictionary, or a lesion wrapped around it."""

    def recall(self, cues: Array, lanes: Array, touch: bool = ...) -> tuple[Array, Neighbours]: ...

    def store(self, cues: Array, values: Array, lanes: Array) -> Array: ...

    def clear(self, lanes: Array) -> None: ...


class Record(NamedTuple):
    """Enough to run a rollout again."""

    frames: list[Frame]
    start: State

    def of(self, lanes: Array) -> "Record":
        return Record(
            [f.of(lanes) for f in self.frames], (self.start[0][lanes], self.start[1][lanes])
        )


class LearnedRead(NamedTuple):
    """A read under learned keys, kept so that the encoder can be trained through it."""

    t: int
    lanes: Array
    blend: Callable[[], Tensor]
    value: Tensor


class Recurrent:
    saved = ("state", "context", "recalled", "dictionary")

    def __init__(
        self,
        network: Network,
        dictionary: DND | None,
        route: Route,
        cue_shape: tuple[int, ...],
        steps: int,
        fused: bool,
    ) -> None:
        lanes, self._parts, width = cue_shape
        self.network, self.dictionary, self._route = network, dictionary, route
        self.memory: Memory | None = dictionary
        self._new_tape, self._steps = FusedTape if fused else Tape, steps
        self.tape, self._spares = self._new_tape(network, steps, lanes), dict[int, Tape]()
        width = context_width(route, self._parts, width, network.hidden)
        self.context = np.zeros((lanes, width), np.float32)
        self.recalled = np.zeros(
            (lanes, self._parts * network.hidden * (route == "gate")), np.float32
        )
        self._all, self._never = np.arange(lanes), np.zeros(lanes, bool)
        self._stores = int(dictionary is None or dictionary.config.stores == "c")
        self._reads: list[LearnedRead] = []

    @property
    def state(self) -> State:
        return self.tape.state

    @state.setter
    def state(self, state: State) -> None:
        self.tape.begin(state)

    def begin(self) -> None:
        self.tape.begin()
        self._reads = []

    def step(self, inputs: Array, view: View) -> Array:
        """Read memory where the stream says so, and take one step."""
        if view.reading.size and self._route != "none":
            self.context, self.recalled = self._read(view.reading, view.cue, for_real=True)
        return self.tape.step(Frame(inputs, self.context, self.recalled, view.fresh))

    def close(self, inputs: Array, step: Step) -> Array:
        """Show writing lanes their last outcome, then store their cells. Returns their outputs."""
        lanes = step.writing
        frame = Frame(inputs, self.context, self.recalled, self._never).of(lanes)
        outputs, state = self.tape.peek(frame, lanes)
        if self.memory is not None:
            cues, rows = self._per_part(lanes, step.before.cue)
            cells = state[self._stores].astype(np.float32, copy=False)
            self.memory.store(
                cues, cells.repeat(self._parts, 0) if self._parts > 1 else cells, rows
            )
            if step.clearing.size:
                self.memory.clear(step.clearing)
        return outputs

    def look_ahead(self, inputs: Array, view: View) -> Array:
        """The outputs of the next step, leaving state and memory as they are."""
        held = self.context, self.recalled
        if view.reading.size and self._route != "none":
            held = self._read(view.reading, view.cue, for_real=False)
        return self.tape.peek(Frame(inputs, *held, view.fresh), self._all)[0]

    def _per_part(self, lanes: Array, cue: Array) -> tuple[Array, Array]:
        cues = cue if len(lanes) == len(cue) else cue[lanes]
        return cues.reshape(-1, cue.shape[2]), lanes.repeat(self._parts)

    def _read(self, lanes: Array, cue: Array, for_real: bool) -> tuple[Array, Array]:
        """New copies of the held context and recalled vector; earlier frames keep the old ones."""
        (cues, rows), memory = self._per_part(lanes, cue), self.memory
        if memory is None:
            return _with_rows(self.context, lanes, cues), self.recalled
        if for_real and isinstance(memory, DND) and memory.encoder is not None:
            found = memory.search(cues, rows)
            blend = partial(memory.blend, memory.as_query(cues), *memory.entries(rows, found.slots))
            self._reads.append(LearnedRead(len(self.tape.frames), lanes, blend, blended := blend()))
            value = blended.numpy(force=True)
        else:
            value, found = memory.recall(cues, rows, for_real)
        match = np.empty((len(rows), 2), np.float32)
        match[:, 0], match[:, 1] = found.strength, found.slots[:, 0] >= 0
        if self._route == "input":
            shown = np.hstack([match, np.tanh(value)])
            return _with_rows(self.context, lanes, shown), self.recalled
        return _with_rows(self.context, lanes, match), _with_rows(self.recalled, lanes, value)

    def backward(self, tape: Tape, d_outputs: Array, lanes: Array | slice = np.s_[:]) -> None:
        """Go back through a tape of this rollout's `lanes`, and on to any encoder of keys."""
        d_recalled = tape.backward(d_outputs, bool(self._reads))
        if not self._reads:
            return
        held, stop, values, gradients = np.zeros_like(self.recalled), len(d_outputs), [], []
        for t, reading, blend, blended in reversed(self._reads):  # each is held until the next
            values.append(blended if tape is self.tape else blend())  # a replay has newer weights
            held[lanes] += d_recalled[t:stop].sum(0)
            gradients.append(self.network.tensor(held[reading]).view_as(blended))
            held[reading], stop = 0, t
        torch.autograd.backward(values, gradients)

    def record(self) -> Record:
        h, c = self.tape.start
        return Record(self.tape.frames, (h.copy(), c.copy()))

    def replay(self, record: Record) -> Tape:
        """Run a recorded rollout with the current weights, on a tape of its own."""
        lanes = len(record.start[0])
        if lanes not in self._spares:
            self._spares[lanes] = self._new_tape(self.network, self._steps, lanes)
        self._spares[lanes].replay(*record)
        return self._spares[lanes]


def _with_rows(held: Array, lanes: Array, rows: Array) -> Array:
    rows = rows.reshape(len(lanes), -1)
    if len(lanes) == len(held):
        return rows
    held = held.copy()
    held[lanes] = rows
    return held
