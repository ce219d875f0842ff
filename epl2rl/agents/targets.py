"""What the recurrent agent learns toward: its critics' returns, and one advantage from them."""

from typing import NamedTuple

import numpy as np

from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.maths.jit import Array
from epl2rl.maths.returns import lambda_returns
from epl2rl.tasks.rollout import Rollout

NEAR_LAMBDA = 0.5
NOISE_FLOOR = 0.02  # advantages smaller than this, in deviations of the return, are not blown up


class Critic(NamedTuple):
    intrinsic: bool  # it predicts the bonus, and not the extrinsic reward
    discount: float
    lam: float
    near: bool = False

    def discounts(self, rollout: Rollout) -> Array:
        return np.float32(self.discount) * (~rollout["visit_end"] | rollout["truncated"])

    def returns(self, rollout: Rollout, following: Array, reward_scale: float) -> Array:
        reward = rollout.bonus if self.intrinsic else rollout["reward"] * reward_scale
        ends = rollout["visit_end"]
        return lambda_returns(reward, self.discounts(rollout), following, ends, self.lam)


def critics_of(config: ActorCriticConfig, has_bonus: bool) -> list[Critic]:
    """The extrinsic one, then any for the bonus, then any near-sighted one."""
    critics = [Critic(False, config.discount, config.lam)]
    if has_bonus:
        critics.append(Critic(True, config.discount, config.lam))
    if config.near_weight:
        critics.append(Critic(False, config.near_discount, NEAR_LAMBDA, near=True))
    return critics


def one_advantage(config: ActorCriticConfig, errors: Array, deviations: Array | None) -> Array:
    """From each critic's returns less its values, [critics, T, B], and its returns' deviation.

    A near-sighted critic's is far less noisy where an action's effect is quick, and is added as
    its own share, whatever its size.
    """
    standardise = deviations is not None or config.algorithm == "ppo" or config.near_weight
    if not standardise or errors[0].size == 1:
        return errors.sum(0)
    floors = np.full(len(errors), 1e-8) if deviations is None else NOISE_FLOOR * deviations
    if not config.near_weight:
        return _standardised(errors.sum(0), floors.sum())
    far = _standardised(errors[:-1].sum(0), floors[:-1].sum())
    near = _standardised(errors[-1], floors[-1])
    return (far + config.near_weight * near) / (1 + config.near_weight)


def _standardised(advantage: Array, floor: float) -> Array:
    return (advantage - advantage.mean()) / (advantage.std() + float(floor) + 1e-30)
