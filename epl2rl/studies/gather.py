"""A study's folder, read back as scores. Only JSON is read, so nothing in it is executed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epl2rl.migrations import upgrade_manifest
from epl2rl.runs.files import is_whole_json, read_json
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError, RunError
from epl2rl.sources import flat
from epl2rl.studies.expand import Job, run_folder
from epl2rl.studies.names import Names
from epl2rl.studies.plan import TO_THRESHOLD, Study
from epl2rl.studies.worker import evaluation_file

MANIFEST = "study.json"
Result = dict[str, Any]


def manifest(study: Study, jobs: Sequence[Job]) -> dict[str, Any]:
    """What a report needs to know of a study, so that it can do without the study's file."""
    tasks: dict[str, Any] = {}
    for job in jobs:
        metrics = study.tasks[job.task].metrics if job.task in study.tasks else []
        entry = tasks.setdefault(job.task, {"metrics": metrics or study.metrics, "arms": {}})
        own = study.tasks.get(job.task, study)
        entry["published"] = own.published
        entry["lines"] = study.lines | own.lines
        entry.setdefault("places", {})[job.arm] = job.named, job.point
        entry["arms"][job.arm] = list(job.evaluations)
        entry.setdefault("along", {}).update(_along(job, study.against) if study.against else {})
    shown = {"question", "seeds", "baseline", "contrasts", "threshold", "mean_over_tasks"}
    shown |= {"labels", "figures", "against"}
    return study.model_dump(mode="json", include=shown) | {"tasks": tasks, "failures": {}}


def _along(job: Job, field: str) -> dict[str, tuple[str, Any]]:
    """The line that an arm and its evaluations lie on, and the field's value for each.

    An arm that is evaluated at other values is a line of its own. Other arms share one if they
    have one name and differ in no other field of the grid.
    """
    moved = {f"{job.arm} / {name}": flat(own).get(field) for name, own in job.evaluations.items()}
    if places := {name: (job.arm, x) for name, x in moved.items() if x is not None}:
        return places
    others = [f"{key}={x}" for key, x in job.point.items() if key != field]
    line = " ".join(filter(None, [job.named, *others]))
    return {job.arm: (line, flat(job.config.model_dump()).get(field))}


@dataclass
class Arm:
    name: str
    intact: str | None = None  # for a lesion or another evaluation, the arm that it is of
    results: dict[int, Result] = field(default_factory=dict)  # by seed
    curves: dict[int, pd.DataFrame] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)

    @property
    def references(self) -> dict[int, dict[str, Result]]:
        """By seed and policy."""
        return {seed: r["references"] for seed, r in self.results.items() if r.get("references")}

    def scores(self, metric: str, per_lane: bool = False) -> pd.Series:
        """One score per seed, or per seed and lane. "regret@2" is the regret at exposure 2."""
        name, _, exposure = metric.partition("@")
        values: dict[Any, float] = {}
        for seed, result in self.results.items():
            curve = result.get(f"{name}_by_exposure", [])
            if per_lane:
                values |= {(seed, n): x for n, x in enumerate(result["per_lane"].get(metric, []))}
            elif exposure.isdigit() and int(exposure) < len(curve):
                values[seed] = curve[int(exposure)]
            elif isinstance(result.get(metric), int | float):
                values[seed] = result[metric]
        return pd.Series(values, dtype=float)


@dataclass
class Comparison:
    """The arms on one task."""

    task: str
    arms: dict[str, Arm]
    metrics: list[str]
    pairs: list[tuple[str, str]]
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    lines: dict[str, dict[str, float]] = field(default_factory=dict)
    names: Names = field(default_factory=Names)
    against: str | None = None
    along: dict[str, tuple[str, float]] = field(default_factory=dict)  # each arm's line and place

    @property
    def per_lane(self) -> bool:
        """Lanes are the unit only if in every run they are independent learners."""
        return all("per_lane" in r for arm in self.arms.values() for r in arm.results.values())

    @property
    def example(self) -> Result:
        return next(iter(next(iter(self.arms.values())).results.values()))


