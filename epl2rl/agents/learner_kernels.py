"""The inner learner's update and its exact adjoint, one lane at a time.

An update over the waiting steps j, with J the network's Jacobian and G the n-step return, is

    weights += sum_j J_j^T u_j,   u_j = [step_size * (d_j * dlogpi_j + entropy * dH_j),
                                         critic_step * d_j],   d_j = G_j - value_j
"""

from typing import NamedTuple

import numpy as np

from epl2rl.agents import learner_network as network
from epl2rl.agents.learner_network import Shape
from epl2rl.maths.jit import Array, in_place_kernel, kernel
from epl2rl.maths.policies import policy_gradient

# The first columns of a step's row in the log. LENGTH is the steps in the update that it brought,
# or 0, and ONWARD says whether that update's return was bootstrapped.
ACTION, SIGNAL, ERROR, LENGTH, ONWARD, ACTIVITY = range(6)
NOW, NEXT = range(2)  # the features of a step's own state, and of the one that it led to


class Row(NamedTuple):
    """Where the later parts of a row start. The last two are filled only by an update."""

    u: int
    chances: int
    centred: int  # each logit less their expectation
    next_activity: int
    second: int  # that layer's weights before the update
    width: int

    @staticmethod
    def of(shape: Shape) -> "Row":
        u = ACTIVITY + shape.outputs + shape.hidden
        second = u + 4 * shape.outputs + shape.hidden
        return Row(
            u=u,
            chances=u + shape.outputs,
            centred=u + 2 * shape.outputs,
            next_activity=u + 3 * shape.outputs,
            second=second,
            width=second + shape.hidden * shape.outputs,
        )


class Rule(NamedTuple):
    shape: Shape
    at: Row
    step_size: float
    critic_step: float
    entropy: float
    discount: float
    every: int


class Scratch(NamedTuple):
    adjoint: Array  # the objective's gradient at the weights, at the time that has been reached
    d_second: Array  # its second layer, as it was just after an update
    tangents: Array  # how each of that update's steps' activity moves along it
    d_outputs: Array  # the gradient, through the update, at one step's outputs
    row: Array


@in_place_kernel
def act(
    shape: Shape, weights: Array, inputs: Array, state: Array, log: Array, active: Array, t: int
) -> None:
    for b in range(len(weights)):
        network.list_features(inputs, state, b, shape, active[b, t, NOW])
        network.forward(weights[b], shape, active[b, t, NOW], log[b, t, ACTIVITY:])


@in_place_kernel
def update(
    rule: Rule,
    weights: Array,
    inputs: Array,
    state: Array,
    action: Array,
    signal: Array,
    return_ends: Array,
    episode_end: Array,
    waiting: Array,
    log: Array,
    active: Array,
    t: int,
    scratch: Array,
) -> bool:
    """Log the step, and update the lanes that are due. False if any has diverged."""
    shape, at = rule.shape, rule.at
    value = shape.outputs - 1
    finite = True
    for b in range(len(weights)):
        last = log[b, t]
        last[ACTION] = action[b]
        last[SIGNAL] = signal[b]
        last[LENGTH] = 0
        waiting[b] += 1
        if waiting[b] < rule.every and not episode_end[b]:
            continue
        length = waiting[b]
        waiting[b] = 0
        last[LENGTH] = length
        last[ONWARD] = not return_ends[b]
        network.list_features(inputs, state, b, shape, active[b, t, NEXT])
        network.forward(weights[b], shape, active[b, t, NEXT], last[at.next_activity :])
        second = last[at.second :]
        for j, weight in enumerate(weights[b, network.second_at(shape) :]):
            second[j] = weight
        target = last[ONWARD] * last[at.next_activity + value]
        for s in range(t, t - length, -1):
            row = log[b, s]
            target = row[SIGNAL] + rule.discount * target
            error = target - row[ACTIVITY + value]
            finite &= abs(error) < 1e30
            _fill_u(rule, row, error)
            network.add_gradient(
                weights[b], shape, active[b, s, NOW], row[ACTIVITY:], second, row[at.u :], scratch
            )
    return finite


@in_place_kernel
def _fill_u(rule: Rule, row: Array, error: float) -> None:
    at, actions = rule.at, rule.shape.outputs - 1
    logits, chances, centred = row[ACTIVITY:], row[at.chances :], row[at.centred :]
    row[ERROR] = error
    top = logits[0]
    for a in range(actions):
        top = max(top, logits[a])
    total = weighted = 0.0
    for a in range(actions):
        chances[a] = np.exp(max(logits[a] - top, row.dtype.type(-40)))
        total += chances[a]
        weighted += chances[a] * logits[a]
    for a in range(actions):
        chances[a] /= total
        centred[a] = logits[a] - weighted / total
        slope = policy_gradient(chances[a], centred[a], a == row[ACTION], error, rule.entropy)
        row[at.u + a] = rule.step_size * slope
    row[at.u + actions] = rule.critic_step * error


