"""Q-learning, Sarsa and Monte Carlo control, with a table for each lane."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field

from epl2rl.agents.restarting import RecallingConfig, Restarting
from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.policies import epsilon_greedy
from epl2rl.maths.returns import lambda_returns, td_target
from epl2rl.tasks import Spec, Step, View

STATE, ACTION, REWARD = range(3)  # columns of the path that Monte Carlo keeps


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


class Moves(NamedTuple):
    """Each lane's last transition."""

    state: Array
    action: Array
    reward: Array
    reached: Array
    terminated: Array


class Tabular(Restarting):
    """With a `bonus_scale`, a bonus lessens a cost of that size instead of being a gain. Any gain,
    however small, would make the actions that it has tried look better than those it has not."""

    bonus_scale = 0.0
    saved = (*Restarting.saved, "planned", "path", "length")

    def __init__(self, config: TableConfig, spec: Spec, lanes: int, rng: Generator) -> None:
        super().__init__(lanes, rng)
        self.config = config
        self._method = getattr(config, "method", "q-learning")
        self._shape = lanes, spec.states, spec.actions
        self.knowledge = np.zeros((lanes, spec.states * spec.actions))
        self.planned = np.full(lanes, -1)  # Sarsa chooses its next action before it updates
        longest = (spec.episode_steps or spec.steps) if self._method == "monte-carlo" else 0
        self.path = np.zeros((lanes, longest, 3))
        self.length = np.zeros(lanes, np.int64)

    @property
    def q(self) -> Array:
        return self.knowledge.reshape(self._shape)

    def restart(self, lanes: Array) -> None:
        self.knowledge[lanes] = self.config.optimism

    def _pick(self, state: Array | None) -> Array:
        luck = self.rng.random((2, len(self.knowledge)))
        return epsilon_greedy(_rows(self.q, state), self.config.epsilon, luck)

    def choose(self, view: View) -> Array:
        action = self._pick(view.state)
        return (
            np.where(self.planned < 0, action, self.planned) if self._method == "sarsa" else action
        )

    def update(self, step: Step, signal: Array, view: View) -> None:
        assert step.before.state is not None and step.state is not None
        step_size, discount = self.config.step_size, self.config.discount
        if cost := np.float32(self.bonus_scale):
            signal = step.reward - cost / (1 + (signal - step.reward) / cost)
        moves = Moves(step.before.state, step.action, signal, step.state, step.terminated)
        if self._method == "monte-carlo":
            _monte_carlo(
                self.q, step_size, discount, moves, step.episode_end, self.path, self.length
            )
        elif self._method == "sarsa":
            following = self._pick(step.state)
            _one_step(self.q, step_size, discount, moves, following)
            self.planned = np.where(step.episode_end, -1, following)
        else:
            _one_step(self.q, step_size, discount, moves, self.planned)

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
def _one_step(q: Array, step_size: float, discount: float, moves: Moves, following: Array) -> None:
    """Back up from the `following` action, or where that is -1 from the best."""
    for b in range(len(q)):
        state, action, reached = moves.state[b], moves.action[b], moves.reached[b]
        value = q[b, reached, max(following[b], 0)]
        if following[b] < 0:
            for a in range(q.shape[2]):
                value = max(value, q[b, reached, a])
        target = td_target(moves.reward[b], 0.0 if moves.terminated[b] else discount, value)
        q[b, state, action] += step_size * (target - q[b, state, action])


@kernel
def _monte_carlo(
    q: Array,
    step_size: float,
    discount: float,
    moves: Moves,
    episode_end: Array,
    path: Array,
    length: Array,
) -> None:
    """Every-visit updates as an episode ends. One cut off by its time limit is bootstrapped."""
    for b in range(len(q)):
        path[b, length[b], STATE] = moves.state[b]
        path[b, length[b], ACTION] = moves.action[b]
        path[b, length[b], REWARD] = moves.reward[b]
        length[b] += 1
        if episode_end[b]:
            steps = length[b]
            length[b] = 0
            tail = 0.0 if moves.terminated[b] else q[b, moves.reached[b]].max()
            returns = lambda_returns(
                reward=path[b, :steps, REWARD:],
                discount=np.full((steps, 1), discount),
                next_value=np.full((steps, 1), tail),
                cut=np.zeros((steps, 1), np.bool_),
                lam=1.0,
            )
            for t in range(steps):
                state, action = int(path[b, t, STATE]), int(path[b, t, ACTION])
                q[b, state, action] += step_size * (returns[t, 0] - q[b, state, action])
