"""The fused tape's arithmetic. Lanes are cut into shards that fit in cache and run on threads.

The shards depend only on the number of lanes, so results do not depend on the number of threads.
"""

import numpy as np
from numba import prange
from numpy.polynomial import Polynomial

from epl2rl.maths.jit import Array, in_place_kernel, kernel, parallel_kernel
from epl2rl.maths.matmul import matmul

ONE, HALF, LIMIT = np.float32(1), np.float32(0.5), np.float32(8.5)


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
    h: Array,
    c: Array,
    weight: Array,
    head: Array,
    rows: Array,
    gates: Array,
    squashed: Array,
    was_fresh: Array,
    h_next: Array,
    c_next: Array,
    outputs: Array,
) -> None:
    """One step of len(x) lanes, written to the arrays from `rows` on."""
    shards = count_shards(len(x))
    for shard in prange(shards):
        low, high = shard * len(x) // shards, (shard + 1) * len(x) // shards
        _gather(low, high, x, context, h, fresh, rows, was_fresh)
        matmul(rows[low:high], weight, gates[low:high], False)
        _activate(low, high, gates, recalled, squashed, fresh, c, h_next, c_next, head, outputs)
        matmul(h_next[low:high], head[:-1], outputs[low:high], True)


# Indices are unsigned in these loops: the check for a negative one would stop vectorisation.
U = np.uint64


@in_place_kernel
def _gather(
    low: int, high: int, x: Array, context: Array, h: Array, fresh: Array, rows: Array, was: Array
) -> None:
    """rows = [x, context, h, 1]."""
    first, second = U(x.shape[1]), U(x.shape[1] + context.shape[1])
    for b in range(U(low), U(high)):
        was[b], keep = fresh[b], np.float32(not fresh[b])
        for j in range(first):
            rows[b, j] = x[b, j]
        for j in range(second - first):
            rows[b, first + j] = context[b, j]
        for j in range(U(h.shape[1])):
            rows[b, second + j] = keep * h[b, j]
        rows[b, -1] = 1


@in_place_kernel
def _activate(
    low: int,
    high: int,
    gates: Array,
    recalled: Array,
    squashed: Array,
    fresh: Array,
    c: Array,
    h_next: Array,
    c_next: Array,
    head: Array,
    outputs: Array,
) -> None:
    units = U(c.shape[1])
    i, f, o, r = units, U(2) * units, U(3) * units, U(4) * units
    for b in range(U(low), U(high)):
        keep = np.float32(not fresh[b])
        for j in range(units):
            gates[b, j] = tanh(gates[b, j])
        for j in range(units, U(gates.shape[1])):
            gates[b, j] = HALF + HALF * tanh(HALF * gates[b, j])
        for j in range(U(recalled.shape[1])):
            squashed[b, j] = tanh(recalled[b, j])
        for j in range(units):
            c_next[b, j] = keep * gates[b, f + j] * c[b, j] + gates[b, i + j] * gates[b, j]
        for read in range(U(0), U(recalled.shape[1]), units):
            for j in range(units):
                c_next[b, j] += gates[b, r + read + j] * squashed[b, read + j]
        for j in range(units):
            h_next[b, j] = gates[b, o + j] * tanh(c_next[b, j])
        for j in range(U(outputs.shape[1])):
            outputs[b, j] = head[units, j]


@parallel_kernel
def backward(
    d_outputs: Array,
    rows: Array,
    gates: Array,
    squashed: Array,
    fresh: Array,
    h: Array,
    c: Array,
    weight: Array,
    head: Array,
    d_gates: Array,
    back: Array,
    d_weight: Array,
    d_head: Array,
    d_x: Array,
    d_recalled: Array,
) -> tuple[Array, Array]:
    """Gradients of the weight and head. `d_x` and `d_recalled` are filled unless they are empty."""
    (steps, lanes, outputs), units, shards = d_outputs.shape, h.shape[2], len(d_weight)
    _transpose(weight, len(weight) - units - 1, back)
    head_back = _transpose(head, 0, np.empty((outputs, units), np.float32))
    x_back = _transpose(weight, 0, np.empty((weight.shape[1], d_x.shape[2]), np.float32))
    d_h, d_c = np.zeros((lanes, units), np.float32), np.zeros((lanes, units), np.float32)
    ones = np.ones((1, lanes), np.float32)
    for shard in prange(shards):
        low, high = shard * lanes // shards, (shard + 1) * lanes // shards
        for t in range(steps - 1, -1, -1):
            d_out, d_z, more = d_outputs[t, low:high], d_gates[low:high], t < steps - 1
            matmul(h[t + 1, low:high].T, d_out, d_head[shard, :units], more)
            matmul(ones, d_out, d_head[shard, units:], more)
            matmul(d_out, head_back, d_h[low:high], True)
            _through_cell(low, high, t, gates, squashed, fresh, c, d_h, d_c, d_gates, d_recalled)
            matmul(rows[t, low:high].T, d_z, d_weight[shard], more)
            matmul(d_z, x_back, d_x[t, low:high], False)
            if t:
                matmul(d_z, back, d_h[low:high], False)
                _forget(low, high, fresh[t], d_h)
    return _total(d_weight), _total(d_head)


@in_place_kernel
def _through_cell(
    low: int,
    high: int,
    t: int,
    all_gates: Array,
    all_squashed: Array,
    fresh: Array,
    cells: Array,
    d_h: Array,
    d_c: Array,
    d_z: Array,
    d_recalled: Array,
) -> None:
    """From gradients of a step's h and c to those of its gates' inputs and the c before it."""
    gates, squashed, c, c_next = all_gates[t], all_squashed[t], cells[t], cells[t + 1]
    units = U(c.shape[1])
    i, f, o, r = units, U(2) * units, U(3) * units, U(4) * units
    for b in range(U(low), U(high)):
        keep = np.float32(not fresh[t, b])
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
            for j in range(units if d_recalled.shape[2] else U(0)):
                slope = ONE - squashed[b, read + j] * squashed[b, read + j]
                d_recalled[t, b, read + j] = d_c[b, j] * gates[b, r + read + j] * slope
        for j in range(units):
            d_c[b, j] *= keep * gates[b, f + j]
            d_z[b, f + j] = d_c[b, j] * c[b, j] * (ONE - gates[b, f + j])


@in_place_kernel
def _forget(low: int, high: int, fresh: Array, d_h: Array) -> None:
    for b in range(low, high):
        for j in range(d_h.shape[1] if fresh[b] else 0):
            d_h[b, j] = 0


@kernel
def _transpose(matrix: Array, first: int, result: Array) -> Array:
    for j in range(U(result.shape[0])):
        for i in range(U(result.shape[1])):
            result[j, i] = matrix[U(first) + i, j]
    return result


@kernel
def _total(parts: Array) -> Array:
    total: Array = np.zeros(parts.shape[1:], np.float32)
    for part in range(U(len(parts))):
        for i in range(U(total.shape[0])):
            for j in range(U(total.shape[1])):
                total[i, j] += parts[part, i, j]
    return total
