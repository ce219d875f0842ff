"""The batched grid engine. Each lane's world is a table of moves and a table of payouts."""

import numpy as np
from numpy.random import Generator, default_rng

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError
from epl2rl.tasks import grid_kernels as kernels
from epl2rl.tasks.grid_kernels import GOAL, KEY
from epl2rl.tasks.layout import distances
from epl2rl.tasks.task import Outcome, Spec, Task
from epl2rl.tasks.world import GridConfig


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
        self.cells = np.zeros((lanes, len(things)), int)
        self.amounts = np.zeros((lanes, len(things)))
        self.leads = np.zeros((lanes, states, actions), np.uint32)
        self.pays, self.ends = np.zeros((lanes, states)), np.zeros((lanes, states), bool)
        self.row, self.state = np.zeros((2, lanes), np.int64)
        self.books, self._all, self._ones = np.zeros((lanes, 6)), np.arange(lanes), np.ones(lanes)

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
        kernels.place(self.cells, lanes, self._places, self._moving | True, truth)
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
            kernels.place(self.cells, lanes, self._places, self._moving, luck)
        kernels.reset(
            *(lanes, luck, self._rules, self._starts, self.roles, self._keyed, self._decoys),
            *(self._swap, not self.spec.states, self.moves, self.cells, self.amounts),
            *(self.leads, self.pays, self.ends, self.row, self.state, self.books),
        )
        return self._observe(lanes)

    def step(self, action: Array) -> Outcome:
        reward, ended, books = kernels.step(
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
        return kernels.observe(lanes, self.row, self._shape, *things, self.spec.observation)
