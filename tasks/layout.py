"""Text layouts of grids, and where each move leads."""

from dataclasses import dataclass
from textwrap import dedent

import numpy as np
from numpy.random import Generator

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError

MAX_CELLS = 10_000
# Up, right, down, left; then the diagonals, clockwise from up and right.
STEPS = [(-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)]


@dataclass(frozen=True)
class Layout:
    marks: Array  # [rows, columns] characters: "." floor, "#" wall, "S" start, or an object
    walls: frozenset[frozenset[int]] = frozenset()  # pairs of neighbouring cells

    def cells(self, mark: str) -> Array:
        return np.flatnonzero(self.marks == mark)

    def moves(self, actions: int = 4) -> Array:
        """[cells, actions]. A blocked move stays put; a diagonal needs a clear way round."""
        rows, columns = self.marks.shape
        table = np.tile(np.arange(self.marks.size)[:, None], actions)
        for cell in np.flatnonzero(self.marks != "#").tolist():
            row, column = divmod(cell, columns)
            for action, (down, right) in enumerate(STEPS[:4]):
                to = cell + down * columns + right
                inside = 0 <= row + down < rows and 0 <= column + right < columns
                if inside and self.marks.flat[to] != "#" and {cell, to} not in self.walls:
                    table[cell, action] = to
        for action in range(4, actions):
            one, other = action - 4, (action - 3) % 4
            to = np.arange(len(table)) + STEPS[action][0] * columns + STEPS[action][1]
            clear = (table[table[:, one], other] == to) | (table[table[:, other], one] == to)
            clear &= to != table[:, action]
            table[clear, action] = to[clear]
        return table

    def maze(self, rng: Generator) -> "Layout":
        """Walls of a depth-first maze over these cells, with a tenth of them removed."""
        moves, path = self.moves().tolist(), [int(np.flatnonzero(self.marks != "#")[0])]
        walls = {frozenset((a, b)) for a, row in enumerate(moves) for b in row if a != b}
        reached = set(path)
        while path:
            options = [cell for cell in moves[path[-1]] if cell not in reached]
            if options:
                path.append(options[rng.integers(len(options))])
                reached.add(path[-1])
                walls.remove(frozenset(path[-2:]))
            else:
                path.pop()
        standing = sorted(walls, key=sorted)
        kept = rng.permutation(len(standing))[round(len(standing) / 10) :]
        return Layout(self.marks, frozenset(standing[n] for n in kept))


def parse(text: str, between: bool) -> Layout:
    """Read a layout. With `between`, cells alternate with gaps that may hold | or -."""
    lines = dedent("\n".join(line.rstrip() for line in text.splitlines())).strip("\n").split("\n")
    if len(lines) == 1 and lines[0].endswith(".txt"):
        raise InputError("task.layout is the rows themselves, and not the name of a file")
    if between:
        rows = [line[::2] for line in lines[::2]]
    elif "|" in text or "-" in text:
        raise InputError('the layout has | or -; set task.walls = "between"')
    else:
        rows = ["".join(line.split()) for line in lines if line]
    if not rows or not rows[0] or len(rows) * len(rows[0]) > MAX_CELLS:
        raise InputError(f"a layout needs from 1 to {MAX_CELLS:,} cells")
    width, walls = len(rows[0]), set()
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise InputError(f"layout row {number} has {len(row)} cells, and row 1 has {width}")
    for y, line in enumerate(lines if between else ()):
        for x, mark in enumerate(line):
            if (y % 2 or x % 2) and mark != " " and not (y % 2 and x % 2 and mark in "+-|"):
                inside = x < 2 * width - 1 and y < 2 * len(rows) - 1
                if mark != ("-" if y % 2 else "|") or not inside:
                    hint = (
                        ""
                        if {*text} & {*"|-"}
                        else '; if walls are cells, set task.walls = "cells"'
                    )
                    raise InputError(
                        f"layout line {y + 1} has a stray {mark!r} in column {x + 1}{hint}"
                    )
                cell = y // 2 * width + x // 2
                walls.add(frozenset((cell, cell + (width if y % 2 else 1))))
    return Layout(np.array([list(row) for row in rows]), frozenset(walls))


def distances(moves: Array, sources: Array, stops: Array) -> Array:
    """Steps from the nearest source to each cell, never passing through `stops`; inf if none."""
    steps = np.full(len(moves), np.inf)
    frontier, count = sources, 0
    while len(frontier):
        steps[frontier] = count
        onward = np.unique(moves[np.setdiff1d(frontier, stops) if count else frontier])
        frontier, count = onward[np.isinf(steps[onward])], count + 1
    return steps
