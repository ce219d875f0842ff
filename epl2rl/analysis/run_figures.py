"""The figures that a finished run draws of itself."""

from pathlib import Path
from typing import Any

import numpy as np

from epl2rl.analysis.canvas import draw_grid, draw_references, figure, label, mark_cell
from epl2rl.config import Config
from epl2rl.tasks.layout import Layout
from epl2rl.tasks.world import GridConfig

VISITS = ("first visits", "repeat visits")
DIAGNOSTICS = {
    "entropy": "policy entropy",
    "value_loss": "value loss",
    "explained_variance": "explained variance",
    "gradient_norm": "gradient norm",
    "kl": "KL of an update",
    "clip_fraction": "share of ratios clipped",
    "action_deviation": "action deviation",
    "hit_rate": "share of reads that hit",
    "gate": "reinstatement gate",
    "saturated": "share of cell units saturated",
    "intrinsic_size": "size of the intrinsic reward",
}
SHARES = ("explained_variance", "hit_rate", "gate", "saturated")


def headline(result: dict[str, Any]) -> str:
    return "regret" if "regret_by_exposure" in result else "return"


def draw(config: Config, result: dict[str, Any], rows: list[dict[str, Any]], folder: Path) -> None:
    name = headline(result)
    with figure(folder / "exposure.png") as ((axes,),):
        axes.plot(result[f"{name}_by_exposure"], marker="o", label="agent")
        references = result["references"].items()
        draw_references(axes, {policy: own[f"{name}_by_exposure"] for policy, own in references})
        label(axes, "exposure", f"{name} per visit, on {config.evaluated_on}")
    if "return_by_episode_first" in result:
        _episodes(result, folder / "episodes.png")
    if config.steps:
        _learning(rows, folder / "learning.png")
        _diagnostics(rows, folder / "diagnostics.png")
    if "stay" in result:
        _stay(result["stay"], folder / "stay.png")
    if isinstance(task := config.for_evaluation().task, GridConfig) and "maps" in result:
        _maps(task.grid, result["maps"], "occupancy", folder / "occupancy.png")
        if np.any(result["maps"]["bonus"]):
            _maps(task.grid, result["maps"], "bonus", folder / "reward-map.png")


def _learning(rows: list[dict[str, Any]], path: Path) -> None:
    with figure(path) as ((axes,),):
        for key, name in zip(("return_first", "return_repeat"), VISITS):
            if points := [(row["env_steps"] / 1e6, row[key]) for row in rows if key in row]:
                axes.plot(*zip(*points), marker="." if len(points) < 5 else None, label=name)
        label(axes, "environment steps (millions)", "return per visit, training tasks")


def _diagnostics(rows: list[dict[str, Any]], path: Path) -> None:
    """A panel for each diagnostic that this run has, unless it stayed at one value."""
    values = {key: [row[key] for row in rows if key in row] for key in DIAGNOSTICS}
    shown = [key for key, own in values.items() if len(own) == 1 or len(set(own)) > 1]
    if not shown:
        return
    columns = min(len(shown), 4)
    lines = -(-len(shown) // columns)
    with figure(path, lines, columns, (2.6 * columns, 0.3 + 2 * lines)) as panels:
        for axes in panels.flat[len(shown) :]:
            axes.remove()
        for axes, key in zip(panels.flat, shown):
            points = [(row["env_steps"] / 1e6, row[key]) for row in rows if key in row]
            axes.plot(*zip(*points), marker="." if len(points) < 5 else None)
            axes.set_title(DIAGNOSTICS[key])
            if key in SHARES:
                axes.set_ylim(-0.03, 1.03)
        panels[0, 0].figure.supxlabel("environment steps (millions)", fontsize="medium")


def _episodes(result: dict[str, Any], path: Path) -> None:
    with figure(path, 1, 2, (8, 3.2)) as (panels,):
        for axes, measure in zip(panels, ("return", "actions")):
            for kind, name in zip(("first", "repeat"), VISITS):
                if curve := result.get(f"{measure}_by_episode_{kind}"):
                    axes.plot(range(1, len(curve) + 1), curve, label=name)
            label(axes, "episode", f"{measure} per episode", legend=measure == "actions")


def _stay(stay: dict[str, list[float]], path: Path) -> None:
    titles = "the last trial, when uncued", "the last trial, when cued", "the cued trial"
    with figure(path, 1, 3, (8, 2.8)) as (panels,):
        for axes, chances, title in zip(panels, stay.values(), titles):
            axes.bar([-0.2, 0.8], chances[::2], 0.4, label="common")
            axes.bar([0.2, 1.2], chances[1::2], 0.4, label="rare")
            axes.set_xticks([0, 1], ["rewarded", "unrewarded"])
            axes.set(ylim=(0, 1), title=title)
        panels[0].set_ylabel("chance of repeating its action")
        panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))


def _maps(layout: Layout, maps: dict[str, Any], kind: str, path: Path) -> None:
    seen = np.array(maps["occupancy"]) > 0
    values = np.where(seen, maps[kind], np.nan)[: 1 + seen[1].any()]
    if not seen.any():
        return
    top = np.nanmax(np.abs(values))
    style = {"cmap": "RdBu", "vmin": -top} if kind == "bonus" else {"cmap": "Blues", "vmin": 0}
    with figure(path, len(values), values.shape[1], (8, 0.5 + 1.8 * len(values))) as panels:
        for (row, stage), axes in np.ndenumerate(panels):
            image = draw_grid(axes, layout, values[row, stage], vmax=top, **style)
            mark_cell(axes, layout, maps["best_cell"])
            axes.set_facecolor("0.75")  # never entered
            axes.set(
                title=f"quarter {stage + 1} of a visit" * (not row),
                ylabel=VISITS[row] * (not stage),
            )
        what = "mean intrinsic reward on entering" if kind == "bonus" else "share of steps"
        when = "in visits where the starred cell pays best at the start"
        image.figure.suptitle(f"{what}, {when} (grey: never entered)")
        image.figure.colorbar(image, ax=panels, shrink=0.8)
