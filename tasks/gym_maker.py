"""A recipe for a `GymTask` that another process can follow."""

from collections.abc import Callable
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from numpy.random import Generator, default_rng

from epl2rl.tasks.gym_config import GymConfig
from epl2rl.tasks.gym_probe import Probe
from epl2rl.tasks.gym_task import GymTask

SAMPLE_STEPS, SAMPLE_SECONDS = 300, 0.1


class Sample(NamedTuple):
    """A little random play."""

    episodes: list[bytes]
    seconds_a_step: float
    shares_generators: bool  # NumPy's or Python's global ones, among all lanes


@dataclass(frozen=True)
class GymMaker:
    config: GymConfig
    factory: Callable[..., Any]
    optimum: Callable[[Any], float] | None
    render: bool = False
    packs: bool = False

    def __call__(self, lanes: int, rng: Generator) -> GymTask:
        return GymTask(self.config, self._environment, lanes, rng, self.optimum, self.packs)

    def _environment(self) -> Any:
        options = self.config.options
        if not self.render:
            return self.factory(**options)
        try:
            return self.factory(**options | {"render_mode": "rgb_array"})
        except TypeError:  # it takes no such argument
            env = self.factory(**options)
            env.unwrapped.render_mode = "rgb_array"
            return env

    def sample(self, episodes: int | None = None) -> Sample:
        """Of so many episodes, or of as many as it takes to time the environment alone."""
        with closing(self(1, default_rng(0))) as task:
            task.envs[0] = timed = _Timed(task.envs[0])
            probe = Probe(task, seconds=0)
            played: list[bytes] = []
            while (n := len(played)) != episodes:
                episode = probe.play(n % probe.count, noise=n, script=n, steps=SAMPLE_STEPS // 3)
                played.append(episode.observations.tobytes() + episode.rewards.tobytes())
                if not episodes and (probe.steps >= SAMPLE_STEPS or timed.seconds > SAMPLE_SECONDS):
                    break
            return Sample(played, timed.seconds / probe.steps, probe.uses_global_generators())

    def close(self) -> None:
        """It holds nothing."""


class _Timed:
    """An environment, and the seconds that its steps have taken."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.seconds = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, action: Any) -> Any:
        started = perf_counter()
        result = self._env.step(action)
        self.seconds += perf_counter() - started
        return result


def registered(name: str) -> Callable[..., Any]:
    """The factory of an id. It carries the registration, which a notebook may have made."""
    known: Any = copy(gym.registry.get(name, name))
    if str(getattr(known, "entry_point", "")).startswith("__main__:"):
        known.entry_point = load_env_creator(known.entry_point)
    return partial(gym.make, known, disable_env_checker=True)
