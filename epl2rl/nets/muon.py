"""Muon (Jordan et al. 2024) on the hidden matrices, and Adam on all else.

Torch's own takes only whole parameters, while ours hold a bias too, and it works in bfloat16,
which most CPUs emulate slowly.
"""

from collections.abc import Sequence
from math import hypot, isfinite
from typing import NamedTuple

import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.maths.matmul import matmul
from epl2rl.nets.adam import EPSILON, Adam, diverged
from epl2rl.nets.torch_adam import TorchAdam

PACE = 2  # of its steps, against Adam's
MOMENTUM, WEIGHT_DECAY = 0.9, 0.03
LINEAR, CUBIC, QUINTIC, ITERATIONS = 3.4445, -4.7750, 2.0315, 5  # of the Newton-Schulz iteration
SIZE = 0.2  # of a typical element of a step, over the rate: about that of Adam's


class Block(NamedTuple):
    """Rows of a parameter that make one matrix."""

    parameter: Tensor
    rows: slice


class Muon:
    saved = ("adam", "momenta")

    def __init__(self, blocks: Sequence[Block], adam: Adam | TorchAdam) -> None:
        self.adam = adam
        self._blocks = blocks
        self.momenta = [torch.zeros_like(p[rows]) for p, rows in blocks]

    @torch.no_grad()
    def step(self, rate: float) -> float:
        """Descend the gradients and clear them. Returns their norm."""
        gradients = [
            p.new_zeros(p.shape)[rows] if p.grad is None else p.grad[rows]
            for p, rows in self._blocks
        ]
        norm = hypot(*(float(gradient.norm()) for gradient in gradients))
        if not isfinite(norm):
            raise diverged()
        for (p, rows), gradient, momentum in zip(self._blocks, gradients, self.momenta):
            torch.add(gradient, momentum, alpha=MOMENTUM, out=momentum)
            direction = orthogonalised(gradient.add(momentum, alpha=MOMENTUM))
            p[rows].mul_(1 - PACE * rate * WEIGHT_DECAY)
            p[rows].sub_(direction, alpha=PACE * rate * SIZE * max(direction.shape) ** 0.5)
            gradient.zero_()  # so that Adam leaves these rows alone
        return hypot(norm, self.adam.step(rate))

    @torch.no_grad()
    def sensitivity(self, rate: float) -> list[Array]:
        """As Adam's. A block's step is taken to be its momentum, scaled to the step's size."""
        assert isinstance(self.adam, Adam)
        result = self.adam.sensitivity(rate)
        flat = {id(p): own for p, own in zip(self.adam.parameters, result)}
        for (p, rows), momentum in zip(self._blocks, self.momenta):
            size = float(momentum.square().mean().sqrt()) + EPSILON
            flat[id(p)].reshape(p.shape)[rows] = PACE * rate * SIZE / size
        return result

    def reset(self, learners: Array) -> None:
        assert isinstance(self.adam, Adam)
        self.adam.reset(learners)
        for momentum in self.momenta:
            momentum.zero_()


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value that is not tiny taken to about 1."""
    if len(matrix) < matrix.shape[1]:  # in a tall one, no product needs a transposed copy
        return orthogonalised(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-20)).contiguous()
    for _ in range(ITERATIONS):
        gram = _product(x.T, x)
        polynomial = _product(gram, gram).mul_(QUINTIC).add_(gram, alpha=CUBIC)
        polynomial.diagonal().add_(LINEAR)
        x = _product(x, polynomial)
    return x


def _product(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_cpu or b.shape[1] > 256:
        return a @ b
    result = a.new_empty(len(a), b.shape[1])
    matmul(a.numpy(), b.numpy(), result.numpy(), False)
    return result
