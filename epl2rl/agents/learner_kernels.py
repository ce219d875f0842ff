"""The inner learner's update and its exact adjoint, one lane at a time.

A lane's network maps one-hot features to logits and a value, linearly and through one layer of
units clamped to [0, 1]; unbounded ones let plain gradient steps diverge.

An update over the waiting steps j, with J the network's Jacobian and G the n-step return, is

    weights += sum_j J_j^T u_j,   u_j = [step_size * (d_j * dlogpi_j + entropy * dH_j),
                                         critic_step * d_j],   d_j = G_j - value_j
"""

from typing import TypeAlias

import numpy as np

from epl2rl.maths.jit import Array, in_place_kernel

# A log row: this header; outputs and hidden units at the step; u; pi; log pi + H; and on a step
# that updates, outputs and hidden units at the next state, and `second` before the update.
ACTION, SIGNAL, ERROR, LENGTH, ONWARD, HEADER = range(6)
# A row of `active` lists the features that are on, after their count.
Shape: TypeAlias = tuple[int, int, int]  # features, outputs and hidden units


def log_width(outputs: int, hidden: int) -> int:
    return HEADER + 5 * outputs + 2 * hidden + hidden * outputs


@in_place_kernel
def _columns(shape: Shape) -> tuple[int, int, int, int, int]:
    """Where u, pi, log pi + H, the next state's activity and the old `second` start in a row."""
    outputs, hidden = shape[1], shape[2]
    u = HEADER + outputs + hidden
    return u, u + outputs, u + 2 * outputs, u + 3 * outputs, u + 4 * outputs + hidden


@in_place_kernel
def _list_features(inputs: Array, state: Array, b: int, count: int, on: Array) -> None:
    on[0] = 0
    if len(state):
        on[0], on[1] = 1, state[b]
    else:
        for i in range(count):
            if inputs[b, i] and on[0] + 1 < len(on):
                on[0] += 1
                on[on[0]] = i


@in_place_kernel
def _sum_rows(weights: Array, shape: Shape, on: Array, total: Array) -> None:
    width = np.uint64(shape[1] + shape[2])
    for j in range(width):
        total[j] = 0
    for n in range(1, on[0] + 1):
        start = on[n] * width
        for j in range(width):
            total[j] += weights[start + j]


@in_place_kernel
def _add_hidden(activity: Array, second: Array, shape: Shape, total: Array) -> None:
    outputs = shape[1]
    for m in range(shape[2]):
        if activity[outputs + m] != 0:
            for j in range(outputs):
                total[j] += activity[outputs + m] * second[m * outputs + j]


@in_place_kernel
def _forward(weights: Array, shape: Shape, on: Array, activity: Array) -> None:
    """activity = [outputs, hidden units]."""
    _sum_rows(weights, shape, on, activity)
    for m in range(shape[1], shape[1] + shape[2]):
        activity[m] = min(max(activity[m], 0), 1)
    _add_hidden(activity, weights[len(weights) - shape[1] * shape[2] :], shape, activity)


@in_place_kernel
def _accumulate(
    total: Array,
    shape: Shape,
    on: Array,
    gate: Array,
    activity: Array,
    second: Array,
    u: Array,
    linear: bool,
    row: Array,
) -> None:
    """total += J^T u. Given tangents for `activity` and `second`, and no linear path, this is
    instead the derivative of J^T u along those tangents. `row` is scratch."""
    outputs, width = shape[1], np.uint64(shape[1] + shape[2])
    start = len(total) - outputs * shape[2]
    for j in range(outputs):
        row[j] = u[j] * linear
    for m in range(shape[2]):
        row[outputs + m] = 0
        for j in range(outputs if gate[outputs + m] > 0 else 0):
            row[outputs + m] += second[m * outputs + j] * u[j] * (gate[outputs + m] < 1)
            total[start + m * outputs + j] += activity[outputs + m] * u[j]
    for n in range(1, on[0] + 1):
        first = on[n] * width
        for j in range(width):
            total[first + j] += row[j]


@in_place_kernel
def act(
    weights: Array, shape: Shape, inputs: Array, state: Array, log: Array, active: Array, t: int
) -> None:
    for b in range(len(weights)):
        _list_features(inputs, state, b, shape[0], active[b, t, 0])
        _forward(weights[b], shape, active[b, t, 0], log[b, t, HEADER:])


