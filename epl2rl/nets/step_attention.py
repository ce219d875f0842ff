"""How one step of a visit attends to the earlier ones."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from epl2rl.maths.either import Either, softmax
from epl2rl.maths.jit import Array
from epl2rl.nets.dense import Dense

AGES = 256  # that can be told apart
PACE = 10  # by which the preferences for ages learn faster than other weights
USUAL_OVER = 50  # rollouts, by which it is judged how rare a step is


class Attending(NamedTuple):
    """Its logits are  now @ query @ entry / sqrt(F) + PACE * by_age[age] + by_rarity * rarity."""

    query: Either
    value: Either
    by_age: Either  # from an age of 1
    by_rarity: Either

    def preference(self, age: Either) -> Either:
        return (PACE * self.by_age)[age.clip(1, AGES) - 1]

    def blend(
        self, now: Either, past: Either, rarity: Either, by_age: Either, absent: Either
    ) -> Either:
        """[B, T, hidden], from features [B, T, F] and [B, N, F], the latter's `rarity` [B, N], and
        logits [B, T, N] for their age and their absence.

        A blend by the opposite preference for ages is taken away. That cancels what all entries
        share, beside which the part of any one is too small to learn from.
        """
        query = now @ self.query * len(self.query) ** -0.5
        logits = query @ past.swapaxes(1, 2) + self.by_rarity * rarity[:, None]
        weights = softmax(logits + by_age + absent) - softmax(absent - by_age)
        value = weights @ past @ self.value
        centred = value - value.mean(-1)[..., None]
        return centred * ((centred * centred).mean(-1)[..., None] + 1e-5) ** -0.5


class Usual(NamedTuple):
    mean: Array
    precision: Array

    def rarity(self, inputs: Array) -> Array:
        """The logarithm of the squared distance from the mean, in deviations."""
        return np.log1p((inputs - self.mean) ** 2 @ self.precision)


class StepAttention(nn.Module):
    """The weights of an `Attending`, the features that it works on, and what inputs are usual.

    Without the rarity, one telling step among hundreds has too little weight to be learned from.
    """

    mean: Tensor
    variance: Tensor
    rollouts: Tensor

    def __init__(self, inputs: int, width: int, hidden: int) -> None:
        super().__init__()
        self.features = Dense(inputs, width, deviation=0.3, bias_deviation=0.3)
        self.query = nn.Parameter(0.1 * torch.randn(width, width) / width)
        self.value = nn.Parameter(torch.randn(width, hidden) / width**0.5)
        self.by_age = nn.Parameter(0.5 * torch.randn(AGES) / PACE)
        self.by_rarity = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("variance", torch.zeros(inputs))
        self.register_buffer("rollouts", torch.zeros(()))

    def on_tensors(self) -> Attending:
        return Attending(**dict(self.named_parameters(recurse=False)))

    def on_arrays(self) -> Attending:
        return Attending._make(weight.numpy(force=True) for weight in self.on_tensors())

    def usual(self) -> Usual:
        precision = 1 / (self.variance.numpy(force=True) + 1e-4)
        return Usual(self.mean.numpy(force=True).copy(), precision)

    def observe(self, inputs: Tensor) -> None:
        """Take in a rollout's rows."""
        self.rollouts += 1
        share = 1 / min(float(self.rollouts), USUAL_OVER)
        self.mean.lerp_(inputs.mean(0), share)
        self.variance.lerp_((inputs - self.mean).square().mean(0), share)
