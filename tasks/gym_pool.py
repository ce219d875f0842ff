"""A Gymnasium task whose lanes are shared out among processes, with the results of one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import Generator, default_rng

from epl2rl.maths.jit import Array
from epl2rl.tasks.gym_task import GymTask, draw_noise, draw_tasks, warn_inexact
from epl2rl.tasks.task import Outcome, Spec, Task


class Host(Protocol):
    """Where a `Share` lives."""

    def ask(self, method: str, *arguments: Any) -> None: ...

    def answer(self) -> Any: ...

    def close(self) -> None: ...


class Started(NamedTuple):
    observation: Array
    cue: Array | None
    mask: Array | None  # of all the share's lanes


class Share:
    """Some lanes' environments. Each call gives all that the pool will need, in one message."""

    def __init__(self, make: Callable[[int, Generator], GymTask], lanes: int) -> None:
        self._task = task = make(lanes, default_rng(0))
        self.statistics = task.statistics
        self.adopt = task.adopt
        self.close = task.close

    def describe(self) -> tuple[Spec, int]:
        return self._task.spec, self._task.distinct

    def start(self, lanes: Array, truth: Array, noise: Array) -> Started:
        task = self._task
        task.task[lanes] = truth
        observation = task.start(lanes, noise)
        return Started(observation, task.cue(lanes) if task.spec.cue else None, task.mask)

    def step(self, action: Array) -> tuple[Outcome, Array | None]:
        return self._task.step(action), self._task.mask

    def state(self) -> dict[str, Any]:
        return self._task.state_dict() | {"measures": self._task.measures.state_dict()}

    def restore(self, state: dict[str, Any]) -> tuple[bool, Array | None]:
        return self._task.replay(state), self._task.mask


class GymPool(Task):
    """All that is random is drawn here, so nothing depends on how the lanes are shared out.

    Every host is asked before any is awaited. One in this process comes first, and works meanwhile.
    """

    def __init__(
        self, hosts: Sequence[Host], sizes: Sequence[int], name: str, rng: Generator
    ) -> None:
        self._hosts = hosts
        self._shares = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self._name = name
        self.rng = rng
        self.spec, self.distinct = self._each("describe")[0]
        self._task = np.zeros(sum(sizes), np.int64)
        self._cues = np.zeros((sum(sizes), self.spec.cue), np.float32)

    def _each(self, method: str, *by_share: Sequence[Any]) -> list[Any]:
        for host, *arguments in zip(self._hosts, *by_share):
            host.ask(method, *arguments)
        return [host.answer() for host in self._hosts]

    def _take_mask(self, share: slice, mask: Array | None) -> None:
        if mask is not None:
            if self.mask is None:
                self.mask = np.ones((len(self._task), mask.shape[1]), bool)
            self.mask[share] = mask

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return draw_tasks(rng, lanes, tasks, self.distinct)

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self._task[lanes] = truth

    def reset(self, lanes: Array) -> Array:
        noise = draw_noise(self.rng, len(lanes))
        asked = []
        for host, share in zip(self._hosts, self._shares):
            rows = np.flatnonzero((share.start <= lanes) & (lanes < share.stop))
            if rows.size:
                host.ask("start", lanes[rows] - share.start, self._task[lanes[rows]], noise[rows])
                asked.append((host, share, rows))
        observation = np.empty((len(lanes), self.spec.observation), np.float32)
        for host, share, rows in asked:
            started: Started = host.answer()
            observation[rows] = started.observation
            self._take_mask(share, started.mask)
            if started.cue is not None:
                self._cues[lanes[rows]] = started.cue
        return observation

    def cue(self, lanes: Array) -> Array:
        return self._cues[lanes]

    def step(self, action: Array) -> Outcome:
        outcomes, masks = zip(*self._each("step", [action[share] for share in self._shares]))
        measures: dict[str, Array] = {}
        for share, outcome, mask in zip(self._shares, outcomes, masks):
            self._take_mask(share, mask)
            for name, values in outcome.measures.items():
                measures.setdefault(name, np.zeros(len(action)))[share] = values
        observation, reward, terminated, truncated, _ = zip(*outcomes)
        return Outcome(
            observation=np.concatenate(observation),
            reward=np.concatenate(reward),
            terminated=np.concatenate(terminated),
            truncated=np.concatenate(truncated),
            measures=measures,
        )

    def statistics(self) -> dict[str, Array]:
        self._hosts[0].ask("statistics")
        return self._hosts[0].answer()

    def adopt(self, statistics: Mapping[str, Array], frozen: bool) -> None:
        self._each("adopt", [dict(statistics)] * len(self._hosts), [frozen] * len(self._hosts))

    def state_dict(self) -> dict[str, Any]:
        """That of a `GymTask` with all the lanes."""
        return _joined(self._each("state")) | {"rng": self.rng}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self._task = state["task"].copy()
        exact, masks = zip(*self._each("restore", [_part(state, own) for own in self._shares]))
        for share, mask in zip(self._shares, masks):
            self._take_mask(share, mask)
        if not all(exact):
            warn_inexact(self._name)

    def close(self) -> None:
        with ExitStack() as every_one:
            for host in self._hosts:
                every_one.callback(host.close)


def _joined(states: Sequence[Any], name: str = "") -> Any:
    first = states[0]
    if isinstance(first, dict):
        return {key: _joined([own[key] for own in states], key) for key in first}
    if isinstance(first, list):
        items = [item for own in states for item in own]
        return sorted(set(items)) if name == "met" else items
    return np.concatenate(states) if isinstance(first, np.ndarray) else first


def _part(state: Any, share: slice) -> Any:
    if not isinstance(state, dict):
        return state[share]
    shared = ("rng", "met")
    return {key: own if key in shared else _part(own, share) for key, own in state.items()}
