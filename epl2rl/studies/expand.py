"""The runs that a study stands for."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from epl2rl.build import check
from epl2rl.build.checks import check_same_reward
from epl2rl.config import Config
from epl2rl.idle import idle_fields, reason_for, refusal
from epl2rl.memory.lesions import LESIONS, Lesion
from epl2rl.run import evaluation_config
from epl2rl.schema import InputError, unknown, validate
from epl2rl.sources import Table, flat, layer, load, nested
from epl2rl.studies import spelling
from epl2rl.studies.names import Names
from epl2rl.studies.plan import Setting, Study

MAX_RUNS = 100_000
EVERY_ARM = "*"  # among lesions and evaluations, where an arm's own of that name comes first


@dataclass(frozen=True)
class Job:
    task: str
    arm: str
    config: Config
    folder: Path
    evaluations: dict[str, Table]  # by name, what `Run.evaluate` is given; lesions are among them
    traced: bool
    bytes_needed: float
    named: str  # the arm's name in the file
    point: Table  # and its place in any grid
    until: float | None = None  # the share of its steps at which it pauses

    @property
    def cores(self) -> int:
        return max(self.config.threads or 1, getattr(self.config.task, "workers", None) or 0)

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
    study: Study,
    path: Path,
    out: Path,
    overrides: Mapping[str, Any],
    trusted: bool = False,
    here: bool = True,
) -> list[Job]:
    """Every run of the study, with every arm validated, and if `here` for this machine too."""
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
    effects = Effects()
    for task, setting in settings.items():
        named_base = setting.base or study.base
        base = load(named_base, trusted, path.parent) if named_base else {}
        common = [nested(table, path.parent) for table in (study.config, setting.config)]
        arms = _arms(study, setting, grids[task], path.parent)
        evaluations = _evaluations(study, setting, list(arms))
        _check_names(study, list(arms), evaluations)
        configs = {}
        tuned = study.tuned | setting.tuned
        for arm in tuned.keys() - arms.keys():
            raise unknown("tuned arm", arm, arms)
        for arm, (name, own, _) in arms.items():
            with _blaming(task, arm):
                tracking = {"wandb": {"group": " ".join(filter(None, (task, arm)))}}
                chosen = nested(tuned.get(arm, {}), path.parent)
                changes = _combined(tracking, *common, own, chosen, nested(overrides))
                configs[arm] = validate(Config, layer(base, changes))
            origins = {
                "config": study.config | dict(overrides),
                "grid": study.grid,
                f"arm {name!r}": study.arms.get(name, {}),
                f"{task} config": setting.config,
                f"{task} grid": setting.grid,
                f"{task} arm {name!r}": setting.arms.get(name, {}),
            }
            effects.note(configs[arm], origins)
        for arm, config in configs.items():
            own_evaluations = evaluations.get(arm, {})
            with _blaming(task, arm):
                needed = _check(config, own_evaluations, configs, here)
            jobs += [
                Job(
                    task=task,
                    arm=arm,
                    config=_seeded(config, seed, path.stem, out, task),
                    folder=run_folder(out, task, arm, seed),
                    evaluations=own_evaluations,
                    traced=seed == study.seeds[0] and arm in study.traces,
                    bytes_needed=needed,
                    named=arms[arm].name,
                    point=arms[arm].point,
                )
                for seed in study.seeds
            ]
    effects.check()
    _check_labels(study, jobs)
    spelling.check_lines(study)
    if study.against and study.against not in (fields := flat(jobs[0].config.model_dump())):
        raise unknown("field for `against`", study.against, fields)
    return jobs


class Effects:
    """A field that a study sets must take effect in at least one of the arms that it is set for."""

    def __init__(self) -> None:
        self._reasons = defaultdict[tuple[str, str], list[str | None]](list)

    def note(self, config: Config, origins: Mapping[str, Table]) -> None:
        idle = idle_fields(config)
        for origin, table in origins.items():
            for field in flat(nested(table)):
                self._reasons[origin, field].append(reason_for(field, idle))

    def check(self) -> None:
        for (origin, field), reasons in self._reasons.items():
            if all(reasons):
                raise InputError(f"{origin}: {refusal(field, str(reasons[0]))}")


def _evaluations(study: Study, setting: Setting, arms: list[str]) -> dict[str, dict[str, Table]]:
    """By arm and name."""
    given = [
        (arm, lesion, {"lesion": lesion})
        for arm, lesions in (study.lesions | setting.lesions).items()
        for lesion in lesions
    ]
    for arm, named in (study.evaluations | setting.evaluations).items():
        for name, asked in named.items():
            if name.partition(":")[0] in LESIONS:
                raise InputError(f"evaluations: {name!r} is a lesion's name; choose another")
            given.append((arm, name, nested(asked)))
    result: dict[str, dict[str, Table]] = {}
    for arm, name, asked in sorted(given, key=lambda entry: entry[0] != EVERY_ARM):
        for own in arms if arm == EVERY_ARM else [arm]:
            result.setdefault(own, {})[name] = asked
    return result


def _check_names(study: Study, arms: list[str], evaluations: Mapping[str, Table]) -> None:
    for name in (*evaluations, *study.traces):
        if name not in arms:
            raise unknown("arm", name, arms)
    known = [*arms, *(f"{arm} / {name}" for arm, named in evaluations.items() for name in named)]
    for compared in (study.baseline, *(name for pair in study.contrasts for name in pair)):
        if compared is not None and compared not in known:
            raise unknown("arm", compared, known)


def _check_labels(study: Study, jobs: list[Job]) -> None:
    names = Names(study.labels, {job.arm: (job.named, job.point) for job in jobs})
    shown: dict[tuple[str, str], str] = {}
    known = {study.against or ""}
    for job in jobs:
        known |= {job.arm, job.named, *job.point, *job.evaluations}
        known |= {f"{job.arm} / {name}" for name in job.evaluations}
        label = names.arm(job.arm)
        if (other := shown.setdefault((job.task, label), job.arm)) != job.arm:
            raise InputError(f"labels: arms {other!r} and {job.arm!r} would both be {label!r}")
    spelling.check_labels(study, known)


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


class Variant(NamedTuple):
    """An arm at one point of the grid."""

    name: str  # in the file
    overrides: Table
    point: Table


def _arms(study: Study, setting: Setting, grid: Table, folder: Path) -> dict[str, Variant]:
    """By their names with their points."""
    arms = {}
    for name in study.arms | setting.arms or [""]:
        own = _combined(*(nested(part.arms.get(name, {}), folder) for part in (study, setting)))
        for values in product(*grid.values()):
            point = dict(zip(grid, values))
            words = [name, *(f"{key}={value}" for key, value in point.items())]
            overrides = _combined(own, nested(point, folder))
            arms[" ".join(filter(None, words)) or "base"] = Variant(name, overrides, point)
            if "seed" in own | point | study.config | setting.config:
                raise InputError("list seeds in the study's `seeds`, not in an arm, grid or config")
    return arms


def teacher_of(config: Config) -> str | None:
    """The arm whose reward this one loads, written as reward.load = "@ARM"."""
    source = config.reward_source or ""
    return source[1:] if source.startswith("@") else None


def _check(
    config: Config, evaluations: Mapping[str, Table], arms: Mapping[str, Config], here: bool
) -> float:
    """Returns roughly the bytes that a run of the arm needs."""
    teacher = teacher_of(config)
    if teacher is not None:
        teachers = [name for name, other in arms.items() if other.trains_reward]
        if teacher not in teachers:
            raise unknown("arm that trains a reward", teacher, teachers or ["none"])
        check_same_reward(config, arms[teacher])
    needed = check(config, trained=teacher is not None, here=here)
    for asked in evaluations.values():
        changes = dict(asked)
        if lesion := changes.pop("lesion", None):
            Lesion.parse(str(lesion))
            if not config.has_memory:
                raise InputError("it has no memory to lesion")
        greedy = changes.pop("greedy", False)
        if not isinstance(greedy, bool) or (greedy and config.agent.restarts):
            raise InputError("greedy is true or false, and is for agent.kind recurrent")
        if changes:
            needed = max(needed, check(evaluation_config(config, changes), trained=True, here=here))
    return needed


def _seeded(config: Config, seed: int, study: str, out: Path, task: str) -> Config:
    names = {"name": f"{config.wandb.group} seed {seed}", "tags": (*config.wandb.tags, study)}
    changes: Table = {"seed": seed, "wandb": config.wandb.model_copy(update=names)}
    if (teacher := teacher_of(config)) is not None:
        config = config.with_reward_from(str(run_folder(out, task, teacher, seed).resolve()))
    return config.model_copy(update=changes | {"threads": config.threads or 1})
