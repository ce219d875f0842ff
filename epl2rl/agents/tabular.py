"""Q-learning, Sarsa and Monte Carlo control, with a table for each lane."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field

from epl2rl.agents.restarting import RecallingConfig, Restarting
from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.policies import epsilon_greedy
from epl2rl.maths.returns import lambda_returns, td_target
from epl2rl.tasks import Spec, Step, View


class TableConfig(RecallingConfig):
    step_size: float = Field(0.1, gt=0, le=1)
    """How far a value moves toward its target."""
    discount: float = Field(0.9, ge=0, lt=1)
    """Discount of the return, which runs to the end of the episode."""
    epsilon: float = Field(0.1, ge=0, le=1)
    """Chance of a random action."""
    optimism: float = 0.0
    """Every action's value at first. Above what can be earned, it drives exploration."""


class TabularConfig(TableConfig):
    """A table of action values."""

    kind: Literal["tabular"] = "tabular"
    method: Literal["q-learning", "sarsa", "monte-carlo"] = "q-learning"
    """The target: the best next value, the next action's value, or the episode's return."""


class Tabular(Restarting):
    saved = (*Restarting.saved, "planned", "path", "length")

    def __init__(self, config: TableConfig, spec: Spec, lanes: int, rng: Generator) -> None:
        super().__init__(lanes, rng)
        self.config, self._method = config, getattr(config, "method", "q-learning")
        self._shape, self._all = (lanes, spec.states, spec.actions), np.arange(lanes)
        self.knowledge = np.zeros((lanes, spec.states * spec.actions))
        self.planned = np.full(lanes, -1)  # Sarsa chooses its next action before it updates
        longest = (spec.episode_steps or spec.steps) * (self._method == "monte-carlo")
        self.path, self.length = np.zeros((lanes, longest, 3)), np.zeros(lanes, np.int64)

    @property
    def q(self) -> Array:
        return self.knowledge.reshape(self._shape)

    def restart(self, lanes: Array) -> None:
        self.knowledge[lanes] = self.config.optimism

    def _pick(self, state: Array | None) -> Array:
        luck = self.rng.random((2, len(self._all)))
        return epsilon_greedy(_rows(self.q, state), self.config.epsilon, luck)

    def choose(self, view: View) -> Array:
        action = self._pick(view.state)
        return (
            np.where(self.planned < 0, action, self.planned) if self._method == "sarsa" else action
        )

    def update(self, step: Step, signal: Array, view: View) -> None:
        rates = self.config.step_size, self.config.discount
        moved = step.before.state, step.action, signal, step.state, step.terminated
        if self._method == "monte-carlo":
            _monte_carlo(self.q, *rates, *moved, step.episode_end, self.path, self.length)
        elif self._method == "sarsa":
            following = self._pick(step.state)
            _one_step(self.q, *rates, *moved, following)
            self.planned = np.where(step.episode_end, -1, following)
        else:
            _one_step(self.q, *rates, *moved, self.planned)

    def report(self, lanes: Array) -> dict[str, Array]:
        return {"q": self.q[lanes]}


@kernel
def _rows(q: Array, state: Array) -> Array:
    rows = np.empty((len(q), q.shape[2]))
    for b in range(len(q)):
        for a in range(q.shape[2]):
            rows[b, a] = q[b, np.uint64(state[b]), a]
    return rows


@kernel
def _one_step(
    q: Array,
    step_size: float,
    discount: float,
    state: Array,
    action: Array,
    reward: Array,
    reached: Array,
    terminated: Array,
    following: Array,
) -> None:
    """Back up from the `following` action, or where that is -1 from the best."""
    for b in range(len(q)):
        value = q[b, reached[b], max(following[b], 0)]
        for a in range(q.shape[2] if following[b] < 0 else 0):
            value = max(value, q[b, reached[b], a])
        target = td_target(reward[b], discount * (not terminated[b]), value)
        q[b, state[b], action[b]] += step_size * (target - q[b, state[b], action[b]])


@kernel
def _monte_carlo(
    q: Array,
    step_size: float,
    discount: float,
    state: Array,
    action: Array,
    reward: Array,
    reached: Array,
    terminated: Array,
    episode_end: Array,
    path: Array,
    length: Array,
) -> None:
    """Every-visit updates as an episode ends. One cut off by its time limit is bootstrapped."""
    for b in range(len(q)):
        path[b, length[b], 0], path[b, length[b], 1] = state[b], action[b]
        path[b, length[b], 2] = reward[b]
        length[b] += 1
        if episode_end[b]:
            shape, length[b] = (length[b], 1), 0
            tail = np.full(shape, 0.0 if terminated[b] else q[b, reached[b]].max())
            rewards, cut = path[b, : shape[0], 2:], np.zeros(shape, np.bool_)
            returns = lambda_returns(rewards, np.full(shape, discount), tail, cut, 1.0)
            for t in range(shape[0]):
                s, a = int(path[b, t, 0]), int(path[b, t, 1])
                q[b, s, a] += step_size * (returns[t, 0] - q[b, s, a])
