"""The batched stream of visits that every agent plays."""

from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence, default_rng

from epl2rl.maths.jit import Array
from epl2rl.schema import RunError
from epl2rl.tasks import stream_kernels as kernels
from epl2rl.tasks.cues import Cues, per_visit
from epl2rl.tasks.recurrence import Recurrence, history
from epl2rl.tasks.tally import Tally
from epl2rl.tasks.task import Task

NOBODY = np.zeros(0, np.int64)


class View(NamedTuple):
    """What lanes see before they act. Its arrays are never changed afterwards."""

    inputs: Array  # [B, spec.inputs]
    state: Array | None  # [B], where the task has discrete states
    cue: Array  # [B, parts, D]
    fresh: Array  # [B] a visit begins, so what was learned in the last one is dropped
    reading: Array  # lanes that read memory now


class Step(NamedTuple):
    before: View
    action: Array
    reward: Array  # [B] extrinsic
    inputs: Array  # after the action and before any reset
    state: Array | None  # likewise
    terminated: Array  # [B] the episode reached a terminal state
    episode_end: Array  # [B] by that or by a time limit
    visit_end: Array  # [B]
    cut_short: Array  # [B] the visit was stopped from outside, so its value is bootstrapped
    writing: Array  # lanes that write memory now, under `before.cue`
    clearing: Array  # lanes whose epoch is over


class Plan(NamedTuple):
    """An epoch's visits, [visits, lanes, ...]. Of these an agent sees only the cue."""

    ids: Array
    truth: Array
    cue: Array
    exposure: Array
    lag: Array


