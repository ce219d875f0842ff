"""Where agents go on a grid, and what intrinsic reward they get there, as a visit goes on."""

from typing import Any

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.tasks import Step, Stream
from epl2rl.tasks.grid import Grid

STAGES = 4


class GridMaps:
    """Follows the visits that start with one particular cell paying best, so that maps line up."""

    def __init__(self, stream: Stream, task: Grid, taught: bool) -> None:
        self._stream, self._task, self._taught = stream, task, taught
        self._size = task.config.grid.marks.size
        self._target = self._telling_cell(self._best(np.arange(stream.lanes)))
        self._table = np.zeros((2, 2, STAGES, self._size))  # count or sum; first or repeat
        self._row = np.full(stream.lanes, -1)
        self._follow(np.arange(stream.lanes))

    @staticmethod
    def suits(task: Grid) -> bool:
        return bool(task.spec.states) and task.config.walls != "random"

    def _best(self, lanes: Array) -> Array:
        return self._task.tables.pays[lanes].argmax(1) % self._size

    def _telling_cell(self, best: Array) -> int:
        """Of the cells that often pay best, the farthest from the start: it shows the search."""
        world, counts = self._task.world, np.bincount(best)
        if len(world.starts) > 1:
            return int(counts.argmax())
        common = np.flatnonzero(2 * counts >= counts.max())
        gaps = np.subtract(np.divmod(common, world.columns), np.divmod(world.starts, world.columns))
        return int(common[np.abs(gaps).sum(0).argmax()])

    def _follow(self, lanes: Array) -> None:
        stream = self._stream
        wanted = (self._best(lanes) == self._target) & (stream.epoch[lanes] < (stream.epochs or 1))
        self._row[lanes] = np.where(wanted, stream.exposure[lanes] > 0, -1)

    def __call__(self, step: Step, signal: Array) -> None:
        bonus = signal if self._taught else signal - step.reward
        progress = step.before.inputs[:, self._stream.inputs.columns.progress]
        _add(self._table, self._row, progress, step.state, bonus)
        if step.ending.size:
            self._follow(step.ending)

    def result(self) -> dict[str, Any]:
        counts, sums = self._table
        share = counts / np.maximum(counts.sum(-1, keepdims=True), 1)
        bonus = sums / np.maximum(counts, 1)
        return {
            "maps": {
                "best_cell": self._target,
                "occupancy": share.tolist(),
                "bonus": bonus.tolist(),
            }
        }


@kernel
def _add(table: Array, row: Array, progress: Array, state: Array, bonus: Array) -> None:
    for b in range(len(row)):
        if row[b] >= 0:
            stage = min(int(progress[b] * STAGES), STAGES - 1)
            table[0, row[b], stage, state[b]] += 1
            table[1, row[b], stage, state[b]] += bonus[b]
