"""A study's figures. Bands and bars are 95% intervals; faint lines and dots are single seeds."""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from epl2rl.analysis.canvas import colour, draw_grid, draw_references, figure, label, mark_cell
from epl2rl.analysis.run_figures import headline
from epl2rl.maths.statistics import estimate
from epl2rl.runs.folder import RunFolder
from epl2rl.studies.compare import paired
from epl2rl.studies.gather import Arm, Comparison, references_of
from epl2rl.tasks.world import GridConfig

MOST_ARMS = 20  # in one figure; the tables have them all
NAMES = "exposure lesions learning episodes replays scores differences occupancy"
WIDE = (8, 3.8)


def draw(comparison: Comparison, folder: Path) -> list[Path]:
    arms, example, paths = list(comparison.arms.values()), comparison.example, []
    trained = [arm for arm in arms if not arm.intact][:MOST_ARMS]

    for name, kind in product(NAMES.split(), ("png", "pdf")):  # none may outlive its data
        (folder / f"{name}.{kind}").unlink(missing_ok=True)

    def new(name: str) -> Path:
        paths.append(folder / f"{name}.png")
        return paths[-1]

    if any(len(r["return_by_exposure"]) > 1 for arm in trained for r in arm.results.values()):
        _by_exposure(trained, new("exposure"))
    if lesioned := {arm.intact for arm in arms if arm.intact}:
        shown = [arm for arm in arms if arm.intact or arm.name in lesioned][:MOST_ARMS]
        _by_exposure(shown, new("lesions"))
    if not comparison.per_lane and any(
        len(rows) > 1 for a in trained for rows in a.curves.values()
    ):
        _learning(trained, new("learning"))
    if "return_by_episode_first" in example:
        _curves(trained, ["return_by_episode_first", "actions_by_episode_first"], new("episodes"))
    if "replays_by_episode" in example:
        _curves(trained, ["replays_by_episode"], new("replays"))
    metrics = [
        m for m in comparison.metrics if any(len(a.scores(m, comparison.per_lane)) for a in arms)
    ]
    if metrics:
        _dots(
            {m: {a.name: a.scores(m, comparison.per_lane) for a in arms} for m in metrics},
            new("scores"),
        )
    if metrics and comparison.pairs:
        gaps = {
            m: {" - ".join(p): paired(comparison, p, m) for p in comparison.pairs} for m in metrics
        }
        _dots(gaps, new("differences"), zero=True)
    if "maps" in example:
        _occupancy(
            [arm for arm in trained if "maps" in next(iter(arm.results.values()))], new("occupancy")
        )
    return paths


def _band(axes: Axes, n: int, name: str, curves: Sequence[pd.Series]) -> None:
    table = pd.concat(curves, axis=1).sort_index().dropna() if curves else pd.DataFrame()
    if not len(table):
        return
    mean, low, high = np.array([estimate(row)[:3] for row in table.to_numpy()]).T
    axes.plot(table, color=colour(n), alpha=0.25, lw=0.6)
    axes.plot(table.index, mean, color=colour(n), label=name, marker="." * (len(mean) < 12))
    axes.fill_between(table.index, low, high, color=colour(n), alpha=0.12, lw=0)


def _by_exposure(arms: list[Arm], path: Path) -> None:
    """A reference that is not every arm's takes the colour of the first arm that it is for."""
    names = {headline(result) for arm in arms for result in arm.results.values()}
    name = names.pop() if len(names) == 1 else "return"

    def curves(arm: Arm) -> list[pd.Series]:
        return [pd.Series(r[f"{name}_by_exposure"], dtype=float) for r in arm.results.values()]

    with figure(path, size=WIDE, pdf=True) as ((axes,),):
        for n, arm in enumerate(arms):
            _band(axes, n, arm.name, curves(arm))
        references = references_of(arms)
        leaders = [[arm.name for arm in arms].index(group[0].name) for _, group in references]
        for leader in dict.fromkeys(leaders):
            means = {
                reference.name: pd.concat(curves(reference), axis=1).mean(axis=1)
                for (reference, _), own in zip(references, leaders)
                if own == leader
            }
            draw_references(axes, means, colour(leader) if len(set(leaders)) > 1 else "0.4")
        label(axes, "exposure", f"{name} per visit")


