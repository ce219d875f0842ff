"""How a recurrent network uses its dictionary: when it reads and writes, and what it is shown."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.memory import DND, Neighbours
from epl2rl.schema import RunError
from epl2rl.tasks import Step
from epl2rl.tasks.stream import NOBODY

# How the cue reaches the core: not at all, as an input, or through memory by gate or as an input.
Route: TypeAlias = Literal["none", "cue", "gate", "input"]
WriteRule: TypeAlias = Callable[[Step], Array]  # which lanes write after this step, [B]
STRENGTH, HIT, MATCH = range(3)  # the columns that describe a read, and how many they are


def context_width(route: Route, parts: int, cue: int, hidden: int) -> int:
    return parts * {"none": 0, "cue": cue, "gate": MATCH, "input": MATCH + hidden}[route]


def after_episodes(step: Step) -> Array:
    return step.episode_end


class Memory(Protocol):
    """The dictionary, or a lesion wrapped around it."""

    def recall(self, cues: Array, lanes: Array, touch: bool = ...) -> tuple[Array, Neighbours]: ...

    def store(self, cues: Array, values: Array, lanes: Array) -> Array: ...

    def clear(self, lanes: Array) -> None: ...


class Held(NamedTuple):
    """What each lane's last read gave. Its arrays are never changed afterwards."""

    context: Array
    recalled: Array


class LearnedRead(NamedTuple):
    """A read under learned keys, kept so that their encoder can be trained through it."""

    t: int
    lanes: Array
    value: Tensor
    blend: Callable[[], Tensor]  # the value again, under the encoder's current weights


class MemoryPolicy:
    """Reads as a visit begins, and holds the result. Writes as it ends, or when `rule` says."""

    saved = ("held", "dictionary", "rule")

    def __init__(
        self,
        dictionary: DND | None,
        route: Route,
        cue_shape: tuple[int, ...],
        hidden: int,
        rule: WriteRule | None = None,
    ) -> None:
        lanes, self._parts, cue_width = cue_shape
        self.dictionary = dictionary
        self.memory: Memory | None = dictionary
        self.route = route
        self.rule = rule
        context = context_width(route, self._parts, cue_width, hidden)
        recalled = self._parts * hidden if route == "gate" else 0
        self.held = Held(*(np.zeros((lanes, width), np.float32) for width in (context, recalled)))
        self.nearest = NOBODY  # the slot that each lane of the last read found, or -1
        self.begin()

    def begin(self) -> None:
        self._first = self.held
        self._learned_reads: list[LearnedRead] = []
        self.reads = self.hits = 0  # in this rollout

    def read(self, lanes: Array, cue: Array, t: int) -> None:
        """These lanes begin visits at step t of the rollout. `cue` has a row for every lane."""
        self.held = self._after_read(lanes, cue, t)

    def preview(self, lanes: Array, cue: Array) -> Held:
        """What `read` would hold, leaving everything as it is."""
        return self._after_read(lanes, cue, None)

    def _after_read(self, lanes: Array, cue: Array, t: int | None) -> Held:
        context, recalled = self.held
        if self.route == "none" or not lanes.size:
            return self.held
        cues, rows = self._per_part(lanes, cue)
        memory = self.memory
        if memory is None:
            return Held(_with_rows(context, lanes, cues), recalled)
        if t is not None and isinstance(memory, DND) and memory.encoder is not None:
            found = memory.search(cues, rows)
            blend = partial(memory.blend, memory.as_query(cues), memory.entries(rows, found.slots))
            self._learned_reads.append(read := LearnedRead(t, lanes, blend(), blend))
            value = read.value.numpy(force=True)
        else:
            value, found = memory.recall(cues, rows, touch=t is not None)
        match = np.empty((len(rows), MATCH), np.float32)
        match[:, STRENGTH] = found.strength
        match[:, HIT] = found.slots[:, 0] >= 0
        if t is not None:
            self.nearest = found.slots[:, 0]
            self.reads += len(match)
            self.hits += int(np.count_nonzero(match[:, HIT]))
        if self.route == "input":
            return Held(_with_rows(context, lanes, np.hstack([match, np.tanh(value)])), recalled)
        return Held(_with_rows(context, lanes, match), _with_rows(recalled, lanes, value))

    def writers(self, step: Step) -> Array:
        """The lanes that write after this step."""
        if self.memory is None:
            return NOBODY
        if self.rule is None:
            return step.ending
        wanted = np.asarray(self.rule(step))
        if wanted.shape != step.reward.shape or wanted.dtype != bool:
            raise RunError("memory.write: a rule must give one boolean for each lane")
        return wanted.nonzero()[0]

    def write(self, lanes: Array, cue: Array, hidden: Array, stored: Array) -> Array:
        """Returns the slots."""
        assert self.memory is not None and self.dictionary is not None
        values = hidden if self.dictionary.config.stores == "h" else stored
        if values.shape != hidden.shape:
            raise RunError(f"a core must store [lanes, {hidden.shape[1]}]; got {[*values.shape]}")
        values = np.ascontiguousarray(values, np.float32)
        cues, rows = self._per_part(lanes, cue)
        if self._parts > 1:
            values = values.repeat(self._parts, 0)
        return self.memory.store(cues, values, rows)

    def forget(self, lanes: Array) -> None:
        if self.memory is not None and lanes.size:
            self.memory.clear(lanes)

    def recalled_with_gradients(self, steps: int, afresh: bool) -> Tensor | None:
        """What was held through this rollout, [T, B, ...], if there are keys to learn from it.

        `afresh` blends again, for an encoder that has changed or a graph that has been used.
        """
        reads = self._learned_reads
        if not reads:
            return None
        held = torch.as_tensor(self._first.recalled).to(reads[0].value)
        stretches = [held.expand(reads[0].t, -1, -1)] if reads[0].t else []
        for read, until in zip(reads, [*(later.t for later in reads[1:]), steps]):
            value = (read.blend() if afresh else read.value).view(len(read.lanes), -1)
            if len(value) < len(held):
                value = held.index_copy(0, torch.as_tensor(read.lanes).to(held.device), value)
            held = value
            stretches.append(held.expand(until - read.t, -1, -1))
        return stretches[0] if len(stretches) == 1 else torch.cat(stretches)

    def _per_part(self, lanes: Array, cue: Array) -> tuple[Array, Array]:
        cues = cue if len(lanes) == len(cue) else cue[lanes]
        return cues.reshape(-1, cue.shape[2]), lanes.repeat(self._parts)


def _with_rows(held: Array, lanes: Array, rows: Array) -> Array:
    rows = rows.reshape(len(lanes), -1)
    if len(lanes) == len(held):
        return rows
    held = held.copy()
    held[lanes] = rows
    return held
