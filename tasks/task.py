"""What a family of tasks must provide. Everything is batched over lanes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError

SMALL_IMAGE = 1024  # values, up to which an image does better as plain readings


@dataclass(frozen=True)
class Spec:
    observation: int  # width
    choices: tuple[int, ...] = ()  # options in each discrete part of an action
    controls: int = 0  # or the width of a continuous action, each in [-1, 1]
    steps: int = 0  # a visit lasts this many steps,
    episodes: int = 0  # or this many episodes
    episode_steps: int = 0  # an episode's time limit; 0 for none
    own_limit: int = 0  # or one that the task itself keeps to, if it is known
    states: int = 0  # how many discrete states there are, for tabular learners
    reward_bounds: tuple[float, float] = (0.0, 1.0)
    shows_reward: bool = True
    reward_scale: float = 1.0  # what a recurrent agent multiplies rewards by
    # If true an epoch is one long visit, and what is cued, stored and scored is each trial in it.
    trials: bool = False
    images: tuple[tuple[int, tuple[int, ...]], ...] = ()  # offset and (height, width, channels)
    packed: tuple[int, ...] = ()  # offsets of the images that are bytes, four to a column
    one_hots: tuple[tuple[int, int], ...] = ()  # start and stop of columns that are not readings
    cue: int = 0  # width of `Task.cue`, for a task that brings its own cues

    def __post_init__(self) -> None:
        if bool(self.steps) == bool(self.episodes) or bool(self.choices) == bool(self.controls):
            raise InputError("a Spec needs one of steps and episodes, and of choices and controls")

    @property
    def longest_visit(self) -> int:
        """In steps; 0 if there is no known limit."""
        return self.steps or self.episodes * (self.episode_steps or self.own_limit)

    @property
    def actions(self) -> int:
        """Width of an action as an input."""
        return sum(self.choices) + self.controls

    @property
    def inputs(self) -> int:
        """Observation, last action, last reward, episode end and progress through the visit."""
        return self.observation + self.actions + 3

    def readings(self) -> Array:
        """A flag for each input: whether it is of the observation, and not of a one-hot."""
        flags = np.arange(self.inputs) < self.observation
        for start, stop in self.one_hots:
            flags[start:stop] = False
        return flags


class Outcome(NamedTuple):
    observation: Array  # [B, width] float32, before any reset
    reward: Array  # [B] float32
    terminated: Array | None = None  # [B]
    truncated: Array | None = None  # [B] stopped from outside, with value still to come
    measures: Mapping[str, Array] = MappingProxyType({})  # summed per visit; for metrics only


class Task(ABC):
    """Array, number and generator attributes are checkpointed, unless `saved` names a subset."""

    spec: Spec
    state: Array | None = None  # [B] each lane's visible state, where `spec.states` is set
    mask: Array | None = None  # [B, sum(spec.choices)] the actions allowed now, if not all are
    distinct = 0  # how many different tasks there are, if an epoch could run out of them
    lockstep = False  # whether all lanes must begin their visits together

    @abstractmethod
    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        """The hidden truth of an epoch's pool of tasks, [lanes, tasks, ...]."""

    @abstractmethod
    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        """These lanes start visits to the tasks with these rows of the pool."""

    @abstractmethod
    def reset(self, lanes: Array) -> Array:
        """These lanes start episodes. Returns their observations."""

    @abstractmethod
    def step(self, action: Array) -> Outcome:
        """Every lane acts."""

    def cue(self, lanes: Array) -> Array | None:
        """Cues [N, D] of visits just begun, where `spec.cue` is set."""
        return None

    def render(self, lane: int) -> Array | None:
        """A picture of a lane for people, [height, width, 3] in bytes, if the task has one."""
        return None

    def statistics(self) -> dict[str, Array]:
        """What shapes the agent's inputs and changes over training. It is kept with the weights."""
        return {}

    def adopt(self, statistics: Mapping[str, Array], frozen: bool) -> None:
        """Start from a trained run's `statistics`, before any visit."""

    def close(self) -> None:
        """Release anything held outside the process."""