class Stream:
    """Runs lanes through epochs of visits, and keeps their score.

    A lane's n-th epoch depends only on `seeds`, so agents meet the same tasks however they act.
    With `unbroken`, a whole epoch counts as one visit. Only the first `epochs` are scored.
    """

    saved = ("task", "tally", "view", "plan", "clock", "epoch", "visit", "exposure", "totals")

    def __init__(
        self,
        task: Task,
        recurrence: Recurrence,
        cues: Cues,
        lanes: int,
        seeds: SeedSequence,
        *,
        unbroken: bool = False,
        epochs: int | None = None,
    ) -> None:
        self.task, self.recurrence, self.cues, self.lanes = task, recurrence, cues, lanes
        self.spec = spec = task.spec
        self.epochs, self._unbroken = epochs, unbroken or spec.trials
        self._entropy, self._plans = seeds.generate_state(4).tolist(), dict[int, Plan]()
        self._all, self._never = np.arange(lanes), np.zeros(lanes, bool)
        self._width = (spec.observation,)
        self._edges = spec.observation + np.cumsum([0, *spec.choices])[:-1]
        shown = spec.reward_scale * spec.shows_reward
        self._limits = np.array([spec.steps, spec.episodes, spec.episode_steps, shown], float)
        self.tally = Tally(lanes, recurrence.visits, spec.episodes)
        self.plan = Plan(*(part.copy() for part in self.draw(0)))
        self.clock = np.zeros((lanes, 4))  # visit's steps and episodes; episode's steps and return
        self.epoch, self.visit, self.exposure = np.zeros((3, lanes), np.int64)
        self.totals = {"return": np.zeros(lanes)}
        blank = np.zeros((lanes, spec.inputs), np.float32)
        self.view = self._begin(blank, self.plan.cue[0], self._all, self._all, ~self._never)

    @property
    def finished(self) -> bool:
        return self.epochs is not None and bool(self.epoch.min() >= self.epochs)

    def current(self, part: Array) -> Array:
        """Each lane's row of a part of the plan, for the visit under way."""
        return part[self.visit, self._all]

    def draw(self, epoch: int) -> Plan:
        if epoch not in self._plans:
            order, pool, cues = (default_rng([*self._entropy, epoch, n]) for n in range(3))
            drawn = np.ascontiguousarray(self.recurrence.draw(order, self.lanes))
            ids = drawn.reshape(*drawn.shape[:2], -1)
            truth = per_visit(self.task.draw(pool, self.lanes, int(ids.max()) + 1), ids)
            seen, lag = history(ids)
            if drawn.ndim == 2:
                truth, exposure = truth[:, :, 0], seen[..., 0]
            else:  # a task made of parts: how many of them are familiar
                exposure = (seen > 0).sum(-1)
            self._plans = dict([*self._plans.items()][-3:])  # lanes drift a few epochs apart
            self._plans[epoch] = Plan(ids, truth, self.cues.draw(cues, ids), exposure, lag)
        return self._plans[epoch]

    def step(self, action: Array) -> Step:
        before, never = self.view, self._never
        observation, reward, terminated, truncated, measures = self.task.step(action)
        terminated = never if terminated is None else terminated
        truncated = never if truncated is None else truncated
        rows = {len(observation), len(reward), len(terminated), len(truncated)}
        if rows != {self.lanes} or observation.shape[1:] != self._width:
            raise self._misshapen("step")
        inputs, episode_end, over, ended = kernels.advance(
            *(observation, action.reshape(self.lanes, -1), reward, terminated),
            *(truncated, self._edges, self._limits),
            *(self.spec.inputs, self.clock, self.totals["return"]),
        )
        for name, value in measures.items():
            if name not in self.totals:
                self.totals[name] = np.zeros(self.lanes)
            self.totals[name] += value
        state = self._state()
        visit_end, cut_short, writing, clearing = never, never, NOBODY, NOBODY
        if ended:
            resetting, writing = episode_end.nonzero()[0], over.nonzero()[0]
            self._end_episodes(resetting)
            if writing.size:
                last = self._end_visits(writing)
                visit_end, clearing = last if self._unbroken else over, last.nonzero()[0]
                cut_short = never if truncated is never else visit_end & truncated & ~terminated
            self.view = self._begin(inputs.copy(), before.cue, resetting, writing, visit_end)
        else:
            self.view = View(inputs, state, before.cue, never, NOBODY)
        return Step(
            *(before, action, reward, inputs, state, terminated, episode_end),
            *(visit_end, cut_short, writing, clearing),
        )

    def _misshapen(self, method: str) -> RunError:
        """The kernels do not check their indices."""
        wanted = f"a row for each lane, with observations of width {self.spec.observation}"
        return RunError(f"{type(self.task).__name__}.{method} must give {wanted}")

    def _state(self) -> Array | None:
        return None if self.task.state is None else self.task.state.copy()

    def _scored(self, lanes: Array) -> Array:
        return lanes if self.epochs is None else lanes[self.epoch[lanes] < self.epochs]

    def _end_episodes(self, lanes: Array) -> None:
        if self.spec.episodes:
            kernels.count_episodes(
                self.tally.episodes, self._scored(lanes), self.exposure, self.clock
            )

    def _end_visits(self, lanes: Array) -> Array:
        """Score these lanes' visits and move them on. Returns where an epoch ended."""
        self.tally.add(self._scored(lanes), self.exposure, self.totals)
        for total in self.totals.values():
            total[lanes] = 0
        self.visit[lanes] += 1
        last = self.visit == len(self.plan.ids)
        if last.any():
            self.visit[last] = 0
            self.epoch[last] += 1
            for epoch in np.unique(self.epoch[last]).tolist():
                moving = last & (self.epoch == epoch)
                for part, drawn in zip(self.plan, self.draw(epoch)):
                    part[:, moving] = drawn[:, moving]
        return last

    def _begin(
        self, inputs: Array, cue: Array, resetting: Array, reading: Array, fresh: Array
    ) -> View:
        """Start visits in the lanes `reading` and episodes in the lanes `resetting`."""
        if reading.size:
            plan, rows = self.plan, self.visit[reading] * self.lanes + reading
            ids, truth, cues, exposure = (
                part.reshape(-1, *part.shape[2:]).take(rows, 0) for part in plan[:4]
            )
            self.task.begin(reading, truth, ids)
            self.exposure[reading], cue = exposure, cue.copy()
            cue[reading] = cues
        observation = self.task.reset(resetting)
        if observation.shape != (len(resetting), *self._width):
            raise self._misshapen("reset")
        kernels.restart(inputs, observation, resetting, reading, fresh, self.clock)
        if reading.size and self.spec.cue:
            cue[reading, 0] = self.task.cue(reading)
        return View(inputs, self._state(), cue, fresh, reading)
