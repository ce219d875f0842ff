"""The two uses of a learned reward. In both, later extrinsic return trains the reward network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.agents.learner import Learner
from epl2rl.maths.jit import Array
from epl2rl.maths.returns import reward_gradient
from epl2rl.nets.recurrent import Record
from epl2rl.rewards.learned import LearnedReward, Scored
from epl2rl.tasks.rollout import Rollout


@dataclass
class Teaching:
    """The learner has already updated within the rollout; differentiate through those updates."""

    learner: Learner
    reward: LearnedReward
    settled = True

    def backward(self, rollout: Rollout, progress: float) -> None:
        scored = self.reward.scored(rollout)
        count, entropy = scored.reward.size, self.reward.config.entropy * (1 - progress)
        d_reward = self.learner.signal_gradient(
            rollout["action"], scored.advantage / count, rollout["visit_end"], entropy / count
        )
        if limit := self.reward.config.outliers:  # a chaotic learner's gradient has heavy tails
            d_reward[:, ~np.isfinite(d_reward).all(0)] = 0
            sizes = np.sqrt(np.square(d_reward, dtype=float).sum(0)) + 1e-30
            d_reward *= np.minimum(1, limit * sizes.mean() / sizes)
        self.reward.backward(self.reward.recurrent.tape, scored, d_reward)

    def __call__(self, rollout: Rollout, progress: float) -> dict[str, float]:
        self.backward(rollout, progress)
        return self.reward.ascend(progress)


class Past(NamedTuple):
    """An update of the agent, kept until the next rollout can judge it."""

    rollout: Rollout
    record: Record
    outputs: Array
    weights: list[Tensor]
    sensitivity: list[Array]
    reward_record: Record
    scored: Scored


@dataclass
class Shaping:
    """The agent learns from extrinsic plus learned reward; the next rollout judges that update.

    `renew` gives the agent new weights when a generation ends.
    """

    agent: ActorCritic
    reward: LearnedReward
    renew: Callable[[int], None]
    past: Past | None = None

    @property
    def settled(self) -> bool:
        return self.past is None

    def __call__(self, rollout: Rollout, progress: float) -> dict[str, float]:
        generation, within = divmod(progress * self.agent.config.generations, 1)
        if self.past:
            d_reward = self.reward_gradient(self.past, rollout)
            # Its size follows the agent's learning rate; fix it, relative to the other losses.
            d_reward /= d_reward.size * (d_reward.std() + 1e-30)
            tape = self.reward.recurrent.replay(self.past.reward_record)
            self.reward.backward(tape, self.past.scored, d_reward)
            self.past = None
            return self.reward.ascend(progress) | self.agent.learn(rollout, within)
        if generation > self.agent.generation:
            self.agent.generation = int(generation)
            self.renew(self.agent.generation)
            return {}
        if self.agent.optimiser.count[0] % self.reward.config.every:
            return self.agent.learn(rollout, within)
        return self.learn_and_remember(rollout, within)

    def learn_and_remember(self, rollout: Rollout, progress: float) -> dict[str, float]:
        recurrent, optimiser = self.agent.recurrent, self.agent.optimiser
        weights = [p.detach().clone() for p in optimiser.parameters]
        before = recurrent.record(), recurrent.tape.outputs.copy(), weights
        figures = self.agent.learn(rollout, progress)
        sensitivity = optimiser.sensitivity(figures["learning_rate"])
        met = self.reward.recurrent.record(), self.reward.scored(rollout)
        self.past = Past(rollout, *before, sensitivity, *met)
        return figures

    def reward_gradient(self, past: Past, rollout: Rollout) -> Array:
        """d(this rollout's extrinsic policy objective) / d(the past rollout's bonus), [T, B].

        The past update is linear in its returns, so each return's share is how its step's
        outputs move along the new gradient: one more forward pass, and no second derivative.
        """
        agent, tape, critic = self.agent, self.agent.recurrent.tape, self.agent.values.start
        batch = agent.batch(rollout)
        advantage = (batch.returns[..., 0] - tape.outputs[..., critic]) / batch.reward.size
        tape.backward(agent.score(tape.outputs, batch.action, advantage))
        direction = [g * s for g, s in zip(agent.optimiser.take_gradients(), past.sensitivity)]
        moved = self._slope(past, direction)
        action, ones = past.rollout["action"], np.ones_like(advantage)
        d_returns = np.einsum("tbo,tbo->tb", agent.score(past.outputs, action, ones), moved)
        d_returns += 2 * agent.config.value_weight * moved[..., critic + 1]
        discount, ends = agent.discounts(past.rollout), past.rollout["visit_end"]
        return reward_gradient(d_returns / ones.size, discount, ends, agent.config.lam)

    @torch.no_grad()
    def _slope(self, past: Past, direction: list[Array]) -> Array:
        """The derivative of the past outputs along `direction`, by a finite difference."""
        parameters = self.agent.optimiser.parameters
        length = sum(float(np.square(part).sum()) for part in direction) ** 0.5
        size = 10 * float(np.finfo(past.outputs.dtype).eps) ** 0.5 / (length + 1e-30)
        current = [p.clone() for p in parameters]
        for p, weight, part in zip(parameters, past.weights, direction):
            p.copy_(weight + size * torch.from_numpy(part).view_as(p).to(p))
        outputs = self.agent.recurrent.replay(past.record).outputs
        for p, weight in zip(parameters, current):
            p.copy_(weight)
        return (outputs - past.outputs) / size
