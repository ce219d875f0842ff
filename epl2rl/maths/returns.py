"""Returns, and their derivative with respect to the rewards. All arrays are [T, B]."""

import numpy as np

from epl2rl.maths.jit import Array, kernel


@kernel
def td_target(reward: Array, discount: Array, next_value: Array) -> Array:
    """On numbers or arrays. The discount is 0 at a terminal state, but not at a time limit."""
    return reward + discount * next_value


@kernel
def lambda_returns(
    reward: Array, discount: Array, next_value: Array, cut: Array, lam: float
) -> Array:
    """G[t] = r[t] + d[t] * ((1 - lam) * v'[t] + lam * G[t+1]). GAE is G - v.

    `cut` is true where row t + 1 belongs to another return; there G[t] = r[t] + d[t] * v'[t].
    """
    steps, lanes = reward.shape
    returns = np.empty(reward.shape, next_value.dtype)
    for t in range(steps - 1, -1, -1):
        for b in range(lanes):
            tail = next_value[t, b]
            if t + 1 < steps and not cut[t, b]:
                tail += lam * (returns[t + 1, b] - tail)
            returns[t, b] = td_target(reward[t, b], discount[t, b], tail)
    return returns


def reward_gradient(d_returns: Array, discount: Array, cut: Array, lam: float) -> Array:
    """Pull a gradient back from `lambda_returns` to its rewards: the same scan, run forwards."""
    carried = np.roll(discount * ~cut * lam, 1, axis=0)[::-1].copy()
    zeros = np.zeros_like(d_returns)
    return lambda_returns(d_returns[::-1].copy(), carried, zeros, zeros > 0, 1.0)[::-1].copy()
