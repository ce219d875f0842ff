"""What the recurrent agent learns toward: its critics' returns, and one advantage from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from epl2rl.agents.actor_critic_config import ActorCriticConfig, Pace
from epl2rl.maths.jit import Array
from epl2rl.maths.returns import lambda_returns
from epl2rl.tasks.rollout import Rollout

NEAR_LAMBDA = 0.5
NOISE_FLOOR = 0.02  # advantages smaller than this, in deviations of the return, are not blown up


class Critic(NamedTuple):
    intrinsic: bool  # it predicts the bonus, and not the extrinsic reward
    discount: float
    lam: float
    near_weight: float = 0  # of its advantage, if it is the near-sighted one
    foresight: bool = False  # its bonus comes as the visit ends, and nothing follows

    def discounts(self, rollout: Rollout) -> Array:
        goes_on = ~rollout["visit_end"]
        if not self.foresight:
            goes_on |= rollout["truncated"]
        return np.float32(self.discount) * goes_on

    def returns(self, rollout: Rollout, following: Array, reward_scale: float) -> Array:
        if self.intrinsic:
            reward = rollout.bonus
        else:
            reward = (rollout["reward"] - rollout.withheld) * reward_scale
        ends = rollout["visit_end"]
        return lambda_returns(reward, self.discounts(rollout), following, ends, self.lam)


def critics_of(config: ActorCriticConfig, pace: Pace, reward: str) -> list[Critic]:
    """For a kind of reward: the extrinsic one, any for the bonus, and any near-sighted one."""
    extrinsic = Critic(intrinsic=False, discount=pace.discount, lam=pace.lam)
    critics = [extrinsic]
    if reward == "foresight":
        critics.append(extrinsic._replace(intrinsic=True, discount=1.0, foresight=True))
    elif reward != "extrinsic":
        critics.append(extrinsic._replace(intrinsic=True))
    if pace.near_weight:
        near = extrinsic._replace(discount=config.near_discount, lam=NEAR_LAMBDA)
        critics.append(near._replace(near_weight=pace.near_weight))
    return critics


def one_advantage(
    config: ActorCriticConfig,
    critics: Sequence[Critic],
    errors: Array,
    deviations: Array | None,
    bonus_weight: float,
) -> Array:
    """From each critic's returns less its values, [critics, T, B], and its returns' deviation.

    A near-sighted critic's is far less noisy where an action's effect is quick, and is added as
    its own share, whatever its size; but that share shrinks as far as a bonus outweighs the task's
    reward, or it would outvote what the bonus is there to pay for.
    """
    near_weight = critics[-1].near_weight
    weights = [bonus_weight if own.intrinsic else 1.0 for own in critics if not own.near_weight]
    far = sum((weight * error for weight, error in zip(weights[1:], errors[1:])), errors[0])
    if far.size == 1:
        return far
    if deviations is None and config.algorithm == "a2c" and not near_weight:
        if critics[-1].foresight:  # which would otherwise drown the entropy bonus
            far = far * _share(errors[0], far)
        return far
    floors = np.full(len(errors), 1e-8) if deviations is None else NOISE_FLOOR * deviations
    advantage = _standardised(far, float(floors[: len(weights)] @ weights))
    if not near_weight:
        return advantage
    if len(weights) > 1:
        near_weight *= min(1, _share(errors[0], far))
    return (advantage + near_weight * _standardised(errors[-1], floors[-1])) / (1 + near_weight)


def _share(part: Array, whole: Array) -> float:
    return float(part.std() / (whole.std() + 1e-30))


def _standardised(advantage: Array, floor: float) -> Array:
    return (advantage - advantage.mean()) / (advantage.std() + float(floor) + 1e-30)
