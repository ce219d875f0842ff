"""A hidden layer that does not care about the size of its inputs, and its twin for a CPU."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn
from torch.nn import functional

from epl2rl.maths.jit import Array, in_place_kernel, parallel_kernel
from epl2rl.maths.matmul import matmul
from epl2rl.nets.kernels import U, total, transpose

EPSILON = np.float32(1e-5)
RELEVANCE_PACE = 5  # against that of other weights
BLOCK = 64  # rows that stay in cache from the product to the ReLU


class Dense(nn.Module):
    """relu(layer_norm([x, 1] @ matrix)), with no learned gain after the norm."""

    weighed: Tensor

    def __init__(self, inputs: int, width: int, deviation: float, bias_deviation: float) -> None:
        super().__init__()
        weight = torch.randn(inputs + 1, width)
        weight[:-1] *= deviation
        weight[-1] *= bias_deviation
        self.weight = nn.Parameter(weight)
        self.relevance: nn.Parameter | None = None
        self.fused = False

    def weigh(self, inputs: Array) -> None:
        """Give each of these inputs a learned factor, for all its weights at once.

        Those of an input that is only noise would otherwise shrink one by one, and slowly.
        """
        self.register_buffer("weighed", torch.from_numpy(inputs), persistent=False)
        self.relevance = nn.Parameter(torch.zeros(len(inputs)))

    def matrix(self) -> Tensor:
        if self.relevance is None:
            return self.weight
        logarithms = self.weight.new_zeros(len(self.weight))
        logarithms = logarithms.index_copy(0, self.weighed, RELEVANCE_PACE * self.relevance)
        return self.weight * logarithms.exp()[:, None]

    def forward(self, x: Tensor) -> Tensor:
        weight = self.matrix()
        if self.fused:
            rows = _Dense.apply(x.flatten(0, -2).contiguous(), weight)
            return rows.unflatten(0, x.shape[:-1])
        z = x @ weight[:-1] + weight[-1]
        return functional.layer_norm(z, z.shape[-1:], eps=float(EPSILON)).relu()


def dense(x: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The layer on rows [N, inputs]: its result, and what going back needs."""
    result, normed = np.empty((2, len(x), weight.shape[1]), np.float32)
    gain = np.empty((len(x), 1), np.float32)
    _forward(x, weight, result, normed, gain)
    return result, normed, gain


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.x = x.detach().numpy()
        ctx.weight = weight.detach().numpy()
        result, ctx.normed, ctx.gain = dense(ctx.x, ctx.weight)
        return torch.from_numpy(result)

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, Tensor]:
        to_x = ctx.needs_input_grad[0]
        d_x = np.empty((len(ctx.x), ctx.x.shape[1] if to_x else 0), np.float32)
        d_weight = _backward(
            d_result.contiguous().numpy(), ctx.x, ctx.weight, ctx.normed, ctx.gain, d_x
        )
        return torch.from_numpy(d_x) if to_x else None, torch.from_numpy(d_weight)


@in_place_kernel
def _count_shards(rows: int) -> int:
    return min(4, max(1, rows // (2 * BLOCK)))


@parallel_kernel
def _forward(x: Array, weight: Array, result: Array, normed: Array, gain: Array) -> None:
    average = np.full((weight.shape[1], 1), 1 / weight.shape[1], np.float32)
    shards = _count_shards(len(x))
    for shard in prange(shards):
        end = (shard + 1) * len(x) // shards
        for low in range(shard * len(x) // shards, end, BLOCK):
            rows = slice(low, min(low + BLOCK, end))
            _forward_block(x[rows], weight, average, result[rows], normed[rows], gain[rows])


@in_place_kernel
def _forward_block(
    x: Array, weight: Array, average: Array, result: Array, z: Array, gain: Array
) -> None:
    """A row's mean is a product with `average`, since a loop that sums cannot use SIMD."""
    rows, width, bias = U(len(z)), U(z.shape[1]), weight[-1]
    for n in range(rows):
        for j in range(width):
            z[n, j] = bias[j]
    matmul(x, weight[:-1], z, True)
    matmul(z, average, gain, False)
    for n in range(rows):
        mean = gain[n, 0]
        for j in range(width):
            z[n, j] -= mean
            result[n, j] = z[n, j] * z[n, j]
    matmul(result, average, gain, False)
    for n in range(rows):
        gain[n, 0] = factor = np.float32(1) / np.sqrt(gain[n, 0] + EPSILON)
        for j in range(width):
            z[n, j] *= factor
            result[n, j] = np.float32(0) if z[n, j] < 0 else z[n, j]


@parallel_kernel
def _backward(
    d_result: Array, x: Array, weight: Array, normed: Array, gain: Array, d_x: Array
) -> Array:
    """Returns the weight's gradient, and fills `d_x` unless it has no columns."""
    width = weight.shape[1]
    average = np.full((width, 1), 1 / width, np.float32)
    ones = np.ones((1, BLOCK), np.float32)
    x_weight = transpose(weight, 0, np.empty((width, d_x.shape[1]), np.float32))
    shards = _count_shards(len(x))
    d_weight = np.zeros((shards, len(weight), width), np.float32)
    scratch = np.empty((shards, 2, BLOCK, width), np.float32)
    means = np.empty((shards, BLOCK, 2), np.float32)
    for shard in prange(shards):
        end = (shard + 1) * len(x) // shards
        for low in range(shard * len(x) // shards, end, BLOCK):
            count = min(BLOCK, end - low)
            rows = slice(low, low + count)
            d_z, product = scratch[shard, 0, :count], scratch[shard, 1, :count]
            own_means = means[shard, :count]
            _through_norm(
                d_result[rows], normed[rows], gain[rows], average, product, own_means, d_z
            )
            matmul(x[rows].T, d_z, d_weight[shard, :-1], True)
            matmul(ones, d_z, d_weight[shard, -1:], True)
            matmul(d_z, x_weight, d_x[rows], False)
    return total(d_weight)


@in_place_kernel
def _through_norm(
    d_result: Array,
    normed: Array,
    gain: Array,
    average: Array,
    product: Array,
    means: Array,
    d_z: Array,
) -> None:
    """d_z = gain * (g - mean(g) - normed * mean(g * normed)), where g is past the ReLU."""
    rows, width = U(len(d_z)), U(d_z.shape[1])
    for n in range(rows):
        for j in range(width):
            d_z[n, j] = d_result[n, j] * np.float32(normed[n, j] > 0)
            product[n, j] = d_z[n, j] * normed[n, j]
    matmul(d_z, average, means[:, :1], False)
    matmul(product, average, means[:, 1:], False)
    for n in range(rows):
        factor, mean, along = gain[n, 0], means[n, 0], means[n, 1]
        for j in range(width):
            d_z[n, j] = factor * (d_z[n, j] - mean - normed[n, j] * along)