def _learning(arms: list[Arm], path: Path) -> None:
    with figure(path, 1, 2, (10, 3.8), pdf=True) as (panels,):
        for axes, visits in zip(panels, ("first", "repeat")):
            for n, arm in enumerate(arms):
                key = f"return_{visits}"
                logged = [rows for rows in arm.curves.values() if key in rows]
                curves = [rows.set_index(rows.env_steps / 1e6)[key] for rows in logged]
                _band(axes, n, arm.name, curves)
            label(axes, "environment steps (millions)", f"return on {visits} visits", legend=False)
        drawn = [axes for axes in panels if axes.lines]
        for axes in set(panels) - set(drawn):
            axes.remove()
        for axes in drawn[-1:]:
            label(axes, axes.get_xlabel(), axes.get_ylabel())


def _spread_out(axis: Axis, series: Iterable[Any]) -> None:
    """Go logarithmic for positive numbers that span so much that most are squeezed together."""
    values = np.concatenate([[], *series])
    if len(values) and 0 < 25 * values.min() < values.max():
        axis.axes.set(**{"xscale" if isinstance(axis, XAxis) else "yscale": "log"})
        axis.set_major_formatter("{x:,g}")


def _curves(arms: list[Arm], keys: list[str], path: Path) -> None:
    with figure(path, 1, len(keys), (4 + 3 * len(keys), 3.8), pdf=True) as (panels,):
        for axes, key in zip(panels, keys):
            for n, arm in enumerate(arms):
                curves = [r[key] for r in arm.results.values() if key in r]
                _band(axes, n, arm.name, [pd.Series(c, range(1, len(c) + 1)) for c in curves])
            title = key.replace("_by_episode", " per episode").replace("_first", ", first visits")
            if not key.startswith("return"):
                _spread_out(axes.yaxis, [line.get_ydata() for line in axes.lines])
            label(axes, "episode", title, legend=key == keys[-1])


def _dots(columns: dict[str, dict[str, pd.Series]], path: Path, zero: bool = False) -> None:
    names = list(next(iter(columns.values())))[: 2 * MOST_ARMS]
    size = (3 + 2.4 * len(columns), 1 + 0.27 * len(names))
    with figure(path, 1, len(columns), size, pdf=True) as (panels,):
        for axes, (metric, rows) in zip(panels, columns.items()):
            for y, name in enumerate(names):
                if len(scores := rows[name]):
                    mean, low, high, *_ = estimate(scores)
                    axes.plot(
                        scores, y + np.linspace(-0.2, 0.2, len(scores)), ".", color="0.6", ms=4
                    )
                    axes.plot([low, high], [y, y], color=colour(0))
                    axes.plot(mean, y, "D", ms=4, color=colour(0))
            if zero:
                axes.axvline(0, color="black", lw=0.6)
            axes.locator_params("x", nbins=5)
            if not zero:
                _spread_out(axes.xaxis, rows.values())
            axes.set_yticks(range(len(names)), [name[:60] * (axes is panels[0]) for name in names])
            axes.set(xlabel=metric, ylim=(len(names) - 0.5, -0.5))


def _occupancy(arms: list[Arm], path: Path) -> None:
    columns = min(len(arms), 5)
    rows = -(-len(arms) // columns)
    with figure(path, rows, columns, (1 + 2 * columns, 0.4 + 2.1 * rows), pdf=True) as panels:
        for axes in panels.flat[len(arms) :]:
            axes.remove()
        for axes, arm in zip(panels.flat, arms):
            task = RunFolder(arm.folders[0]).config().task
            maps = next(iter(arm.results.values()))["maps"]
            assert isinstance(task, GridConfig)
            share: Any = np.mean(maps["occupancy"][0], 0)
            draw_grid(axes, task.grid, share, cmap="Blues", vmin=0)
            mark_cell(axes, task.grid, maps["best_cell"])
            axes.set_title(arm.name[:28])
        panels[0, 0].figure.suptitle(
            "where agents went on first visits (the starred cell pays best)"
        )
