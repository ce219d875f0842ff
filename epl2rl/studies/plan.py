"""A study's file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, model_validator

from epl2rl.presets import STUDIES, locate
from epl2rl.schema import InputError, Section, validate
from epl2rl.sources import Table, flat, read_toml

TO_THRESHOLD = ("steps_to_threshold", "seconds_to_threshold", "reached_threshold")
COSTS = ("regret", "wasted", "actions", "trials_to_best", "td_error", "steps_to", "seconds_to")


def is_cost(metric: str) -> bool:
    """Whether less of it is better."""
    return metric.startswith((*COSTS, "train_seconds", "microseconds"))


class Threshold(Section):
    metric: str
    """A column of metrics.jsonl."""
    value: float
    """The study reports the steps and seconds that each run takes to reach this."""
    falling: bool = False
    """Whether the metric comes down to the value, as regret does."""

    @model_validator(mode="before")
    @classmethod
    def _costs_fall(cls, given: Any) -> Any:
        falls = isinstance(given, dict) and is_cost(str(given.get("metric")))
        return {"falling": True} | given if falls else given


class Figures(Section):
    size: tuple[float, float] | None = None
    """Width and height of each figure. It grows taller only if its rows or legend would not fit."""
    font_size: float = Field(9, ge=4, le=40)
    """In points."""

    @model_validator(mode="after")
    def _in_inches(self) -> "Figures":
        if self.size and not all(1.5 <= side <= 40 for side in self.size):
            raise InputError("size is in inches, each from 1.5 to 40")
        return self


class Tune(Section):
    """How `epl2rl tune` chooses each arm's settings."""

    ranges: Table = Field(default_factory=dict)
    """By field: a list of choices, or a table of low, high and perhaps log."""
    arms: dict[str, Table] = Field(default_factory=dict)
    """More ranges, by arm."""
    leave: list[str] = Field(default_factory=list)
    """Arms that stay as they are."""
    metric: str = "return"
    """A key of result.json."""
    minimise: bool = False
    """Whether less is better, as it is by default for costs such as regret."""
    trials: int = Field(16, ge=1, le=10_000)
    """For each arm on each task. The first is the arm as it stands."""
    at_once: int = Field(4, ge=1)
    """An arm's trials that are proposed together."""
    prune_at: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.5,)
    """Shares of a run at which a trial that is behind the median is stopped."""
    seeds: list[NonNegativeInt] = Field([1000], min_length=1)
    """Each trial runs with each. None may be one of the study's."""
    config: Table = Field(default_factory=dict)
    """Overrides while tuning, such as a validation split in eval.task."""

    @model_validator(mode="before")
    @classmethod
    def _costs_are_minimised(cls, given: Any) -> Any:
        falls = isinstance(given, dict) and is_cost(str(given.get("metric")))
        return {"minimise": True} | given if falls else given


class Setting(Section):
    """The top of a study's file, or one of its `[tasks.NAME]` tables, which is laid over it."""

    base: str | None = None
    """A preset or config file."""
    config: Table = Field(default_factory=dict)
    """Overrides for every arm."""
    arms: dict[str, Table] = Field(default_factory=dict)
    """Overrides by arm."""
    grid: Table = Field(default_factory=dict)
    """Lists of values by field. Every combination is an arm, within each named arm if any."""
    lesions: dict[str, list[str]] = Field(default_factory=dict)
    """Lesions to evaluate, by arm; "*" is every arm."""
    evaluations: dict[str, dict[str, Table]] = Field(default_factory=dict)
    """More evaluations by arm and name: overrides of task and memory, `greedy`, a `lesion`."""
    metrics: list[str] = Field(default_factory=list)
    """Keys of result.json to compare. Unset: the return on first and on repeat visits."""
    published: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Others' figures to show in the table, by their name and then the metric."""
    lines: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Levels to draw in the figures, likewise."""
    tuned: dict[str, Table] = Field(default_factory=dict)
    """What `epl2rl tune` chose, by arm. It is laid over all else."""


class Study(Setting):
    question: str = ""
    """The report's heading."""
    seeds: list[NonNegativeInt] = Field([0, 1, 2, 3, 4], min_length=1)
    """Every arm runs with each."""
    baseline: str | None = None
    """The arm that the others are compared with. Unset: the first."""
    contrasts: list[tuple[str, str]] = Field(default_factory=list)
    """More pairs of arms to compare, the first minus the second."""
    threshold: Threshold | None = None
    """A level for the learning curves to reach."""
    mean_over_tasks: str | None = None
    """A metric to show for all tasks in one table, with its mean over them."""
    against: str | None = None
    """A numeric field that arms or evaluations differ in, to plot each metric against."""
    traces: list[str] = Field(default_factory=list)
    """Arms whose first seed is traced, for the report's figures."""
    tasks: dict[str, Setting] = Field(default_factory=dict)
    """Several tasks, on each of which the arms are compared."""
    labels: dict[str, Any] = Field(default_factory=dict)
    """What to show for the name of an arm, lesion, task, metric or field of the grid."""
    figures: Figures = Field(default_factory=Figures)
    tune: Tune | None = None
    slurm: Table = Field(default_factory=dict)
    """Options for submitit's SlurmExecutor, such as partition, time and array_parallelism."""


def read_study(source: str | Path, seeds: Sequence[Any] | None = None) -> tuple[Study, Path]:
    path = locate(source, STUDIES, "study")
    study = validate(Study, read_toml(path) | ({"seeds": list(seeds)} if seeds else {}))
    if len(set(study.seeds)) < len(study.seeds):
        raise InputError("seeds: each may appear only once")
    if study.tune and (used := set(study.seeds) & set(study.tune.seeds)):
        raise InputError(f"seed {used.pop()} is one of tune.seeds, so it cannot be reported")
    labels = flat(study.labels)
    for name, label in labels.items():
        if not (isinstance(label, str) and label.strip()):
            raise InputError(f"labels: that of {name!r} must be a text that is not empty")
    return study.model_copy(update={"labels": labels}), path
