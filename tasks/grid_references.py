"""Policies to compare with on grids. They know the map, but not what each task hides in it."""

from collections.abc import Callable

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.maths.planning import steps_to
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.grid_kernels import KEY, SPRING
from epl2rl.tasks.stream import Stream

LARGEST_SWEEP = 400  # cells


def grid_references(task: Grid) -> dict[str, Callable[[Stream, Grid], None]]:
    """Those that suit this world."""
    config, roles = task.config, task.world.roles
    if not task.spec.states or KEY in roles:
        return {}
    if config.episodes and all(isinstance(x.pays, tuple) for x in config.objects.values()):
        return {"heuristic": _try_then_commit}
    one_map = config.walls != "random" and not config.permute and len(task.world.starts) == 1
    one_spring = [*roles] == [SPRING] and not task.world.decoys.any()
    if not (one_map and one_spring and config.stay and config.visit_steps):
        return {}
    if task.spec.states > LARGEST_SWEEP or min(task.spec.reward_bounds) < 0:
        return {}
    if _searching_never_pays(task):
        return {"short-sighted": _stay_home, "far-sighted": _sweep}
    return {"far-sighted": _sweep}


def _searching_never_pays(task: Grid) -> bool:
    """Within one visit, even for an agent that could step to any cell."""
    (spring,) = task.config.objects.values()
    home = task.config.start_pays
    chance = 1 / np.arange(1, task.world.places.sum() + 1)  # by the cells still to search
    best = np.zeros(len(chance))
    for left in range(1, task.spec.steps + 1):
        search = chance * max(spring.bounds[1], home) * left + (1 - chance) * np.roll(best, 1)
        best = np.maximum(home + best, search)
    return bool(np.isclose(best[-1], home * task.spec.steps))


def _stay_home(stream: Stream, task: Grid) -> None:
    """The best policy for each visit on its own. It never finds anything to remember."""
    stay = np.full(stream.lanes, task.spec.actions - 1)
    while not stream.finished:
        stream.step(stay)


def _sweep(stream: Stream, task: Grid) -> None:
    """Is told which task it is. Searches on from its last visit, and stays where it is paid."""
    lanes = np.arange(stream.lanes)
    moves = task.drawn.moves[0]
    distance = np.array([_steps_to(task, 0, cell) for cell in range(len(moves))])  # [to, from]
    adjacent = (distance == 1).astype(float)
    possible = np.tile(task.world.places[0], (len(lanes), len(stream.plan.ids), 1))
    while not stream.finished:
        row = lanes, stream.current(stream.plan.ids)[:, 0]
        left = possible[row]
        dead_ends_first = left @ adjacent / (1 + task.spec.actions)
        target = np.where(left, distance.T[task.state] + dead_ends_first, np.inf).argmin(1)
        step = stream.step(distance[target[:, None], moves[task.state]].argmin(1))
        here = np.arange(len(moves)) == step.state[:, None]  # type: ignore[index]
        found = (step.reward > 0) & (left & here).any(1)
        possible[row] = np.where(found[:, None], here, left & ~here)
        possible[step.epoch_ending] = task.world.places[0]


def _try_then_commit(stream: Stream, task: Grid) -> None:
    """Knows each payout's range. Goes to whichever object could yet be best."""
    lanes = np.arange(stream.lanes)
    ceilings = [thing.bounds[1] for thing in task.config.objects.values()]
    hopes = np.zeros(task.drawn.cells.shape)
    costs = np.zeros((*hopes.shape, task.spec.states))  # of going to each object from each cell
    while not stream.finished:
        for b in stream.view.starting:
            hopes[b] = ceilings
            costs[b] = [_steps_to(task, b, cell) for cell in task.drawn.cells[b]]
        target = hopes.argmax(1)
        options = task.drawn.moves[lanes, task.state]
        step = stream.step(costs[lanes[:, None], target[:, None], options].argmin(1))
        hopes[step.terminated, target[step.terminated]] = step.reward[step.terminated]


def _steps_to(task: Grid, lane: int, cell: int) -> Array:
    cells = np.arange(task.spec.states)
    moves, ends = task.drawn.moves[lane], task.tables.ends[lane]
    return steps_to(moves, ends, cells == cell, np.zeros(len(cells)))
