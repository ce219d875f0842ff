"""Running statistics that put inputs and returns in units of their own spread.

They change only between rollouts, are saved with the weights, and stay on the CPU.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from epl2rl.maths.jit import Array, Settled, kernel
from epl2rl.maths.rewards import origin_and_variance, sums_of
from epl2rl.nets.pictures import other_columns
from epl2rl.tasks import Spec, Step
from epl2rl.tasks.inputs import Columns

KNEE = np.float32(5)  # deviations, past which an input grows as its square root
LIMIT = np.float32(25)
LOUD = 16  # a wider observation is scaled down to the size of so many readings
PROGRESS_SIZE = 0.3  # the deviation of a clock that runs from 0 to 1
RETURN_MEMORY = 50  # rollouts over which the returns' statistics are averaged
U = np.uint64


def scaled_width(spec: Spec) -> int:
    """The inputs, and then the last action times the last reward."""
    return spec.inputs + spec.actions


class InputScale(nn.Module):
    """Standardises readings, the reward and progress. One-hots and flags stay as they are, and so
    do `pictures_apart`, whose encoder has statistics of its own."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    rewarded: Tensor  # the count, sum and sum of squares of the rewards that are not zero

    def __init__(self, spec: Spec, pictures_apart: bool = False) -> None:
        super().__init__()
        own = other_columns(spec) if pictures_apart else np.arange(spec.inputs)
        apart = spec.inputs - len(own)
        self._own = own if apart else None
        self._columns = columns = Columns._make(column - apart for column in Columns.of(spec))
        self._readings = spec.readings()[own]
        self._standardised = self._readings.copy()
        self._standardised[[columns.reward, columns.progress]] = True
        for name, size in (("count", ()), ("rewarded", (3,))):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.zeros(columns.width, dtype=torch.float64))
        self._scale = Settled(_scale)
        self._refresh()
        self.register_load_state_dict_post_hook(lambda own, _: own._refresh())

    def _own_columns(self, inputs: Array) -> Array:
        return inputs if self._own is None else inputs.take(self._own, 1)

    def scale(self, inputs: Array) -> Array:
        own = self._own_columns(inputs)
        scaled = self._scale.call(self._columns, own, self._centre, self._factor, self._size)
        if self._own is None:
            return scaled
        rows = np.concatenate([inputs, scaled[:, len(self._own) :]], 1)
        rows[:, self._own] = scaled[:, : len(self._own)]
        return rows

    def observe(self, steps: Sequence[Step]) -> None:
        """Take in the inputs of a rollout.

        Readings count as the agent acted on them: a reset's do, and a final observation, which is
        often a filler, only where nothing else varies.
        """
        before = np.concatenate([self._own_columns(step.before.inputs) for step in steps])
        after = np.concatenate([self._own_columns(step.going_on) for step in steps])
        acted_on = (before != before[0]).any(0)
        acted_on[self._columns.action :] = False
        self.update(np.where(acted_on, before, after))

    def update(self, inputs: Array) -> None:
        """Take in rows [N, spec.inputs]."""
        count, mean, variance = self.count.numpy(), self.mean.numpy(), self.variance.numpy()
        share = len(inputs) / (count + len(inputs))
        new_mean, new_variance = _moments(inputs)
        shift = new_mean - mean
        variance += share * (new_variance - variance) + share * (1 - share) * shift**2
        mean += share * shift
        count += len(inputs)
        self.rewarded.numpy()[:] += sums_of(inputs[:, self._columns.reward])
        self._refresh()

    def _refresh(self) -> None:
        mean, variance = self.mean.numpy().copy(), self.variance.numpy().copy()
        if self.rewarded.any():
            at = self._columns.reward
            mean[at], variance[at] = origin_and_variance(float(self.count), self.rewarded.numpy())
        # What has never varied is at its mean, and at the limit when it first does.
        deviation = np.sqrt(variance) + 1e-7 * np.abs(mean) + 1e-20
        factor = 1 / deviation if self.count else np.zeros_like(mean)
        self._centre = np.where(self._standardised, mean, 0).astype(np.float32)
        self._factor = np.where(self._standardised, factor, 1).astype(np.float32)
        varying = int(np.count_nonzero(variance[self._readings]))
        quiet = min(1, (LOUD / max(varying, 1)) ** 0.5)
        self._size = np.where(self._readings, quiet, 1).astype(np.float32)
        self._size[self._columns.progress] = PROGRESS_SIZE


