"""A study's report: one self-contained page, with its tables and figures beside it."""

import logging
from base64 import b64encode
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from epl2rl.runs.files import write_text
from epl2rl.schema import InputError
from epl2rl.studies import compare, tables
from epl2rl.studies.drawing import MOST_ARMS, Style
from epl2rl.studies.expand import slug
from epl2rl.studies.figures import CAPTIONS, Artist
from epl2rl.studies.formats import to_csv, to_latex
from epl2rl.studies.gather import Comparison, gather
from epl2rl.studies.plan import TO_THRESHOLD, Figures

log = logging.getLogger("epl2rl")
KINDS = ("png", "pdf")
# Figures of single runs that say something that the study's own do not.
OWN_FIGURES = {
    "trace/gate.png": "how far the reinstatement gate is open at each step of a visit.",
    "trace/retrieval.png": "how often a visit's first read finds an entry, and the right one.",
    "trace/recognition.png": "the step of a visit at which its task is recognised.",
    "trace/cells.png": "the stored cell states, along their first two principal components.",
    "figures/reward-map.png": "the intrinsic reward for entering each cell, through a visit.",
    "figures/stay.png": "how often an action is repeated, by its reward and its transition.",
    "figures/findings.png": "what the learners found.",
}


@dataclass
class Report:
    page: Path
    summary: pd.DataFrame
    differences: pd.DataFrame
    scores: pd.DataFrame  # of every seed
    curves: pd.DataFrame  # every row of every run's metrics
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # as shown, by title
    figures: list[Path] = field(default_factory=list)
    plots: dict[str, Figure] = field(default_factory=dict)  # by name, or with tasks by TASK/NAME
    captions: dict[str, str] = field(default_factory=dict)  # likewise


@dataclass
class Section:
    title: str
    tables: dict[str, pd.DataFrame]
    figures: list[tuple[str, str]] = field(default_factory=list)  # captions, and PNGs in base 64

    def show(self, caption: str, path: Path) -> None:
        self.figures.append((caption, b64encode(path.read_bytes()).decode()))


def report(study: str | Path) -> Report:
    """Write `study`/report from the runs that have finished."""
    out = Path(study, "report")
    manifest, comparisons, missing = gather(Path(study))
    if not comparisons:
        raise InputError(f"no run in {study} has finished yet")
    try:
        out.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    made = Report(
        page=out / "index.html",
        summary=compare.summary(comparisons),
        differences=compare.differences(comparisons),
        scores=compare.samples(comparisons),
        curves=compare.curves(comparisons),
    )
    for name in ("scores", "summary", "differences"):
        write_text(out / f"{name}.csv", to_csv(getattr(made, name)))
    sections = _overviews(comparisons, manifest["mean_over_tasks"], out)
    style = Style(Figures(**manifest["figures"]), _order_of_arms(manifest))
    for comparison in comparisons:
        _warn_of_absent_metrics(comparison, manifest, made.summary)
        sections.append(section := _tables(comparison, made, manifest))
        _draw(comparison, style, made, section)
    made.tables = {title: frame for own in sections for title, frame in own.tables.items()}
    write_text(out / "tables.tex", "\n".join(to_latex(*item) for item in made.tables.items()))
    template = jinja2.Template(
        (Path(__file__).parent / "report.html").read_text("utf-8"), autoescape=True
    )
    results = [r for c in comparisons for arm in c.arms.values() for r in arm.results.values()]
    page = template.render(
        evaluated_on=list(dict.fromkeys(r["evaluated_on"] for r in results if "evaluated_on" in r)),
        study=manifest,
        name=Path(study).resolve().name,
        sections=sections,
        missing=missing,
    )
    write_text(made.page, page)
    return made


def _order_of_arms(manifest: dict[str, Any]) -> dict[str, int]:
    """Of all that are planned, so that colours stay as they are while runs finish."""
    arms = [item for task in manifest["tasks"].values() for item in task["arms"].items()]
    names = [name for name, _ in arms] + [f"{name} / {e}" for name, own in arms for e in own]
    return {name: n for n, name in enumerate(dict.fromkeys(names))}


def _overviews(comparisons: list[Comparison], shared: str | None, out: Path) -> list[Section]:
    sections = []
    if len(comparisons) > 1 and len(normalised := compare.normalised(comparisons)):
        write_text(out / "normalised.csv", to_csv(normalised))
        table = tables.normalised_table(normalised, {c.task: c.names for c in comparisons})
        title = "Repeat visits, from random (0) to optimal (1)"
        sections.append(Section("All tasks", {title: table}))
    if shared and len(table := tables.tasks_table(comparisons, shared)):
        title = f"{comparisons[0].names.metric(shared)} by task"
        sections.append(Section("Mean over tasks", {title: table}))
    return sections


def _warn_of_absent_metrics(c: Comparison, manifest: dict[str, Any], summary: pd.DataFrame) -> None:
    absent = set(c.metrics) - set(summary[summary.task == c.task].metric)
    for metric in absent & set(manifest["tasks"][c.task]["metrics"]) - set(TO_THRESHOLD):
        log.warning("No run has the metric %r; see a result.json for the names.", metric)
    if absent & set(TO_THRESHOLD):
        named = (manifest["threshold"] or {}).get("metric")
        log.warning("threshold.metric is %r, which no run has a learning curve of.", named)


def _tables(c: Comparison, made: Report, manifest: dict[str, Any]) -> Section:
    leading = manifest["tasks"][c.task]["metrics"] or ["return_repeat"]
    task = c.names.label(c.task)
    prefix, unit = f"{task}: " if task else "", "lanes" if c.per_lane else "seeds"
    shown = {
        f"{prefix}mean ± 95% interval over {unit}": tables.means_table(c, made.summary),
        f"{prefix}the grid, ranked by its first score": tables.ranked_table(
            c, made.summary, leading
        ),
        f"{prefix}paired differences, with Holm's p": tables.differences_table(c, made.differences),
    }
    return Section(task, {title: frame for title, frame in shown.items() if len(frame)})


def _draw(c: Comparison, style: Style, made: Report, section: Section) -> None:
    folder = made.page.parent / slug(c.task) if c.task else made.page.parent
    for name, kind in product(CAPTIONS, KINDS):  # none may outlive its data
        (folder / f"{name}.{kind}").unlink(missing_ok=True)
    for name, page, caption in Artist(c, style).figures():
        page.write(path := folder / f"{name}.png", KINDS)
        key = f"{c.task}/{name}" if c.task else name
        made.figures.append(path)
        made.plots[key] = page
        made.captions[key] = caption
        section.show(caption, path)
    for arm in list(c.arms.values())[:MOST_ARMS]:
        for run, (name, caption) in product(arm.folders[:1], OWN_FIGURES.items()):
            path = run / name
            if path.exists() and path.resolve().is_relative_to(run.resolve()):  # no link elsewhere
                section.show(f"{c.names.arm(arm.name)}, {run.name}: {caption}", path)
