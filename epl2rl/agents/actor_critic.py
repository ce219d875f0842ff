"""The recurrent actor-critic of L2RL and epL2RL, trained by A2C or PPO."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.agent import Agent
from epl2rl.agents.losses import (
    FORBIDDEN,
    ActorCriticLoss,
    Batch,
    Heads,
    Loss,
    Outputs,
    RewardPrediction,
)
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Categorical, Gaussian, Policy
from epl2rl.maths.returns import lambda_returns
from epl2rl.maths.schedule import second_half_decay
from epl2rl.nets.bootstrap import Bootstrap
from epl2rl.nets.network import Unrolled
from epl2rl.nets.recurrent import Recurrent
from epl2rl.nets.scales import Scales
from epl2rl.schema import RunError
from epl2rl.tasks import Spec, Step, View
from epl2rl.tasks.rollout import Rollout

X = eval(os.environ.get("XP", "{}"))
NOISE_FLOOR = X.get(
    "floor", 0.02
)  # advantages smaller than this, in deviations of the return, are not blown up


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
        scales: Scales | None = None,
        optimiser: Optimiser | None = None,
        losses: Sequence[Loss] = (),
    ) -> None:
        self.config = config
        self.spec = spec
        self.recurrent = recurrent
        self.heads = heads
        self.rng = rng
        self.scales = scales
        self.prepare = scales.inputs.scale if scales else _as_they_are
        self.optimiser = optimiser
        self.policy = policy_of(spec)
        self.greedy = False
        self.generation = 0
        clip = config.ppo_clip if config.algorithm == "ppo" else None
        entropy = config.entropy / (max(spec.controls, 1) if config.layers else 1)
        if spec.controls:
            entropy *= X.get("cent", 1)
        self.loss = ActorCriticLoss(self.policy, config.value_weight, entropy, clip)
        self._more_losses = list(losses)
        if config.prediction_weight:
            prediction = RewardPrediction(spec, config.prediction_weight, config.predict_blind)
            self._more_losses.append(prediction)
        self._by_hand = recurrent.network.head.is_cpu and not spec.controls
        self._bootstrap = Bootstrap(recurrent, heads.values)
        self.learned_from: Batch | None = None

    def begin(self) -> None:
        self.recurrent.begin()
        self._bootstrap.begin()
        self.learned_from = None

    def act(self, view: View) -> Array:
        return self.choose(self.recurrent.step(self.prepare(view.inputs), view), view.mask)

    def choose(self, outputs: Array, mask: Array | None = None) -> Array:
        if mask is not None:
            outputs = np.where(mask, outputs[:, self.heads.policy], FORBIDDEN)
        return self.policy.mode(outputs) if self.greedy else self.policy.sample(outputs, self.rng)

    def observe(self, step: Step, signal: Array, view: View) -> None:
        if step.ending.size and self.optimiser and step.truncated.any():
            self._bootstrap.cut(self.prepare(step.going_on), step.visit_end & step.truncated)
        self.recurrent.remember(self.outcome, step)

    def outcome(self, step: Step) -> Array:
        """What the network is shown of a step before its cell is stored."""
        return self.prepare(step.inputs if self.config.closes_visit else step.going_on)

    def value(self, outputs: Array) -> Array:
        """The extrinsic critic's, for outputs [B, O], in the units of the reward that it sees."""
        predicted = outputs[:, self.heads.values].T[:, None]
        return (self.scales.returns.values(predicted) if self.scales else predicted)[0, 0]

    def discounts(self, rollout: Rollout) -> Array:
        return np.float32(self.config.discount) * (~rollout["visit_end"] | rollout["truncated"])

    def _returns(self, rollout: Rollout) -> tuple[Array, Array]:
        """Each critic's lambda-returns and values, [critics, T, B]."""
        ends, after = rollout["visit_end"], rollout.after
        discount = self.discounts(rollout)
        values, following = self._bootstrap.values(self.prepare(after.inputs), after, ends[-1])
        if self.scales:
            values, following = map(self.scales.returns.values, (values, following))
        returns = np.empty_like(values)
        for critic in range(len(values)):
            reward = rollout.bonus if critic else rollout["reward"] * self.spec.reward_scale
            returns[critic] = lambda_returns(
                reward, discount, following[critic], ends, self.config.lam
            )
        return returns, values

    def batch(self, rollout: Rollout, progress: float = 0.0) -> Batch:
        """With `scales`, this also moves their statistics of the returns."""
        network, tensor = self.recurrent.network, self.recurrent.network.tensor
        returns, values = self._returns(rollout)
        advantage = (returns - values).sum(0)
        least_spread = 1e-8
        if self.scales:
            scale = self.scales.returns
            scale.update(returns, network.head[:, self.heads.values])
            least_spread = NOISE_FLOOR * float(scale.deviation.sum()) + 1e-30
            returns, self._predicted = scale.standardised(returns), scale.standardised(values)
        else:
            self._predicted = values
        if (self.scales or self.config.algorithm == "ppo") and advantage.size > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + least_spread)
        batch = Batch(
            action=tensor(rollout["action"]),
            returns=tensor(returns.transpose(1, 2, 0)),
            advantage=tensor(advantage),
            progress=progress,
        )
        if rollout.after.mask is not None:
            batch = batch._replace(mask=tensor(rollout.masks))
        if self.config.algorithm == "ppo":
            log_prob, _ = self.loss.judge(tensor(self.recurrent.tape.outputs), batch)
            batch = batch._replace(log_prob=log_prob)
        if self._more_losses:
            batch = batch._replace(
                inputs=tensor(rollout.seen),
                next_inputs=tensor(rollout["inputs"]),
                reward=tensor(rollout["reward"]),
                visit_end=tensor(rollout["visit_end"]),
            )
        return batch

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        config = self.config
        if self.scales:
            first = not self.scales.inputs.count
            batch = None if first else self.batch(rollout, progress)
            self.scales.inputs.update(rollout["going_on"].reshape(-1, self.spec.inputs))
        else:
            batch = self.batch(rollout, progress)
        if batch is None:  # the first rollout was played with no idea of the units
            return {}
        self.learned_from = batch
        rate = config.learning_rate * second_half_decay(progress)
        if config.algorithm == "a2c" and not self.scales:
            figures = self._descend(self.recurrent.unroll(), batch, rate)
        elif config.algorithm == "a2c":  # the critic's weights have just been rescaled
            figures = self._descend(
                self.recurrent.replay(self.recurrent.tape.record()), batch, rate
            )
        else:
            record = self.recurrent.tape.record()
            for _ in range(config.ppo_epochs):
                order = self.rng.permutation(self.recurrent.tape.lanes)
                for lanes in np.array_split(order, min(config.ppo_minibatches, len(order))):
                    lanes.sort()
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
        batch = self.learned_from
        if batch is None:
            return {}
        tape = self.recurrent.tape
        outputs = tape.outputs.copy()
        outputs[..., self.heads.values] = self._predicted.transpose(1, 2, 0)
        acted = Outputs(Unrolled(torch.empty(0), tape.network.tensor(outputs)), self.heads)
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


def _as_they_are(inputs: Array) -> Array:
    return inputs


def _checked(loss: Loss, term: Any) -> Any:
    value, metrics = term if isinstance(term, tuple) and len(term) == 2 else (None, None)
    if not (isinstance(value, Tensor) and value.ndim == 0 and isinstance(metrics, Mapping)):
        raise RunError(f"agent.losses: {loss!r} must give (a torch scalar, a dict of metrics)")
    if not value.requires_grad:
        raise RunError(f"agent.losses: {loss!r} does not depend on any weight")
    return term


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(x.detach() if isinstance(x, Tensor) else x) for name, x in metrics.items()}
