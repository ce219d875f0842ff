"""What a study would run, and roughly how long that would take."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import pandas as pd

from epl2rl.build import build
from epl2rl.studies.expand import Job
from epl2rl.studies.run import Overrides, Source, default_workers, prepare
from epl2rl.studies.worker import is_done
from epl2rl.training.threads import threads


def dry_run(
    source: Source,
    overrides: Overrides = None,
    /,
    *,
    out: Source | None = None,
    workers: int | None = None,
    seeds: Sequence[Any] | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """The study's runs and rough times, from a moment of each arm's training. Writes nothing."""
    _, _, jobs = prepare(source, overrides, out, workers, seeds, trust_code)
    timed: dict[tuple[str, str], float] = {}
    rows, total = [], 0.0
    for job in jobs:
        state = "done" if is_done(job) else "started" if job.folder.exists() else "new"
        key = job.task, job.arm
        if state != "done" and key not in timed and len(timed) < 30:
            timed[key] = _seconds(job)
        seconds = 0.0 if state == "done" else timed.get(key, sum(timed.values()) / len(timed))
        rows.append((job.name, state, f"{seconds:.0f} s"))
        total += seconds
    count = min(workers or default_workers(jobs), len(jobs))
    rows.append((f"{len(jobs)} runs on {count} workers", "", f"{total / count / 60:.1f} min"))
    return pd.DataFrame(rows, columns=["run", "state", "about"])


def _seconds(job: Job) -> float:
    """Episodes count as lasting to their time limit, or for 100 steps if they have none."""
    config = job.config
    with threads(config):
        system = build(config)
        laps = []
        for _ in range(8):  # the first ones load kernels
            started = perf_counter()
            system.update(system.collect(), 0.0)
            laps.append(perf_counter() - started)
        system.stream.task.close()
    spec = system.stream.spec
    per_step = sum(sorted(laps)[2:6]) / 4 / system.rollout_steps / config.lanes
    visit = spec.steps or spec.episodes * (spec.episode_steps or 100)
    epoch = visit * system.stream.recurrence.visits
    evaluation = epoch * config.eval.lanes * config.eval.epochs / 2
    trained = (
        config.lanes * epoch * config.epochs if config.epochs else (config.steps or 0) + evaluation
    )
    return 2 + per_step * (trained + evaluation * len(job.evaluations))
