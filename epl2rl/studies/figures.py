"""A study's figures on one task, each with a caption that says what it shows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from epl2rl.analysis.canvas import Page, draw_grid, mark_cell
from epl2rl.analysis.run_figures import headline
from epl2rl.maths.statistics import estimate
from epl2rl.runs.folder import RunFolder
from epl2rl.studies import drawing
from epl2rl.studies.compare import paired
from epl2rl.studies.drawing import FEW_ARMS, MOST_ARMS, Style
from epl2rl.studies.gather import Arm, Comparison, references_of
from epl2rl.tasks.world import GridConfig

BANDS = " Lines are means over seeds, bands their 95% intervals, and any faint lines single seeds."
BARS = " Diamonds are means, bars their 95% intervals, and dots single {unit}s."
CAPTIONS = {
    "exposure": "The score of a visit in evaluation, by how often its task had been met before."
    + BANDS,
    "lesions": "The score of a visit, by how often its task had been met before. A name with a "
    "slash is the same trained agent, changed at evaluation." + BANDS,
    "learning": "The return of a visit during training." + BANDS,
    "episodes": "Each episode of a first visit." + BANDS,
    "replays": "The transitions that were replayed in each episode." + BANDS,
    "against": "Scores in evaluation, against a field that the arms or evaluations differ in."
    + BANDS,
    "scores": "Each arm's score in evaluation." + BARS,
    "differences": "Differences between arms that met the same tasks, paired by {unit}." + BARS,
    "occupancy": "Where the agents of the first seed went on first visits. Darker cells had more "
    "of their steps, and the starred cell pays best.",
}
Curves = Callable[[Arm], list[pd.Series]]  # one for each seed


class Drawn(NamedTuple):
    name: str
    page: Page
    caption: str


class Panel(NamedTuple):
    metric: str  # which reference lines belong here
    title: str
    curves: Curves
    logarithmic: bool = False  # if its values span much


class Artist:
    def __init__(self, comparison: Comparison, style: Style) -> None:
        self._comparison = comparison
        self._style = style
        self._names = comparison.names
        self._arms = list(comparison.arms.values())[:MOST_ARMS]
        self._trained = [arm for arm in self._arms if not arm.intact]

    def figures(self) -> Iterator[Drawn]:
        """Those that have something to show."""
        pages = {
            "exposure": self._by_exposure(self._trained),
            "lesions": self._by_exposure(self._with_lesions()),
            "learning": self._learning(),
            "episodes": self._by_episode("return_by_episode_first", "actions_by_episode_first"),
            "replays": self._by_episode("replays_by_episode"),
            "against": self._against(),
            "scores": self._scores(),
            "differences": self._differences(),
            "occupancy": self._occupancy(),
        }
        unit = "lane" if self._comparison.per_lane else "seed"
        cut = f" Only the first {MOST_ARMS} arms are shown."
        for name, page in pages.items():
            if page is not None:
                caption = CAPTIONS[name].format(unit=unit)
                many = len(self._comparison.arms) > MOST_ARMS
                yield Drawn(name, page, caption + cut if many else caption)

    def _with_lesions(self) -> list[Arm]:
        """The lesioned arms, intact and not, and all others if they are few."""
        lesioned = {arm.intact for arm in self._arms if arm.intact}
        if lesioned and len(self._arms) <= FEW_ARMS:
            return self._arms
        return [arm for arm in self._arms if arm.intact or arm.name in lesioned]

    def _levels(self, metric: str, draw: Callable[..., Any]) -> None:
        levels = self._comparison.published | self._comparison.lines
        for n, (name, by_metric) in enumerate(levels.items()):
            if metric in by_metric:
                stroke = drawing.reference_stroke(n + 1, "black")
                draw(by_metric[metric], label=name, gid=name, **stroke)

    def _lines(
        self,
        arms: list[Arm],
        x: str,
        panels: list[Panel],
        more: Callable[[Axes], None] | None = None,
        titles: dict[str, str] | None = None,
        one_scale: bool = False,
    ) -> Page | None:
        """With `titles`, each line runs through several arms, along a field of any range."""
        shown = []
        for panel in panels:
            tables = {arm.name: drawing.table_of(panel.curves(arm)) for arm in arms}
            tables = {name: table for name, table in tables.items() if len(table)}
            if any(len(table) > 1 for table in tables.values()) and drawing.varies(tables.values()):
                shown.append((panel, tables))
        if not shown:
            return None
        width, height = self._style.size((3.5 + 2.5 * len(shown), 3.2))
        with self._style.page((width, height)) as page:
            row = page.subplots(1, len(shown), sharey=one_scale, squeeze=False)[0]
            for axes, (panel, tables) in zip(row, shown):
                for name, table in tables.items():
                    stroke = self._style.stroke(name)
                    title = titles[name] if titles else self._names.arm(name)
                    drawing.band(axes, table, title, stroke, len(arms) <= FEW_ARMS)
                if more:
                    more(axes)
                self._levels(panel.metric, axes.axhline)
                if panel.logarithmic:
                    drawing.spread_out(axes.yaxis, map(np.ravel, tables.values()))
                if all(table.index.dtype.kind == "i" for table in tables.values()):
                    axes.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True))
                if titles:
                    drawing.spread_out(axes.xaxis, [table.index for table in tables.values()])
                axes.set_xlabel(self._style.wrapped(x, 0.8 * width / len(shown)))
                axes.set_ylabel(self._style.wrapped(panel.title, 0.7 * height))
        return page

    def _by_exposure(self, arms: list[Arm]) -> Page | None:
        measures = {headline(result) for arm in arms for result in arm.results.values()}
        name = measures.pop() if len(measures) == 1 else "return"

        def curves(arm: Arm) -> list[pd.Series]:
            return [pd.Series(r[f"{name}_by_exposure"], dtype=float) for r in arm.results.values()]

        title = self._names.labels.get(name, f"{name} per visit")
        references = partial(self._references, arms, curves)
        x = self._names.labels.get("exposure", "earlier visits to the task")
        return self._lines(arms, x, [Panel(name, title, curves)], references)

    def _references(self, arms: list[Arm], curves: Curves, axes: Axes) -> None:
        """One that is not every arm's takes the colour of the first arm that it is for."""
        references = references_of(arms, self._names)
        leaders = [group[0].name for _, group in references]
        for n, ((reference, _), leader) in enumerate(zip(references, leaders)):
            shade = self._style.colour(leader) if len(set(leaders)) > 1 else "0.45"
            stroke = drawing.reference_stroke(leaders[:n].count(leader), shade)
            mean = pd.concat(curves(reference), axis=1).mean(axis=1)
            axes.plot(mean, label=reference.name, gid=reference.name, **stroke)

    def _learning(self) -> Page | None:
        if self._comparison.per_lane:
            return None

        def curves(key: str, arm: Arm) -> list[pd.Series]:
            logged = [rows for rows in arm.curves.values() if key in rows]
            return [rows.set_index(rows.env_steps / 1e6)[key] for rows in logged]

        keys = ["return_first", "return_repeat"]
        if not any(curves("return_repeat", arm) for arm in self._trained):
            keys = ["return"]
        panels = [Panel(key, self._names.metric(key), partial(curves, key)) for key in keys]
        steps = "environment steps (millions)"
        return self._lines(self._trained, steps, panels, _from_zero, one_scale=True)

    def _by_episode(self, *keys: str) -> Page | None:
        def curves(key: str, arm: Arm) -> list[pd.Series]:
            own = [result[key] for result in arm.results.values() if key in result]
            return [pd.Series(curve, range(1, len(curve) + 1)) for curve in own]

        panels = [
            Panel(
                metric=key,
                title=f"{self._names.metric(key.partition('_')[0])} per episode",
                curves=partial(curves, key),
                logarithmic=not key.startswith("return"),
            )
            for key in keys
        ]
        return self._lines(self._trained, "episode", panels)

    def _against(self) -> Page | None:
        """Each line is drawn as the first arm that lies on it."""
        own = self._comparison
        lines: dict[str, dict[float, Arm]] = {}
        for name, (line, x) in own.along.items():
            if name in own.arms and isinstance(x, int | float):
                lines.setdefault(line, {})[x] = own.arms[name]
        joined = {x: arm for arms in lines.values() for x, arm in arms.items()}
        if joined and len(joined) == len(lines) and all(len(own) == 1 for own in lines.values()):
            lines = {"": joined}  # named arms, one at each value
        leaders = {line: next(iter(arms.values())) for line, arms in lines.items()}
        points = {(arm.intact or arm.name): lines[line] for line, arm in leaders.items()}

        def curves(metric: str, leader: Arm) -> list[pd.Series]:
            scores = {x: arm.scores(metric) for x, arm in points[leader.name].items()}
            return [row for _, row in pd.DataFrame(scores).iterrows()]

        panels = [
            Panel(m, self._names.metric(m), partial(curves, m), logarithmic=True)
            for m in own.metrics
        ]
        titles = {name: self._names.arm(line) or "mean" for name, line in zip(points, lines)}
        field = self._names.label(str(own.against))
        return self._lines([own.arms[name] for name in points], field, panels, titles=titles)

    def _scores(self) -> Page | None:
        own = self._comparison
        rows = {self._names.arm(arm.name): arm.name for arm in self._arms}
        scores = {m: [arm.scores(m, own.per_lane) for arm in self._arms] for m in own.metrics}
        return self._dots(rows, scores, differences=False)

    def _differences(self) -> Page | None:
        own = self._comparison
        pairs = own.pairs[:MOST_ARMS]
        rows = {" minus ".join(map(self._names.arm, pair)): pair[0] for pair in pairs}
        shared = {other for _, other in pairs}
        common = self._names.arm(shared.pop()) if len(shared) == 1 else None
        if common:
            rows = {self._names.arm(arm): arm for arm, _ in pairs}
        gaps = {metric: [paired(own, pair, metric) for pair in pairs] for metric in own.metrics}
        page = self._dots(rows, gaps, differences=True)
        if page is not None and common:
            title = self._style.wrapped(f"each minus {common}", page.get_figwidth())
            page.suptitle(title, fontsize=page.font_size)
        return page

    def _dots(
        self, rows: dict[str, str], columns: dict[str, list[pd.Series]], differences: bool
    ) -> Page | None:
        """`rows` has the arm whose colour each takes, by its text."""
        columns = {metric: own for metric, own in columns.items() if drawing.varies(own)}
        if not columns:
            return None
        style = self._style
        width, height = style.size((3.5 + 2.2 * len(columns), 1 + 0.27 * len(rows)))
        texts = [style.wrapped(text, 0.42 * width) for text in rows]
        lines = len(texts) * max(text.count("\n") + 1 for text in texts)
        with style.page((width, max(height, style.height_of(lines + 3)))) as page:
            panels = page.subplots(1, len(columns), sharey=True, squeeze=False)[0]
            for axes, (metric, own) in zip(panels, columns.items()):
                for y, (arm, scores) in enumerate(zip(rows.values(), own)):
                    _dot_row(axes, y, scores, style.colour(arm))
                if differences:
                    axes.axvline(0, color="black", lw=0.6)
                else:
                    drawing.spread_out(axes.xaxis, own)
                    self._levels(metric, axes.axvline)
                axes.set_xlabel(
                    style.wrapped(self._names.metric(metric), 0.6 * width / len(panels))
                )
            panels[0].set_yticks(range(len(texts)), texts)
            panels[0].set_ylim(len(texts) - 0.5, -0.5)
        return page

    def _occupancy(self) -> Page | None:
        arms = [arm for arm in self._trained if "maps" in next(iter(arm.results.values()))]
        if not arms:
            return None
        columns = min(len(arms), 5)
        rows = -(-len(arms) // columns)
        width, height = self._style.size((1 + 2 * columns, 2.2 * rows))
        with self._style.page((width, max(height, 1.2 * rows))) as page:
            for n, arm in enumerate(arms):
                axes = page.add_subplot(rows, columns, n + 1)
                task = RunFolder(arm.folders[0]).config().task
                maps = next(iter(arm.results.values()))["maps"]
                assert isinstance(task, GridConfig)
                share: Any = np.mean(maps["occupancy"][0], 0)
                draw_grid(axes, task.grid, share, cmap="Blues", vmin=0)
                mark_cell(axes, task.grid, maps["best_cell"])
                axes.set_title(self._style.wrapped(self._names.arm(arm.name), width / columns))
        return page


def _from_zero(axes: Axes) -> None:
    axes.set_xlim(left=0)


def _dot_row(axes: Axes, y: int, scores: pd.Series, shade: Any) -> None:
    if len(scores):
        mean, low, high, *_ = estimate(scores)
        axes.plot(scores, y + np.linspace(0.16, 0.34, len(scores)), ".", color="0.55", ms=3)
        axes.plot([low, high], [y, y], color=shade)
        axes.plot(mean, y, "D", ms=4, color=shade)