@in_place_kernel
def update(
    weights: Array,
    shape: Shape,
    rates: tuple[float, ...],
    inputs: Array,
    state: Array,
    action: Array,
    signal: Array,
    over: Array,
    episode_end: Array,
    waiting: Array,
    log: Array,
    active: Array,
    t: int,
    scratch: Array,
) -> bool:
    """Log the step, and update the lanes that are due. False if any has diverged."""
    step_size, critic_step, entropy, discount, every = rates
    actions, second_size, finite = shape[1] - 1, shape[1] * shape[2], True
    u_at, pi_at, surprise_at, next_at, second_at = _columns(shape)
    for b in range(len(weights)):
        waiting[b] += 1
        last = log[b, t]
        last[ACTION], last[SIGNAL], last[LENGTH] = action[b], signal[b], 0
        if waiting[b] < every and not episode_end[b]:
            continue
        length = last[LENGTH] = waiting[b]
        waiting[b], last[ONWARD] = 0, not over[b]
        _list_features(inputs, state, b, shape[0], active[b, t, 1])
        _forward(weights[b], shape, active[b, t, 1], last[next_at:])
        for j in range(second_size):
            last[second_at + j] = weights[b, weights.shape[1] - second_size + j]
        tail = last[ONWARD] * last[next_at + actions]
        for s in range(t, t - length, -1):
            row = log[b, s]
            tail = row[SIGNAL] + discount * tail
            error = row[ERROR] = tail - row[HEADER + actions]
            finite &= abs(error) < 1e30
            top, total, mean = row[HEADER], 0.0, 0.0
            for a in range(actions):
                top = max(top, row[HEADER + a])
            for a in range(actions):
                row[pi_at + a] = np.exp(max(row[HEADER + a] - top, row.dtype.type(-40)))
                total += row[pi_at + a]
                mean += row[pi_at + a] * row[HEADER + a]
            for a in range(actions):
                pi = row[pi_at + a] = row[pi_at + a] / total
                surprise = row[surprise_at + a] = row[HEADER + a] - mean / total
                row[u_at + a] = step_size * (
                    error * ((a == row[ACTION]) - pi) - entropy * pi * surprise
                )
            row[u_at + actions] = critic_step * error
            activity, on = row[HEADER:], active[b, s, 0]
            _accumulate(
                weights[b],
                shape,
                on,
                activity,
                activity,
                last[second_at:],
                row[u_at:],
                True,
                scratch,
            )
    return finite


@in_place_kernel
def pull_back(
    weights: Array,
    shape: Shape,
    rates: tuple[float, ...],
    log: Array,
    active: Array,
    direct: Array,
    ends: Array,
    adjoint: Array,
    later: Array,
    tangents: Array,
    result: Array,
) -> None:
    """From an objective's gradient at each step's outputs to its gradient at each signal.

    `adjoint`, `later` (its `second` part, as it was after an update) and `tangents` are scratch.
    """
    step_size, critic_step, entropy, discount, every = rates
    steps, lanes, outputs = direct.shape
    actions, carried, start = outputs - 1, int(every) - 1, weights.shape[1] - outputs * shape[2]
    u_at, pi_at, surprise_at, next_at, second_at = _columns(shape)
    pull, scratch = tangents[-1], tangents[-2]
    for b in range(lanes):
        second = weights[b, start:]
        for t in range(steps - 1, -1, -1):
            if t == steps - 1 or ends[t, b]:
                adjoint[:] = 0
            last, length = log[b, carried + t], int(log[b, carried + t, LENGTH])
            first = carried + t + 1 - length
            if length:
                second = last[second_at:]
                for j in range(len(later)):
                    later[j] = adjoint[start + j]
            for n in range(length):  # how each step's outputs move along the adjoint
                activity, tangent = log[b, first + n, HEADER:], tangents[n]
                _sum_rows(adjoint, shape, active[b, first + n, 0], tangent)
                for m in range(outputs, len(tangent)):
                    tangent[m] *= 0 < activity[m] < 1
                _add_hidden(tangent, second, shape, tangent)
                _add_hidden(activity, later, shape, tangent)
            d_return = 0.0
            for n in range(length):
                row, w, on = log[b, first + n], tangents[n], active[b, first + n, 0]
                mean = bend = 0.0
                for a in range(actions):
                    mean += row[pi_at + a] * w[a]
                    bend -= row[pi_at + a] * w[a] * row[surprise_at + a]
                d_error = step_size * (w[int(row[ACTION])] - mean) + critic_step * w[actions]
                for a in range(actions):
                    spread = row[ERROR] + entropy * (row[surprise_at + a] + 1)
                    pull[a] = (
                        -step_size * row[pi_at + a] * ((w[a] - mean) * spread + entropy * bend)
                    )
                pull[actions] = -d_error
                activity = row[HEADER:]
                _accumulate(adjoint, shape, on, activity, activity, second, pull, True, scratch)
                if len(later):
                    _accumulate(adjoint, shape, on, activity, w, later, row[u_at:], False, scratch)
                d_return = discount * d_return + d_error
                if first + n >= carried:
                    result[first + n - carried, b] = d_return
            if length and last[ONWARD]:
                pull[:] = 0
                pull[actions], activity = discount * d_return, last[next_at:]
                on = active[b, carried + t, 1]
                _accumulate(adjoint, shape, on, activity, activity, second, pull, True, scratch)
            activity, on = last[HEADER:], active[b, carried + t, 0]
            _accumulate(adjoint, shape, on, activity, activity, second, direct[t, b], True, scratch)