@kernel
def pull_back(
    rule: Rule, weights: Array, log: Array, active: Array, d_outputs: Array, ends: Array
) -> Array:
    """From an objective's gradient at each step's outputs to that at each signal, [T, B]."""
    shape, real = rule.shape, weights.dtype
    steps, lanes, outputs = d_outputs.shape
    d_signal = np.zeros((steps, lanes), real)
    work = Scratch(
        adjoint=np.empty(weights.shape[1], real),
        d_second=np.empty(shape.hidden * outputs, real),
        tangents=np.empty((rule.every, outputs + shape.hidden), real),
        d_outputs=np.empty(outputs, real),
        row=np.empty(outputs + shape.hidden, real),
    )
    for b in range(lanes):
        _pull_back_lane(
            rule,
            weights[b, network.second_at(shape) :],
            log[b],
            active[b],
            d_outputs[:, b],
            ends[:, b],
            d_signal[:, b],
            work,
        )
    return d_signal


@in_place_kernel
def _pull_back_lane(
    rule: Rule,
    second: Array,
    log: Array,
    active: Array,
    d_outputs: Array,
    ends: Array,
    d_signal: Array,
    work: Scratch,
) -> None:
    carried = rule.every - 1  # rows of the log from before the rollout
    for t in range(len(ends) - 1, -1, -1):
        if t == len(ends) - 1 or ends[t]:
            work.adjoint[:] = 0
        row = log[carried + t]
        if row[LENGTH]:
            second = row[rule.at.second :]
            _undo_update(rule, log, active, carried + t, d_signal, work)
        network.add_gradient(
            work.adjoint,
            rule.shape,
            active[carried + t, NOW],
            row[ACTIVITY:],
            second,
            d_outputs[t],
            work.row,
        )


@in_place_kernel
def _undo_update(
    rule: Rule, log: Array, active: Array, last: int, d_signal: Array, work: Scratch
) -> None:
    """Take the adjoint from after the update that row `last` brought to before it."""
    shape, at, adjoint = rule.shape, rule.at, work.adjoint
    length = int(log[last, LENGTH])
    first = last + 1 - length
    carried = rule.every - 1
    second = log[last, at.second :]
    for j, slope in enumerate(adjoint[network.second_at(shape) :]):
        work.d_second[j] = slope
    for n in range(length):
        activity, features = log[first + n, ACTIVITY:], active[first + n, NOW]
        network.tangent_along(adjoint, shape, features, activity, second, work.tangents[n])
    d_return = 0.0
    for n in range(length):
        row, features, tangent = log[first + n], active[first + n, NOW], work.tangents[n]
        activity = row[ACTIVITY:]
        d_error = _through_u(rule, row, tangent, work.d_outputs)
        network.add_gradient(adjoint, shape, features, activity, second, work.d_outputs, work.row)
        if shape.hidden:
            network.add_curvature(
                adjoint, shape, features, activity, tangent, work.d_second, row[at.u :], work.row
            )
        d_return = rule.discount * d_return + d_error
        if first + n >= carried:
            d_signal[first + n - carried] = d_return
    if log[last, ONWARD]:
        work.d_outputs[:] = 0
        work.d_outputs[shape.outputs - 1] = rule.discount * d_return
        activity, features = log[last, at.next_activity :], active[last, NEXT]
        network.add_gradient(adjoint, shape, features, activity, second, work.d_outputs, work.row)


@in_place_kernel
def _through_u(rule: Rule, row: Array, d_u: Array, d_outputs: Array) -> float:
    """From the gradient at a step's u to that at its outputs. Returns that at its error."""
    value = actions = rule.shape.outputs - 1
    chances, centred = row[rule.at.chances :], row[rule.at.centred :]
    expected = d_entropy = 0.0  # E[d_u], and dH . d_u
    for a in range(actions):
        expected += chances[a] * d_u[a]
        d_entropy -= chances[a] * d_u[a] * centred[a]
    d_error = rule.step_size * (d_u[int(row[ACTION])] - expected) + rule.critic_step * d_u[value]
    for a in range(actions):
        weight = row[ERROR] + rule.entropy * (centred[a] + 1)
        hessian_product = (d_u[a] - expected) * weight + rule.entropy * d_entropy
        d_outputs[a] = -rule.step_size * chances[a] * hessian_product
    d_outputs[value] = -d_error
    return d_error
