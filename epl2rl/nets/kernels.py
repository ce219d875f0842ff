"""The fused tape's arithmetic. Lanes are cut into shards that fit in cache and run on threads.

The shards depend only on the number of lanes, so results do not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np
from numba import prange
from numpy.polynomial import Polynomial

from epl2rl.maths.jit import Array, in_place_kernel, kernel, parallel_kernel
from epl2rl.maths.matmul import matmul

ONE, HALF, LIMIT = np.float32(1), np.float32(0.5), np.float32(8.5)
U = np.uint64  # indices are unsigned in inner loops: the check for a negative one stops SIMD


class Activations(NamedTuple):
    """What going forward leaves for going back, [T, B, ...]."""

    rows: Array  # [x, context, h, 1], which the weight multiplies
    gates: Array  # g, i, f, o and each r, after their squashing
    squashed: Array  # tanh(recalled)
    resumed: Array  # the c that a fresh step starts from; with no columns, that is zero
    fresh: Array
    h: Array  # these two have T + 1 slots, and slot t enters step t
    c: Array
    outputs: Array


class Gradients(NamedTuple):
    gates: Array  # [B, gates], of one step's before their squashing
    weight: Array  # with a leading axis of shards, until they are summed
    head: Array  # likewise
    x: Array  # [T, B, ...]; these two are left out if they are empty
    recalled: Array


def _lambert(terms: int) -> tuple[tuple[np.float32, ...], ...]:
    """tanh(x) / x = 1 / (1 + y / (3 + y / (5 + ...))) as two polynomials in y = x^2."""
    top, bottom = Polynomial([1.0]), Polynomial([2.0 * terms - 1])
    for n in range(terms - 1, 0, -1):
        top, bottom = bottom, (2 * n - 1) * bottom + Polynomial([0, 1]) * top
    return tuple(tuple(np.float32(c / bottom.coef[0]) for c in p.coef[::-1]) for p in (top, bottom))


TOP, BOTTOM = _lambert(13)


@kernel
def tanh(x: np.float32) -> np.float32:
    """Within 5e-7 of tanh, and unlike the C library's it is vectorised."""
    x = LIMIT if x > LIMIT else x
    x = -LIMIT if x < -LIMIT else x
    y, top, bottom = x * x, TOP[0], BOTTOM[0]
    for n in range(1, len(TOP)):
        top, bottom = top * y + TOP[n], bottom * y + BOTTOM[n]
    return x * top / bottom


