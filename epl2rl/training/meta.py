"""The two uses of a learned reward. In both, later extrinsic return trains the reward network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.agents.learner import Learner
from epl2rl.agents.losses import Batch
from epl2rl.maths.jit import Array
from epl2rl.maths.returns import reward_gradient
from epl2rl.nets.adam import Adam
from epl2rl.nets.muon import Muon
from epl2rl.nets.tape import Record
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
        count = scored.reward.size
        d_reward = self.learner.signal_gradient(
            action=rollout["action"],
            advantage=scored.advantage / count,
            ends=rollout["visit_end"],
            entropy=self.reward.config.entropy * (1 - progress) / count,
        )
        if limit := self.reward.config.outliers:  # a chaotic learner's gradient has heavy tails
            d_reward[:, ~np.isfinite(d_reward).all(0)] = 0
            sizes = np.sqrt(np.square(d_reward, dtype=float).sum(0)) + 1e-30
            d_reward *= np.minimum(1, limit * sizes.mean() / sizes)
        self.reward.backward(self.reward.recurrent.unroll(), scored, d_reward)

    def __call__(self, rollout: Rollout, progress: float) -> dict[str, float]:
        self.backward(rollout, progress)
        return self.reward.descend(progress)


class Past(NamedTuple):
    """An update of the agent, kept until the next rollout can judge it."""

    rollout: Rollout
    batch: Batch
    record: Record
    outputs: Array
    weights: list[Tensor]  # before the update
    sensitivity: list[Array]
    reward_record: Record
    scored: Scored


@dataclass
class Shaping:
    """The agent learns from extrinsic plus learned reward; the next rollout judges that update.

    `renew` gives the agent new weights when a generation ends.
    """

    agent: ActorCritic
    optimiser: Adam | Muon  # the agent's
    reward: LearnedReward
    renew: Callable[[int], None]
    past: Past | None = None

    @property
    def settled(self) -> bool:
        return self.past is None

    @property
    def adam(self) -> Adam:
        adam = self.optimiser.adam if isinstance(self.optimiser, Muon) else self.optimiser
        assert isinstance(adam, Adam)
        return adam

    def __call__(self, rollout: Rollout, progress: float) -> dict[str, float]:
        generation, within = divmod(progress * self.agent.config.generations, 1)
        if self.past:
            batch = self.agent.batch(rollout, within)
            d_reward = self.reward_gradient(self.past, batch).astype(float)
            # Its size follows the agent's learning rate; fix it, relative to the other losses.
            d_reward /= d_reward.size * (np.square(d_reward).mean() ** 0.5 + 1e-30)
            unrolled = self.reward.recurrent.replay(self.past.reward_record)
            self.reward.backward(unrolled, self.past.scored, d_reward)
            self.past = None
            return self.reward.descend(progress) | self.agent.learn(rollout, within, batch)
        if generation > self.agent.generation:
            self.agent.generation = int(generation)
            self.renew(self.agent.generation)
            return {}
        number = self.agent.recurrent.tape.first_step // len(rollout.steps)
        if number % self.reward.config.every or not self.agent.knows_the_units:
            return self.agent.learn(rollout, within)
        return self.learn_and_remember(rollout, within)

    def learn_and_remember(self, rollout: Rollout, progress: float) -> dict[str, float]:
        tape = self.agent.recurrent.tape
        weights = [p.detach().clone() for p in self.adam.parameters]
        figures = self.agent.learn(rollout, progress)
        batch = self.agent.learned_from
        assert batch is not None
        self.past = Past(
            rollout=rollout,
            batch=batch,
            record=tape.record(),
            outputs=tape.outputs.copy(),
            weights=weights,
            sensitivity=self.optimiser.sensitivity(figures["learning_rate"]),
            reward_record=self.reward.recurrent.tape.record(),
            scored=self.reward.scored(rollout),
        )
        return figures

    def reward_gradient(self, past: Past, batch: Batch) -> Array:
        """d(this rollout's extrinsic policy objective) / d(the past rollout's bonus), [T, B].

        The past update is linear in its returns, so each return's share is how its step's
        outputs move along the new gradient: one more forward pass, and no second derivative.
        """
        agent, tensor = self.agent, self.agent.recurrent.network.tensor
        extrinsic = agent.heads.values.start
        outputs = agent.recurrent.tape.unroll().outputs
        advantage = (batch.returns - batch.values)[..., 0]
        (advantage * agent.loss.judge(outputs, batch)[0]).mean().backward()
        direction = [g * s for g, s in zip(self.adam.take_gradients(), past.sensitivity)]
        moved = self._slope(past, direction)

        then = tensor(past.outputs).requires_grad_()
        log_prob, _ = agent.loss.judge(then, past.batch)
        (d_log_prob,) = torch.autograd.grad(log_prob.sum(), then)
        d_returns = np.einsum("tbo,tbo->tb", d_log_prob.numpy(force=True), moved)
        if not agent.scales:  # a standardised critic's step does not grow with its returns
            d_returns += 2 * agent.config.value_weight * moved[..., extrinsic + 1]
        return reward_gradient(
            d_returns / d_returns.size,
            discount=agent.critics[1].discounts(past.rollout),
            cut=past.rollout["visit_end"],
            lam=agent.critics[1].lam,
        )

    @torch.no_grad()
    def _slope(self, past: Past, direction: list[Array]) -> Array:
        """The derivative of the past outputs along `direction`, by a finite difference."""
        parameters = self.adam.parameters
        length = sum(float(np.square(part).sum()) for part in direction) ** 0.5
        if not length:
            return np.zeros_like(past.outputs)
        size = 10 * float(np.finfo(past.outputs.dtype).eps) ** 0.5 / length
        current = [p.clone() for p in parameters]
        for p, weight, part in zip(parameters, past.weights, direction):
            p.copy_(weight + (size * torch.from_numpy(part).double()).view(p.shape).to(p))
        tape = self.agent.recurrent.tape
        outputs = tape.replay(past.record, np.arange(tape.lanes)).outputs.numpy(force=True)
        for p, weight in zip(parameters, current):
            p.copy_(weight)
        return (outputs - past.outputs) / size
