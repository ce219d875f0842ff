"""How a recurrent network uses its dictionary: when it reads and writes, and what it is shown."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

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


class Sight(NamedTuple):
    """What a read has to go by. `inputs` and `cue` have a row for every lane."""

    inputs: Array
    cue: Array
    lanes: Array  # that take a step
    starting: Array  # those of them whose visit begins


class Recollection(NamedTuple):
    """A rollout's reads, with gradients to whatever learns from them."""

    recalled: Tensor | None  # [T, lanes, ...]
    loss: Tensor | None  # of the memory's own


class LearnedRead(NamedTuple):
    """A read under learned keys, kept so that their encoder can be trained through it."""

    t: int
    lanes: Array
    value: Tensor
    blend: Callable[[], Tensor]  # the value again, under the encoder's current weights


class MemoryPolicy:
    """Reads under the cue as a visit begins, or at `every_step`, and holds the result. Writes as
    the visit ends, or when `rule` says."""

    saved: tuple[str, ...] = ("held", "dictionary", "rule")
    module: nn.Module | None = None  # the weights that it learns, if not its dictionary's encoder

    def __init__(
        self,
        dictionary: DND | None,
        route: Route,
        cue_shape: tuple[int, ...],
        hidden: int,
        rule: WriteRule | None = None,
        every_step: bool = False,
    ) -> None:
        lanes, self._parts, cue_width = cue_shape
        self.dictionary = dictionary
        self.memory: Memory | None = dictionary
        self.route = route
        self.rule = rule
        self.every_step = every_step
        context = context_width(route, self._parts, cue_width, hidden)
        recalled = self._parts * hidden if route == "gate" else 0
        self.held = Held(*(np.zeros((lanes, width), np.float32) for width in (context, recalled)))
        self.nearest = NOBODY  # the slot that each lane of the last read found, or -1
        self.begin()

    def begin(self) -> None:
        self._first = self.held
        self._learned_reads: list[LearnedRead] = []
        self.reads = self.hits = 0  # in this rollout

    def refresh(self) -> None:
        """The weights have changed."""
        if self.dictionary is not None and self.dictionary.config.learned_keys:
            self.dictionary.refresh()

    def read(self, sight: Sight, t: int) -> None:
        """At step t of the rollout. It is needed only where a visit begins, or at `every_step`."""
        self.held = self._after_read(sight, t)

    def preview(self, sight: Sight) -> Held:
        """What `read` would hold, leaving everything as it is."""
        return self._after_read(sight, None)

    def _after_read(self, sight: Sight, t: int | None) -> Held:
        lanes = sight.lanes if self.every_step else sight.starting
        if self.route == "none" or not lanes.size:
            return self.held
        cues, rows = self._per_part(lanes, sight.cue)
        memory = self.memory
        if memory is None:
            return self.held._replace(context=with_rows(self.held.context, lanes, cues))
        if t is not None and isinstance(memory, DND) and memory.encoder is not None:
            found = memory.search(cues, rows)
            blend = partial(memory.blend, memory.as_query(cues), memory.entries(rows, found.slots))
            self._learned_reads.append(read := LearnedRead(t, lanes, blend(), blend))
            value = read.value.numpy(force=True)
        else:
            value, found = memory.recall(cues, rows, touch=t is not None)
        return self._holding(lanes, value, found, counted=t is not None)

    def _holding(self, lanes: Array, value: Array, found: Neighbours, counted: bool) -> Held:
        context, recalled = self.held
        match = np.empty((len(value), MATCH), np.float32)
        match[:, STRENGTH] = found.strength
        match[:, HIT] = found.slots[:, 0] >= 0
        if counted:
            self.nearest = found.slots[:, 0]
            self.reads += len(match)
            self.hits += int(np.count_nonzero(match[:, HIT]))
        if self.route == "input":
            return Held(with_rows(context, lanes, np.hstack([match, np.tanh(value)])), recalled)
        return Held(with_rows(context, lanes, match), with_rows(recalled, lanes, value))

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

    def recollect(self, steps: int, lanes: Array, afresh: bool) -> Recollection:
        """What these lanes held through this rollout, if there are keys to learn from it.

        `afresh` blends again, for an encoder that has changed or a graph that has been used.
        """
        reads = self._learned_reads
        if not reads:
            return Recollection(None, None)
        held = torch.as_tensor(self._first.recalled).to(reads[0].value)
        stretches = [held.expand(reads[0].t, -1, -1)] if reads[0].t else []
        for read, until in zip(reads, [*(later.t for later in reads[1:]), steps]):
            value = (read.blend() if afresh else read.value).view(len(read.lanes), -1)
            if len(value) < len(held):
                value = held.index_copy(0, torch.as_tensor(read.lanes).to(held.device), value)
            held = value
            stretches.append(held.expand(until - read.t, -1, -1))
        whole = stretches[0] if len(stretches) == 1 else torch.cat(stretches)
        return Recollection(whole if len(lanes) == len(held) else whole[:, lanes], None)

    def _per_part(self, lanes: Array, cue: Array) -> tuple[Array, Array]:
        cues = cue if len(lanes) == len(cue) else cue[lanes]
        return cues.reshape(-1, cue.shape[2]), lanes.repeat(self._parts)


def with_rows(held: Array, lanes: Array, rows: Array) -> Array:
    rows = rows.reshape(len(lanes), -1)
    if len(lanes) == len(held):
        return rows
    held = held.copy()
    held[lanes] = rows
    return held
