"""The learned intrinsic reward of Zheng et al. (2020), on an epLSTM with its own dictionary."""

from typing import NamedTuple

import numpy as np

from epl2rl.maths.jit import Array, Settled
from epl2rl.maths.returns import lambda_returns
from epl2rl.maths.schedule import second_half_decay
from epl2rl.nets.adam import Adam
from epl2rl.nets.bootstrap import Bootstrap
from epl2rl.nets.network import Unrolled
from epl2rl.nets.prediction import prediction_loss
from epl2rl.nets.recurrent import Recurrent
from epl2rl.rewards.counts import Counts
from epl2rl.rewards.features import layouts, network_inputs, price
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.rewards.reward import Reward
from epl2rl.tasks import Spec, Step, View
from epl2rl.tasks.inputs import Columns
from epl2rl.tasks.rollout import Rollout


class Scored(NamedTuple):
    """A rollout as the reward network met it, [T, B, ...]."""

    features: Array
    reward: Array  # extrinsic
    returns: Array  # of that reward
    advantage: Array


class LearnedReward(Reward):
    """reward = scale * arctan(coefficients(history) . features(transition)).

    So the network draws a map of what to seek from here.
    """

    saved = ("recurrent", "optimiser", "final", "counts")

    def __init__(
        self, config: LearnedConfig, scale: float, spec: Spec, lanes: int, recurrent: Recurrent
    ) -> None:
        self.scale = scale
        self.config = config
        self.spec = spec
        self.recurrent = recurrent
        self._columns = Columns.of(spec)
        self._seen, self._at = layouts(spec, config.sees_action)
        if config.extrinsic_start:
            head = recurrent.network.head.data
            head[:, : self._at.width] = 0
            head[-1, self._at.reward] = config.extrinsic_start
        self.optimiser = Adam(recurrent.network.parameters(), config.clip)
        self.counts = None
        if config.novelty:
            self.counts = Counts(spec, lanes, scale=1.0, sees_action=False)
        self.final = np.zeros((lanes, spec.inputs), np.float32)  # the last step's own inputs
        self._bootstrap = Bootstrap(recurrent, columns=slice(-1, None))
        self._ends = "visit_end" if config.objective == "visit" else "episode_end"
        self._assemble = Settled(network_inputs)
        self._price = Settled(price)
        self._always = np.ones(lanes, bool)
        self._no_novelty = np.zeros(lanes, np.float32)

    def begin(self) -> None:
        self.recurrent.begin()
        self._bootstrap.begin()
        self._features: list[Array] = []

    def _inputs(self, inputs: Array) -> Array:
        return self._assemble.call(
            self._seen, self._columns, inputs, self.final, self.config.history
        )

    def _outcome(self, step: Step) -> Array:
        return self._inputs(step.inputs)

    def _view(self, view: View) -> View:
        return view if self.config.history else view._replace(fresh=self._always)

    def score(self, step: Step) -> Array:
        before = step.before.inputs
        outputs = self.recurrent.step(self._inputs(before), self._view(step.before))
        novelty = self.counts.score(step) if self.counts else self._no_novelty
        features, product = self._price.call(
            self._at, self._columns, outputs, before, step.inputs, novelty
        )
        self._features.append(features)
        self.final = step.inputs
        if step.going_on is not step.inputs and step.truncated.any():
            cut = step.truncated & getattr(step, self._ends)
            fresh = None if self.config.history else self._always
            self._bootstrap.cut(self._inputs(step.going_on), cut, fresh)
        self.recurrent.remember(self._outcome, step)
        self.recurrent.memory.forget(step.epoch_ending)
        return self.scale * np.arctan(product)

    def scored(self, rollout: Rollout) -> Scored:
        config, after = self.config, self._view(rollout.after)
        ends = rollout[self._ends]
        (values,), (following,) = self._bootstrap.values(
            self._inputs(after.inputs), after, ends[-1]
        )
        discount = np.float32(config.discount) * (~ends | rollout["truncated"])
        reward = rollout["reward"]
        returns = lambda_returns(
            reward * self.spec.reward_scale, discount, following, ends, config.lam
        )
        return Scored(np.array(self._features), reward, returns, returns - values)

    def backward(self, unrolled: Unrolled, scored: Scored, meta_gradient: Array) -> None:
        """`meta_gradient` [T, B] is d(the agent's later objective) / d(each intrinsic reward)."""
        config, at, tensor = self.config, self._at, self.recurrent.network.tensor
        coefficients, predicting, value = unrolled.outputs.split([at.width, at.observation, 1], -1)
        features = tensor(scored.features)
        intrinsic = self.scale * (coefficients * features).sum(-1).arctan()
        value_loss = (tensor(scored.returns) - value[..., 0]).square().mean()
        prediction = prediction_loss(
            predicting,
            features[..., : at.observation],
            tensor(scored.reward),
            self.spec.reward_bounds,
        )
        loss = config.value_weight * value_loss + config.prediction_weight * prediction
        (loss - (tensor(meta_gradient) * intrinsic).sum()).backward()

    def descend(self, progress: float) -> dict[str, float]:
        norm = self.optimiser.step(self.config.learning_rate * second_half_decay(progress))
        return {"reward_gradient_norm": norm}
