"""Action distributions over the first `width` columns of a network's outputs.

Acting is on arrays [N, O]. Log-probability and entropy are defined in torch, on [..., O].
"""

from math import log, pi
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from epl2rl.maths.jit import Array, kernel


class Policy(Protocol):
    width: int

    def sample(self, outputs: Array, rng: Generator) -> Array: ...

    def mode(self, outputs: Array) -> Array:
        """The likeliest action."""

    def judge(self, outputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The action's log-probability, and the entropy."""


class Categorical:
    """Independent softmax choices. Actions are [N] for one choice and [N, C] for several."""

    def __init__(self, choices: tuple[int, ...]) -> None:
        self.edges = np.cumsum([0, *choices])
        self.width = sum(choices)
        self._choices = list(choices)

    def _shaped(self, action: Array) -> Array:
        return action if len(self._choices) > 1 else action.ravel()

    def sample(self, outputs: Array, rng: Generator) -> Array:
        odds = np.exp(_shift(outputs, self.edges))
        return self._shaped(_draw(odds, self.edges, rng.random((len(odds), len(self._choices)))))

    def mode(self, outputs: Array) -> Array:
        parts = np.split(outputs, self.edges[1:], 1)[:-1]
        return self._shaped(np.column_stack([logits.argmax(1) for logits in parts]))

    def judge(self, outputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        parts = outputs[..., : self.width].split(self._choices, -1)
        log_chances = torch.cat([logits.log_softmax(-1) for logits in parts], -1)
        columns = action.view(*outputs.shape[:-1], -1) + action.new_tensor(self.edges[:-1])
        entropy = -(log_chances.exp() * log_chances).sum(-1)
        return log_chances.gather(-1, columns).sum(-1), entropy

    def log_prob(self, outputs: Array, action: Array) -> Array:
        """`judge`'s first result, on arrays."""
        logits = _shift(outputs, self.edges)
        chosen = np.take_along_axis(logits, action.reshape(len(logits), -1) + self.edges[:-1], 1)
        return (chosen - np.log(np.add.reduceat(np.exp(logits), self.edges[:-1], 1))).sum(1)

    def gradient(self, outputs: Array, action: Array, weight: Array, entropy: float) -> Array:
        """d(weight * log pi(action) + entropy * H) / d(outputs), [N, O]."""
        logits = _shift(outputs, self.edges)
        result = np.zeros_like(outputs)
        action = action.reshape(len(logits), -1)
        _gradient(logits, np.exp(logits), self.edges, action, weight, entropy, result)
        return result


class Gaussian:
    """A diagonal normal: means, then log deviations. Actions are [N, C]."""

    def __init__(self, count: int) -> None:
        self.width = 2 * count
        self.means = slice(0, count)
        self.log_deviations = slice(count, 2 * count)

    def sample(self, outputs: Array, rng: Generator) -> Array:
        mean = outputs[:, self.means]
        deviation = np.exp(outputs[:, self.log_deviations])
        return mean + deviation * rng.standard_normal(mean.shape, np.float32)

    def mode(self, outputs: Array) -> Array:
        return outputs[:, self.means].copy()

    def judge(self, outputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        log_deviation = outputs[..., self.log_deviations]
        z = (action - outputs[..., self.means]) / log_deviation.exp()
        log_scale = log_deviation + log(2 * pi) / 2
        return -(z * z / 2 + log_scale).sum(-1), (log_scale + 0.5).sum(-1)


@kernel
def policy_gradient(
    chance: float, centred: float, taken: bool, weight: float, entropy: float
) -> float:
    """d(weight * log pi(action) + entropy * H) / d(one logit), which is `centred` + E[logit]."""
    return weight * taken - chance * (weight + entropy * centred)


@kernel
def _shift(outputs: Array, edges: Array) -> Array:
    """Logits less their maximum. NumPy takes the exponential, since its version is vectorised."""
    logits = np.empty((len(outputs), edges[-1]), outputs.dtype)
    for choice in range(len(edges) - 1):
        start, stop = np.uint64(edges[choice]), np.uint64(edges[choice + 1])
        for n in range(len(outputs)):
            top = outputs[n, start]
            for a in range(start, stop):
                top = max(top, outputs[n, a])
            for a in range(start, stop):
                logits[n, a] = outputs[n, a] - top
    return logits


@kernel
def _draw(odds: Array, edges: Array, luck: Array) -> Array:
    action = np.empty(luck.shape, np.int64)
    for choice in range(len(edges) - 1):
        start, stop = np.uint64(edges[choice]), np.uint64(edges[choice + 1])
        for n in range(len(odds)):
            total, passed = 0.0, 0
            for a in range(start, stop):
                total += odds[n, a]
            left = total * luck[n, choice]
            for a in range(start, stop - np.uint64(1)):
                left -= odds[n, a]
                passed += left >= 0
            action[n, choice] = passed
    return action


@kernel
def _gradient(
    logits: Array,
    odds: Array,
    edges: Array,
    action: Array,
    weight: Array,
    entropy: float,
    result: Array,
) -> None:
    real = odds.dtype.type
    for choice in range(len(edges) - 1):
        start, stop = np.uint64(edges[choice]), np.uint64(edges[choice + 1])
        for n in range(len(odds)):
            total = weighted = real(0)
            for a in range(start, stop):
                total += odds[n, a]
                weighted += odds[n, a] * logits[n, a]
            share = real(1) / total
            taken = start + np.uint64(action[n, choice])
            for a in range(start, stop):
                centred = logits[n, a] - weighted * share
                result[n, a] = policy_gradient(
                    odds[n, a] * share, centred, a == taken, weight[n], real(entropy)
                )


@kernel
def epsilon_greedy(values: Array, epsilon: float, luck: Array) -> Array:
    """For values [N, A] and uniform draws [2, N]. Ties are broken at random."""
    action, options = np.empty(len(values), np.int64), np.empty(values.shape[1], np.int64)
    for n in range(len(values)):
        floor, count = -np.inf, 0
        if luck[0, n] >= epsilon:
            for a in range(values.shape[1]):
                floor = max(floor, values[n, a])
        for a in range(values.shape[1]):
            options[count] = a
            count += not values[n, a] < floor
        action[n] = options[int(luck[1, n] * count)]
    return action
