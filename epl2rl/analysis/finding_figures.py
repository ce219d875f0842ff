"""Figures of what learners that restart found."""

from pathlib import Path

import numpy as np

from epl2rl.analysis.canvas import draw_grid, figure, label, mark_cell
from epl2rl.maths.jit import Array
from epl2rl.maths.planning import steps_to, value_iteration
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.grid_kernels import KEY
from epl2rl.tasks.layout import STEPS, Layout


def draw(found: dict[str, Array], grid: Grid, discount: float, path: Path) -> None:
    if "q" in found:
        _values(found["q"][0], grid, discount, path)
    elif "candidates" in found:
        _evidence(found, grid, path)
    elif "replays" in found:
        with figure(path) as ((axes,),):
            axes.plot(1 + np.arange(found["replays"].shape[1]), found["replays"].mean(0))
            label(axes, "episode", "draws of its transitions, mean over lanes")


def _layout(grid: Grid, lane: int) -> Layout:
    """With the lane's own walls, which may have been drawn at random."""
    marks = grid.config.grid.marks
    moves = enumerate(Layout(marks).moves().tolist())
    walls = {
        frozenset((a, b))
        for a, row in moves
        for b in row
        if b not in (a, *grid.drawn.moves[lane, a])
    }
    return Layout(marks, frozenset(walls))


def _values(q: Array, grid: Grid, discount: float, path: Path) -> None:
    layout = _layout(grid, 0)
    exact = value_iteration(
        grid.tables.leads[0], grid.tables.pays[0], grid.tables.ends[0], discount
    )[: len(q)]
    live = ~grid.tables.ends[0, : len(q)] & grid.config.floor
    with figure(path, 1, 2, (8, 3.8)) as (panels,):
        titles = "learned, first lane", "value iteration"
        for axes, table, title in zip(panels, (q, exact), titles):
            values = np.where(live, table.max(1), np.nan)
            image = draw_grid(
                axes, layout, values, cmap="YlGn", vmin=min(0, exact.min()), vmax=exact[live].max()
            )
            for cell in np.flatnonzero(live & (np.ptp(table, 1) > 0) & (not grid.config.permute)):
                y, x = divmod(cell, layout.marks.shape[1])
                action = table[cell].argmax()
                if grid.config.stay and action == table.shape[1] - 1:
                    continue
                down, across = STEPS[action]
                arrow = x - 0.2 * across, y - 0.2 * down, 0.3 * across, 0.3 * down
                axes.arrow(*arrow, head_width=0.1, color="black")
            axes.set_title(title)
        image.figure.colorbar(image, ax=panels, label="value", shrink=0.8)


def _evidence(found: dict[str, Array], grid: Grid, path: Path) -> None:
    count, size = min(3, len(found["evidence"])), found["evidence"].shape[1]
    with figure(path, 1, count, (3.2 * count, 3.2)) as (panels,):
        for lane, axes in enumerate(panels):
            layout, cells = _layout(grid, lane), np.flatnonzero(found["candidates"][lane])
            image = draw_grid(axes, layout, found["evidence"][lane], cmap="Oranges", vmin=0)
            ends, route = grid.tables.ends[lane, :size], [int(grid.row[lane])]
            for targets in [*(np.arange(size) == cell for cell in cells[:1]), ends]:
                cost = steps_to(grid.drawn.moves[lane], ends, targets, np.zeros(size))
                while 0 < cost[route[-1]] < np.inf:
                    route.append(min(grid.drawn.moves[lane, route[-1]], key=cost.__getitem__))
            axes.plot(*np.divmod(route, layout.marks.shape[1])[::-1], color="tab:blue")
            if KEY in grid.world.roles:
                mark_cell(axes, layout, grid.key_cells()[lane])
            axes.set_title(f"lane {lane} found: {', '.join(map(str, cells[:6])) or 'none'}")
            image.figure.colorbar(image, ax=axes, shrink=0.7)
        image.figure.suptitle(
            "evidence for each cell, the route through the one found, and the true subgoal (star)"
        )
