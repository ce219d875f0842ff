"""The batched grid engine. Each lane's world is a table of moves and a table of payouts."""

import numpy as np
from numpy.random import Generator, default_rng

from epl2rl.maths.jit import Array, Settled
from epl2rl.schema import InputError
from epl2rl.tasks import grid_kernels as kernels
from epl2rl.tasks.grid_kernels import GOAL, KEY, SPRING, Drawn, Measures, Scoring, Tables, World
from epl2rl.tasks.layout import distances
from epl2rl.tasks.task import Outcome, Spec, Task
from epl2rl.tasks.world import GridConfig

MAZE_TRIES = 1000
SCALE = 24  # pixels to a cell


def world_of(config: GridConfig) -> World:
    things = list(config.objects.values())
    rows, columns = config.grid.marks.shape
    places = np.array([np.isin(range(rows * columns), config.places(k)) for k in config.objects])
    return World(
        rows=rows,
        columns=columns,
        by_cell=config.position == "cell",
        starts=config.starts,
        start_pays=config.start_pays,
        decoys=places[[thing.decoys for thing in things]].sum(0) > 0,
        roles=np.array([("goal", "key", "box", "spring").index(thing.role) for thing in things]),
        moving=np.array([thing.moves for thing in things]),
        places=places,
        keyed_pay=np.array([thing.pays_with_key for thing in things], float),
        swap=np.array([list(config.objects).index(k) for k in config.swap or ()], int),
        swap_every=config.swap_every,
        horizon=config.visit_steps or config.episode_steps,
        respawns=config.visit_steps > 0,
    )


def spec_of(config: GridConfig, world: World) -> Spec:
    size = world.rows * world.columns
    width = size if world.by_cell else world.rows + world.columns
    if shown := int(world.moving.sum()):
        width += shown * 2 * (world.rows + world.columns - 1) + 1
    payouts = [0.0, config.start_pays, *world.keyed_pay[np.isfinite(world.keyed_pay)]]
    payouts += [bound for thing in config.objects.values() for bound in thing.bounds]
    return Spec(
        observation=width,
        choices=(config.moves(config.grid).shape[1],),
        steps=config.visit_steps,
        episodes=config.episodes,
        episode_steps=config.episode_steps,
        one_hots=((0, width),),
        states=0 if shown else size,
        reward_bounds=(float(min(payouts)), float(max(*payouts, min(payouts) + 1e-6))),
    )


