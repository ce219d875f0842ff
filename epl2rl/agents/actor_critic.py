"""The recurrent actor-critic of L2RL and epL2RL, trained by A2C or PPO."""

from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from epl2rl.agents.agent import Agent, AgentConfig
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Categorical, Gaussian, Policy
from epl2rl.maths.prediction import prediction_gradient
from epl2rl.maths.returns import lambda_returns
from epl2rl.maths.schedule import second_half_decay
from epl2rl.nets.adam import Adam
from epl2rl.nets.cell import Gate
from epl2rl.nets.recurrent import Recurrent, Route
from epl2rl.tasks import Spec, Step, View
from epl2rl.tasks.rollout import Rollout

CORES: dict[str, Route] = {
    "eplstm": "gate",
    "lstm": "none",
    "lstm-context": "cue",
    "lstm-persistent": "cue",
    "memory-as-input": "input",
}


class ActorCriticConfig(AgentConfig):
    """A recurrent actor-critic whose weights are shared by all lanes and persist."""

    restarts: ClassVar[bool] = False

    kind: Literal["recurrent"] = "recurrent"
    core: str = "eplstm"
    """eplstm, lstm, lstm-context, lstm-persistent, memory-as-input, or module:factory."""
    hidden: int = Field(64, ge=1, le=8192)
    """Units in the core."""
    gate: Gate = "learned"
    """The reinstatement gate: one per unit, one for all units, or held open or closed."""
    forget_bias: float = 1.0
    """Initial bias of the forget gate."""
    encoder: int = Field(0, ge=0, le=8192)
    """Width of a layer that encodes observations. 0 is none, or 64 if there are images."""
    fused: bool = True
    """Use the fused kernels for built-in cores on a CPU, rather than plain torch."""
    algorithm: Literal["a2c", "ppo"] = "a2c"
    """How a rollout becomes an update."""
    rollout: PositiveInt | None = None
    """Steps between updates. Unset: a visit if its length is fixed and at most 100, else 32."""
    learning_rate: PositiveFloat = 0.01
    """Adam's step size, decayed to zero over the second half of the run."""
    discount: float = Field(0.9, ge=0, le=1)
    """Discount of the return, which runs to the end of the visit."""
    lam: float = Field(0.8, ge=0, le=1)
    """Lambda of generalised advantage estimation."""
    value_weight: NonNegativeFloat = 0.1
    """Weight of the critic's squared error."""
    entropy: NonNegativeFloat = 0.01
    """Weight of the entropy bonus, decayed to zero over the run."""
    prediction_weight: NonNegativeFloat = 0.0
    """Weight of a loss for predicting the reward from h, the action and the next observation."""
    predict_blind: bool = False
    """Predict without the next observation, for tasks where that gives the reward away."""
    clip: PositiveFloat = 1.0
    """Largest gradient norm."""
    generations: PositiveInt = 1
    """Agents trained in turn, each from scratch, while a learned reward persists."""
    ppo_epochs: PositiveInt = 4
    """PPO's passes over a rollout."""
    ppo_minibatches: PositiveInt = 2
    """Groups of lanes in each pass."""
    ppo_clip: PositiveFloat = 0.2
    """How far PPO lets the probability ratio move from 1."""

    def rollout_steps(self, spec: Spec) -> int:
        return self.rollout or (spec.steps if 0 < spec.steps <= 100 else 32)

    def outputs(self, spec: Spec, critics: int) -> int:
        """The policy's parameters, the critics, then the reward prediction's coefficients."""
        predicted = (spec.observation + spec.actions + 1) * (self.prediction_weight > 0)
        return sum(spec.choices) + 2 * spec.controls + critics + predicted


class Batch(NamedTuple):
    """The objective's data, [T, B, ...]. One critic is extrinsic; any second is the bonus's."""

    action: Array
    returns: Array  # [T, B, critics]
    advantage: Array
    reward: Array
    inputs: Array | None


