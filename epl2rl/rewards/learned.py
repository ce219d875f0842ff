"""The learned intrinsic reward of Zheng et al. (2020), on an epLSTM with its own dictionary."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.prediction import prediction_gradient
from epl2rl.maths.returns import lambda_returns
from epl2rl.maths.schedule import second_half_decay
from epl2rl.nets.adam import Adam
from epl2rl.nets.network import Tape
from epl2rl.nets.recurrent import Recurrent
from epl2rl.rewards.counts import Counts
from epl2rl.rewards.reward import Reward, RewardConfig
from epl2rl.tasks import Spec, Step
from epl2rl.tasks.rollout import Rollout


class LearnedConfig(RewardConfig):
    """A recurrent reward network. It shapes a recurrent agent, and teaches one that restarts."""

    kind: Literal["learned"] = "learned"
    scale: PositiveFloat = 1.0
    """The reward is scale x arctan of the network's output."""
    hidden: int = Field(64, ge=1, le=8192)
    """Units in the reward network."""
    memory: bool = True
    """Give it a dictionary, so that it recalls a returning task."""
    history: bool = True
    """Let it see the visit so far, rather than one transition."""
    sees_action: bool = False
    """Show it actions. Without them it transfers to learners with other controls."""
    novelty: bool = False
    """Show it the count bonus of each transition."""
    forget_bias: float = 3.0
    """Initial bias of its forget gate."""
    extrinsic_start: float = 0.0
    """Start as arctan of this times the extrinsic reward. With 0 it starts near nothing."""
    load: str | None = None
    """A run folder whose trained reward to use, frozen."""
    learning_rate: PositiveFloat = 0.006
    """Adam's step size, decayed to zero over the second half of the run."""
    objective: Literal["visit", "episode"] = "visit"
    """Where the extrinsic return that trains it stops."""
    discount: float = Field(0.99, ge=0, le=1)
    """Discount of that return."""
    lam: float = Field(0.8, ge=0, le=1)
    """Lambda of that return."""
    value_weight: NonNegativeFloat = 0.1
    """Weight of the visit value function's squared error."""
    prediction_weight: NonNegativeFloat = 10.0
    """Weight of the loss for predicting the extrinsic reward."""
    entropy: NonNegativeFloat = 0.01
    """Teaching: weight of the learner's entropy in the outer objective, decayed to zero."""
    clip: PositiveFloat = 1.0
    """Largest gradient norm."""
    outliers: NonNegativeFloat = 2.0
    """Teaching: cap each lane's meta-gradient at this multiple of the mean size. 0 is no cap."""
    every: int = Field(4, ge=2)
    """Shaping: the agent's updates for each one of the reward's."""

    def inputs(self, spec: Spec) -> int:
        """The agent's inputs, perhaps less the action, and the last episode's final observation."""
        return 2 * spec.observation + spec.actions * self.sees_action + 3

    def outputs(self, spec: Spec) -> int:
        """Coefficients for a transition's features and for the prediction's, then the value."""
        return 2 * (spec.observation + 1 + spec.actions * self.sees_action) + spec.observation + 4


class Scored(NamedTuple):
    """A rollout as the reward network met it, [T, B, ...]."""

    features: Array
    raw: Array  # before arctan
    reward: Array
    advantage: Array


