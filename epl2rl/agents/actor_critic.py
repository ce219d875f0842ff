"""The recurrent actor-critic of L2RL and epL2RL, trained by A2C or PPO."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator

from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.agent import Agent
from epl2rl.agents.entropy_floor import EntropyFloor
from epl2rl.agents.losses import (
    ActorCriticLoss,
    Batch,
    Heads,
    Loss,
    Outputs,
    RewardPrediction,
    checked,
    numbers,
)
from epl2rl.agents.targets import Critic, one_advantage
from epl2rl.maths.either import ABSENT
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Categorical, Gaussian, Policy
from epl2rl.maths.schedule import second_half_decay
from epl2rl.nets.bootstrap import Bootstrap
from epl2rl.nets.network import Unrolled
from epl2rl.nets.pictures import PictureFeatures
from epl2rl.nets.recurrent import Recurrent
from epl2rl.nets.scales import Scales
from epl2rl.tasks import Spec, Step, View
from epl2rl.tasks.rollout import Rollout


class Optimiser(Protocol):
    def step(self, rate: float) -> float:
        """Descend the gradients and clear them. Returns their norm."""


def policy_of(spec: Spec) -> Policy:
    return Gaussian(spec.controls) if spec.controls else Categorical(spec.choices)


def heads_of(config: ActorCriticConfig, spec: Spec, critics: Sequence[Critic]) -> Heads:
    values = policy_of(spec).width
    prediction = values + len(critics)
    end = prediction + (RewardPrediction.width(spec) if config.prediction_weight else 0)
    return Heads(slice(0, values), slice(values, prediction), slice(prediction, end))


class ActorCritic(Agent):
    """Without an `optimiser` it only acts. `losses` are the user's own."""

    saved = ("rng", "recurrent", "optimiser", "floor", "generation")

    def __init__(
        self,
        config: ActorCriticConfig,
        spec: Spec,
        recurrent: Recurrent,
        critics: Sequence[Critic],
        learning_rate: float,
        rng: Generator,
        scales: Scales | None = None,
        optimiser: Optimiser | None = None,
        losses: Sequence[Loss] = (),
    ) -> None:
        self.config = config
        self.spec = spec
        self.recurrent = recurrent
        self.critics = critics
        self.rng = rng
        self.scales = scales
        self.optimiser = optimiser
        self.heads = heads_of(config, spec, critics)
        self.policy = policy_of(spec)
        self.prepare = scales.inputs.scale if scales else _as_they_are
        self.learning_rate = learning_rate
        self.greedy = False
        self.generation = 0
        self.floor = EntropyFloor(0.0 if spec.controls else config.entropy_floor)
        clip = config.ppo_clip if config.algorithm == "ppo" else None
        self.loss = ActorCriticLoss(self.policy, config.value_weight, clip)
        self._more_losses = list(losses)
        if config.prediction_weight:
            prediction = RewardPrediction(spec, config.prediction_weight, config.predict_blind)
            self._more_losses.append(prediction)
        self._by_hand = recurrent.network.head.is_cpu and not spec.controls
        self._pictures = [m for m in recurrent.network.modules() if isinstance(m, PictureFeatures)]
        self._bootstrap = Bootstrap(recurrent, self.heads.values)
        self.learned_from: Batch | None = None

    def begin(self) -> None:
        self.recurrent.begin()
        self._bootstrap.begin()
        self.learned_from = None

    def act(self, view: View) -> Array:
        return self.choose(self.recurrent.step(self.prepare(view.inputs), view), view.mask)

    def choose(self, outputs: Array, mask: Array | None = None) -> Array:
        if mask is not None:
            outputs = np.where(mask, outputs[:, self.heads.policy], ABSENT)
        return self.policy.mode(outputs) if self.greedy else self.policy.sample(outputs, self.rng)

    def remember(self, step: Step) -> None:
        if step.ending.size and self.optimiser and step.truncated.any():
            self._bootstrap.cut(self.prepare(step.going_on), step.visit_end & step.truncated)
        self.recurrent.remember(self.outcome, step)

    def observe(self, step: Step, signal: Array, view: View) -> None:
        self.recurrent.memory.forget(step.epoch_ending)

    def outcome(self, step: Step) -> Array:
        """What the network is shown of a step before its cell is stored."""
        return self.prepare(step.inputs if self.config.closes_visit else step.going_on)

    def value(self, outputs: Array) -> Array:
        """The extrinsic critic's, for outputs [B, O], in the units of the reward that it sees."""
        predicted = outputs[:, self.heads.values].T[:, None]
        return (self.scales.returns.values(predicted) if self.scales else predicted)[0, 0]

    def batch(self, rollout: Rollout, progress: float = 0.0) -> Batch:
        """This also moves the statistics of the returns, and the entropy's floor."""
        tensor = self.recurrent.network.tensor
        returns, values, advantage = self._targets(rollout)
        batch = Batch(
            action=tensor(rollout["action"]),
            returns=tensor(returns.transpose(1, 2, 0)),
            values=tensor(values.transpose(1, 2, 0)),
            advantage=tensor(advantage),
            entropy_weight=self.config.entropy * (1 - progress),
            mask=None if rollout.after.mask is None else tensor(rollout.masks),
        )
        if self.config.algorithm == "ppo" or self.floor.share:
            outputs = tensor(self.recurrent.tape.outputs)
            log_prob, entropy = self.loss.judge(outputs, batch)
            batch = batch._replace(log_prob=log_prob)
            if self.floor.share:
                self.floor.update(
                    float(entropy.mean()), self.loss.greatest_entropy(batch), progress
                )
                batch = batch._replace(entropy_weight=batch.entropy_weight + self.floor.weight)
        if self.spec.controls and self.config.layers:
            batch = batch._replace(entropy_weight=batch.entropy_weight * self._entropy_share())
        if self._more_losses:
            batch = batch._replace(
                inputs=tensor(rollout.seen),
                next_inputs=tensor(rollout["inputs"]),
                reward=tensor(rollout["reward"]),
                visit_end=tensor(rollout["visit_end"]),
            )
        return batch

    def _entropy_share(self) -> float:
        """Each control's share of the advantage falls as the square root of their number. Past a
        deviation of 1 most actions are clipped, and more of it would be entropy for nothing."""
        assert isinstance(self.policy, Gaussian)
        log_deviation = self.recurrent.tape.outputs[0, 0, self.policy.log_deviations].mean()
        return self.spec.controls**-0.5 if log_deviation < 0 else 0.0

    def _targets(self, rollout: Rollout) -> tuple[Array, Array, Array]:
        """Returns and values [critics, T, B], in the critics' own units, and the advantage."""
        after, ended = rollout.after, rollout["visit_end"][-1]
        values, following = self._bootstrap.values(self.prepare(after.inputs), after, ended)
        scale = self.scales.returns if self.scales else None
        if scale:
            values, following = scale.values(values), scale.values(following)
        returns = np.empty_like(values)
        for n, critic in enumerate(self.critics):
            returns[n] = critic.returns(rollout, following[n], self.spec.reward_scale)
        if scale:
            # Or predicting a bonus too small to matter would take up as much of the network.
            least = np.array([own.intrinsic for own in self.critics]) / (rollout.bonus_weight or 1)
            scale.update(returns, self.recurrent.network.head[:, self.heads.values], least)
        advantage = one_advantage(
            self.config,
            self.critics,
            errors=returns - values,
            deviations=scale.deviation.numpy() if scale else None,
            bonus_weight=rollout.bonus_weight,
        )
        if not scale:
            return returns, values, advantage
        return scale.standardised(returns), scale.standardised(values), advantage

    @property
    def knows_the_units(self) -> bool:
        """Its first rollout only finds them."""
        return not self.scales or bool(self.scales.inputs.count)

    def learn(
        self, rollout: Rollout, progress: float, batch: Batch | None = None
    ) -> dict[str, float]:
        figures = {}
        if self.knows_the_units:
            self.learned_from = self.batch(rollout, progress) if batch is None else batch
            rate = self.learning_rate * second_half_decay(progress)
            figures = self._update(self.learned_from, rate)
        if self.scales:
            self.scales.inputs.observe(rollout.steps)
            for pictures in self._pictures:
                pictures.observe([step.before.inputs for step in rollout.steps])
        self.recurrent.memory.refresh()
        return figures

    def _update(self, batch: Batch, rate: float) -> dict[str, float]:
        config, recurrent = self.config, self.recurrent
        if config.algorithm == "a2c" and not self.scales:
            return self._descend(recurrent.unroll(), batch, rate)
        record = recurrent.tape.record()
        if config.algorithm == "a2c":  # the critics' weights have just been rescaled
            return self._descend(recurrent.replay(record), batch, rate)
        for _ in range(config.ppo_epochs):
            order = self.rng.permutation(recurrent.tape.lanes)
            for lanes in np.array_split(order, min(config.ppo_minibatches, len(order))):
                lanes.sort()
                figures = self._descend(recurrent.replay(record, lanes), batch.of(lanes), rate)
        return figures

    def _descend(self, unrolled: Unrolled, batch: Batch, rate: float) -> dict[str, float]:
        assert self.optimiser
        figures = self.backward(unrolled, batch)
        return figures | {"gradient_norm": self.optimiser.step(rate), "learning_rate": rate}

    def backward(self, unrolled: Unrolled, batch: Batch) -> dict[str, float]:
        """Add the gradient of every loss to each `.grad`. Returns the added losses' metrics."""
        outputs = Outputs(unrolled, self.heads)
        if self._by_hand:  # a scalar with that gradient, since `backward(gradient)` imports SymPy
            slope = self.loss.gradient(outputs, batch)
            roots = [unrolled.outputs.flatten() @ slope.flatten()]
        else:
            roots = [self.loss(outputs, batch)[0]]
        figures: dict[str, float] = {}
        if unrolled.key_loss is not None:
            roots.append(unrolled.key_loss)
            figures["key_loss"] = float(unrolled.key_loss.detach())
        for loss in self._more_losses:
            value, metrics = checked(loss, loss(outputs, batch))
            if value.requires_grad:
                roots.append(value)
            figures |= numbers(metrics)
        torch.autograd.backward(roots)
        return figures


def _as_they_are(inputs: Array) -> Array:
    return inputs
