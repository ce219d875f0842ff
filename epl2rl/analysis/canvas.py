"""The look of every figure. Nothing here touches pyplot's global state."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from epl2rl.maths.jit import Array
from epl2rl.runs.files import replacing
from epl2rl.tasks.layout import Layout

STYLE: Any = {
    "text.parse_math": False,  # users' names are text, dollar signs and all
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 120,
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "ps.fonttype": 42,
}
_styling = threading.RLock()  # matplotlib has one style for the whole process
LEAST_PIXELS = 720  # across a file
DASHES = [":", "--", "-.", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1))]


def colour(n: int) -> Any:
    return mpl.colormaps["tab20"](2 * n % 20 + n // 10 % 2)


class Page(Figure):
    """A figure that keeps its style wherever it is saved or shown."""

    font_size: float = STYLE["font.size"]

    @contextmanager
    def styled(self) -> Iterator[None]:
        sizes: Any = dict.fromkeys(("font.size", "axes.titlesize"), self.font_size)
        with _styling, mpl.rc_context(STYLE | sizes):
            yield

    def savefig(self, *arguments: Any, **named: Any) -> None:
        with self.styled():
            super().savefig(*arguments, **named)

    def write(self, path: Path, kinds: Sequence[str] = ("png",)) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        dpi = max(STYLE["savefig.dpi"], LEAST_PIXELS / self.get_figwidth())
        for kind in kinds:
            with replacing(path.with_suffix(f".{kind}")) as file:
                self.savefig(file, format=kind, dpi=dpi)

    def _repr_png_(self) -> bytes:
        self.savefig(picture := BytesIO(), format="png")
        return picture.getvalue()


@contextmanager
def figure(
    path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 3.6)
) -> Iterator[Any]:
    """Axes [rows, columns] to draw on, saved to `path` afterwards. `size` is the whole figure's."""
    page = Page(figsize=size, layout="constrained")
    with page.styled():
        yield page.subplots(rows, columns, squeeze=False)
    page.write(path)


def label(axes: Axes, x: str, y: str, legend: bool = True) -> None:
    axes.set(xlabel=x, ylabel=y)
    if x in ("exposure", "step of the visit", "episode"):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    if legend and lines:
        names = [str(line.get_label()) for line in lines]
        axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1))


def draw_references(axes: Axes, curves: dict[str, Any], shade: Any = "0.4") -> None:
    for (name, curve), dashes in zip(curves.items(), DASHES):
        marker = "_" if len(curve) == 1 else None
        axes.plot(curve, linestyle=dashes, marker=marker, color=shade, lw=1, label=name)


def draw_grid(axes: Axes, layout: Layout, values: Sequence[float] | Array, **style: Any) -> Any:
    """Colour the cells, and draw the walls and marks. Returns the image, for a colour bar."""
    shape, columns = layout.marks.shape, layout.marks.shape[1]
    image = axes.imshow(np.reshape(values, shape), **style)
    axes.imshow(np.where(layout.marks == "#", 1.0, np.nan), cmap="Greys", vmin=0, vmax=1.3)
    for wall in layout.walls:
        (y1, x1), (y2, x2) = (divmod(cell, columns) for cell in sorted(wall))
        x, y, across, down = (x1 + x2) / 2, (y1 + y2) / 2, (y2 - y1) / 2, (x2 - x1) / 2
        axes.plot([x - across, x + across], [y - down, y + down], color="black", lw=2)
    for (y, x), mark in np.ndenumerate(layout.marks):
        if mark not in ".#":
            axes.text(x - 0.42, y - 0.42, mark, va="top", fontsize=7)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    return image


def mark_cell(axes: Axes, layout: Layout, cell: int, marker: str = "*") -> None:
    y, x = divmod(cell, layout.marks.shape[1])
    axes.plot(x, y, marker, color="gold", markeredgecolor="black", markersize=10)
