"""The strokes that a study's figures are made of, in the style that its file asks for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import LogLocator

from epl2rl.analysis.canvas import DASHES, Page, colour
from epl2rl.maths.statistics import estimate
from epl2rl.studies.plan import Figures

COLOURS = 20  # after so many arms, they come again with other dashes
ARM_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1))]
MOST_ARMS = COLOURS * len(ARM_DASHES)  # in one figure; the tables have them all
FEW_ARMS = 8  # up to which single seeds are drawn too
LETTER, LINE = 0.58 / 72, 1.6 / 72  # inches to a point of the font's size
LEAST_PANEL = 1.3  # inches of height


@dataclass(frozen=True)
class Style:
    figures: Figures
    order: Mapping[str, int]  # of all the study's arms, so that each keeps its colour

    def colour(self, arm: str) -> Any:
        return colour(self.order[arm] % COLOURS)

    def stroke(self, arm: str) -> dict[str, Any]:
        dashes = ARM_DASHES[self.order[arm] // COLOURS % len(ARM_DASHES)]
        return {"color": self.colour(arm), "linestyle": dashes}

    def size(self, usual: tuple[float, float]) -> tuple[float, float]:
        return self.figures.size or usual

    def wrapped(self, text: str, inches: float) -> str:
        letters = max(12, int(inches / LETTER / self.figures.font_size))
        return fill(text, letters, break_on_hyphens=False)

    def height_of(self, lines: int) -> float:
        return lines * LINE * self.figures.font_size

    @contextmanager
    def page(self, size: tuple[float, float]) -> Iterator[Page]:
        """Everything that is drawn with a label comes into one legend, under the panels."""
        page = Page(figsize=size, layout="constrained")
        page.font_size = self.figures.font_size
        with page.styled():
            yield page
            self._legend(page)

    def _legend(self, page: Page) -> None:
        lines = {line.get_gid(): line for axes in page.axes for line in axes.lines}
        lines.pop(None, None)
        if not lines:
            return
        width, height = page.get_size_inches()
        key = 4.5 * self.figures.font_size / 72  # a line's sample, and the gaps beside it
        texts = [self.wrapped(str(name), width - key) for name in lines]
        longest = max(len(row) for text in texts for row in text.splitlines())
        columns = int(width / (key + longest * LETTER * self.figures.font_size))
        columns = min(max(columns, 1), len(texts))
        rows = ceil(sum(text.count("\n") + 1 for text in texts) / columns)
        needed = self.height_of(rows + 1)
        taller = max(height, LEAST_PANEL + needed) if self.figures.size else height + needed
        page.set_size_inches(width, taller)
        page.legend(
            list(lines.values()), texts, loc="outside lower center", ncols=columns, columnspacing=1
        )


def table_of(curves: Sequence[pd.Series]) -> pd.DataFrame:
    """A column for each seed, at the places that all of them have."""
    return pd.concat(curves, axis=1).sort_index().dropna() if curves else pd.DataFrame()


def varies(tables: Iterable[Any]) -> bool:
    """False for a panel that would be empty, or show one value throughout."""
    values = np.concatenate([[], *(np.ravel(table) for table in tables)])
    return len(values) == 1 or (len(values) > 1 and bool(np.ptp(values) > 0))


def band(axes: Axes, table: pd.DataFrame, name: str, stroke: dict[str, Any], seeds: bool) -> None:
    """A line's gid is its name in the legend, since a label may not start with an underscore."""
    mean, low, high = np.array([estimate(row)[:3] for row in table.to_numpy()]).T
    if seeds and table.shape[1] > 1:
        axes.plot(table, color=stroke["color"], alpha=0.25, lw=0.6)
    marker = "." if len(mean) < 12 else None
    axes.plot(table.index, mean, marker=marker, label=name, gid=name, **stroke)
    axes.fill_between(table.index, low, high, color=stroke["color"], alpha=0.12, lw=0)


def reference_stroke(n: int, shade: Any = "0.35") -> dict[str, Any]:
    return {"linestyle": DASHES[n % len(DASHES)], "color": shade, "lw": 1 + n // len(DASHES)}


def spread_out(axis: Axis, series: Iterable[Any]) -> None:
    """Go logarithmic for positive numbers that span so much that most are squeezed together."""
    values = np.concatenate([[], *series])
    if len(values) and 0 < 25 * values.min() < values.max():
        name = "x" if isinstance(axis, XAxis) else "y"
        axis.axes.set(**{f"{name}scale": "log"})
        if axis.get_view_interval()[0] < values.min() / 2:  # an interval comes close to zero
            axis.axes.set(**{f"{name}lim": (values.min() / 2, None)})
        axis.set_major_locator(
            LogLocator(subs=(1,) if values.max() > 1e3 * values.min() else (1, 3))
        )
        axis.set_major_formatter("{x:,g}")
