"""One arm's search: the trials that Optuna proposes, as jobs, and their scores.

Proposals follow from the scores alone, and a trial's folder from its settings. So a search that is
run again goes through the same trials, and finds those that have been run.
"""

import hashlib
from dataclasses import dataclass, replace
from math import floor, log10
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import TrialState

from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError, unknown
from epl2rl.sources import INCIDENTAL, Table, flat, resolve
from epl2rl.studies.expand import Job
from epl2rl.studies.gather import Arm
from epl2rl.studies.plan import Tune
from epl2rl.tuning.ranges import Space

RECENT = 0.2  # the share of a learning curve so far that stands for its level
AT_RANDOM = 5  # trials, before any is proposed by the scores


@dataclass
class Trial:
    handle: optuna.Trial
    settings: Table
    jobs: list[Job]  # one for each seed
    state: str = "running"  # and then done, pruned, or failed with the cause
    score: float | None = None


class Search:
    def __init__(self, jobs: list[Job], space: Space, tune: Tune, trials: int) -> None:
        """`jobs` are the arm as it stands, on each seed."""
        self.jobs = jobs
        self.task = jobs[0].task
        self.arm = jobs[0].arm
        self.trials: list[Trial] = []
        self._space = space
        self._tune = tune
        self._budget = trials
        self._study = optuna.create_study(
            direction="minimize" if tune.minimise else "maximize",
            sampler=optuna.samplers.TPESampler(
                seed=tune.seeds[0], n_startup_trials=AT_RANDOM, multivariate=False
            ),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        )

    @property
    def can_prune(self) -> bool:
        return bool(self.jobs[0].config.steps) and any(t.state == "done" for t in self.trials)

    @property
    def best(self) -> Trial | None:
        done = [trial for trial in self.trials if trial.state == "done"]
        return self.trials[self._study.best_trial.number] if done else None

    def propose(self) -> list[Trial]:
        """The next few, or none once the budget is spent."""
        first = len(self.trials)
        for n in range(first, min(first + self._tune.at_once, self._budget)):
            handle = self._study.ask(self._space if n else None)
            settings = {field: _tidy(x, self._space[field]) for field, x in handle.params.items()}
            self.trials.append(trial := Trial(handle, settings, jobs=[]))
            try:
                trial.jobs = [self._job(job, settings) for job in self.jobs]
            except InputError as error:
                self.fail(trial, str(error))
        return self.trials[first:]

    def _job(self, job: Job, settings: Table) -> Job:
        config = resolve(job.config, settings)
        fields = flat(config.model_dump(mode="json", exclude={"seed"}))
        defining = sorted(item for item in fields.items() if not item[0].startswith(INCIDENTAL))
        name = hashlib.sha256(repr(defining).encode()).hexdigest()[:12]
        folder = job.folder.parent / name / job.folder.name
        return replace(job, config=config, folder=folder)

    def fail(self, trial: Trial, cause: str) -> None:
        """To the sampler it is as bad as can be, so that its neighbourhood is left alone."""
        trial.state = f"failed: {cause}"
        self._study.tell(trial.handle, state=TrialState.PRUNED)

    def look(self, trial: Trial, share: float) -> None:
        """Its runs have all got this far."""
        level = self._level(trial, share)
        if level is not None:
            trial.handle.report(level, round(1000 * share))
            if trial.handle.number and trial.handle.should_prune():
                trial.state = "pruned"
                self._study.tell(trial.handle, state=TrialState.PRUNED)

    def finish(self, trial: Trial) -> None:
        """A dataset's held-out classes are the ones reported, so there the curve is judged."""
        metric = self._tune.metric
        results = {n: RunFolder(job.folder).result() for n, job in enumerate(trial.jobs)}
        scores = Arm(self.arm, results=results).scores(metric)
        score = float(scores.mean()) if len(scores) else None
        if getattr(trial.jobs[0].config.task, "data", None):
            score = self._level(trial, 1.0)
        if score is None:
            numbers = [key for key, x in results[0].items() if isinstance(x, int | float)]
            raise unknown("tune.metric", metric, numbers)
        if not np.isfinite(score):
            self.fail(trial, f"its {metric} is {score}")
            return
        trial.state = "done"
        trial.score = score
        self._study.tell(trial.handle, score)

    def _level(self, trial: Trial, share: float) -> float | None:
        """Of the metric in training, on the way to this share of the steps."""
        levels = []
        for job in trial.jobs:
            end = np.inf if share == 1 else share * (job.config.steps or 0)
            rows = [row for row in RunFolder(job.folder).metrics() if row["env_steps"] <= end]
            values = [row[self._tune.metric] for row in rows if self._tune.metric in row]
            if not values:
                return None
            levels.append(np.mean(values[int((1 - RECENT) * len(values)) :]))
        return float(np.mean(levels))


def _tidy(value: Any, distribution: BaseDistribution) -> Any:
    """To three digits of the range, or on a log scale of the value if those are finer."""
    if not isinstance(distribution, FloatDistribution):
        return value
    span = distribution.high - distribution.low
    digits = 2 - floor(log10(min(span, value) if distribution.log else span))
    return min(max(round(value, digits), distribution.low), distribution.high)


def has_reached(job: Job) -> bool:
    """Whether the run is as far as the job asks."""
    folder = RunFolder(job.folder)
    if folder.finished or job.until is None:
        return folder.finished
    return folder.steps_saved() >= job.until * (job.config.steps or 0)
