"""The inner learner's network in one lane, and the products with its Jacobian J.

It maps one-hot features to logits and a value, linearly and through one layer of units clamped to
[0, 1]; unbounded ones let plain gradient steps diverge. Its weights are one flat row: `first`
[features, outputs + hidden], then `second` [hidden, outputs]. An `activity` is the outputs, then
the hidden units. `active` lists the features that are on, after their count.
"""

from typing import NamedTuple

import numpy as np

from epl2rl.maths.jit import Array, in_place_kernel


class Shape(NamedTuple):
    features: int
    outputs: int  # the logits, then the value
    hidden: int


@in_place_kernel
def second_at(shape: Shape) -> int:
    return shape.features * (shape.outputs + shape.hidden)


@in_place_kernel
def list_features(inputs: Array, state: Array, b: int, shape: Shape, active: Array) -> None:
    """With no hidden units the network is a table, and its one feature is the state."""
    if not shape.hidden:
        active[0] = 1
        active[1] = state[b]
        return
    active[0] = 0
    for i in range(shape.features):
        if inputs[b, i] and active[0] + 1 < len(active):
            active[0] += 1
            active[active[0]] = i


@in_place_kernel
def _through_first(weights: Array, shape: Shape, active: Array, total: Array) -> None:
    width = np.uint64(shape.outputs + shape.hidden)
    for j in range(width):
        total[j] = 0
    for n in range(1, active[0] + 1):
        start = active[n] * width
        for j in range(width):
            total[j] += weights[start + j]


@in_place_kernel
def _add_through_second(activity: Array, second: Array, shape: Shape, total: Array) -> None:
    outputs = shape.outputs
    for m in range(shape.hidden):
        if activity[outputs + m] != 0:
            for j in range(outputs):
                total[j] += activity[outputs + m] * second[m * outputs + j]


@in_place_kernel
def forward(weights: Array, shape: Shape, active: Array, activity: Array) -> None:
    _through_first(weights, shape, active, activity)
    for m in range(shape.outputs, shape.outputs + shape.hidden):
        activity[m] = min(max(activity[m], 0), 1)
    _add_through_second(activity, weights[second_at(shape) :], shape, activity)


@in_place_kernel
def tangent_along(
    direction: Array, shape: Shape, active: Array, activity: Array, second: Array, tangent: Array
) -> None:
    """tangent = J direction: how the activity moves as the weights move along `direction`."""
    _through_first(direction, shape, active, tangent)
    for m in range(shape.outputs, shape.outputs + shape.hidden):
        if not 0 < activity[m] < 1:
            tangent[m] = 0
    _add_through_second(tangent, second, shape, tangent)
    _add_through_second(activity, direction[second_at(shape) :], shape, tangent)


@in_place_kernel
def add_gradient(
    total: Array,
    shape: Shape,
    active: Array,
    activity: Array,
    second: Array,
    u: Array,
    scratch: Array,
) -> None:
    """total += J^T u."""
    for j in range(shape.outputs):
        scratch[j] = u[j]
    _add_back(total, shape, active, activity, activity, second, u, scratch)


@in_place_kernel
def add_curvature(
    total: Array,
    shape: Shape,
    active: Array,
    activity: Array,
    tangent: Array,
    d_second: Array,
    u: Array,
    scratch: Array,
) -> None:
    """total += the change in J^T u, for a fixed u, as the activity and `second` move so."""
    for j in range(shape.outputs):
        scratch[j] = 0
    _add_back(total, shape, active, activity, tangent, d_second, u, scratch)


@in_place_kernel
def _add_back(
    total: Array,
    shape: Shape,
    active: Array,
    clamps: Array,
    units: Array,
    second: Array,
    u: Array,
    d_first: Array,
) -> None:
    """`d_first` comes with the linear path's part. `clamps` is the activity that says which hidden
    units are on, and which are saturated."""
    outputs = shape.outputs
    width = np.uint64(outputs + shape.hidden)
    d_second = total[second_at(shape) :]
    for m in range(shape.hidden):
        d_first[outputs + m] = 0
        if clamps[outputs + m] > 0:
            for j in range(outputs):
                d_second[m * outputs + j] += units[outputs + m] * u[j]
            if clamps[outputs + m] < 1:
                for j in range(outputs):
                    d_first[outputs + m] += second[m * outputs + j] * u[j]
    for n in range(1, active[0] + 1):
        start = active[n] * width
        for j in range(width):
            total[start + j] += d_first[j]
