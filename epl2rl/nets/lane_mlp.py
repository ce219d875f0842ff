"""Small ReLU networks with weights for each lane, at sizes where autograd would cost the most."""

from itertools import accumulate, pairwise
from typing import cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.matmul import matmul


class LaneMLP(nn.Module):
    """Independent networks on float32 inputs [learners, N, width].

    A row of `weights` is one learner's layers in turn, each [inputs + 1, outputs], bias last.
    """

    def __init__(self, learners: int, widths: list[int], rng: Generator) -> None:
        super().__init__()
        sizes = [(inputs + 1) * outputs for inputs, outputs in pairwise(widths)]
        self._layers = list(zip(accumulate(sizes, initial=0), widths[1:]))
        self._bounds = np.repeat(np.array(widths[:-1]) ** -0.5, sizes)
        self.weights = nn.Parameter(torch.empty(learners, sum(sizes)))
        self.rows: Array = self.weights.numpy(force=True)  # the same memory
        self.reset(np.arange(learners), rng)

    def reset(self, learners: Array, rng: Generator) -> None:
        """Draw new weights as `nn.Linear` would."""
        luck = rng.random((len(learners), len(self._bounds)), np.float32)
        self.rows[learners] = (2 * luck - 1) * self._bounds

    def forward(self, x: Array) -> list[Array]:
        """Each layer's inputs, and last the outputs."""
        activity = [np.ascontiguousarray(x)]
        for start, width in self._layers:
            hidden = len(activity) < len(self._layers)
            activity.append(_layer(self.rows, start, activity[-1], width, hidden))
        return activity

    def backward(self, activity: list[Array], d_outputs: Array, onward: bool = False) -> Array:
        """Set `weights.grad`. With `onward`, returns the gradient at the inputs."""
        gradient, d = np.empty_like(self.rows), np.ascontiguousarray(d_outputs, np.float32)
        for (start, _), x in reversed(list(zip(self._layers, activity))):
            d = _layer_back(self.rows, start, x, d, gradient, onward or start > 0)
            if start:
                d *= x > 0
        self.weights.grad = torch.from_numpy(gradient)
        return d


class LaneTable(LaneMLP):
    """One layer, zero at first and with no bias: on one-hot inputs, no state moves another."""

    def reset(self, learners: Array, rng: Generator) -> None:
        self.rows[learners] = 0

    def backward(self, activity: list[Array], d_outputs: Array, onward: bool = False) -> Array:
        d = super().backward(activity, d_outputs, onward)
        cast(Tensor, self.weights.grad)[:, -d_outputs.shape[2] :] = 0
        return d


@kernel
def _layer(rows: Array, start: int, x: Array, width: int, rectify: bool) -> Array:
    learners, count, inputs = x.shape
    y = np.empty((learners, count, width), np.float32)
    for b in range(learners):
        layer = rows[b, start : start + (inputs + 1) * width].reshape(inputs + 1, width)
        matmul(x[b], layer[:-1], y[b], False)
        for n in range(count):
            for j in range(width):
                total = y[b, n, j] + layer[inputs, j]
                y[b, n, j] = np.float32(0) if rectify and total < 0 else total
    return y


@kernel
def _layer_back(
    rows: Array, start: int, x: Array, d: Array, gradient: Array, onward: bool
) -> Array:
    (learners, count, inputs), width = x.shape, d.shape[2]
    stop, ones = start + (inputs + 1) * width, np.ones((1, count), np.float32)
    d_x = np.empty((learners, count, inputs * onward), np.float32)
    for b in range(learners):
        d_layer = gradient[b, start:stop].reshape(inputs + 1, width)
        matmul(x[b].T, d[b], d_layer[:-1], False)
        matmul(ones, d[b], d_layer[-1:], False)
        if onward:
            back = rows[b, start : stop - width].reshape(inputs, width).T.copy()
            matmul(d[b], back, d_x[b], False)
    return d_x
