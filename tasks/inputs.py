"""The vector that an agent sees at each step: its layout, and the one place that assembles it."""

from typing import NamedTuple

import numpy as np

from epl2rl.maths.jit import Array, in_place_kernel, kernel
from epl2rl.tasks.task import Spec

HALFWAY = 100  # steps at which an episode with no known limit shows as half done


class Columns(NamedTuple):
    """Where each part starts. The observation comes first."""

    action: int  # the last one: one-hots, or controls clipped to [-1, 1]
    reward: int  # the last one
    episode_end: int  # 1 on the step after an episode ends
    progress: int  # through the visit, from 0 to 1
    width: int

    @staticmethod
    def of(spec: Spec) -> "Columns":
        reward = spec.observation + spec.actions
        return Columns(
            action=spec.observation,
            reward=reward,
            episode_end=reward + 1,
            progress=reward + 2,
            width=reward + 3,
        )


class Rules(NamedTuple):
    """The parts of a `Spec` that kernels need. A limit of 0 is none."""

    visit_steps: int
    episodes: int
    episode_steps: int
    reward_factor: float
    choice_columns: Array  # where each discrete part of an action starts


class Clock(NamedTuple):
    """How much each lane has completed, [B]."""

    visit_steps: Array
    episodes: Array
    episode_steps: Array


class Inputs:
    """Keeps each lane's clock, and turns what happened into rows [N, columns.width]."""

    saved = ("clock",)

    def __init__(self, spec: Spec, lanes: int) -> None:
        self.columns = Columns.of(spec)
        self.clock = Clock(*np.zeros((3, lanes), np.int64))
        self.rules = Rules(
            visit_steps=int(spec.steps),
            episodes=int(spec.episodes),
            episode_steps=int(spec.episode_steps),
            reward_factor=float(spec.reward_scale) if spec.shows_reward else 0.0,
            choice_columns=spec.observation + np.cumsum([0, *spec.choices])[:-1],
        )

    def after_step(
        self, lanes: Array, observation: Array, action: Array, reward: Array, episode_end: Array
    ) -> Array:
        """These lanes have taken a step. Each other argument has a row for each of them."""
        action = action if action.ndim == 2 else action[:, None]
        return after_step(
            self.columns, self.rules, self.clock, lanes, observation, action, reward, episode_end
        )

    def as_if_going_on(self, rows: Array, lanes: Array) -> Array:
        """Every lane's `rows`, had the episodes that have just ended in `lanes` not ended.

        A critic never sees an ended visit's rows, so its value of one would mean nothing.
        """
        rows = rows.copy()
        _go_on(self.columns, self.rules, self.clock, rows, lanes)
        return rows

    def begin_episodes(self, rows: Array, lanes: Array, observation: Array, fresh: Array) -> None:
        """Put these lanes' first observations in every lane's `rows`, alone where `fresh` [B]."""
        _begin_episodes(self.clock, rows, lanes, observation, fresh)

    def begin_visits(self, rows: Array, lanes: Array) -> None:
        _begin_visits(self.columns, self.clock, rows, lanes)


@kernel
def after_step(
    columns: Columns,
    rules: Rules,
    clock: Clock,
    lanes: Array,
    observation: Array,
    action: Array,
    reward: Array,
    episode_end: Array,
) -> Array:
    rows = np.zeros((len(lanes), columns.width), np.float32)
    for n, b in enumerate(lanes):
        clock.visit_steps[b] += 1
        clock.episode_steps[b] += 1
        clock.episodes[b] += episode_end[n]
        for i in range(columns.action):
            rows[n, i] = observation[n, i]
        for i in range(action.shape[1]):
            if len(rules.choice_columns):
                rows[n, rules.choice_columns[i] + int(action[n, i])] = 1
            else:
                rows[n, columns.action + i] = min(max(action[n, i], -1), 1)
        rows[n, columns.reward] = reward[n] * rules.reward_factor
        rows[n, columns.episode_end] = episode_end[n]
        into_episode = 0 if episode_end[n] else clock.episode_steps[b]
        progress = _progress(rules, clock.visit_steps[b], clock.episodes[b], into_episode)
        rows[n, columns.progress] = progress
    return rows


@in_place_kernel
def _progress(rules: Rules, visit_steps: int, episodes: int, episode_steps: int) -> float:
    """It stays at 1 in a visit that a user's own loop makes longer than any in training."""
    if rules.visit_steps:
        return min(visit_steps / rules.visit_steps, 1.0)
    length = rules.episode_steps or episode_steps + HALFWAY
    return min((episodes + episode_steps / length) / rules.episodes, 1.0)


@kernel
def _go_on(columns: Columns, rules: Rules, clock: Clock, rows: Array, lanes: Array) -> None:
    for b in lanes:
        rows[b, columns.episode_end] = 0
        rows[b, columns.progress] = _progress(
            rules, clock.visit_steps[b], clock.episodes[b] - 1, clock.episode_steps[b]
        )


@kernel
def _begin_episodes(
    clock: Clock, rows: Array, lanes: Array, observation: Array, fresh: Array
) -> None:
    for n, b in enumerate(lanes):
        clock.episode_steps[b] = 0
        if fresh[b]:
            rows[b] = 0
        for i in range(observation.shape[1]):
            rows[b, i] = observation[n, i]


@kernel
def _begin_visits(columns: Columns, clock: Clock, rows: Array, lanes: Array) -> None:
    for b in lanes:
        clock.visit_steps[b] = 0
        clock.episodes[b] = 0
        rows[b, columns.progress] = 0
