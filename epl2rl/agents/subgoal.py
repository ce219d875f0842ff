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

from epl2rl.agents import subgoal_kernels as kernels
from epl2rl.agents.restarting import Restarting
from epl2rl.agents.subgoal_kernels import DONE, LEADS, MARGIN, UNDECIDED, Rule, Trials
from epl2rl.agents.tabular import TableConfig, Tabular
from epl2rl.maths.jit import Array
from epl2rl.tasks import Spec, Step, View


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
    saved = (*Restarting.saved, "table", "trials")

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
        self.trials = Trials(
            passed=np.zeros((lanes, spec.states)),
            toll=np.zeros((lanes, spec.states)),
            waypoint=np.full(lanes, UNDECIDED),
        )
        self._untold = np.full(lanes, -1)
        self._rule = Rule(
            threshold=float(np.log(spec.states / config.significance)),
            survey=config.survey,
            discovers=self.table is None,
        )

    @property
    def cells(self) -> Array:
        return self.knowledge.reshape(self._shape)

    def restart(self, lanes: Array) -> None:
        self.cells[lanes, :, :LEADS] = 0
        self.cells[lanes, :, LEADS:] = -1
        if self.table:
            self.table.restart(lanes)

    def choose(self, view: View) -> Array:
        told = self._told() if self._told else self._untold
        luck = self.rng.random(len(told))
        action = kernels.choose(self._rule, self.cells, self.trials, view.state, told, luck)
        if self.table:
            return np.where(self.trials.waypoint == DONE, self.table.choose(view), action)
        return action

    def update(self, step: Step, signal: Array, view: View) -> None:
        kernels.note(
            knowledge=self.cells,
            trials=self.trials,
            state=step.before.state,
            action=step.action,
            reward=signal,
            reached=step.state,
            terminated=step.terminated,
            episode_end=step.episode_end,
        )
        if self.table:
            self.table.update(step, signal, view)

    def report(self, lanes: Array) -> dict[str, Array]:
        if self.config.use != "discover":
            return self.table.report(lanes) if self.table else {}
        support = np.array([kernels.evidence(cells) for cells in self.cells[lanes]])
        best = support.max(1, keepdims=True)
        found = (best > self._rule.threshold) & (support > best - MARGIN)
        return {"evidence": support, "candidates": found}
