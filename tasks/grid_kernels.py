"""The grid engine's loops over lanes. The arrays are `Grid`'s, by the same names."""

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.planning import best_return

GOAL, KEY, BOX = range(3)
# Columns of `Grid.books`, which only the measures use.
OPTIMUM, SHORTEST, STEPS, EPISODES, SOLVED, WAS_BEST = range(6)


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
    lanes: Array,
    luck: Array,
    rules: Array,
    starts: Array,
    roles: Array,
    keyed: Array,
    decoys: Array,
    swap: Array,
    moving: bool,
    moves: Array,
    cells: Array,
    amounts: Array,
    leads: Array,
    pays: Array,
    ends: Array,
    row: Array,
    state: Array,
    books: Array,
) -> None:
    """Start episodes. Where the world has changed, lay out its tables and solve it."""
    horizon, restarts, swap_every = rules[0], rules[1] > 0, rules[2]
    free = np.empty(len(starts), np.int64)
    for n, b in enumerate(lanes):
        episode = int(books[b, EPISODES])
        swapping = len(swap) > 0 and episode > 0 and episode % swap_every == 0
        if swapping:
            amounts[b, swap[0]], amounts[b, swap[1]] = amounts[b, swap[1]], amounts[b, swap[0]]
        changed = episode == 0 or swapping or moving
        if changed:
            _lay(moves[b], cells[b], amounts[b], roles, keyed, decoys, leads[b], pays[b], ends[b])
        count = 0
        for start in starts:
            taken = decoys[start]
            for thing in range(len(roles)):
                taken |= cells[b, thing] == start
            free[count] = start
            count += not taken
        if changed and not (restarts and episode > 0):
            best = best_return(leads[b], pays[b], ends[b], free[:count], horizon, restarts)
            books[b, OPTIMUM], books[b, SHORTEST] = best
        elif restarts:
            books[b, OPTIMUM] = 0  # the whole visit's optimum was owed at its first step
        row[b] = state[b] = free[int(luck[n, -1] * count)]
        books[b, STEPS], books[b, EPISODES] = 0, episode + 1


@kernel
def _lay(
    moves: Array,
    cells: Array,
    amounts: Array,
    roles: Array,
    keyed: Array,
    decoys: Array,
    leads: Array,
    pays: Array,
    ends: Array,
) -> None:
    size, key = len(moves), -1
    for thing in range(len(roles)):
        key = cells[thing] if roles[thing] == KEY else key
    for offset in range(0, len(leads), size):
        for cell in range(size):
            pays[offset + cell], ends[offset + cell] = 0, decoys[cell]
            for action in range(moves.shape[1]):
                to = moves[cell, action]
                leads[offset + cell, action] = to + (size if to == key else offset)
        for thing in range(len(roles)):
            if roles[thing] == GOAL or (roles[thing] == BOX and offset):
                plain = not offset or np.isnan(keyed[thing])
                pays[offset + cells[thing]] = amounts[thing] if plain else keyed[thing]
                ends[offset + cells[thing]] = True


@kernel
def step(
    action: Array,
    leads: Array,
    pays: Array,
    ends: Array,
    row: Array,
    state: Array,
    books: Array,
    size: int,
) -> tuple[Array, Array, Array]:
    """Rewards, ends, and this step's share of each measure."""
    lanes = len(action)
    reward, ended = np.empty(lanes, np.float32), np.empty(lanes, np.bool_)
    measures = np.empty((4, lanes))
    for b in range(lanes):
        to = row[b] = leads[b, row[b], action[b]]
        state[b], reward[b], ended[b] = to - size * (to >= size), pays[b, to], ends[b, to]
        first = books[b, STEPS] == 0
        books[b, STEPS] += 1
        measures[0, b] = first * books[b, OPTIMUM] - pays[b, to]
        measures[1, b] = 1 - first * books[b, SHORTEST]
        measures[2, b] = first & (books[b, SOLVED] == 0)
        best = ended[b] & (pays[b, to] == books[b, OPTIMUM])
        best &= books[b, STEPS] == books[b, SHORTEST]
        measures[3, b] = best - books[b, WAS_BEST]  # so a visit's sum is its last step's `best`
        books[b, WAS_BEST], books[b, SOLVED] = best, best | (books[b, SOLVED] > 0)
    return reward, ended, measures


@kernel
def observe(
    lanes: Array, row: Array, shape: Array, cells: Array, shown: Array, roles: Array, width: int
) -> Array:
    """One-hots: the position, then each visible object's offset, then whether the key is held."""
    rows, columns, by_cell = shape[0], shape[1], shape[2]
    seen = np.zeros((len(lanes), width), np.float32)
    for n, b in enumerate(lanes):
        held = row[b] >= rows * columns
        cell = row[b] - held * rows * columns
        y, x = divmod(np.int32(cell), np.int32(columns))
        if by_cell:
            seen[n, cell] = 1
        else:
            seen[n, y] = seen[n, rows + x] = 1
        at = rows * columns if by_cell else rows + columns
        for thing in range(len(shown)):
            if shown[thing]:
                if roles[thing] == KEY and held:
                    seen[n, width - 1] = 1
                else:
                    down, across = divmod(cells[b, thing], columns)
                    seen[n, at + down - y + rows - 1] = 1
                    seen[n, at + 2 * rows - 1 + across - x + columns - 1] = 1
                at += 2 * (rows + columns - 1)
    return seen
