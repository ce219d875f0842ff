"""The runs that a study stands for."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from epl2rl.build import check
from epl2rl.build.checks import check_same_reward
from epl2rl.config import Config
from epl2rl.memory.lesions import Lesion
from epl2rl.schema import InputError, unknown
from epl2rl.sources import Table, flat, layer, load, nested, validate
from epl2rl.studies.plan import Setting, Study

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Job:
    task: str
    arm: str
    config: Config
    folder: Path
    lesions: tuple[str, ...]
    traced: bool

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.task, self.arm, f"seed {self.config.seed}")))


def slug(name: str) -> str:
    """A safe file name. Any name that had to change gets a hash, so that no two collide."""
    safe = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:48]
    return safe if safe == name else f"{safe}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def run_folder(out: Path, task: str, arm: str, seed: int) -> Path:
    return out.joinpath("runs", *map(slug, filter(None, [task])), slug(arm), f"seed-{int(seed)}")


def expand(
    study: Study, path: Path, out: Path, overrides: Mapping[str, Any], trusted: bool = False
) -> list[Job]:
    """Every run of the study, with every arm validated."""
    if "seed" in overrides:
        raise InputError("a study has several seeds; use --seeds")
    settings = study.tasks or {"": Setting()}
    grids = {task: _grid(study, setting) for task, setting in settings.items()}
    count = len(study.seeds) * sum(
        max(1, len(study.arms | setting.arms)) * prod(map(len, grids[task].values()))
        for task, setting in settings.items()
    )
    if count > MAX_RUNS:
        raise InputError(f"this study has {count:,} runs, and the limit is {MAX_RUNS:,}")
    jobs = []
    for task, setting in settings.items():
        named_base = setting.base or study.base
        base = load(named_base, trusted, path.parent) if named_base else {}
        common = [nested(table, path.parent) for table in (study.config, setting.config)]
        arms = _arms(study, setting, grids[task], path.parent)
        lesions = study.lesions | setting.lesions
        named = [
            study.baseline,
            *lesions,
            *study.traces,
            *(a for pair in study.contrasts for a in pair),
        ]
        known = [*arms, *(f"{arm} / {lesion}" for arm in arms for lesion in lesions.get(arm, ()))]
        for name in named:
            if name is not None and name not in known:
                raise unknown("arm", name, known)
        configs = {}
        for arm, own in arms.items():
            with _blaming(task, arm):
                tracking = {"wandb": {"group": " ".join(filter(None, (task, arm)))}}
                changes = _combined(tracking, *common, own, nested(overrides))
                configs[arm] = validate(Config, layer(base, changes))
        for arm, config in configs.items():
            with _blaming(task, arm):
                _check(config, lesions.get(arm, []), configs)
            for seed in study.seeds:
                folder, traced = run_folder(out, task, arm, seed), seed == study.seeds[0]
                seeded = _seeded(config, seed, path.stem, out, task)
                own_lesions = tuple(lesions.get(arm, ()))
                jobs.append(
                    Job(task, arm, seeded, folder, own_lesions, traced and arm in study.traces)
                )
    return jobs


@contextmanager
def _blaming(task: str, arm: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{task} arm {arm!r}: {error}".lstrip()) from None


def _combined(*overrides: Table) -> Table:
    return reduce(partial(layer, whole=False), overrides)


def _grid(study: Study, setting: Setting) -> Table:
    grid = flat(study.grid) | flat(setting.grid)
    for key, values in grid.items():
        if not isinstance(values, list) or not values or len(set(map(str, values))) < len(values):
            raise InputError(f"grid: {key} needs a list of different values")
    return grid


def _arms(study: Study, setting: Setting, grid: Table, folder: Path) -> dict[str, Table]:
    arms = {}
    for name in study.arms | setting.arms or [""]:
        own = _combined(*(nested(part.arms.get(name, {}), folder) for part in (study, setting)))
        for values in product(*grid.values()):
            point = dict(zip(grid, values))
            words = [name, *(f"{key}={value}" for key, value in point.items())]
            arms[" ".join(filter(None, words)) or "base"] = _combined(own, nested(point, folder))
            if "seed" in own | point | study.config | setting.config:
                raise InputError("list seeds in the study's `seeds`, not in an arm, grid or config")
    return arms


def teacher_of(config: Config) -> str | None:
    """The arm whose reward this one loads, written as reward.load = "@ARM"."""
    source = getattr(config.reward, "load", None) or ""
    return source[1:] if source.startswith("@") else None


def _check(config: Config, lesions: list[str], arms: Mapping[str, Config]) -> None:
    teacher = teacher_of(config)
    if teacher is not None:
        teachers = [name for name, other in arms.items() if other.trains_reward]
        if teacher not in teachers:
            raise unknown("arm that trains a reward", teacher, teachers or ["none"])
        check_same_reward(config.reward, arms[teacher].reward)
    check(config, trained=teacher is not None)
    for lesion in lesions:
        Lesion.parse(lesion)
    if lesions and not config.has_memory:
        raise InputError("it has no memory to lesion")


def _seeded(config: Config, seed: int, study: str, out: Path, task: str) -> Config:
    names = {"name": f"{config.wandb.group} seed {seed}", "tags": (*config.wandb.tags, study)}
    changes: Table = {"seed": seed, "wandb": config.wandb.model_copy(update=names)}
    if (teacher := teacher_of(config)) is not None:
        source = str(run_folder(out, task, teacher, seed).resolve())
        changes["reward"] = config.reward.model_copy(update={"load": source})
    return config.model_copy(update=changes | {"threads": config.threads or 1})