@kernel
def count_shards(lanes: int) -> int:
    return min(8, (lanes + 31) // 32 + (16 <= lanes <= 32))


@parallel_kernel
def forward(
    x: Array,
    context: Array,
    recalled: Array,
    fresh: Array,
    weight: Array,
    head: Array,
    kept: Activations,
    first: int,
) -> None:
    """The steps of a `Frame` [T, B, ...], into `kept` from its step `first` on."""
    lanes = x.shape[1]
    shards = count_shards(lanes)
    for shard in prange(shards):
        low, high = shard * lanes // shards, (shard + 1) * lanes // shards
        for n in range(len(x)):
            _step(low, high, first + n, x[n], context[n], recalled[n], fresh[n], weight, head, kept)


@in_place_kernel
def _step(
    low: int,
    high: int,
    t: int,
    x: Array,
    context: Array,
    recalled: Array,
    fresh: Array,
    weight: Array,
    head: Array,
    kept: Activations,
) -> None:
    for b in range(low, high):
        kept.fresh[t, b] = fresh[b]
    _gather(low, high, x, context, kept.h[t], fresh, kept.rows[t])
    matmul(kept.rows[t, low:high], weight, kept.gates[t, low:high], False)
    _activate(low, high, t, recalled, kept)
    outputs, bias = kept.outputs[t], head[-1]
    for b in range(U(low), U(high)):
        for j in range(U(len(bias))):
            outputs[b, j] = bias[j]
    matmul(kept.h[t + 1, low:high], head[:-1], outputs[low:high], True)


@in_place_kernel
def _gather(
    low: int, high: int, x: Array, context: Array, h: Array, fresh: Array, rows: Array
) -> None:
    context_at, h_at = U(x.shape[1]), U(x.shape[1] + context.shape[1])
    for b in range(U(low), U(high)):
        keep = np.float32(not fresh[b])
        for j in range(context_at):
            rows[b, j] = x[b, j]
        for j in range(h_at - context_at):
            rows[b, context_at + j] = context[b, j]
        for j in range(U(h.shape[1])):
            rows[b, h_at + j] = keep * h[b, j]
        rows[b, -1] = 1


@in_place_kernel
def _activate(low: int, high: int, t: int, recalled: Array, kept: Activations) -> None:
    gates, squashed, resumed = kept.gates[t], kept.squashed[t], kept.resumed[t]
    c, c_next, h_next = kept.c[t], kept.c[t + 1], kept.h[t + 1]
    units = U(c.shape[1])
    i, f, o, r = units, U(2) * units, U(3) * units, U(4) * units  # where each gate's columns start
    for b in range(U(low), U(high)):
        keep = np.float32(not kept.fresh[t, b])
        for j in range(units):
            gates[b, j] = tanh(gates[b, j])
        for j in range(units, U(gates.shape[1])):
            gates[b, j] = HALF + HALF * tanh(HALF * gates[b, j])
        for j in range(U(recalled.shape[1])):
            squashed[b, j] = tanh(recalled[b, j])
        for j in range(units):
            c_next[b, j] = keep * gates[b, f + j] * c[b, j] + gates[b, i + j] * gates[b, j]
        if resumed.shape[1] and kept.fresh[t, b]:
            for j in range(units):
                resumed[b, j] = recalled[b, j]
                c_next[b, j] += gates[b, f + j] * recalled[b, j]
        for read in range(U(0), U(recalled.shape[1]), units):
            for j in range(units):
                c_next[b, j] += gates[b, r + read + j] * squashed[b, read + j]
        for j in range(units):
            h_next[b, j] = gates[b, o + j] * tanh(c_next[b, j])


@parallel_kernel
def backward(
    steps: int,
    d_hidden: Array,
    d_outputs: Array,
    d_c: Array,
    kept: Activations,
    weight: Array,
    head: Array,
    h_weight: Array,
    d: Gradients,
) -> tuple[Array, Array]:
    """From gradients of every h and every output, either of which may be empty, and of the last c,
    to those of the weight, the head, `d.x` and `d.recalled`. `d_c` and `h_weight` are used up."""
    _, lanes, units = kept.h.shape
    shards = len(d.weight)
    transpose(weight, len(weight) - units - 1, h_weight)
    head_weight = transpose(head, 0, np.empty((head.shape[1], units), np.float32))
    x_weight = transpose(weight, 0, np.empty((weight.shape[1], d.x.shape[2]), np.float32))
    d_h = np.zeros((lanes, units), np.float32)
    ones = np.ones((1, lanes), np.float32)
    if not len(d_outputs):
        d.head[:] = 0
    for shard in prange(shards):
        low, high = shard * lanes // shards, (shard + 1) * lanes // shards
        for t in range(steps - 1, -1, -1):
            adding = t < steps - 1
            d_gates = d.gates[low:high]
            if len(d_outputs):
                d_out = d_outputs[t, low:high]
                matmul(kept.h[t + 1, low:high].T, d_out, d.head[shard, :units], adding)
                matmul(ones, d_out, d.head[shard, units:], adding)
                matmul(d_out, head_weight, d_h[low:high], True)
            if len(d_hidden):
                _add(d_hidden[t, low:high], d_h[low:high])
            _through_cell(low, high, t, kept, d_h, d_c, d.gates, d.recalled)
            matmul(kept.rows[t, low:high].T, d_gates, d.weight[shard], adding)
            if len(d.x):
                matmul(d_gates, x_weight, d.x[t, low:high], False)
            if t:
                matmul(d_gates, h_weight, d_h[low:high], False)
                _forget(low, high, kept.fresh[t], d_h)
    return total(d.weight), total(d.head)


@in_place_kernel
def _through_cell(
    low: int,
    high: int,
    t: int,
    kept: Activations,
    d_h: Array,
    d_c: Array,
    d_z: Array,
    d_recalled: Array,
) -> None:
    """From gradients of a step's h and c to those of its gates' inputs z and the c before it."""
    gates, squashed, resumed = kept.gates[t], kept.squashed[t], kept.resumed[t]
    c, c_next = kept.c[t], kept.c[t + 1]
    units = U(c.shape[1])
    i, f, o, r = units, U(2) * units, U(3) * units, U(4) * units
    for b in range(U(low), U(high)):
        keep = np.float32(not kept.fresh[t, b])
        for j in range(units):
            out, gate = tanh(c_next[b, j]), gates[b, o + j]
            d_z[b, o + j] = d_h[b, j] * out * gate * (ONE - gate)
            d_c[b, j] += d_h[b, j] * gate * (ONE - out * out)
        for j in range(units):
            d_z[b, j] = d_c[b, j] * gates[b, i + j] * (ONE - gates[b, j] * gates[b, j])
        for j in range(units):
            d_z[b, i + j] = d_c[b, j] * gates[b, j] * gates[b, i + j] * (ONE - gates[b, i + j])
        for read in range(U(0), U(squashed.shape[1]), units):
            for j in range(units):
                gate = gates[b, r + read + j]
                d_z[b, r + read + j] = d_c[b, j] * squashed[b, read + j] * gate * (ONE - gate)
            if len(d_recalled):
                for j in range(units):
                    slope = ONE - squashed[b, read + j] * squashed[b, read + j]
                    d_recalled[t, b, read + j] = d_c[b, j] * gates[b, r + read + j] * slope
        if resumed.shape[1] and kept.fresh[t, b]:
            for j in range(units):
                entering = d_c[b, j] * gates[b, f + j]
                d_z[b, f + j] = entering * resumed[b, j] * (ONE - gates[b, f + j])
                d_c[b, j] = 0
                if len(d_recalled):
                    d_recalled[t, b, j] += entering
        else:
            for j in range(units):
                d_c[b, j] *= keep * gates[b, f + j]
                d_z[b, f + j] = d_c[b, j] * c[b, j] * (ONE - gates[b, f + j])


@in_place_kernel
def _forget(low: int, high: int, fresh: Array, d_h: Array) -> None:
    for b in range(low, high):
        if fresh[b]:
            for j in range(d_h.shape[1]):
                d_h[b, j] = 0


@in_place_kernel
def _add(part: Array, result: Array) -> None:
    for i in range(U(result.shape[0])):
        for j in range(U(result.shape[1])):
            result[i, j] += part[i, j]


@kernel
def transpose(matrix: Array, first: int, result: Array) -> Array:
    """Of as many rows, from `first` on, as `result` has columns."""
    for j in range(U(result.shape[0])):
        for i in range(U(result.shape[1])):
            result[j, i] = matrix[U(first) + i, j]
    return result


@kernel
def total(parts: Array) -> Array:
    result: Array = np.zeros(parts.shape[1:], np.float32)
    for part in parts:
        _add(part, result)
    return result
