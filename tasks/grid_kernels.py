"""The grid engine's arrays, and its loops over lanes."""

from typing import NamedTuple

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.planning import best_return

GOAL, KEY, BOX, SPRING = range(4)


class World(NamedTuple):
    """What every lane and task shares."""

    rows: int
    columns: int
    by_cell: bool  # a position is one one-hot, not one for the row and one for the column
    starts: Array  # cells
    start_pays: float
    decoys: Array  # [cells] ends the episode, and pays nothing
    roles: Array  # [objects]
    moving: Array  # [objects] placed anew in each episode, and shown
    places: Array  # [objects, cells] where each may be
    keyed_pay: Array  # [objects] a goal's payout with the key in hand, or NaN
    swap: Array  # two objects that exchange payouts, or none
    swap_every: int
    horizon: int  # the steps for which the optimum is worked out
    respawns: bool  # those are a visit's, through which episodes go on starting


class Drawn(NamedTuple):
    """Each lane's task."""

    moves: Array  # [B, cells, actions]
    cells: Array  # [B, objects]
    amounts: Array  # [B, objects]


class Tables(NamedTuple):
    """Each lane's dynamics. Rows are cells, then, if there is a key, cells with the key in hand."""

    leads: Array  # [B, rows, actions]
    pays: Array  # [B, rows] on entering
    ends: Array  # [B, rows]


class Scoring(NamedTuple):
    """What the measures need to know of each lane, [B]."""

    optimum: Array  # the best expected return, owed at an episode's first step
    shortest: Array  # the steps that it takes
    steps: Array  # of this episode
    episodes: Array  # begun in this visit
    solved: Array  # whether any of them has taken the best route
    was_best: Array  # whether the last step completed it


class Measures(NamedTuple):
    """One step's share of each."""

    regret: Array
    wasted: Array
    trials_to_best: Array
    ends_on_best: Array


@kernel
def place(cells: Array, lanes: Array, places: Array, which: Array, luck: Array) -> None:
    """Put each object in `which` on one of its places that no other object has taken."""
    options = np.empty(places.shape[1], np.int64)
    for n, b in enumerate(lanes):
        for thing in range(len(which)):
            if which[thing]:
                cells[b, thing] = -1
        for thing in range(len(which)):
            if which[thing]:
                count = 0
                for cell in range(places.shape[1]):
                    free = places[thing, cell]
                    for other in range(len(which)):
                        free &= cells[b, other] != cell
                    options[count] = cell
                    count += free
                cells[b, thing] = options[int(luck[n, thing] * count)]


@kernel
def reset(
    world: World,
    drawn: Drawn,
    tables: Tables,
    scoring: Scoring,
    lanes: Array,
    luck: Array,
    row: Array,
    state: Array,
) -> None:
    """Start episodes. Where the world has changed, lay out its tables and solve it."""
    free = np.empty(len(world.starts), np.int64)
    anything_moves = world.moving.any()
    for n, b in enumerate(lanes):
        episode = scoring.episodes[b]
        swapping = len(world.swap) > 0 and episode > 0 and episode % world.swap_every == 0
        if swapping:
            amounts, one, other = drawn.amounts[b], world.swap[0], world.swap[1]
            amounts[one], amounts[other] = amounts[other], amounts[one]
        changed = episode == 0 or swapping or anything_moves
        if changed:
            _lay(world, drawn, tables, b)
        count = 0
        for start in world.starts:
            taken = world.decoys[start]
            for thing in range(len(world.roles)):
                taken |= drawn.cells[b, thing] == start
            free[count] = start
            count += not taken
        if world.respawns and episode > 0:
            scoring.optimum[b] = 0  # the whole visit's was owed at its first step
        elif changed:
            scoring.optimum[b], scoring.shortest[b] = best_return(
                tables.leads[b],
                tables.pays[b],
                tables.ends[b],
                free[:count],
                world.horizon,
                world.respawns,
            )
        row[b] = state[b] = free[int(luck[n, -1] * count)]
        scoring.steps[b] = 0
        scoring.episodes[b] += 1


@kernel
def _lay(world: World, drawn: Drawn, tables: Tables, b: int) -> None:
    moves, cells = drawn.moves[b], drawn.cells[b]
    leads, pays, ends = tables.leads[b], tables.pays[b], tables.ends[b]
    size = len(moves)
    key = -1
    for thing, role in enumerate(world.roles):
        if role == KEY:
            key = cells[thing]
    for offset in range(0, len(leads), size):
        has_key = offset > 0
        for cell in range(size):
            pays[offset + cell] = 0
            ends[offset + cell] = world.decoys[cell]
            for action in range(moves.shape[1]):
                to = moves[cell, action]
                leads[offset + cell, action] = to + (size if to == key else offset)
        for start in world.starts:
            pays[offset + start] = world.start_pays
        for thing, role in enumerate(world.roles):
            if role in (GOAL, SPRING) or (role == BOX and has_key):
                amount = drawn.amounts[b, thing]
                if has_key and not np.isnan(world.keyed_pay[thing]):
                    amount = world.keyed_pay[thing]
                pays[offset + cells[thing]] = amount
                ends[offset + cells[thing]] = role != SPRING


@kernel
def step(
    tables: Tables, scoring: Scoring, action: Array, row: Array, state: Array, size: int
) -> tuple[Array, Array, Array]:
    """Rewards, ends, and the `Measures` as the rows of one array."""
    lanes = len(action)
    reward = np.empty(lanes, np.float32)
    ended = np.empty(lanes, np.bool_)
    measures = np.empty((4, lanes))
    regret, wasted, trials_to_best, ends_on_best = measures
    for b in range(lanes):
        row[b] = to = tables.leads[b, row[b], action[b]]
        state[b] = to - size if to >= size else to
        paid = tables.pays[b, to]
        reward[b] = paid
        ended[b] = tables.ends[b, to]
        first = scoring.steps[b] == 0
        scoring.steps[b] += 1
        regret[b] = (scoring.optimum[b] if first else 0) - paid
        wasted[b] = 1 - (scoring.shortest[b] if first else 0)
        trials_to_best[b] = first & (scoring.solved[b] == 0)
        best = ended[b] & (paid == scoring.optimum[b]) & (scoring.steps[b] == scoring.shortest[b])
        ends_on_best[b] = best - scoring.was_best[b]  # so a visit's sum is its last step's `best`
        scoring.was_best[b] = best
        scoring.solved[b] |= best
    return reward, ended, measures


@kernel
def observe(world: World, cells: Array, row: Array, lanes: Array, width: int) -> Array:
    """One-hots: the position, then each visible object's offset, then whether the key is held."""
    rows, columns = world.rows, world.columns
    size = rows * columns
    seen = np.zeros((len(lanes), width), np.float32)
    for n, b in enumerate(lanes):
        has_key = row[b] >= size
        cell = row[b] - size if has_key else row[b]
        y, x = divmod(np.int32(cell), np.int32(columns))
        if world.by_cell:
            seen[n, cell] = 1
        else:
            seen[n, y] = seen[n, rows + x] = 1
        at = size if world.by_cell else rows + columns
        for thing in range(len(world.moving)):
            if world.moving[thing]:
                if world.roles[thing] == KEY and has_key:
                    seen[n, width - 1] = 1
                else:
                    down, across = divmod(cells[b, thing], columns)
                    seen[n, at + down - y + rows - 1] = 1
                    seen[n, at + 2 * rows - 1 + across - x + columns - 1] = 1
                at += 2 * (rows + columns - 1)
    return seen
