"""A key for the task, learned from the observations of a visit so far. No task id trains it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SALIENCE_UNITS = 32
CONTRAST = 10.0  # logits to a unit of cosine, between two stretches of visits


class TaskKeys(nn.Module):
    """key = sum(salience * projection) / sum(salience), over a visit's observations.

    The salience lets a sign that shows only briefly outweigh all that comes between.
    """

    def __init__(self, observation: int, width: int, temperature: float) -> None:
        super().__init__()
        self._temperature = temperature
        self.projection = nn.Linear(observation, width, bias=False)
        nn.init.orthogonal_(self.projection.weight)
        self.salience = nn.Sequential(
            nn.Linear(observation, SALIENCE_UNITS),
            nn.ReLU(),
            nn.Linear(SALIENCE_UNITS, 1),
            nn.Sigmoid(),
        )
        self.threshold = nn.Parameter(torch.tensor(0.5))  # the cosine of "nothing like this"

    def evidence(self, observation: Tensor) -> Tensor:
        """[..., width + 1], which adds up over steps."""
        salience = self.salience(observation) + 1e-3
        return torch.cat([salience * self.projection(observation), salience], -1)

    def weights(self, query: Tensor, keys: Tensor, present: Tensor) -> Tensor:
        """Of the entries [..., K]. What they lack of 1 is the weight of finding nothing."""
        cosine = (functional.normalize(keys, dim=-1) * _direction(query)[..., None, :]).sum(-1)
        logits = torch.where(present, (cosine - self.threshold) / self._temperature, -1e9)
        return functional.pad(logits, (0, 1)).softmax(-1)[..., :-1]


def key_of(evidence: Tensor) -> Tensor:
    return evidence[..., :-1] / evidence[..., -1:]


def contrastive_loss(one: Tensor, other: Tensor, lane: Tensor) -> Tensor:
    """Keys [N, width] of two stretches of each visit should match each other, and not those of
    other lanes. Other visits of the same `lane` may be to the same task, and are left out."""
    logits = CONTRAST * _direction(one) @ _direction(other).T
    visit = torch.arange(len(one), device=one.device)
    unsure = (lane[:, None] == lane) & (visit[:, None] != visit)
    return functional.cross_entropy(logits.masked_fill(unsure, -1e9), visit)


def _direction(key: Tensor) -> Tensor:
    """A key that is short, as when nothing telling has been seen yet, matches nothing well."""
    return key * (key.square().sum(-1, keepdim=True) + 0.1).rsqrt()