class LearnedReward(Reward):
    """reward = scale * arctan(coefficients(history) . features(transition)).

    The features are the next observation, the action if shown, 1, the observation, the extrinsic
    reward, the episode's end and novelty. So the network draws a map of what to seek from here.
    """

    saved = ("recurrent", "optimiser", "final", "counts")

    def __init__(self, config: LearnedConfig, spec: Spec, lanes: int, recurrent: Recurrent) -> None:
        self.config, self.spec, self.recurrent = config, spec, recurrent
        if config.extrinsic_start:
            head, own = recurrent.network.head.data, 2 * spec.observation + 1
            own += spec.actions * config.sees_action  # the extrinsic reward's place among features
            head[:, : own + 3] = 0
            head[-1, own] = config.extrinsic_start
        self.optimiser = Adam(recurrent.network.parameters(), config.clip)
        self.counts = Counts(spec, lanes, 1.0) if config.novelty else None
        self.final = np.zeros((lanes, spec.inputs), np.float32)  # the last step's own inputs
        self._acts = spec.actions * config.sees_action
        self._predicted = spec.observation + self._acts + 1
        self._always, self._zeros = np.ones(lanes, bool), np.zeros(lanes, np.float32)

    def begin(self) -> None:
        self.recurrent.begin()
        self._features: list[Array] = []
        self._raw: list[Array] = []

    def _inputs(self, inputs: Array) -> Array:
        return _inputs(inputs, self.final, self.spec.observation, self._acts, self.config.history)

    def score(self, step: Step) -> Array:
        view = step.before if self.config.history else step.before._replace(fresh=self._always)
        outputs = self.recurrent.step(self._inputs(view.inputs), view)
        novelty = self.counts.score(step) if self.counts else self._zeros
        sizes = self.spec.observation, self._acts
        features, raw = _read_out(outputs, view.inputs, step.inputs, novelty, *sizes)
        self._features.append(features)
        self._raw.append(raw)
        self.final = step.inputs
        if step.writing.size and self.recurrent.memory is not None:
            self.recurrent.close(self._inputs(step.inputs), step)
        return self.config.scale * np.arctan(raw)

    def scored(self, rollout: Rollout) -> Scored:
        config, values = self.config, self.recurrent.tape.outputs[..., -1]
        view = rollout.after if config.history else rollout.after._replace(fresh=self._always)
        following = np.empty(values.shape, values.dtype)
        following[:-1] = values[1:]
        following[-1] = self.recurrent.look_ahead(self._inputs(view.inputs), view)[:, -1]
        ends = rollout["visit_end" if config.objective == "visit" else "episode_end"]
        reward, discount = rollout["reward"], np.float32(config.discount) * ~ends
        returns = lambda_returns(
            reward * self.spec.reward_scale, discount, following, ends, config.lam
        )
        return Scored(np.array(self._features), np.array(self._raw), reward, returns - values)

    def backward(self, tape: Tape, scored: Scored, d_reward: Array) -> None:
        """Send back the meta-gradient `d_reward` [T, B], with the value and prediction losses."""
        config, count, width = self.config, d_reward.size, scored.features.shape[2]
        gradient, own = np.empty_like(tape.outputs), np.s_[..., width:-1]
        d_raw = d_reward * config.scale / (1 + scored.raw**2)
        np.multiply(d_raw[..., None], scored.features, out=gradient[..., :width])
        features, bounds = scored.features[..., : self._predicted], self.spec.reward_bounds
        slope = prediction_gradient(tape.outputs[own], features, scored.reward, bounds)
        np.multiply(slope, config.prediction_weight / count, out=gradient[own])
        gradient[..., -1] = 2 * config.value_weight / count * scored.advantage
        tape.backward(gradient)

    def ascend(self, progress: float) -> dict[str, float]:
        norm = self.optimiser.step(self.config.learning_rate * second_half_decay(progress))
        return {"reward_gradient_norm": norm}


@kernel
def _inputs(inputs: Array, final: Array, seen: int, acts: int, history: bool) -> Array:
    result = np.zeros((len(inputs), 2 * seen + acts + 3), np.float32)
    for b in range(len(inputs)):
        for i in range(seen + acts * history):
            result[b, i] = inputs[b, i]
        if history:
            for i in range(1, 4):
                result[b, -i] = inputs[b, -i]
            for i in range(seen if inputs[b, -2] else 0):
                result[b, seen + acts + i] = final[b, i]
    return result


@kernel
def _read_out(
    outputs: Array, before: Array, after: Array, novelty: Array, seen: int, acts: int
) -> tuple[Array, Array]:
    features = np.empty((len(before), 2 * seen + acts + 4), np.float32)
    raw = np.empty(len(before), outputs.dtype)
    for b in range(len(before)):
        for i in range(seen + acts):
            features[b, i] = after[b, i]
        features[b, seen + acts] = 1
        for i in range(seen):
            features[b, np.uint64(seen + acts + 1 + i)] = before[b, i]
        features[b, -3], features[b, -2], features[b, -1] = after[b, -3], after[b, -2], novelty[b]
        total = outputs.dtype.type(0)
        for i in range(features.shape[1]):
            total += features[b, i] * outputs[b, i]
        raw[b] = total
    return features, raw
