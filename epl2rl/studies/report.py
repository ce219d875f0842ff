"""A study's report: one self-contained page, with its tables and figures beside it."""

import logging
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from epl2rl.runs.files import write_text
from epl2rl.schema import InputError
from epl2rl.studies import compare, figures, tables
from epl2rl.studies.expand import slug
from epl2rl.studies.gather import TO_THRESHOLD, Comparison, gather

log = logging.getLogger("epl2rl")
# Figures of single runs that say something that the study's own do not.
OWN_FIGURES = ("trace/*.png", "figures/reward-map.png", "figures/stay.png", "figures/findings.png")


@dataclass
class Report:
    page: Path
    summary: pd.DataFrame
    differences: pd.DataFrame
    tables: dict[str, pd.DataFrame]  # as shown, by title
    figures: list[Path]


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
    summary, differences = compare.summary(comparisons), compare.differences(comparisons)
    frames = {
        "scores": compare.samples(comparisons),
        "summary": summary,
        "differences": differences,
    }
    sections, drawn = list[dict[str, Any]](), []
    if len(comparisons) > 1 and len(normalised := compare.normalised(comparisons)):
        frames["normalised"] = normalised
        overview = {
            "Repeat visits, from random (0) to optimal (1)": tables.normalised_table(normalised)
        }
        sections.append({"title": "All tasks", "tables": overview, "figures": []})
    if shared := manifest["mean_over_tasks"]:
        overview = {f"{shared} by task": tables.tasks_table(comparisons, shared)}
        sections.append({"title": "Mean over tasks", "tables": overview, "figures": []})
    for c in comparisons:
        absent = set(c.metrics) - set(summary[summary.task == c.task].metric)
        for metric in absent & set(manifest["tasks"][c.task]["metrics"]) - set(TO_THRESHOLD):
            log.warning("No run has the metric %r; see a result.json for the names.", metric)
        if absent & set(TO_THRESHOLD):
            named = (manifest["threshold"] or {}).get("metric")
            log.warning("threshold.metric is %r, which no run has a learning curve of.", named)
        prefix, unit = f"{c.task}: " if c.task else "", "lanes" if c.per_lane else "seeds"
        shown = {
            f"{prefix}mean ± 95% interval over {unit}": tables.means_table(c, summary),
            f"{prefix}paired differences, with Holm's p": tables.differences_table(
                c.task, differences
            ),
        }
        own = figures.draw(c, out / slug(c.task) if c.task else out)
        drawn += own
        pictures = [(path.stem, path) for path in own] + _single_runs(c)
        encoded = [(caption, b64encode(path.read_bytes()).decode()) for caption, path in pictures]
        shown = {title: frame for title, frame in shown.items() if len(frame)}
        sections.append({"title": c.task, "tables": shown, "figures": encoded})
    titled = {title: frame for section in sections for title, frame in section["tables"].items()}
    for name, frame in frames.items():
        write_text(out / f"{name}.csv", tables.to_csv(frame))
    write_text(out / "tables.tex", "\n".join(tables.to_latex(*item) for item in titled.items()))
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
    write_text(out / "index.html", page)
    return Report(out / "index.html", summary, differences, titled, drawn)


def _single_runs(comparison: Comparison) -> list[tuple[str, Path]]:
    return [
        (f"{arm.name}, {folder.name}: {path.stem}", path)
        for arm in list(comparison.arms.values())[: figures.MOST_ARMS]
        for folder in arm.folders[:1]
        for pattern in OWN_FIGURES
        for path in sorted(folder.glob(pattern))
        if path.resolve().is_relative_to(folder.resolve())  # a link must not pull in other files
    ]
