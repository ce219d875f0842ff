"""Adam as one kernel: for lanes that are separate learners, for shaping, and for speed on a CPU."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array, kernel
from epl2rl.schema import RunError

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def diverged() -> RunError:
    return RunError("training diverged: a gradient is not finite; lower the learning rate")


class Adam:
    """With several `learners`, each has a row of every parameter, clipped and reset alone."""

    saved = ("mean", "square", "count")

    def __init__(
        self, parameters: Iterable[Tensor], clip: float, learners: int = 1, maximize: bool = False
    ) -> None:
        self.parameters = list(parameters)
        self._clip = clip
        self._sign = 1.0 if maximize else -1.0
        self.count = np.zeros(learners)
        self.mean = [np.zeros_like(self._rows(p)) for p in self.parameters]
        self.square = [np.zeros_like(mean) for mean in self.mean]

    def _rows(self, tensor: Tensor) -> Array:
        return np.ascontiguousarray(tensor.numpy(force=True)).reshape(len(self.count), -1)

    def take_gradients(self) -> list[Array]:
        gradients = []
        for p, mean in zip(self.parameters, self.mean):
            gradients.append(np.zeros_like(mean) if p.grad is None else self._rows(p.grad))
            p.grad = None
        return gradients

    def step(self, rate: float) -> float:
        """Follow the gradients and clear them. Returns the first learner's gradient norm."""
        gradients = self.take_gradients()
        squares = np.zeros(len(self.count))
        for gradient in gradients:
            squares += np.einsum("np,np->n", gradient, gradient)
        if not np.isfinite(squares).all():
            raise diverged()
        self.count += 1
        for p, gradient, mean, square in zip(self.parameters, gradients, self.mean, self.square):
            values = self._rows(p)
            _move(
                values, gradient, mean, square, self.count, squares, self._clip, self._sign * rate
            )
            if not (p.is_cpu and p.is_contiguous()):  # then `values` is not its own memory
                p.data.copy_(torch.from_numpy(values).view(p.shape))
        return float(squares[0]) ** 0.5

    def sensitivity(self, rate: float) -> list[Array]:
        """|d(last step) / d(its gradient)|, with the second moment held fixed and no clipping."""
        first = 1 - BETA1 ** self.count[:, None]
        second = 1 - BETA2 ** self.count[:, None]
        return [rate * (1 - BETA1) / first / ((v / second) ** 0.5 + EPSILON) for v in self.square]

    def reset(self, learners: Array) -> None:
        for array in (self.count, *self.mean, *self.square):
            array[learners] = 0


@kernel
def _move(
    values: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    count: Array,
    squares: Array,
    clip: float,
    rate: float,
) -> None:
    real = values.dtype.type
    for n in range(len(values)):
        shrink = real(min(1, clip / (squares[n] ** 0.5 + 1e-12)))
        size, unbias = real(rate / (1 - BETA1 ** count[n])), real(1 / (1 - BETA2 ** count[n]))
        for j in range(values.shape[1]):
            g = shrink * gradient[n, j]
            m = mean[n, j] + real(1 - BETA1) * (g - mean[n, j])
            v = square[n, j] + real(1 - BETA2) * (g * g - square[n, j])
            values[n, j] += size * m / (np.sqrt(v * unbias) + real(EPSILON))
            # Unused weights' moments would decay into subnormal numbers, which are very slow.
            mean[n, j] = m if abs(m) > real(1e-30) else real(0)
            square[n, j] = v if v > real(1e-30) else real(0)
