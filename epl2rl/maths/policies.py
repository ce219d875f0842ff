"""Action distributions over the first `width` columns of a network's outputs [N, O].

Losses are written as their gradients at the outputs, which saves building a graph per update.
"""

from typing import Protocol

import numpy as np
from numpy.random import Generator

from epl2rl.maths.jit import Array, kernel


class Policy(Protocol):
    width: int

    def sample(self, outputs: Array, rng: Generator) -> Array: ...

    def log_prob(self, outputs: Array, action: Array) -> Array: ...

    def gradient(self, outputs: Array, action: Array, weight: Array, entropy: float) -> Array:
        """d(weight * log pi(action) + entropy * H) / d(outputs), [N, O]."""


class Categorical:
    """Independent softmax choices. Actions are [N] for one choice and [N, C] for several."""

    def __init__(self, choices: tuple[int, ...]) -> None:
        self.edges = np.cumsum([0, *choices])
        self.width, self.count = sum(choices), len(choices)

    def sample(self, outputs: Array, rng: Generator) -> Array:
        odds = np.exp(_shift(outputs, self.edges))
        action = _draw(odds, self.edges, rng.random((len(odds), self.count)))
        return action if self.count > 1 else action.ravel()

    def log_prob(self, outputs: Array, action: Array) -> Array:
        logits = _shift(outputs, self.edges)
        chosen = np.take_along_axis(logits, action.reshape(-1, self.count) + self.edges[:-1], 1)
        return (chosen - np.log(np.add.reduceat(np.exp(logits), self.edges[:-1], 1))).sum(1)

    def gradient(self, outputs: Array, action: Array, weight: Array, entropy: float) -> Array:
        logits, result = _shift(outputs, self.edges), np.zeros_like(outputs)
        action = action.reshape(-1, self.count)
        _gradient(logits, np.exp(logits), self.edges, action, weight, entropy, result)
        return result


class Gaussian:
    """A diagonal normal: means, then log deviations. Actions are [N, C]."""

    def __init__(self, count: int) -> None:
        self.width, self.count = 2 * count, count

    def _split(self, outputs: Array) -> tuple[Array, Array]:
        return outputs[:, : self.count], np.exp(outputs[:, self.count : self.width])

    def sample(self, outputs: Array, rng: Generator) -> Array:
        mean, deviation = self._split(outputs)
        return mean + deviation * rng.standard_normal(mean.shape, np.float32)

    def log_prob(self, outputs: Array, action: Array) -> Array:
        mean, deviation = self._split(outputs)
        z = (action - mean) / deviation
        return -(z * z / 2 + np.log(deviation * (2 * np.pi) ** 0.5)).sum(1)

    def gradient(self, outputs: Array, action: Array, weight: Array, entropy: float) -> Array:
        mean, deviation = self._split(outputs)
        z, result = (action - mean) / deviation, np.zeros_like(outputs)
        result[:, : self.count] = weight[:, None] * z / deviation
        result[:, self.count : self.width] = weight[:, None] * (z * z - 1) + entropy
        return result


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
    """d log pi = onehot - pi, and dH = -pi * (logit - E[logit])."""
    for choice in range(len(edges) - 1):
        start, stop = np.uint64(edges[choice]), np.uint64(edges[choice + 1])
        for n in range(len(odds)):
            total = mean = np.float32(0)
            for a in range(start, stop):
                total += odds[n, a]
                mean += odds[n, a] * logits[n, a]
            slope = -entropy / total
            offset = -(weight[n] + slope * mean) / total
            for a in range(start, stop):
                result[n, a] = odds[n, a] * (offset + slope * logits[n, a])
            result[n, edges[choice] + action[n, choice]] += weight[n]


@kernel
def epsilon_greedy(values: Array, epsilon: float, luck: Array) -> Array:
    """For values [N, A] and uniform draws [2, N]. Ties are broken at random."""
    action, options = np.empty(len(values), np.int64), np.empty(values.shape[1], np.int64)
    for n in range(len(values)):
        floor, count = -np.inf, 0
        for a in range(values.shape[1] if luck[0, n] >= epsilon else 0):
            floor = max(floor, values[n, a])
        for a in range(values.shape[1]):
            options[count] = a
            count += not values[n, a] < floor
        action[n] = options[int(luck[1, n] * count)]
    return action
