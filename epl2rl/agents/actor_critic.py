"""The recurrent actor-critic of L2RL and epL2RL, trained by A2C or PPO."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.agent import Agent
from epl2rl.agents.losses import ActorCriticLoss, Batch, Heads, Loss, Outputs, RewardPrediction
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Categorical, Gaussian, Policy
from epl2rl.maths.returns import lambda_returns
from epl2rl.maths.schedule import second_half_decay
from epl2rl.nets.bootstrap import Bootstrap
from epl2rl.nets.network import Unrolled
from epl2rl.nets.recurrent import Recurrent
from epl2rl.schema import RunError
from epl2rl.tasks import Spec, Step, View
from epl2rl.tasks.rollout import Rollout


class Optimiser(Protocol):
    def step(self, rate: float) -> float:
        """Descend the gradients and clear them. Returns their norm."""


def policy_of(spec: Spec) -> Policy:
    return Gaussian(spec.controls) if spec.controls else Categorical(spec.choices)


def heads_of(config: ActorCriticConfig, spec: Spec, critics: int) -> Heads:
    values = policy_of(spec).width
    prediction = values + critics
    end = prediction + (RewardPrediction.width(spec) if config.prediction_weight else 0)
    return Heads(slice(0, values), slice(values, prediction), slice(prediction, end))


class ActorCritic(Agent):
    """Without an `optimiser` it only acts. `losses` are the user's own."""

    saved = ("rng", "recurrent", "optimiser", "generation")

    def __init__(
        self,
        config: ActorCriticConfig,
        spec: Spec,
        recurrent: Recurrent,
        heads: Heads,
        rng: Generator,
        optimiser: Optimiser | None = None,
        losses: Sequence[Loss] = (),
    ) -> None:
        self.config = config
        self.spec = spec
        self.recurrent = recurrent
        self.heads = heads
        self.rng = rng
        self.optimiser = optimiser
        self.policy = policy_of(spec)
        self.greedy = False
        self.generation = 0
        clip = config.ppo_clip if config.algorithm == "ppo" else None
        self.loss = ActorCriticLoss(self.policy, config.value_weight, config.entropy, clip)
        self._more_losses = list(losses)
        if config.prediction_weight:
            prediction = RewardPrediction(spec, config.prediction_weight, config.predict_blind)
            self._more_losses.append(prediction)
        self._by_hand = recurrent.network.head.is_cpu and not spec.controls
        self._bootstrap = Bootstrap(recurrent, heads.values)
        self._learned_from: Batch | None = None

    def begin(self) -> None:
        self.recurrent.begin()
        self._bootstrap.begin()
        self._learned_from = None

    def act(self, view: View) -> Array:
        return self.choose(self.recurrent.step(view.inputs, view))

    def choose(self, outputs: Array) -> Array:
        return self.policy.mode(outputs) if self.greedy else self.policy.sample(outputs, self.rng)

    def observe(self, step: Step, signal: Array, view: View) -> None:
        if step.ending.size and self.optimiser:
            self._bootstrap.cut(step.going_on, step.visit_end & step.truncated)
        self.recurrent.remember(step.inputs, step)

    def discounts(self, rollout: Rollout) -> Array:
        return np.float32(self.config.discount) * (~rollout["visit_end"] | rollout["truncated"])

    def batch(self, rollout: Rollout, progress: float = 0.0) -> Batch:
        ends = rollout["visit_end"]
        discount = self.discounts(rollout)
        values, following = self._bootstrap.values(rollout.after.inputs, rollout.after, ends[-1])
        returns = np.empty_like(values)
        for critic in range(len(values)):
            reward = rollout.bonus if critic else rollout["reward"] * self.spec.reward_scale
            returns[critic] = lambda_returns(
                reward, discount, following[critic], ends, self.config.lam
            )
        advantage = (returns - values).sum(0)
        if self.config.algorithm == "ppo" and advantage.size > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        tensor = self.recurrent.network.tensor
        batch = Batch(
            action=tensor(rollout["action"]),
            returns=tensor(returns.transpose(1, 2, 0)),
            advantage=tensor(advantage),
            progress=progress,
        )
        if self.config.algorithm == "ppo":
            log_prob, _ = self.policy.judge(tensor(self.recurrent.tape.outputs), batch.action)
            batch = batch._replace(log_prob=log_prob)
        if self._more_losses:
            batch = batch._replace(
                inputs=tensor(rollout.seen),
                next_inputs=tensor(rollout["inputs"]),
                reward=tensor(rollout["reward"]),
                visit_end=tensor(ends),
            )
        return batch

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        config = self.config
        self._learned_from = batch = self.batch(rollout, progress)
        rate = config.learning_rate * second_half_decay(progress)
        if config.algorithm == "a2c":
            figures = self._descend(self.recurrent.unroll(), batch, rate)
        else:
            record = self.recurrent.tape.record()
            for _ in range(config.ppo_epochs):
                order = self.rng.permutation(self.recurrent.tape.lanes)
                for lanes in map(np.sort, np.array_split(order, config.ppo_minibatches)):
                    unrolled = self.recurrent.replay(record, lanes)
                    figures = self._descend(unrolled, batch.of(lanes), rate)
        dictionary = self.recurrent.memory.dictionary
        if dictionary is not None and dictionary.config.learned_keys:
            dictionary.refresh()
        return figures

    def _descend(self, unrolled: Unrolled, batch: Batch, rate: float) -> dict[str, float]:
        assert self.optimiser
        figures = self.backward(unrolled, batch)
        return figures | {"gradient_norm": self.optimiser.step(rate), "learning_rate": rate}

    def backward(self, unrolled: Unrolled, batch: Batch) -> dict[str, float]:
        """Add the gradient of every loss to each `.grad`. Returns the added losses' metrics."""
        outputs = Outputs(unrolled, self.heads)
        if self._by_hand:
            roots = [unrolled.outputs]
            slopes: list[Tensor | None] = [self.loss.gradient(outputs, batch)]
        else:
            roots = [self.loss(outputs, batch)[0]]
            slopes = [None]
        figures: dict[str, float] = {}
        for loss in self._more_losses:
            value, metrics = _checked(loss, loss(outputs, batch))
            roots.append(value)
            slopes.append(None)
            figures |= _numbers(metrics)
        torch.autograd.backward(roots, slopes)
        return figures

    @torch.no_grad()
    def diagnose(self) -> dict[str, float]:
        """Of the rollout just learned from. PPO's KL and clip fraction are after the update."""
        batch = self._learned_from
        if batch is None:
            return {}
        tape = self.recurrent.tape
        acted = Outputs(Unrolled(torch.empty(0), tape.network.tensor(tape.outputs)), self.heads)
        metrics = dict(self.loss(acted, batch)[1])
        returns = batch.returns[..., 0]
        error = returns - acted.values[..., 0]
        spread = returns.var(correction=0)
        metrics["explained_variance"] = 1 - error.var(correction=0) / spread if spread else 0.0
        if isinstance(self.policy, Gaussian):
            metrics["action_deviation"] = acted.policy[..., self.policy.log_deviations].exp().mean()
        if self.config.algorithm == "ppo":
            with tape.network.buffers_kept():
                now = Outputs(self.recurrent.replay(tape.record()), self.heads)
            after = self.loss(now, batch)[1]
            metrics |= {name: after[name] for name in ("kl", "clip_fraction")}
        return _numbers(metrics)


def _checked(loss: Loss, term: Any) -> Any:
    value, metrics = term if isinstance(term, tuple) and len(term) == 2 else (None, None)
    if not (isinstance(value, Tensor) and value.ndim == 0 and isinstance(metrics, Mapping)):
        raise RunError(f"agent.losses: {loss!r} must give (a torch scalar, a dict of metrics)")
    if not value.requires_grad:
        raise RunError(f"agent.losses: {loss!r} does not depend on any weight")
    return term


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(x.detach() if isinstance(x, Tensor) else x) for name, x in metrics.items()}
