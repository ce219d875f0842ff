"""A key for the task, learned from the observations of a visit so far. No task id trains it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from epl2rl.maths.either import Either, joined, sigmoid, softmax

SALIENCE_UNITS = 32
CONTRAST = 10.0  # logits to a unit of cosine, between two stretches of visits


class Keying(NamedTuple):
    """key = sum(salience * projection) / sum(salience), over a visit's observations.

    The salience lets a sign that shows only briefly outweigh all that comes between.
    """

    projection: Either  # [observation, width]
    noticing: Either  # [observation, units], the salience's hidden layer
    noticing_bias: Either
    salience: Either  # [units, 1]
    threshold: Either  # the cosine of "nothing like this"

    def evidence(self, observation: Either) -> Either:
        """[..., width + 1], which adds up over steps."""
        noticed = (observation @ self.noticing + self.noticing_bias).clip(min=0)
        salience = sigmoid(noticed @ self.salience) + 1e-3
        return joined([salience * (observation @ self.projection), salience])

    def weights(self, query: Either, keys: Either, absent: Either, temperature: float) -> Either:
        """Of entries [..., K], whose `keys` have length 1. What they lack of 1 is the weight of
        finding nothing."""
        cosine = (keys @ _direction(query)[..., None])[..., 0]
        logits = (cosine - self.threshold) / temperature + absent
        return softmax(joined([logits, 0 * logits[..., :1]]))[..., :-1]


class TaskKeys(nn.Module):
    """The weights of a `Keying`."""

    def __init__(self, observation: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(nn.init.orthogonal_(torch.empty(observation, width)))
        self.noticing = nn.Parameter(torch.randn(observation, SALIENCE_UNITS) / observation**0.5)
        self.noticing_bias = nn.Parameter(torch.zeros(SALIENCE_UNITS))
        self.salience = nn.Parameter(0.1 * torch.randn(SALIENCE_UNITS, 1))
        self.threshold = nn.Parameter(torch.tensor(0.5))

    def on_tensors(self) -> Keying:
        return Keying(**dict(self.named_parameters()))

    def on_arrays(self) -> Keying:
        return Keying._make(weight.numpy(force=True) for weight in self.on_tensors())


def key_of(evidence: Either) -> Either:
    return evidence[..., :-1] / evidence[..., -1:]


def contrastive_loss(one: Tensor, other: Tensor, lane: Tensor) -> Tensor:
    """Keys [N, width] of two stretches of each visit should match each other, and not those of
    other lanes. Other visits of the same `lane` may be to the same task, and are left out."""
    logits = CONTRAST * _direction(one) @ _direction(other).T
    visit = torch.arange(len(one), device=one.device)
    unsure = (lane[:, None] == lane) & (visit[:, None] != visit)
    return functional.cross_entropy(logits.masked_fill(unsure, -1e9), visit)


def _direction(key: Either) -> Either:
    """A key that is short, as when nothing telling has been seen yet, matches nothing well."""
    return key * ((key * key).sum(-1)[..., None] + 0.1) ** -0.5
