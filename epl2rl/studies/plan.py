"""A study's file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, model_validator

from epl2rl.presets import STUDIES, locate
from epl2rl.schema import InputError, Section, validate
from epl2rl.sources import Table, read_toml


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
        costs = ("regret", "wasted", "actions", "trials_to_best", "td_error")
        is_cost = isinstance(given, dict) and str(given.get("metric")).startswith(costs)
        return {"falling": True} | given if is_cost else given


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
    """Lesions to evaluate, by arm."""
    evaluations: dict[str, dict[str, Table]] = Field(default_factory=dict)
    """More evaluations by arm and name: overrides of task and memory, `greedy`, a `lesion`."""
    metrics: list[str] = Field(default_factory=list)
    """Keys of result.json to compare. Unset: the return on first and on repeat visits."""
    published: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Others' figures to show in the table, by their name and then the metric."""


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
    traces: list[str] = Field(default_factory=list)
    """Arms whose first seed is traced, for the report's figures."""
    tasks: dict[str, Setting] = Field(default_factory=dict)
    """Several tasks, on each of which the arms are compared."""
    slurm: Table = Field(default_factory=dict)
    """Options for submitit's SlurmExecutor, such as partition, time and array_parallelism."""


def read_study(source: str | Path, seeds: Sequence[Any] | None = None) -> tuple[Study, Path]:
    path = locate(source, STUDIES, "study")
    study = validate(Study, read_toml(path) | ({"seeds": list(seeds)} if seeds else {}))
    if len(set(study.seeds)) < len(study.seeds):
        raise InputError("seeds: each may appear only once")
    return study, path
