"""`tune`: rounds of trials for all arms at once, through a study's launchers."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import optuna
import pandas as pd
import tomli_w

from epl2rl.runs.files import check_ours, claimed, write_text
from epl2rl.studies.expand import Job
from epl2rl.studies.formats import to_csv
from epl2rl.studies.plan import Tune, read_study
from epl2rl.studies.run import (
    Launcher,
    Overrides,
    Source,
    check_launch,
    check_workers,
    launch,
    sigterm_as_interrupt,
)
from epl2rl.tuning.search import Search, Trial, has_reached
from epl2rl.tuning.setup import searches, tuned_study

log = logging.getLogger("epl2rl")
TRIALS, STUDY = "trials.csv", "tuned.toml"
Launch = Callable[[list[Job]], Generator[tuple[Job, str | None], None, None]]


@dataclass
class Tuning:
    study: Path  # ready to run
    trials: pd.DataFrame
    best: pd.DataFrame  # a row for each arm
    failures: dict[str, str]  # the cause, for each arm with no trial that finished


def tune(
    source: Source,
    overrides: Overrides = None,
    /,
    *,
    out: Source | None = None,
    workers: int | None = None,
    trust_code: bool = False,
    launcher: Launcher = "local",
) -> Tuning:
    """Search the ranges of a study's `[tune]` table, or go on with the search that is in `out`."""
    check_workers(workers)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    plan, path = read_study(source)
    folder = Path(out or Path("runs", f"{path.stem}-tuning"))
    check_ours(folder, TRIALS)
    found = searches(plan, path, folder, overrides or {}, trust_code, here=launcher == "local")
    assert plan.tune
    check_launch([job for search in found for job in search.jobs], plan, launcher, workers)
    start = partial(launch, plan=plan, folder=folder, launcher=launcher, workers=workers)
    with claimed(folder, TRIALS), sigterm_as_interrupt():
        (folder / TRIALS).touch()
        log.info("%s: %d trials for each of %d arms", folder, plan.tune.trials, len(found))
        teachers = {str(job.folder.resolve()): own for own in found for job in own.jobs}
        taught = [own for own in found if own.jobs[0].config.reward_source in teachers]
        for wave in ([own for own in found if own not in taught], taught):
            wave = [own for own in wave if _has_its_reward(own, teachers)]
            while _round(wave, plan.tune, start):
                write_text(folder / TRIALS, to_csv(_trials(found)))
        write_text(folder / STUDY, tomli_w.dumps(tuned_study(path, found, overrides or {})))
    failures = {
        f"{own.task} {own.arm}".strip(): own.trials[0].state if own.trials else "it has no reward"
        for own in found
        if not own.best
    }
    return Tuning(folder / STUDY, _trials(found), _best(found), failures)


def _has_its_reward(search: Search, teachers: dict[str, Search]) -> bool:
    """An arm that loads another's reward is pointed at that arm's best trial."""
    teacher = teachers.get(str(search.jobs[0].config.reward_source))
    if teacher and teacher.best:
        for n, (job, trained) in enumerate(zip(search.jobs, teacher.best.jobs)):
            config = job.config.with_reward_from(str(trained.folder.resolve()))
            search.jobs[n] = replace(job, config=config)
    return not teacher or bool(teacher.best)


def _round(wave: list[Search], tune: Tune, start: Launch) -> bool:
    """Returns whether any arm had trials left."""
    proposed = [(search, trial) for search in wave for trial in search.propose()]
    for share in (*sorted(set(tune.prune_at)), None):
        running = [(search, trial) for search, trial in proposed if trial.state == "running"]
        asked = {
            job.folder: replace(job, until=share if search.can_prune else None)
            for search, trial in running
            for job in trial.jobs
        }
        causes = {}
        if todo := [job for job in asked.values() if not has_reached(job)]:
            log.info("Training %d runs to %.0f%% of their steps", len(todo), 100 * (share or 1))
            with closing(start(todo)) as endings:
                causes = {job.folder: cause for job, cause in endings if cause}
        for search, trial in running:
            if failed := [causes[job.folder] for job in trial.jobs if job.folder in causes]:
                search.fail(trial, failed[0])
            elif share is None:
                search.finish(trial)
            else:
                search.look(trial, share)
    for search, trial in proposed:
        name = f"{search.task} {search.arm}".strip()
        outcome = trial.state if trial.score is None else f"{tune.metric} {trial.score:.4g}"
        log.info("%s, trial %d: %s (%s)", name, trial.handle.number, outcome, _described(trial))
    return bool(proposed)


def _described(trial: Trial) -> str:
    return ", ".join(f"{field}={x}" for field, x in trial.settings.items()) or "as it stands"


def _trials(found: list[Search]) -> pd.DataFrame:
    rows = [
        {"task": own.task, "arm": own.arm, "trial": n, "state": trial.state, "score": trial.score}
        | trial.settings
        | {"folder": str(trial.jobs[0].folder.parent) if trial.jobs else ""}
        for own in found
        for n, trial in enumerate(own.trials)
    ]
    return pd.DataFrame(rows).convert_dtypes()


def _best(found: list[Search]) -> pd.DataFrame:
    rows = [
        (own.task, own.arm, own.trials[0].score, best.score, _described(best))
        for own in found
        if (best := own.best)
    ]
    return pd.DataFrame(rows, columns=["task", "arm", "untuned", "tuned", "settings"])