class ReturnScale(nn.Module):
    """PopArt (van Hasselt et al. 2016): critics predict standardised returns, and are adjusted
    whenever the statistics move, so that their values stay as they were."""

    count: Tensor
    mean: Tensor  # [critics]
    deviation: Tensor

    def __init__(self, critics: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(critics, dtype=torch.float64))
        self.register_buffer("deviation", torch.zeros(critics, dtype=torch.float64))

    def values(self, predicted: Array) -> Array:
        """Predictions [critics, T, B] in the reward's units."""
        return predicted * self.deviation.numpy()[:, None, None] + self.mean.numpy()[:, None, None]

    def standardised(self, returns: Array) -> Array:
        centred = returns - self.mean.numpy()[:, None, None]
        return (centred / (self.deviation.numpy()[:, None, None] + 1e-30)).astype(np.float32)

    @torch.no_grad()
    def update(self, returns: Array, head: Tensor, least: Array | float = 0) -> None:
        """`head` is the critics' columns of the last layer, whose last row is its bias. No critic's
        deviation is less than `least` [critics] times the first one's."""
        self.count += 1
        share = 1 / min(float(self.count), RETURN_MEMORY)
        old_mean, old_deviation = self.mean.numpy().copy(), self.deviation.numpy().copy()
        shift = returns.mean((1, 2)) - old_mean
        mean = old_mean + share * shift
        variance = (1 - share) * (old_deviation**2 + share * shift**2) + share * returns.var((1, 2))
        deviation = np.maximum(np.sqrt(variance), 1e-4 * np.abs(mean))
        deviation = np.maximum(deviation, least * deviation[0])
        known = old_deviation > 0
        stretch = np.divide(old_deviation, deviation, out=np.ones_like(mean), where=known)
        offset = np.divide(old_mean - mean, deviation, out=np.zeros_like(mean), where=known)
        head *= torch.from_numpy(stretch).to(head)
        head[-1] += torch.from_numpy(offset).to(head)
        self.mean.copy_(torch.from_numpy(mean))
        self.deviation.copy_(torch.from_numpy(deviation))


class Scales(nn.Module):
    def __init__(self, spec: Spec, critics: int, pictures_apart: bool) -> None:
        super().__init__()
        self.inputs = InputScale(spec, pictures_apart)
        self.returns = ReturnScale(critics)


@kernel
def _scale(columns: Columns, inputs: Array, centre: Array, factor: Array, size: Array) -> Array:
    actions = columns.reward - columns.action
    rows = np.empty((len(inputs), columns.width + actions), np.float32)
    for b in range(U(len(inputs))):
        for i in range(U(columns.width)):
            deviations = (inputs[b, i] - centre[i]) * factor[i]
            limit = min(np.sqrt(KNEE * abs(deviations)), LIMIT)
            rows[b, i] = size[i] * min(max(deviations, -limit), limit)
        acted = False
        for i in range(actions):
            acted |= inputs[b, columns.action + i] != 0
        if not acted:  # a visit's first step has no reward, which is not a reward of 0
            rows[b, columns.reward] = 0
        for i in range(actions):
            rows[b, columns.width + i] = rows[b, columns.action + i] * rows[b, columns.reward]
    return rows


@kernel
def _moments(rows: Array) -> tuple[Array, Array]:
    """Each column's mean and variance, in double precision, about the first row."""
    sums, squares = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    first = rows[0].astype(np.float64)
    for n in range(U(len(rows))):
        for i in range(U(rows.shape[1])):
            gap = rows[n, i] - first[i]
            sums[i] += gap
            squares[i] += gap * gap
    shift = sums / len(rows)
    return first + shift, np.maximum(squares / len(rows) - shift**2, 0)
