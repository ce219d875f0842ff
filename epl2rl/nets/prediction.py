"""The reward-prediction loss, which makes a cell hold what pays and so worth storing."""

from torch import Tensor
from torch.nn import functional


def prediction_loss(
    coefficients: Tensor, features: Tensor, reward: Tensor, bounds: tuple[float, float]
) -> Tensor:
    """The mean cross-entropy of a logistic prediction of the reward.

    The network gives `coefficients` [..., F] before a step, and the step gives `features`
    [..., F]. Their product is the logit of the reward, scaled from `bounds` to [0, 1], less the
    logit of the batch's mean: learning that rewards are rare would use up the cell.
    """
    low, high = bounds
    target = ((reward - low) / (high - low)).clamp(0, 1)
    usual = (target.sum() + 0.5) / (target.numel() + 1)
    logit = (coefficients * features).sum(-1) + usual.logit()
    return functional.binary_cross_entropy_with_logits(logit, target)
