"""A grid world as data: a layout, objects and payouts."""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, Section
from epl2rl.tasks.config import BarcodedConfig
from epl2rl.tasks.layout import Layout, distances, parse


class Thing(Section):
    """An object, named by its letter. Each task puts it on one of that letter's cells."""

    role: Literal["goal", "key", "box", "spring"] = "goal"
    """A goal ends the episode. A box does so only once the key has been passed. A spring
    ends nothing, and pays for every step that ends on it."""
    pays: float | tuple[float, float] = 0.0
    """Its payout, or a range from which each task draws it."""
    pays_with_key: float | None = None
    """A goal's payout once the key has been passed."""
    decoys: bool = False
    """Its other cells end the episode too, and pay nothing."""
    moves: bool = False
    """Place it anew in each episode, and show the agent where it lies."""
    detour: NonNegativeInt = 0
    """Put a key only where it lengthens the way to the goal, by at most this many steps."""

    @property
    def bounds(self) -> tuple[float, float]:
        return self.pays if isinstance(self.pays, tuple) else (self.pays, self.pays)


class GridConfig(BarcodedConfig):
    """A grid world."""

    kind: Literal["grid"] = "grid"
    layout: str
    """Rows of . (floor), # (wall), S (start) and objects' letters."""
    walls: Literal["cells", "between", "random"] = "cells"
    """Walls are cells, are drawn between cells with | and -, or are a new maze for each task."""
    objects: dict[str, Thing] = Field(min_length=1, max_length=12)
    """Objects by letter. One that is not in the layout can be on any floor cell."""
    start: Literal["marked", "anywhere"] = "marked"
    """Episodes start on an S, or on any cell without an object."""
    start_pays: float = 0.0
    """What each step that ends on an S pays."""
    visit_steps: int = Field(0, ge=0, le=10**6)
    """Steps in a visit; or set `episodes` instead."""
    episodes: int = Field(0, ge=0, le=10**6)
    """Episodes in a visit."""
    episode_steps: int = Field(0, ge=0, le=10**6)
    """An episode's time limit, needed with `episodes`."""
    position: Literal["cell", "row-column"] = "cell"
    """The agent sees its position as one one-hot, or as two."""
    diagonals: bool = False
    """Add four diagonal actions."""
    stay: bool = False
    """Add a last action, which stays put."""
    permute: bool = False
    """Shuffle the meaning of the actions on each visit."""
    swap: tuple[str, str] | None = None
    """Two objects that exchange payouts; which has which at first is drawn with the task."""
    swap_every: int = Field(50, ge=1)
    """Episodes between exchanges."""
    reward_noise: NonNegativeFloat = 0.0
    """Deviation of normal noise on the reward that ends an episode."""

    @cached_property
    def grid(self) -> Layout:
        return parse(self.layout, self.walls == "between")

    @property
    def starts(self) -> Array:
        return self.grid.cells("S") if self.start == "marked" else np.flatnonzero(self.floor)

    @property
    def floor(self) -> Array:
        return self.grid.marks.ravel() != "#"

    def moves(self, layout: Layout) -> Array:
        """[cells, actions]."""
        moves = layout.moves(8 if self.diagonals else 4)
        return np.column_stack([moves, np.arange(len(moves))]) if self.stay else moves

    def places(self, letter: str) -> Array:
        marked = self.grid.cells(letter)
        return marked if len(marked) else self.grid.cells(".")

    @model_validator(mode="after")
    def _playable(self) -> Self:
        if bool(self.visit_steps) == bool(self.episodes):
            raise InputError("set one of visit_steps and episodes, and leave the other at 0")
        if bool(self.episodes) != bool(self.episode_steps):
            raise InputError("episodes and episode_steps go together")
        for letter in self.objects:
            if len(letter) != 1 or not letter.isalnum() or letter == "S":
                raise InputError(f"an object's name is one letter other than S; got {letter!r}")
        for mark in sorted({*self.grid.marks.ravel().tolist(), *(self.swap or ())} - set(".#S")):
            if mark not in self.objects:
                raise InputError(f"{mark!r} is in the layout or swap but not in task.objects")
        if not len(self.starts):
            raise InputError('the layout has no start; mark one with S or set start = "anywhere"')
        roles = [thing.role for thing in self.objects.values()]
        keyed = "box" in roles or any(t.pays_with_key is not None for t in self.objects.values())
        if roles.count("key") > 1 or (keyed and "key" not in roles) or set(roles) == {"key"}:
            raise InputError("a world needs more than a key, at most one key, and a key for boxes")
        if self.start_pays and self.start != "marked":
            raise InputError('start_pays needs start = "marked"')
        if any(t.role == "key" and (any(t.bounds) or t.decoys) for t in self.objects.values()):
            raise InputError("a key neither pays nor has decoys; give the goal pays_with_key")
        unmarked = sum(not len(self.grid.cells(letter)) for letter in self.objects)
        spare = len(self.grid.cells(".")) - (self.start == "anywhere" and unmarked > 0)
        if unmarked > spare:
            raise InputError("the layout has too few floor cells for its objects and a start")
        self._check_reach()
        return self

    def _check_reach(self) -> None:
        moves = self.moves(self.grid)
        limit = self.episode_steps or self.visit_steps
        certain = [
            self.places(letter)
            for letter, thing in self.objects.items()
            if thing.role == "goal" and (thing.decoys or len(self.places(letter)) == 1)
        ]
        stops = np.concatenate([np.zeros(0, int), *certain])
        starts = np.setdiff1d(self.starts, stops)
        if not len(starts):
            raise InputError("the layout has no cell left to start from")
        searched: Array = np.zeros(0, int)
        for start in starts:
            if self.start == "anywhere" and start in searched:  # one start in each region will do
                continue
            steps = distances(moves, np.array([start]), stops)
            searched = np.flatnonzero(np.isfinite(steps))
            for letter in self.objects:
                cell = max(self.places(letter), key=lambda cell: steps[cell])
                if np.isinf(steps[cell]) or (steps[cell] > limit and self.start == "marked"):
                    row, column = divmod(int(cell), self.grid.marks.shape[1])
                    why = "" if np.isinf(steps[cell]) else f" within {limit} steps"
                    where = f"row {row + 1}, column {column + 1}"
                    raise InputError(f"{letter} at {where} is unreachable from a start{why}")
