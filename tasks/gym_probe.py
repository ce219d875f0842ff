"""Experiments on one Gymnasium environment: do its tasks recur, and how many are there?"""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.random import default_rng

from epl2rl.maths.jit import Array
from epl2rl.tasks.gym_task import GymTask
from epl2rl.tasks.references import random_actions

SEEDS, STEPS = 32, 200
EVIDENCE = 30  # trials whose episodes differ
LANE = np.arange(1)


class Episode(NamedTuple):
    observations: Array
    rewards: Array

    @property
    def mark(self) -> int:
        """Equal for equal episodes."""
        return hash((self.observations.tobytes(), self.rewards.tobytes()))


class Probe:
    """Plays single episodes, in a task with one lane, by scripts of random actions."""

    def __init__(self, task: GymTask, seconds: float) -> None:
        self.task = task
        self.count = task.distinct or SEEDS
        self.steps = 0
        self._seconds = seconds  # for each experiment, which then makes do with fewer episodes

    def play(
        self,
        which: int,
        noise: int = 0,
        script: int = 0,
        outside: int = 0,
        later: int = 0,
        steps: int = STEPS,
    ) -> Episode:
        """`outside` seeds the global generators for the reset, and `later` for the steps."""
        task, chooser = self.task, default_rng(script)
        task.wrappers[0].set({})
        task.rng = default_rng(noise)
        task.begin(LANE, np.array([which]), LANE)
        with _global_generators(outside):
            observations = [task.reset(LANE)]
        rewards: list[Array] = []
        persistence = script % 4 / 4  # a repeated action travels farther
        with _global_generators(2**31 + later):
            action = random_actions(task.spec, 1, chooser, task.mask)
            while len(rewards) < steps:
                outcome = task.step(action)
                observations.append(outcome.observation)
                rewards.append(outcome.reward)
                if np.any(outcome.terminated) or np.any(outcome.truncated):
                    break
                if chooser.random() >= persistence or task.mask is not None:
                    action = random_actions(task.spec, 1, chooser, task.mask)
        self.steps += len(rewards)
        return Episode(np.concatenate(observations), np.concatenate(rewards))

    def _trials(self, most: int, least: int) -> Iterator[int]:
        deadline = perf_counter() + self._seconds
        for n in range(most):
            if n >= least and perf_counter() > deadline:
                return
            yield n

    def repeats_exactly(self) -> bool:
        return all(
            self.play(n % self.count, script=n).mark == self.play(n % self.count, script=n).mark
            for n in self._trials(SEEDS, least=2)
        )

    def seed_fixes_the_task(self) -> bool:
        """False if a seed's episodes differ, and are no more alike than those of other seeds."""
        if not self.repeats_exactly():
            return self._alike_within_a_seed()
        if not self.uses_global_generators():
            return True
        reset_matters = any(
            self.play(n, script=n).mark != self.play(n, script=n, outside=n + 1).mark
            for n in self._trials(8 * SEEDS, least=8)
        )
        # What only the steps draw is usually noise, so it takes evidence to call it the task.
        return self._alike_within_a_seed(presumed=not reset_matters)

    def _alike_within_a_seed(self, presumed: bool = False) -> bool:
        """A paired t-test, on the rewards if they ever differ and else on the observations."""
        trios = [
            [
                self.play(n + other, script=n, outside=3 * n + place, later=3 * n + place)
                for place, other in enumerate((0, 0, 1))
            ]
            for n in self._trials(8 * SEEDS, least=16)
        ]
        for part in ("rewards", "observations"):
            own = [[getattr(episode, part) for episode in trio] for trio in trios]
            within = np.array([_gap(one, again) for one, again, _ in own])
            excess = np.array([_gap(one, other) for one, _, other in own]) - within
            telling = np.count_nonzero(excess)
            if (presumed and telling < EVIDENCE) or (telling > 5 and not within.any()):
                return True
            if telling:
                return bool(excess.mean() > 3 * excess.std() / len(excess) ** 0.5)
        return False

    def ignores(self, options: dict[str, Any]) -> bool:
        """True if these options of a reset are never looked at, and all tasks play alike."""
        task, watched = self.task, _Watched(deepcopy(options))
        with _global_generators(0), suppress(Exception):  # training will meet it, and name it
            task.envs[0].reset(seed=0, options=watched)
            task.step(random_actions(task.spec, 1, default_rng(0), task.mask))
        return not watched.read and all(
            self.play(0, script=n).mark == self.play((n + 1) % self.count, script=n).mark
            for n in self._trials(SEEDS, least=4)
        )

    def uses_global_generators(self) -> bool:
        """NumPy's or Python's, which all lanes share."""
        with _global_generators(0):
            before = _global_state()
            self.task.reset(LANE)
            self.task.step(random_actions(self.task.spec, 1, default_rng(0), self.task.mask))
            return _global_state() != before

    def distinct_tasks(self) -> int:
        """A lower bound: tasks that no script so far has told apart count as one."""
        groups = [list(range(self.count))]
        for script in self._trials(400, least=1):
            split: dict[tuple[int, int], list[int]] = {}
            for n, group in enumerate(groups):
                for which in group:
                    mark = self.play(which, script=script).mark if len(group) > 1 else 0
                    split.setdefault((n, mark), []).append(which)
            groups = list(split.values())
        return len(groups)

    def has_noise(self) -> bool:
        return any(
            self.play(n, noise=0).mark != self.play(n, noise=1).mark
            for n in self._trials(self.count, least=1)
        )

    def first_observations(self, as_cues: bool, noise: int = 0) -> list[bytes]:
        seen = []
        for which in self._trials(self.count, least=8):
            self.task.wrappers[0].set({})
            self.task.rng = default_rng(noise)
            self.task.begin(LANE, np.array([which]), LANE)
            with _global_generators(noise):
                observation = self.task.reset(LANE)
            seen.append(np.asarray(self.task.cue(LANE) if as_cues else observation).tobytes())
        return seen


class _Watched(dict[str, Any]):
    """Notes whether any of its values is taken, alone or with the rest."""

    read = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("items", "values", "keys", "copy", "pop", "setdefault"):
            self.read = True
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[str]:
        self.read = True
        return super().__iter__()

    def __getitem__(self, key: str) -> Any:
        self.read |= key in self
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _gap(one: Array, other: Array) -> float:
    length = min(len(one), len(other))
    return float(np.abs(one[:length] - other[:length]).mean())


def _global_state() -> tuple[Any, ...]:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return np.asarray(key).tobytes(), *rest, random.getstate()


@contextmanager
def _global_generators(seed: int) -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)
