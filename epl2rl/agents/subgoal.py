"""Subgoal discovery: find the unmarked cell that makes the goal pay more, and route through it.

The learner maps the world by trying every move, then sends trials through each cell in turn.
Once some cell explains the rewards beyond chance, it probes to split the cells that explain them
about as well. Its route has two phases, to the subgoal and on to the goal, planned on its map.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, PositiveInt

from epl2rl.agents.restarting import Restarting
from epl2rl.agents.tabular import TableConfig, Tabular
from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.planning import steps_to
from epl2rl.tasks import Spec, Step, View

# For each cell, knowledge has these columns, then where each action leads (-1 if untried).
# Sums are over trials that reached a goal; row 0 of TOTALS holds all trials, 1 their rewards and
# 2 the squares.
ENDS, TRIALS, REWARDS, PROBES, TOTALS, LEADS = range(6)
UNDECIDED, DIRECT, DONE = -1, -2, -3  # a trial's waypoint, if it is not a cell
MARGIN, PATIENCE = np.log(100), 8  # candidates are within this of the best; probes for each


class SubgoalConfig(TableConfig):
    """Discovers an unmarked subgoal from the paths and rewards of all its trials."""

    kind: Literal["subgoal"] = "subgoal"
    use: Literal["discover", "ignore", "told"] = "discover"
    """Two references: explore alike but then follow Q-learning, or be told the subgoal."""
    survey: PositiveInt = 2
    """Trials sent through each cell before concluding that there is no subgoal."""
    significance: float = Field(0.001, gt=0, lt=1)
    """Roughly the chance, at each trial, of claiming a subgoal where there is none."""
    epsilon: float = Field(0.01, ge=0, le=1)
    """Chance of a random action, for the Q-learning reference."""


class Subgoal(Restarting):
    saved = (*Restarting.saved, "table", "passed", "toll", "waypoint")

    def __init__(
        self,
        config: SubgoalConfig,
        spec: Spec,
        lanes: int,
        rng: Generator,
        told: Callable[[], Array] | None,
    ) -> None:
        super().__init__(lanes, rng)
        self.config = config
        self._told = told
        self._shape = (lanes, spec.states, LEADS + spec.actions)
        self.knowledge = np.zeros((lanes, spec.states * self._shape[2]))
        self.table = Tabular(config, spec, lanes, rng) if config.use == "ignore" else None
        self.passed, self.toll = np.zeros((2, lanes, spec.states))
        self.waypoint, self._nobody = np.full((2, lanes), UNDECIDED)
        self._threshold = np.log(spec.states / config.significance)

    @property
    def cells(self) -> Array:
        return self.knowledge.reshape(self._shape)

    def restart(self, lanes: Array) -> None:
        self.cells[lanes, :, :LEADS], self.cells[lanes, :, LEADS:] = 0, -1
        if self.table:
            self.table.restart(lanes)

    def choose(self, view: View) -> Array:
        told = self._told() if self._told else self._nobody
        rules = self._threshold, self.config.survey, self.table is None
        trials, luck = (self.passed, self.toll, self.waypoint), self.rng.random(len(told))
        action = _choose(self.cells, view.state, *trials, told, luck, *rules)
        if self.table:
            return np.where(self.waypoint == DONE, self.table.choose(view), action)
        return action

    def update(self, step: Step, signal: Array, view: View) -> None:
        moved = step.before.state, step.action, signal, step.state, step.terminated
        _note(self.cells, *moved, step.episode_end, self.passed, self.waypoint)
        if self.table:
            self.table.update(step, signal, view)

    def report(self, lanes: Array) -> dict[str, Array]:
        if self.config.use != "discover":
            return self.table.report(lanes) if self.table else {}
        support = np.array([evidence(cells) for cells in self.cells[lanes]])
        best = support.max(1, keepdims=True)
        found = (best > self._threshold) & (support > best - MARGIN)
        return {"evidence": support, "candidates": found}


@kernel
def evidence(cells: Array) -> Array:
    """For each cell, about -log p that trials through it pay so much more only by chance.

    That is (n - 2) / 2 * log of the rewards' squared error about one mean over that about two.
    """
    n, total, squares = cells[0, TOTALS], cells[1, TOTALS], cells[2, TOTALS]
    support = np.zeros(len(cells))
    error = squares - total**2 / max(n, 1)
    for cell in range(len(cells)):
        through, earned = cells[cell, TRIALS], cells[cell, REWARDS]
        if 0 < through < n and error > 1e-6 * squares:
            gain = earned / through - (total - earned) / (n - through)
            left = max(1 - gain**2 * through * (n - through) / n / error, 1e-4)
            support[cell] = -(n - 2) / 2 * np.log(left) if gain > 0 else 0
    return support


@kernel
def _decide(
    cells: Array, toll: Array, luck: float, threshold: float, survey: int, discovers: bool
) -> int:
    """The waypoint of a trial, once the map is whole. A probe puts a toll on other candidates."""
    support = evidence(cells)
    best, pick, shift = support.argmax(), -1, int(luck * len(cells))
    claimed = support[best] > threshold
    for n in range(len(cells)):
        cell = (n + shift) % len(cells)  # so that ties fall at random
        toll[cell] = len(cells) * (claimed and support[cell] > support[best] - MARGIN)
        mapped = cells[cell, LEADS] >= 0 and not cells[cell, ENDS]
        wanted = toll[cell] > 0 if claimed else mapped and cells[cell, TRIALS] < survey
        if wanted and cells[cell, PROBES] < PATIENCE:
            pick = cell if pick < 0 or cells[cell, PROBES] < cells[pick, PROBES] else pick
    if pick >= 0 and toll.sum() != len(cells):
        cells[pick, PROBES] += 1
        toll[pick] = 0
        return pick
    toll[:] = 0
    return DONE if not discovers else best if claimed else DIRECT


@kernel
def _choose(
    knowledge: Array,
    state: Array,
    passed: Array,
    toll: Array,
    waypoint: Array,
    told: Array,
    luck: Array,
    threshold: float,
    survey: int,
    discovers: bool,
) -> Array:
    action = np.zeros(len(state), np.int64)
    for b, here in enumerate(state):
        cells, passed[b, here] = knowledge[b], 1
        leads, ends = cells[:, LEADS:], cells[:, ENDS] > 0
        if waypoint[b] == UNDECIDED:
            toll[b] = 0
            untried = np.array([leads[cell].min() < 0 for cell in range(len(cells))]) & ~ends
            if untried[here]:
                options = np.flatnonzero(leads[here] < 0)
                action[b] = options[int(luck[b] * len(options))]
                continue
            action[b] = _toward(leads, ends, untried, toll[b], here)
            if action[b] >= 0:
                continue
            waypoint[b] = (
                told[b]
                if told[b] >= 0
                else _decide(cells, toll[b], luck[b], threshold, survey, discovers)
            )
        action[b] = -1
        if waypoint[b] >= 0 and not passed[b, waypoint[b]]:
            action[b] = _toward(leads, ends, np.arange(len(cells)) == waypoint[b], toll[b], here)
        if action[b] < 0 and waypoint[b] != DONE:
            action[b] = _toward(leads, ends, ends, toll[b], here)
    return np.maximum(action, 0)


@kernel
def _toward(leads: Array, ends: Array, targets: Array, toll: Array, here: int) -> int:
    """The first action of the cheapest known way to a target, or -1 if there is none."""
    cost, best, action = steps_to(leads, ends, targets, toll), np.inf, -1
    for a in range(leads.shape[1]):
        to = int(leads[here, a])
        if to >= 0 and cost[to] + toll[to] < best and to != here:
            best, action = cost[to] + toll[to], a
    return action


@kernel
def _note(
    knowledge: Array,
    state: Array,
    action: Array,
    reward: Array,
    reached: Array,
    terminated: Array,
    episode_end: Array,
    passed: Array,
    waypoint: Array,
) -> None:
    for b in range(len(state)):
        cells = knowledge[b]
        cells[state[b], LEADS + action[b]], cells[reached[b], ENDS] = reached[b], terminated[b]
        if terminated[b]:
            for cell in range(len(cells)):
                cells[cell, TRIALS] += passed[b, cell]
                cells[cell, REWARDS] += passed[b, cell] * reward[b]
            for power in range(3):
                cells[power, TOTALS] += np.float64(reward[b]) ** power
        if episode_end[b]:
            passed[b], waypoint[b] = 0, UNDECIDED
