"""DQN (Mnih et al. 2015), with a network, a target network and a replay buffer for each lane."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, PositiveFloat, PositiveInt

from epl2rl.agents.agent import AgentConfig
from epl2rl.agents.restarting import Restarting
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import epsilon_greedy
from epl2rl.maths.returns import td_target
from epl2rl.memory.replay import Replay, ReplayConfig
from epl2rl.nets.adam import Adam
from epl2rl.nets.lane_mlp import LaneMLP, LaneTable
from epl2rl.tasks import Spec, Step, View
from epl2rl.tasks.rollout import Rollout, Transitions


class DqnConfig(ReplayConfig, AgentConfig):
    """A deep Q-network with one hidden layer, or none."""

    kind: Literal["dqn"] = "dqn"
    hidden: int = Field(32, ge=0, le=4096)
    """ReLU units. 0 is linear in the observation, which on cells is a table."""
    learning_rate: PositiveFloat = 0.001
    """Adam's step size."""
    discount: float = Field(0.95, ge=0, lt=1)
    """Discount of the return, which runs to the end of the episode."""
    epsilon: float = Field(0.1, ge=0, le=1)
    """Chance of a random action."""
    optimism: float = 0.0
    """Added to the network's outputs, so that every action's value starts near this."""
    batch: int = Field(20, ge=1, le=65_536)
    """Transitions in an update."""
    rollout: PositiveInt = 4
    """Steps between updates."""
    target_every: PositiveInt = 2
    """Updates between copies to the target network."""
    recall: bool = False
    """Store the network under the task's cue, and reinstate it when the task returns."""

    def rollout_steps(self, spec: Spec) -> int:
        return self.rollout

    def floats_per_lane(self, spec: Spec, entries: int) -> int:
        buffer = (self.replay_size + 8 * self.batch) * (
            spec.observation // 2 + 12
        ) + 2 * spec.episodes
        return super().floats_per_lane(spec, entries) + buffer


class Dqn(Restarting):
    """With `rescore`, a transition's bonus is worked out when it is drawn, not when it was met."""

    saved = (*Restarting.saved, "target", "optimiser", "replay", "updates")

    def __init__(
        self,
        config: DqnConfig,
        spec: Spec,
        lanes: int,
        rng: Generator,
        rescore: Callable[[Transitions], Array] | None = None,
    ) -> None:
        super().__init__(lanes, rng)
        self.config, self._spec, self._rescore = config, spec, rescore
        widths = [n for n in (spec.observation, config.hidden, spec.actions) if n]
        kind = LaneMLP if config.hidden else LaneTable
        self.online, self.target = kind(lanes, widths, rng), kind(lanes, widths, rng)
        self.optimiser = Adam(self.online.parameters(), 10.0, lanes, maximize=True)
        self.updates = 0
        self.replay = Replay(config, lanes, spec.episodes)
        self._codes = np.eye(spec.actions, dtype=np.float32)

    @property
    def knowledge(self) -> Array:
        return self.online.rows

    @knowledge.setter
    def knowledge(self, weights: Array) -> None:
        self.knowledge[:] = weights

    def restart(self, lanes: Array) -> None:
        self.online.reset(lanes, self.rng)
        self.optimiser.reset(lanes)
        self.replay.clear(lanes)

    def choose(self, view: View) -> Array:
        if view.starting.size:
            self.target.rows[view.starting] = self.online.rows[view.starting]
        values = self.online(view.inputs[:, None, : self._spec.observation])[-1]
        luck = self.rng.random((2, len(values)))
        return epsilon_greedy(values[:, 0], self.config.epsilon, luck)

    def update(self, step: Step, signal: Array, view: View) -> None:
        seen = np.s_[:, : self._spec.observation]  # one-hots, so a byte each will do
        self.replay.add(
            step.episode_end,
            before=step.before.inputs[seen].astype(np.uint8),
            after=step.inputs[seen].astype(np.uint8),
            action=step.action,
            state=np.zeros_like(step.action) if step.state is None else step.state,
            reward=step.reward if self._rescore else signal,
            terminated=step.terminated,
        )

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        drawn, slots, weights = self.replay.sample(self.config.batch, self.rng)
        before, after = drawn["before"].astype(np.float32), drawn["after"].astype(np.float32)
        chosen, reward = self._codes[drawn["action"]], drawn["reward"]
        if self._rescore:
            reward = reward + self._rescore(Transitions(before, chosen, after, drawn["state"]))
        activity, optimism = self.online(before), self.config.optimism
        following = self.target(after)[-1].transpose(2, 0, 1).copy().max(0) + optimism
        discount = np.float32(self.config.discount) * ~drawn["terminated"]
        value = np.einsum("bna,bna->bn", activity[-1], chosen) + optimism
        error = td_target(reward, discount, following) - value
        huber = weights * error.clip(-1, 1) / self.config.batch
        self.online.backward(activity, huber[..., None] * chosen)
        self.optimiser.step(self.config.learning_rate)
        self.replay.prioritise(slots, error)
        self.updates += 1
        if self.updates % self.config.target_every == 0:
            self.target.rows[:] = self.online.rows
        return {"td_error": float(np.abs(error).mean())}

    def report(self, lanes: Array) -> dict[str, Array]:
        return {"replays": self.replay.replays[lanes]}