class ActorCritic(Agent):
    saved = ("rng", "recurrent", "optimiser", "generation")

    def __init__(
        self,
        config: ActorCriticConfig,
        spec: Spec,
        recurrent: Recurrent,
        critics: int,
        rng: Generator,
    ) -> None:
        self.config, self.spec, self.recurrent, self.rng = config, spec, recurrent, rng
        self.policy: Policy = (
            Gaussian(spec.controls) if spec.controls else Categorical(spec.choices)
        )
        self.values = slice(self.policy.width, self.policy.width + critics)
        keys = [] if recurrent.dictionary is None else [*recurrent.dictionary.parameters()]
        self.optimiser = Adam([*recurrent.network.parameters(), *keys], config.clip)
        self.generation, self._learns_keys = 0, bool(keys)

    def begin(self) -> None:
        self.recurrent.begin()
        self._final_values: list[tuple[int, Array, Array]] = []

    def act(self, view: View) -> Array:
        return self.policy.sample(self.recurrent.step(view.inputs, view), self.rng)

    def observe(self, step: Step, signal: Array, view: View) -> None:
        if step.writing.size:
            cut = step.cut_short[step.writing]
            if self.recurrent.memory is not None or cut.any():
                outputs = self.recurrent.close(step.inputs, step)
                if cut.any():
                    t = len(self.recurrent.tape.frames) - 1
                    self._final_values.append((t, step.writing[cut], outputs[cut, self.values]))

    def discounts(self, rollout: Rollout) -> Array:
        return np.float32(self.config.discount) * (~rollout["visit_end"] | rollout["cut_short"])

    def batch(self, rollout: Rollout) -> Batch:
        values, ends = self.recurrent.tape.outputs[..., self.values], rollout["visit_end"]
        following = np.zeros((values.shape[2], *ends.shape), values.dtype).transpose(1, 2, 0)
        following[:-1] = values[1:]
        if not ends[-1].all():
            ahead = self.recurrent.look_ahead(rollout.after.inputs, rollout.after)
            following[-1] = ahead[:, self.values]
        for t, lanes, final in self._final_values:
            following[t, lanes] = final
        returns, discount = np.empty_like(following), self.discounts(rollout)
        for n in range(values.shape[2]):
            reward = rollout.bonus if n else rollout["reward"] * self.spec.reward_scale
            returns[..., n] = lambda_returns(
                reward, discount, following[..., n], ends, self.config.lam
            )
        inputs = rollout["inputs"] if self.config.prediction_weight else None
        return Batch(
            rollout["action"], returns, (returns - values).sum(-1), rollout["reward"], inputs
        )

    def gradient(self, outputs: Array, batch: Batch, progress: float) -> Array:
        """d(objective) / d(outputs), where the objective is the mean over steps and lanes of

        advantage * log pi + entropy * H - value_weight * (return - value)^2 + the prediction's
        weighted log-likelihood.
        """
        config, count = self.config, batch.reward.size
        result = self.score(
            outputs, batch.action, batch.advantage / count, config.entropy * (1 - progress) / count
        )
        error = batch.returns - outputs[..., self.values]
        result[..., self.values] = 2 * config.value_weight / count * error
        if batch.inputs is not None:
            features = batch.inputs[..., :-2].copy()
            features[..., -1] = 1  # in place of the reward
            features[..., : self.spec.observation * config.predict_blind] = 0
            own = np.s_[..., self.values.stop :]
            slope = prediction_gradient(
                outputs[own], features, batch.reward, self.spec.reward_bounds
            )
            result[own] = config.prediction_weight / count * slope
        return result

    def score(self, outputs: Array, action: Array, weight: Array, entropy: float = 0.0) -> Array:
        """`Policy.gradient` on [T, B, ...] arrays."""
        flat = _flat(outputs), _flat(action), weight.ravel()
        return self.policy.gradient(*flat, entropy).reshape(outputs.shape)

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        batch, tape = self.batch(rollout), self.recurrent.tape
        rate = self.config.learning_rate * second_half_decay(progress)
        if self.config.algorithm == "ppo":
            norm = self._ppo(batch, progress, rate)
        else:
            self.recurrent.backward(tape, self.gradient(tape.outputs, batch, progress))
            norm = self.optimiser.step(rate)
        if self._learns_keys and self.recurrent.dictionary is not None:
            self.recurrent.dictionary.refresh()
        return {"gradient_norm": norm, "learning_rate": rate}

    def _ppo(self, batch: Batch, progress: float, rate: float) -> float:
        config, record, shape = self.config, self.recurrent.record(), batch.reward.shape
        before = self.policy.log_prob(_flat(self.recurrent.tape.outputs), _flat(batch.action))
        scaled = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        batch, norm = batch._replace(advantage=scaled), 0.0
        for _ in range(config.ppo_epochs):
            for lanes in np.array_split(self.rng.permutation(shape[1]), config.ppo_minibatches):
                lanes = np.sort(lanes)
                part = Batch._make(None if x is None else x.take(lanes, 1) for x in batch)
                tape = self.recurrent.replay(record.of(lanes))
                now = self.policy.log_prob(_flat(tape.outputs), _flat(part.action))
                ratio = np.exp(
                    np.minimum(now.reshape(shape[0], -1) - before.reshape(shape)[:, lanes], 20)
                )
                unclipped = (ratio - 1) * np.sign(part.advantage) < config.ppo_clip
                part = part._replace(advantage=part.advantage * ratio * unclipped)
                self.recurrent.backward(tape, self.gradient(tape.outputs, part, progress), lanes)
                norm = self.optimiser.step(rate)
        return norm


def _flat(array: Array) -> Array:
    return array.reshape(-1, *array.shape[2:])
