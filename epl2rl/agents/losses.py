"""The recurrent agent's losses. Each is a function of its outputs and a batch, and they add up."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.either import ABSENT
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Categorical, Policy
from epl2rl.nets.network import Unrolled
from epl2rl.nets.prediction import prediction_loss
from epl2rl.schema import RunError
from epl2rl.tasks import Spec
from epl2rl.tasks.inputs import Columns

MAX_LOG_RATIO = 20.0


class Heads(NamedTuple):
    """The columns of the network's outputs."""

    policy: slice
    values: slice  # one for each critic; the first is the extrinsic one
    prediction: slice


@dataclass
class Outputs:
    """What the network gave over a rollout, [T, B, ...], with gradients."""

    unrolled: Unrolled
    heads: Heads

    @property
    def hidden(self) -> Tensor:
        return self.unrolled.hidden

    @property
    def policy(self) -> Tensor:
        """Logits, or means and then log deviations."""
        return self.unrolled.outputs[..., self.heads.policy]

    @property
    def values(self) -> Tensor:
        return self.unrolled.outputs[..., self.heads.values]

    @property
    def prediction(self) -> Tensor:
        return self.unrolled.outputs[..., self.heads.prediction]


class Batch(NamedTuple):
    """What happened in a rollout, [T, B, ...]. A field is None if no loss in use can need it."""

    action: Tensor
    returns: Tensor  # [T, B, critics]
    values: Tensor  # likewise, as they were predicted while acting
    advantage: Tensor
    entropy_weight: float
    log_prob: Any = None  # of the action when it was taken, for PPO
    mask: Any = None  # the actions that were allowed, if not all were
    inputs: Any = None  # on which the action was chosen
    next_inputs: Any = None  # after it, and before any reset
    reward: Any = None  # extrinsic
    visit_end: Any = None

    def of(self, lanes: Array) -> "Batch":
        rows = torch.as_tensor(lanes, device=self.action.device)
        return Batch._make(x.index_select(1, rows) if isinstance(x, Tensor) else x for x in self)


Term: TypeAlias = tuple[Tensor, Mapping[str, Any]]  # a scalar to minimise, and named metrics
Loss: TypeAlias = Callable[[Outputs, Batch], Term]


@dataclass(frozen=True)
class ActorCriticLoss:
    """The mean over steps of  value_weight * (return - value)^2 - gain - entropy_weight * H.

    The gain is advantage * log pi, or with a `clip` PPO's surrogate.
    """

    policy: Policy
    value_weight: float
    clip: float | None

    def judge(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The log-probability of each action, and the entropy, among those that were allowed."""
        if batch.mask is not None:
            outputs = torch.where(batch.mask, outputs[..., : self.policy.width], float(ABSENT))
        return self.policy.judge(outputs, batch.action)

    def greatest_entropy(self, batch: Batch) -> float:
        """Of discrete actions, on average: that of choosing evenly among the allowed ones."""
        assert isinstance(self.policy, Categorical)
        if batch.mask is None:
            return float(np.log(np.diff(self.policy.edges)).sum())
        allowed = np.add.reduceat(batch.mask.numpy(force=True), self.policy.edges[:-1], 2, int)
        return float(np.log(allowed).sum(2).mean())

    def __call__(self, outputs: Outputs, batch: Batch) -> Term:
        log_prob, entropy = self.judge(outputs.policy, batch)
        value_loss = (batch.returns - outputs.values).square().sum(-1).mean()
        metrics = {"entropy": entropy.mean(), "value_loss": value_loss}
        if self.clip is None:
            gain = batch.advantage * log_prob
        else:
            log_ratio = (log_prob - batch.log_prob).clamp(max=MAX_LOG_RATIO)
            ratio = log_ratio.exp()
            clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
            gain = torch.minimum(batch.advantage * ratio, batch.advantage * clipped)
            metrics["kl"] = (ratio - 1 - log_ratio).detach().mean()
            metrics["clip_fraction"] = (ratio != clipped).float().mean()
        bonus = batch.entropy_weight * metrics["entropy"]
        return self.value_weight * value_loss - gain.mean() - bonus, metrics

    def gradient(self, outputs: Outputs, batch: Batch) -> Tensor:
        """d(loss) / d(outputs) by hand, for discrete actions on a CPU.

        Autograd would take a third of the fused tape's whole time on small batches.
        """
        assert isinstance(self.policy, Categorical)
        shape = outputs.unrolled.outputs.shape
        rows = outputs.unrolled.outputs.detach().numpy().reshape(-1, shape[2])
        if batch.mask is not None:
            rows = rows.copy()
            rows[:, outputs.heads.policy][~batch.mask.numpy().reshape(len(rows), -1)] = ABSENT
        action = batch.action.numpy()
        weight = batch.advantage.numpy().ravel()
        if self.clip is not None:
            log_ratio = self.policy.log_prob(rows, action) - batch.log_prob.numpy().ravel()
            ratio = np.exp(np.minimum(log_ratio, MAX_LOG_RATIO))
            weight = weight * ratio * ((ratio - 1) * np.sign(weight) < self.clip)
        entropy = batch.entropy_weight
        result = self.policy.gradient(rows, action, weight / -len(rows), entropy / -len(rows))
        values = outputs.heads.values
        error = rows[:, values] - batch.returns.numpy().reshape(len(rows), -1)
        result[:, values] = 2 * self.value_weight / len(rows) * error
        return torch.from_numpy(result.reshape(shape))


@dataclass(frozen=True)
class RewardPrediction:
    """Predicts the reward from h, the action and, unless `blind`, the next observation."""

    spec: Spec
    weight: float
    blind: bool

    @staticmethod
    def width(spec: Spec) -> int:
        return spec.observation + spec.actions + 1

    def __call__(self, outputs: Outputs, batch: Batch) -> Term:
        columns = Columns.of(self.spec)
        features = batch.next_inputs[..., : columns.reward + 1].clone()
        features[..., columns.reward] = 1  # a bias, in place of the answer
        if self.blind:
            features[..., : columns.action] = 0
        loss = prediction_loss(outputs.prediction, features, batch.reward, self.spec.reward_bounds)
        return self.weight * loss, {"prediction_loss": loss}


OUR_METRICS = re.compile(
    "(return|regret|success)(_first|_repeat)?|visits|env_steps|entropy|kl|clip_fraction|value_loss"
    "|policy_loss|explained_variance|action_deviation|gradient_norm|learning_rate|hit_rate|gate"
    "|saturated|intrinsic_size|key_loss"
)


def checked(loss: Loss, term: Any) -> Term:
    """What a user's loss gave, if it is a term."""
    value, metrics = term if isinstance(term, tuple) and len(term) == 2 else (None, None)
    if not (isinstance(value, Tensor) and value.ndim == 0 and isinstance(metrics, Mapping)):
        raise RunError(f"agent.losses: {loss!r} must give (a torch scalar, a dict of metrics)")
    if not value.requires_grad and value != 0:  # a plain zero is a batch with nothing to learn
        raise RunError(f"agent.losses: {loss!r} does not depend on any weight")
    if taken := [name for name in metrics if OUR_METRICS.fullmatch(name)]:
        raise RunError(f"agent.losses: {taken[0]!r} is the name of one of our own metrics")
    return value, metrics


def numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(x.detach() if isinstance(x, Tensor) else x) for name, x in metrics.items()}
