"""The batched stream of visits that every agent plays. It says only what happened."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from epl2rl.maths.jit import Array, Settled, kernel
from epl2rl.schema import RunError
from epl2rl.tasks.cues import Cues, FromTask
from epl2rl.tasks.inputs import Clock, Columns, Inputs, Rules, after_step
from epl2rl.tasks.plan import Plan, Planner
from epl2rl.tasks.recurrence import Recurrence
from epl2rl.tasks.tally import Tally
from epl2rl.tasks.task import Outcome, Task

NOBODY = np.zeros(0, np.int64)


class View(NamedTuple):
    """What lanes see before they act. Its arrays are never changed afterwards."""

    inputs: Array  # [B, spec.inputs]
    state: Array | None  # [B], where the task has discrete states
    cue: Array  # [B, parts, D]
    fresh: Array  # [B] what was learned so far is dropped
    starting: Array  # the lanes whose visit begins
    mask: Array | None = None  # [B, sum(spec.choices)] the actions allowed, where not all are


class Step(NamedTuple):
    before: View
    action: Array
    reward: Array  # [B] extrinsic
    inputs: Array  # after the action and before any reset
    state: Array | None  # likewise
    terminated: Array  # [B] the episode reached a terminal state
    truncated: Array  # [B] or it was stopped from outside, with value still to come
    going_on: Array  # `inputs`, had no episode ended; kept where a visit ends or is truncated
    episode_end: Array  # [B] in either way, or by the task's own time limit
    visit_end: Array  # [B] the return ends, and the next view is fresh
    ending: Array  # the lanes whose visit ends
    epoch_ending: Array  # those whose epoch ends too


class Stream:
    """Runs lanes through epochs of visits, and keeps their score.

    With `unbroken`, an epoch's visits make one return and only the first is fresh. With `epochs`,
    only so many are scored; after `patience` steps, only as many visits as some lane has finished.
    """

    saved = ("task", "tally", "inputs", "view", "plan", "epoch", "visit", "visits_done", "exposure")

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
        patience: int | None = None,
    ) -> None:
        self.task = task
        self.spec = task.spec
        self.recurrence = recurrence
        self.cues = cues
        self.lanes = lanes
        self.epochs = epochs
        self.quota = None if epochs is None else epochs * recurrence.visits  # scored in each lane
        self.before_reset: Callable[[], object] | None = None  # sees the task as an episode left it
        self._unbroken = unbroken or self.spec.trials
        self._patience = patience
        self._steps = 0
        self._all = np.arange(lanes)
        self._never = np.zeros(lanes, bool)
        self._action_type = np.float32 if self.spec.controls else np.int64
        self._advance = Settled(_advance)

        self.planner = Planner(task, recurrence, cues, lanes, seeds)
        self.plan = Plan(*(part.copy() for part in self.planner[0]))  # each lane's current epoch
        self.inputs = Inputs(self.spec, lanes)
        self.tally = Tally(lanes, recurrence.visits, self.spec.episodes)
        self.epoch, self.visit, self.visits_done, self.exposure = np.zeros((4, lanes), np.int64)
        self.view = self._begin(
            rows=np.zeros((lanes, self.spec.inputs), np.float32),
            cue=self.plan.cue[0],
            resetting=self._all,
            starting=self._all,
            fresh=~self._never,
        )

    @property
    def finished(self) -> bool:
        return self.quota is not None and bool(self.visits_done.min() >= self.quota)

    def score_only(self, visits: int) -> None:
        """Score just so many visits in each lane, however long they take."""
        self.quota = visits
        self._patience = None

    def current(self, part: Array) -> Array:
        """Each lane's row of a part of the plan, for the visit under way."""
        return part[self.visit, self._all]

    def step(self, action: Array) -> Step:
        before = self.view
        action = np.ascontiguousarray(action, self._action_type)
        outcome = self.task.step(action.copy())
        reward, terminated, truncated = self._own_copies(outcome)
        rows, episode_end, visit_over, any_end = self._advance.call(
            self.inputs.columns,
            self.inputs.rules,
            self.inputs.clock,
            self._all,
            np.ascontiguousarray(outcome.observation, np.float32),
            action.reshape(self.lanes, -1),
            reward,
            terminated,
            truncated,
            self.tally.totals["return"],
            self.tally.episode_return,
        )
        self.tally.measure(outcome.measures)
        state = self._state()
        going_on = rows
        visit_end = self._never
        ending = epoch_ending = NOBODY
        if any_end:
            if self.before_reset:
                self.before_reset()
            resetting = episode_end.nonzero()[0]
            ending = visit_over.nonzero()[0]
            if ending.size or truncated is not self._never:
                going_on = self.inputs.as_if_going_on(rows, resetting)
            if self.spec.episodes:
                self.tally.add_episodes(self._scored(resetting), self.exposure, self.inputs.clock)
            if ending.size:
                self.tally.add_visits(self._scored(ending), self.exposure)
                epoch_over = self._move_on(ending)
                visit_end = epoch_over if self._unbroken else visit_over
                epoch_ending = epoch_over.nonzero()[0]
            self.view = self._begin(rows.copy(), before.cue, resetting, ending, fresh=visit_end)
        else:
            self.view = View(rows, state, before.cue, self._never, NOBODY, self._mask())
        self._steps += 1
        if self._steps == self._patience and self.quota is not None:
            self.quota = min(self.quota, max(1, int(self.visits_done.max())))
        return Step(
            before=before,
            action=action,
            reward=reward,
            inputs=rows,
            state=state,
            terminated=terminated,
            truncated=truncated,
            going_on=going_on,
            episode_end=episode_end,
            visit_end=visit_end,
            ending=ending,
            epoch_ending=epoch_ending,
        )

    def abandon(self, lanes: Array) -> None:
        """These lanes drop their visits unscored, and start their next epochs."""
        self.visit[lanes] = self.recurrence.visits - 1
        fresh = self._move_on(lanes)
        view = self._begin(self.view.inputs.copy(), self.view.cue, lanes, lanes, fresh)
        starting = np.union1d(lanes, self.view.starting)
        self.view = view._replace(fresh=fresh | self.view.fresh, starting=starting)

    def _own_copies(self, outcome: Outcome) -> tuple[Array, Array, Array]:
        """The reward and flags, checked, since kernels trust indices and tasks reuse arrays."""
        reward = np.array(outcome.reward, np.float32)
        terminated = truncated = self._never
        if outcome.terminated is not None:
            terminated = np.array(outcome.terminated, bool)
        if outcome.truncated is not None:
            truncated = np.array(outcome.truncated, bool)
        fits = outcome.observation.shape == (self.lanes, self.spec.observation)
        if not fits or not reward.shape == terminated.shape == truncated.shape == (self.lanes,):
            raise self._misshapen("step")
        if outcome.truncated is not None:
            truncated &= ~terminated
        return reward, terminated, truncated

    def _misshapen(self, method: str) -> RunError:
        wanted = f"a row for each lane, with observations of width {self.spec.observation}"
        return RunError(f"{type(self.task).__name__}.{method} must give {wanted}")

    def _state(self) -> Array | None:
        return None if self.task.state is None else self.task.state.copy()

    def _mask(self) -> Array | None:
        if self.task.mask is None:
            return None
        mask = np.array(self.task.mask, bool)
        if mask.shape != (self.lanes, sum(self.spec.choices)):
            raise RunError(f"a mask of actions needs {sum(self.spec.choices)} flags in each lane")
        starts = np.cumsum([0, *self.spec.choices])[:-1]
        if not np.logical_or.reduceat(mask, starts, 1).all():
            raise RunError("a mask of actions allows none, in an episode that has not ended")
        return mask

    def _scored(self, lanes: Array) -> Array:
        return lanes if self.quota is None else lanes[self.visits_done[lanes] < self.quota]

    def _move_on(self, lanes: Array) -> Array:
        """Take these lanes to their next visits. Returns where an epoch ended, [B]."""
        self.tally.forget_visits(lanes)
        self.visit[lanes] += 1
        self.visits_done[lanes] += 1
        epoch_over = self.visit == len(self.plan.ids)
        if epoch_over.any():
            self.visit[epoch_over] = 0
            self.epoch[epoch_over] += 1
            for epoch in np.unique(self.epoch[epoch_over]).tolist():
                moving = epoch_over & (self.epoch == epoch)
                for part, drawn in zip(self.plan, self.planner[epoch]):
                    part[:, moving] = drawn[:, moving]
        return epoch_over

    def _planned(self, part: Array, lanes: Array) -> Array:
        """part[visit[lanes], lanes], by a route that is several times faster."""
        return part.reshape(-1, *part.shape[2:]).take(self.visit[lanes] * self.lanes + lanes, 0)

    def _begin(
        self, rows: Array, cue: Array, resetting: Array, starting: Array, fresh: Array
    ) -> View:
        """Start visits in the lanes `starting`, and episodes in the lanes `resetting`."""
        if starting.size:
            truth = self._planned(self.plan.truth, starting)
            self.task.begin(starting, truth, self._planned(self.plan.ids, starting))
            self.exposure[starting] = self._planned(self.plan.exposure, starting)
            self.inputs.begin_visits(rows, starting)
            cue = cue.copy()
            cue[starting] = self._planned(self.plan.cue, starting)
        observation = self.task.reset(resetting)
        if observation.shape != (len(resetting), self.spec.observation):
            raise self._misshapen("reset")
        self.inputs.begin_episodes(rows, resetting, observation, fresh)
        self.tally.episode_return[resetting] = 0
        if starting.size and isinstance(self.cues, FromTask):
            cue[starting, 0] += self.task.cue(starting)
        return View(rows, self._state(), cue, fresh, starting, self._mask())


@kernel
def _advance(
    columns: Columns,
    rules: Rules,
    clock: Clock,
    lanes: Array,
    observation: Array,
    action: Array,
    reward: Array,
    terminated: Array,
    truncated: Array,
    visit_return: Array,
    episode_return: Array,
) -> tuple[Array, Array, Array, bool]:
    """The next inputs, where an episode and where a visit is over, and whether any is."""
    episode_end = np.empty(len(lanes), np.bool_)
    visit_over = np.empty(len(lanes), np.bool_)
    for b in lanes:
        visit_return[b] += reward[b]
        episode_return[b] += reward[b]
        visit_timed_out = clock.visit_steps[b] + 1 == rules.visit_steps
        episode_timed_out = clock.episode_steps[b] + 1 == rules.episode_steps
        last_episode = clock.episodes[b] + 1 == rules.episodes
        episode_end[b] = terminated[b] | truncated[b] | episode_timed_out | visit_timed_out
        visit_over[b] = visit_timed_out | (episode_end[b] & last_episode)
    rows = after_step(columns, rules, clock, lanes, observation, action, reward, episode_end)
    return rows, episode_end, visit_over, bool(episode_end.any())
