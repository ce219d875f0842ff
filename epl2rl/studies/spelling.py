"""The names in a study's `labels`, `lines` and `tune.metric`, checked before anything runs."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from epl2rl.config import Config
from epl2rl.schema import InputError, unknown
from epl2rl.studies.names import VISITS
from epl2rl.studies.plan import TO_THRESHOLD, Study

ALWAYS_DRAWN = ("return", "regret", "return_first", "return_repeat")
BY_EPISODE = ("return_by_episode_first", "actions_by_episode_first", "replays_by_episode")
REFERENCES = ("random", "optimal")


def check_lines(study: Study) -> None:
    settings = (study, *study.tasks.values())
    drawn = [*ALWAYS_DRAWN, *BY_EPISODE, *_metrics(study)]
    for name, levels in (item for setting in settings for item in setting.lines.items()):
        for metric in levels.keys() - set(drawn):
            raise unknown(f"metric for the line {name!r}:", metric, dict.fromkeys(drawn))


def check_labels(study: Study, names: Collection[str]) -> None:
    """`names` are those of its arms, evaluations and fields."""
    metrics = [*ALWAYS_DRAWN, *_metrics(study)]
    measures = [_measure(metric) for metric in metrics]
    known = {*names, *study.tasks, *metrics, *measures, *REFERENCES, "exposure"}
    for name in study.labels:
        _refuse_a_near_miss("name in labels", name, known | _usual_metrics(()))


def check_tuned_metric(metric: str, config: Config) -> None:
    task: Any = config.task
    _refuse_a_near_miss(
        "tune.metric", metric.partition("@")[0], _usual_metrics(getattr(task, "measures", ()))
    )
    if _measure(metric) == "regret" and task.kind == "gym" and task.optimum is None:
        raise InputError('tune.metric: regret needs task.optimum; set that, or tune on "return"')


def _refuse_a_near_miss(what: str, name: str, known: set[str]) -> None:
    """Any other name may be a measure or a reference policy of a user's own task."""
    if name not in known and get_close_matches(name, known, cutoff=0.8):
        raise unknown(what, name, sorted(known))


def _metrics(study: Study) -> list[str]:
    asked = [metric for setting in (study, *study.tasks.values()) for metric in setting.metrics]
    asked += [study.mean_over_tasks] if study.mean_over_tasks else []
    return [*asked, *TO_THRESHOLD] if study.threshold else asked


def _usual_metrics(own: Collection[str]) -> set[str]:
    measures = ("return", "regret", "success", *own)
    return {measure + ending for measure in measures for ending in ("", *VISITS)}


def _measure(metric: str) -> str:
    return metric.partition("@")[0].removesuffix("_first").removesuffix("_repeat")
