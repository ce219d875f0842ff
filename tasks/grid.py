"""The batched grid engine. Each lane's world is a table of moves and a table of payouts."""

import numpy as np
from numpy.random import Generator, default_rng

from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.planning import best_return
from epl2rl.schema import InputError
from epl2rl.tasks.layout import distances
from epl2rl.tasks.task import Outcome, Spec, Task
from epl2rl.tasks.world import GridConfig

GOAL, KEY, BOX = range(3)
# Columns of `Grid.books`, which only the measures use.
OPTIMUM, SHORTEST, STEPS, EPISODES, SOLVED, WAS_BEST = range(6)


class Grid(Task):
    """Table rows are cells, and then, if there is a key, the same cells with the key in hand."""

    saved = ("rng", "state", "row", "moves", "cells", "amounts", "leads", "pays", "ends", "books")

    def __init__(self, config: GridConfig, lanes: int, rng: Generator) -> None:
        self.config, self.rng = config, rng
        things, actions = list(config.objects.values()), 8 if config.diagonals else 4
        rows, columns = config.grid.marks.shape
        size = rows * columns
        self._moves = config.grid.moves(actions)
        self.roles = np.array([("goal", "key", "box").index(thing.role) for thing in things])
        self._moving = np.array([thing.moves for thing in things])
        self._places = np.array([np.isin(range(size), config.places(k)) for k in config.objects])
        self._decoys = self._places[[thing.decoys for thing in things]].any(0)
        self._bounds = np.array([thing.bounds for thing in things])
        self._keyed = np.array([thing.pays_with_key for thing in things], float)
        self._starts = config.starts
        self._swap = np.array([list(config.objects).index(k) for k in config.swap or ()], int)
        horizon = config.visit_steps or config.episode_steps
        self._rules = np.array([horizon, config.visit_steps > 0, config.swap_every])
        self._shape = np.array([rows, columns, config.position == "cell"])
        self._routed = bool(config.episodes) and len(self._starts) == 1

        states = size * (1 + (KEY in self.roles))
        self.moves = np.tile(self._moves, (lanes, 1, 1))
        self.cells, self.amounts = (
            np.zeros((lanes, len(things)), int),
            np.zeros((lanes, len(things))),
        )
        self.leads = np.zeros((lanes, states, actions), np.uint32)
        self.pays, self.ends = np.zeros((lanes, states)), np.zeros((lanes, states), bool)
        self.row, self.state = np.zeros((2, lanes), np.int64)
        self.books, self._all = np.zeros((lanes, 6)), np.arange(lanes)

        self._ones = np.ones(lanes)

        shown = int(self._moving.sum())
        width = size if config.position == "cell" else rows + columns
        payouts = [0, *self._bounds.ravel(), *self._keyed[np.isfinite(self._keyed)]]
        self.spec = Spec(
            observation=width + shown * 2 * (rows + columns - 1) + (shown > 0),
            choices=(actions,),
            steps=config.visit_steps,
            episodes=config.episodes,
            episode_steps=config.episode_steps,
            states=0 if shown else size,
            reward_bounds=(float(min(payouts)), float(max(*payouts, min(payouts) + 1e-6))),
        )

    def key_cells(self) -> Array:
        """Where each lane's key or subgoal is, or -1."""
        return self.cells[:, self.roles == KEY].max(1, initial=-1)

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        """Uniform draws: each object's place, each one's payout, the swap and the maze."""
        return rng.random((lanes, tasks, 2 * len(self.roles) + 2))

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        count, config = len(self.roles), self.config
        _place(self.cells, lanes, self._places, self._moving | True, truth)
        low, high = self._bounds.T
        self.amounts[lanes] = low + (high - low) * truth[:, count:-2]
        if config.swap:
            swapped = lanes[truth[:, -2] < 0.5, None]
            self.amounts[swapped, self._swap] = self.amounts[swapped, self._swap[::-1]]
        self.books[lanes] = 0
        detours = [(n, thing.detour) for n, thing in enumerate(config.objects.values())]
        detours = [(n, most) for n, most in detours if most]
        if config.walls == "random" or detours:
            for lane, luck in zip(lanes, truth[:, -1]):
                self._build(lane, default_rng(int(luck * 2**53)), detours)
        if config.permute:
            order = self.rng.random((len(lanes), 1, self._moves.shape[1])).argsort(-1)
            if config.walls == "random":
                self.moves[lanes] = np.take_along_axis(self.moves[lanes], order, -1)
            else:
                self.moves[lanes] = self._moves[:, order[:, 0]].swapaxes(0, 1)

    def _build(self, lane: int, rng: Generator, detours: list[tuple[int, int]]) -> None:
        """Draw a lane's maze until its goals are in reach, and any key has a place off the way."""
        goals, moves = self.cells[lane, self.roles == GOAL], self.moves[lane]
        for _ in range(1000):
            if self.config.walls == "random":
                moves[:] = self.config.grid.maze(rng).moves(self._moves.shape[1])
            there = distances(moves, self._starts, goals)
            if (there[goals] > self._rules[0]).any():
                continue
            if not detours:
                return
            (key, most), via = detours[0], there + distances(moves, goals, goals)
            extra = via - via.min()
            options = np.flatnonzero(self._places[key] & (extra > 0) & (extra <= most))
            if len(options):
                self.cells[lane, key] = rng.choice(options)
                return
        raise InputError("no maze has its goal within the time limit, and its key on such a detour")

    def reset(self, lanes: Array) -> Array:
        luck = self.rng.random((len(lanes), len(self.roles) + 1))
        if not self.spec.states:
            _place(self.cells, lanes, self._places, self._moving, luck)
        _reset(
            *(lanes, luck, self._rules, self._starts, self.roles, self._keyed, self._decoys),
            *(self._swap, not self.spec.states, self.moves, self.cells, self.amounts),
            *(self.leads, self.pays, self.ends, self.row, self.state, self.books),
        )
        return self._observe(lanes)

    def step(self, action: Array) -> Outcome:
        reward, ended, books = _step(
            *(action, self.leads, self.pays, self.ends, self.row, self.state, self.books),
            len(self._moves),
        )
        if self.config.reward_noise:
            reward += ended * self.rng.normal(0, self.config.reward_noise, len(reward))
        measures = {"regret": books[0]}
        if self._routed:
            measures["actions"] = self._ones
            measures |= {"wasted": books[1], "trials_to_best": books[2], "ends_on_best": books[3]}
        return Outcome(self._observe(self._all), reward, ended, None, measures)

    def _observe(self, lanes: Array) -> Array:
        things = self.cells, self._moving, self.roles
        return _observe(lanes, self.row, self._shape, *things, self.spec.observation)


@kernel
def _place(cells: Array, lanes: Array, places: Array, which: Array, luck: Array) -> None:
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
def _reset(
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
    size, free = moves.shape[1], np.empty(len(starts), np.int64)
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
        row[b] = state[b] = free[int(luck[n, -1] * count)] % size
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
def _step(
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
        measures[2, b] = first and not books[b, SOLVED]
        best = (
            ended[b] and pays[b, to] == books[b, OPTIMUM] and books[b, STEPS] == books[b, SHORTEST]
        )
        measures[3, b] = (
            best - books[b, WAS_BEST]
        )  # so that a visit's sum is its last step's `best`
        books[b, WAS_BEST], books[b, SOLVED] = best, best or books[b, SOLVED]
    return reward, ended, measures


@kernel
def _observe(
    lanes: Array, row: Array, shape: Array, cells: Array, shown: Array, roles: Array, width: int
) -> Array:
    """One-hots: the position, then each visible object's offset, then whether the key is held."""
    rows, columns, by_cell = shape[0], shape[1], shape[2]
    seen = np.zeros((len(lanes), width), np.float32)
    for n, b in enumerate(lanes):
        held = row[b] >= rows * columns
        cell = row[b] - held * rows * columns
        y, x = divmod(cell, columns)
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