class Grid(Task):
    """`row` is where each lane is in its tables, and `state` the cell."""

    saved = ("rng", "state", "row", "drawn", "tables", "scoring")

    def __init__(self, config: GridConfig, lanes: int, rng: Generator) -> None:
        self.config = config
        self.rng = rng
        self.world = world = world_of(config)
        self.spec = spec_of(config, world)
        self._moves = config.moves(config.grid)
        pays_at_the_end = SPRING not in world.roles and not config.start_pays
        self._has_one_route = bool(config.episodes) and len(world.starts) == 1 and pays_at_the_end
        self._all = np.arange(lanes)
        self._ones = np.ones(lanes)
        self._reset = Settled(kernels.reset)
        self._step = Settled(kernels.step)
        self._look = Settled(kernels.observe)

        rows = len(self._moves) * (2 if KEY in world.roles else 1)
        self.drawn = Drawn(
            moves=np.tile(self._moves, (lanes, 1, 1)),
            cells=np.zeros((lanes, len(world.roles)), int),
            amounts=np.zeros((lanes, len(world.roles))),
        )
        self.tables = Tables(
            leads=np.zeros((lanes, rows, self.spec.actions), np.uint32),
            pays=np.zeros((lanes, rows)),
            ends=np.zeros((lanes, rows), bool),
        )
        self.scoring = Scoring(*np.zeros((2, lanes)), *np.zeros((4, lanes), np.int64))
        self.row, self.state = np.zeros((2, lanes), np.int64)

    def key_cells(self) -> Array:
        """Where each lane's key or subgoal is, or -1."""
        return self.drawn.cells[:, self.world.roles == KEY].max(1, initial=-1)

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        """Uniform draws: each object's place, each one's payout, the swap and the maze."""
        return rng.random((lanes, tasks, 2 * len(self.world.roles) + 2))

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        config, world, drawn = self.config, self.world, self.drawn
        things = list(config.objects.values())
        payout_luck, swap_luck, maze_luck = truth[:, len(things) : -2], truth[:, -2], truth[:, -1]
        kernels.place(drawn.cells, lanes, world.places, np.ones(len(things), bool), truth)
        low, high = np.array([thing.bounds for thing in things]).T
        drawn.amounts[lanes] = low + (high - low) * payout_luck
        if config.swap:
            swapped = lanes[swap_luck < 0.5, None]
            drawn.amounts[swapped, world.swap] = drawn.amounts[swapped, world.swap[::-1]]
        for count in self.scoring:
            count[lanes] = 0
        detours = [(n, thing.detour) for n, thing in enumerate(things) if thing.detour]
        if config.walls == "random" or detours:
            for lane, luck in zip(lanes, maze_luck):
                self._build(lane, default_rng(int(luck * 2**53)), detours)
        if config.permute:
            order = self.rng.random((len(lanes), 1, self.spec.actions)).argsort(-1)
            if config.walls == "random":
                drawn.moves[lanes] = np.take_along_axis(drawn.moves[lanes], order, -1)
            else:
                drawn.moves[lanes] = self._moves[:, order[:, 0]].swapaxes(0, 1)

    def _build(self, lane: int, rng: Generator, detours: list[tuple[int, int]]) -> None:
        """Draw a lane's maze until its goals are in reach, and any key has a place off the way."""
        world, cells, moves = self.world, self.drawn.cells[lane], self.drawn.moves[lane]
        goals = cells[world.roles == GOAL]
        for _ in range(MAZE_TRIES):
            if self.config.walls == "random":
                moves[:] = self.config.moves(self.config.grid.maze(rng))
            from_start = distances(moves, world.starts, goals)
            if (from_start[goals] > world.horizon).any():
                continue
            if not detours:
                return
            key, longest = detours[0]
            through = from_start + distances(moves, goals, goals)
            detour = through - through.min()
            options = np.flatnonzero(world.places[key] & (detour > 0) & (detour <= longest))
            if len(options):
                cells[key] = rng.choice(options)
                return
        raise InputError("no maze has its goal within the time limit, and its key on such a detour")

    def reset(self, lanes: Array) -> Array:
        world = self.world
        luck = self.rng.random((len(lanes), len(world.roles) + 1))  # the objects', and the start's
        if not self.spec.states:
            kernels.place(self.drawn.cells, lanes, world.places, world.moving, luck)
        self._reset.call(
            world, self.drawn, self.tables, self.scoring, lanes, luck, self.row, self.state
        )
        return self._observe(lanes)

    def step(self, action: Array) -> Outcome:
        reward, ended, rows = self._step.call(
            self.tables, self.scoring, action, self.row, self.state, len(self._moves)
        )
        if self.config.reward_noise:
            reward += ended * self.rng.normal(0, self.config.reward_noise, len(reward))
        measures = {"regret": rows[0]}
        if self._has_one_route:
            measures["actions"] = self._ones
            measures.update(zip(Measures._fields, rows))
        return Outcome(self._observe(self._all), reward, terminated=ended, measures=measures)

    def _observe(self, lanes: Array) -> Array:
        return self._look.call(self.world, self.drawn.cells, self.row, lanes, self.spec.observation)

    def render(self, lane: int) -> Array:
        """The whole truth: the agent blue, a key gold, gains green and losses red."""
        shape, size = self.config.grid.marks.shape, len(self._moves)
        has_key, here = divmod(int(self.row[lane]), size)
        current = np.s_[lane, size:] if has_key else np.s_[lane, :size]
        pays = self.tables.pays[current]
        colours = np.full((size, 3), 245, np.uint8)
        colours[self.tables.ends[current]] = colours[self.drawn.cells[lane]] = 170
        colours[pays > 0] = 60, 170, 80
        colours[pays < 0] = 210, 70, 60
        if not has_key and (key := self.key_cells()[lane]) >= 0:
            colours[key] = 230, 190, 40
        colours[~self.config.floor] = 40
        colours[here] = 50, 100, 220
        image = colours.reshape(*shape, 3).repeat(SCALE, 0).repeat(SCALE, 1)
        for cell, (y, x) in enumerate(SCALE * np.array([*np.ndindex(shape)])):
            if cell + 1 not in self.drawn.moves[lane, cell]:
                image[y : y + SCALE, x + SCALE - 2 : x + SCALE] = 40
            if cell + shape[1] not in self.drawn.moves[lane, cell]:
                image[y + SCALE - 2 : y + SCALE, x : x + SCALE] = 40
        return image
