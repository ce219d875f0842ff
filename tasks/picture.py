"""A grid world as an image."""

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.tasks.grid import Grid


def picture(task: Grid, lane: int, scale: int = 24) -> Array:
    """The whole truth, for people: the agent blue, a key gold, gains green and losses red."""
    marks, row = task.config.grid.marks, task.row[lane]
    table = np.s_[lane, row - row % marks.size :]
    pays, ends = task.pays[table][: marks.size], task.ends[table][: marks.size]
    colours = np.full((marks.size, 3), 245, np.uint8)
    colours[ends] = colours[task.cells[lane]] = 170
    colours[pays > 0], colours[pays < 0] = (60, 170, 80), (210, 70, 60)
    if row < marks.size and (key := task.key_cells()[lane]) >= 0:
        colours[key] = 230, 190, 40
    colours[~task.config.floor], colours[row % marks.size] = 40, (50, 100, 220)
    image = colours.reshape(*marks.shape, 3).repeat(scale, 0).repeat(scale, 1)
    for cell, (y, x) in enumerate(scale * np.argwhere(marks != "")):
        if cell + 1 not in task.moves[lane, cell]:
            image[y : y + scale, x + scale - 2 : x + scale] = 40
        if cell + marks.shape[1] not in task.moves[lane, cell]:
            image[y + scale - 2 : y + scale, x : x + scale] = 40
    return image