def references_of(arms: Sequence[Arm], names: Names) -> list[tuple[Arm, list[Arm]]]:
    """Each reference policy as an arm, once for every group of arms that met the same tasks.

    Its name is the one to show. Where there are several groups, that says which one it is for.
    """
    groups: list[list[Arm]] = []
    for arm in arms:
        if arm.references:
            group = next((own for own in groups if _same_references(own[0], arm)), None)
            if group is None:
                groups.append([arm])
            else:
                group.append(arm)
    found = []
    for group in groups:
        by_seed = {seed: own for arm in group for seed, own in arm.references.items()}
        suffix = (
            f" for {_briefly([names.arm(arm.name) for arm in group])}" if len(groups) > 1 else ""
        )
        for policy in next(iter(by_seed.values())):
            results = {seed: own[policy] for seed, own in by_seed.items()}
            found.append((Arm(names.label(policy) + suffix, results=results), group))
    return found


def _briefly(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} others"


def _same_references(one: Arm, other: Arm) -> bool:
    seeds = one.references.keys() & other.references.keys()
    return bool(seeds) and all(one.references[seed] == other.references[seed] for seed in seeds)


def gather(folder: Path) -> tuple[dict[str, Any], list[Comparison], list[str]]:
    """The manifest, what has finished, and a line for each run that has not."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a study's folder: it has no {MANIFEST}")
    study, comparisons, missing = upgrade_manifest(read_json(folder / MANIFEST)), [], []
    for task, entry in study["tasks"].items():
        arms: dict[str, Arm] = {}
        for name, lesions in entry["arms"].items():
            for seed in study["seeds"]:
                run = RunFolder(run_folder(folder, task, name, seed))
                title = " ".join(filter(None, (task, name, f"seed {seed}")))
                if run.finished:
                    faults = _add(arms, name, seed, run, lesions, study["threshold"])
                elif run.result_file.exists():
                    faults = ["its result.json is damaged; run the study again"]
                else:
                    faults = [study["failures"].get(title, "unfinished")]
                missing += [f"{title}: {fault}" for fault in faults]
        baseline = study["baseline"] or next(iter(entry["arms"]))
        pairs = [(name, arm.intact or baseline) for name, arm in arms.items()]
        pairs += [tuple(pair) for pair in study["contrasts"]]
        pairs = [(a, b) for a, b in dict.fromkeys(pairs) if a != b and a in arms and b in arms]
        if arms:
            metrics = entry["metrics"] or ["return_first", "return_repeat"]
            if study["threshold"] and not set(metrics) & set(TO_THRESHOLD):
                metrics = [*metrics, *TO_THRESHOLD]
            comparison = Comparison(
                task=task,
                arms=arms,
                metrics=metrics,
                pairs=pairs,
                published=entry["published"],
                lines=entry["lines"],
                names=Names(study["labels"], entry["places"]),
                against=study["against"],
                along=entry["along"],
            )
            comparisons.append(comparison)
    return study, comparisons, missing


def _add(
    arms: dict[str, Arm], name: str, seed: int, run: RunFolder, lesions: list[str], threshold: Any
) -> list[str]:
    """Add a finished run to its arms. Returns a line for each part of it that cannot be read."""
    arm, faults = arms.setdefault(name, Arm(name)), []
    arm.results[seed] = run.result()
    arm.folders.append(run.path)
    try:
        arm.curves[seed] = rows = pd.DataFrame(run.metrics())
        if threshold and threshold["metric"] in rows:
            arm.results[seed] |= time_to_reach(rows, **threshold)
    except RunError:
        faults.append("its learning curve, as metrics.jsonl is damaged")
    for lesion in lesions:
        if is_whole_json(path := evaluation_file(run.path, lesion)):
            title = f"{name} / {lesion}"
            arms.setdefault(title, Arm(title, intact=name)).results[seed] = read_json(path)
        else:
            faults.append(f"{lesion} is unfinished or damaged; run the study again")
    return faults


def time_to_reach(
    rows: pd.DataFrame, metric: str, value: float, falling: bool = False
) -> dict[str, float]:
    """Interpolated between rows. A run that never gets there counts with its whole length."""
    sign = -1 if falling else 1
    rows, level = rows.assign(**{metric: sign * rows[metric]}).dropna(subset=metric), sign * value
    above = np.flatnonzero(rows[metric] >= level)
    around = rows.iloc[max(0, above[0] - 1) : above[0] + 1] if len(above) else rows.tail(1)
    costs = (
        float(np.interp(level, around[metric], around[x])) for x in ("env_steps", "train_seconds")
    )
    return dict(zip(TO_THRESHOLD, (*costs, float(len(above) > 0))))
