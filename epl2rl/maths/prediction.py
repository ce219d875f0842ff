"""The reward-prediction loss, which makes a cell hold what pays and so worth storing."""

from math import log

import numpy as np

from epl2rl.maths.jit import Array


def prediction_gradient(
    coefficients: Array, features: Array, reward: Array, bounds: tuple[float, float]
) -> Array:
    """d(log-likelihood) / d(coefficients) of a logistic prediction of the reward.

    The network gives `coefficients` [..., F] before a step, and the step gives `features`
    [..., F]. Their product is the logit of the reward, scaled from `bounds` to [0, 1], less the
    logit of the batch's mean: learning that rewards are rare would use up the cell.
    """
    low, high = bounds
    target = np.clip((reward - low) / (high - low), 0, 1)
    usual = (float(target.sum()) + 0.5) / (target.size + 1)
    logit = np.einsum("...f,...f->...", coefficients, features) + log(usual / (1 - usual))
    return (target - (1 + np.tanh(logit / 2)) / 2)[..., None] * features
