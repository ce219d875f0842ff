"""Any Gymnasium environment as a family of recurring tasks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from numpy.random import Generator, default_rng
from pydantic import Field, PositiveFloat, PositiveInt

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, RunError
from epl2rl.tasks.config import BarcodedConfig
from epl2rl.tasks.spaces import Actions, Observations
from epl2rl.tasks.task import Outcome, Spec, Task

log = logging.getLogger("epl2rl")


class GymConfig(BarcodedConfig):
    """A Gymnasium environment, whose task is fixed by the seed or the options of its reset."""

    kind: Literal["gym"] = "gym"
    env: str
    """A registered id, module:id, or module:factory."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the environment."""
    variants: tuple[dict[str, Any], ...] = ()
    """Reset options, one of which is a task. Unset: a task is a seed."""
    fresh_noise: bool = True
    """Reseed the environment after a seeded reset. Turn off if it draws its task later."""
    cue: Literal["barcode", "observation"] = "barcode"
    """Cue a task by a barcode, or by its first observation."""
    cue_key: str | None = None
    """Cue a task by this key of its first observation instead."""
    episodes: PositiveInt = 1
    """Episodes in a visit."""
    episode_steps: PositiveInt = 10_000
    """A time limit, beside any of the environment's own."""
    truncation_ends: bool = False
    """Take a truncation for the natural end, with no value still to come."""
    reward_scale: PositiveFloat = 1.0
    """The agent sees and learns from rewards times this. Scores are not scaled."""


class GymTask(Task):
    """An environment for each lane. Its state is a record of each episode so far, to replay."""

    def __init__(
        self, config: GymConfig, make: Callable[[], Any], lanes: int, rng: Generator
    ) -> None:
        self.config, self.rng = config, rng
        with self._blame(InputError):
            self.envs = [make() for _ in range(lanes)]
            space, key = self.envs[0].observation_space, config.cue_key
            self._encode, self._decode = Observations(space), Actions(self.envs[0].action_space)
            if key is not None and not (isinstance(space, gym.spaces.Dict) and key in space.spaces):
                raise InputError(f"its observation has no key {key!r} for task.cue_key")
            self.cues = None if config.cue == "barcode" else self._encode
            self.cues = self.cues if key is None else Observations(space[key])
        self.spec = Spec(
            observation=self._encode.width,
            choices=self._decode.choices,
            controls=self._decode.controls,
            episodes=config.episodes,
            reward_bounds=(-1 / config.reward_scale, 1 / config.reward_scale),
            reward_scale=config.reward_scale,
            cue=self.cues.width if self.cues else 0,
            images=tuple(self._encode.images),
        )
        self.task, self.noise = np.zeros((2, lanes), np.int64)
        self._taken: list[list[Any]] = [[] for _ in range(lanes)]
        self._latest: list[Any] = [None] * lanes

    @contextmanager
    def _blame(self, kind: type[Exception] = RunError) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            plain = isinstance(error, InputError | RunError | gym.error.Error)
            raise kind(
                f"environment {self.config.env}: {error if plain else repr(error)}"
            ) from error

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        count = len(self.config.variants)
        if tasks <= count:
            return rng.random((lanes, count)).argsort(1)[:, :tasks]
        return rng.integers(count or 2**31, size=(lanes, tasks))

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self.task[lanes] = truth

    def reset(self, lanes: Array) -> Array:
        self.noise[lanes] = self.rng.integers(2**31, size=len(lanes))
        with self._blame():
            return self._observed([self._reset(lane) for lane in lanes])

    def _reset(self, lane: int) -> Any:
        env, task, noise = self.envs[lane], int(self.task[lane]), int(self.noise[lane])
        if self.config.variants:
            self._latest[lane], _ = env.reset(seed=noise, options=dict(self.config.variants[task]))
        else:
            self._latest[lane], _ = env.reset(seed=task)
            if self.config.fresh_noise:
                env.unwrapped.np_random = default_rng(noise)
        self._taken[lane] = []
        return self._latest[lane]

    def cue(self, lanes: Array) -> Array | None:
        if self.cues is None:
            return None
        key = self.config.cue_key
        cues = self.cues([self._latest[n] if key is None else self._latest[n][key] for n in lanes])
        return cues + self.config.cue_noise * self.rng.standard_normal(cues.shape, np.float32)

    def step(self, action: Array) -> Outcome:
        with self._blame():
            results = [env.step(own) for env, own in zip(self.envs, self._decode(action))]
            seen, rewards, terminated, truncated, _ = zip(*results, strict=True)
            self._latest, reward = list(seen), np.array(rewards, np.float32).reshape(len(action))
            if not np.isfinite(reward).all():
                raise RunError("it gave a reward that is NaN or infinite")
            observation = self._observed(self._latest)
        for taken, own in zip(self._taken, action.tolist()):
            taken.append(own)
        ended, cut = np.array([terminated, truncated], bool).reshape(2, -1)
        late = np.array([len(taken) for taken in self._taken]) >= self.config.episode_steps
        return Outcome(observation, reward, ended | (cut & self.config.truncation_ends), cut | late)

    def _observed(self, observations: list[Any]) -> Array:
        rows = self._encode(observations)
        if not np.isfinite(rows).all():
            raise RunError("it gave an observation that is NaN or infinite")
        return rows

    def state_dict(self) -> dict[str, Any]:
        taken = [
            np.array(own, np.float32 if self.spec.controls else np.int64) for own in self._taken
        ]
        seeds = {"rng": self.rng, "task": self.task, "noise": self.noise}
        return seeds | {"taken": taken, "seen": self._encode(self._latest)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.task = state["task"]
        self.noise = state["noise"]
        with self._blame():
            for lane, taken in enumerate(state["taken"]):
                self._reset(lane)
                for action in self._decode(taken):
                    self._latest[lane], _, terminated, truncated, _ = self.envs[lane].step(action)
                    if terminated or truncated:  # only where the environment is not deterministic
                        self._reset(lane)
                self._taken[lane] = taken.tolist()
        if not np.array_equal(self._encode(self._latest), state["seen"]):
            log.warning(
                "%s is not deterministic, so this run will not resume exactly.", self.config.env
            )

    def close(self) -> None:
        for env in self.envs:
            env.close()
