"""From a study's file to a search for each arm, and from their results to a study's file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epl2rl.build import check
from epl2rl.config import Config
from epl2rl.presets import PRESETS, locate
from epl2rl.schema import InputError, merged, unknown
from epl2rl.sources import Table, flat, nested, read_toml, resolve
from epl2rl.studies.expand import Job, expand
from epl2rl.studies.plan import Study, Tune
from epl2rl.studies.spelling import check_tuned_metric
from epl2rl.tuning.ranges import ranges_in, space_for
from epl2rl.tuning.search import Search


def searches(
    plan: Study, path: Path, out: Path, overrides: Mapping[str, Any], trusted: bool, here: bool
) -> list[Search]:
    """An arm with no ranges is left as it is, but is run once if another loads its reward."""
    tune = plan.tune
    if tune is None:
        raise InputError(f"{path} has no [tune] table; see docs/tuning.md")
    if len(set(tune.seeds)) < len(tune.seeds):
        raise InputError("tune.seeds: each may appear only once")
    by_arm = defaultdict[tuple[str, str], list[Job]](list)
    for job in expand(
        plan.model_copy(update={"seeds": tune.seeds}), path, out, overrides, trusted, here
    ):
        config = _on_own_tasks(job.config, nested(tune.config, path.parent))
        check_tuned_metric(tune.metric, config)
        by_arm[job.task, job.arm].append(replace(job, config=config, evaluations={}, traced=False))
    named = {jobs[0].named for jobs in by_arm.values()}
    for name in {*tune.arms, *tune.leave} - named:
        raise unknown("arm to tune or leave", name, named)
    loaded = {job.config.reward_source for jobs in by_arm.values() for job in jobs}
    found, used = [], set[str]()
    for (task, arm), jobs in by_arm.items():
        try:
            if tune.config:
                check(jobs[0].config, trained=True, here=here)
            space = space_for(jobs[0].config, _ranges(tune, jobs[0]))
        except InputError as error:
            raise InputError(f"tune, for {task} arm {arm!r}: {error}".replace("  ", " ")) from None
        used |= space.keys()
        if space or str(jobs[0].folder.resolve()) in loaded:
            found.append(Search(jobs, space, tune, trials=tune.trials if space else 1))
    given = [field for table in (tune.ranges, *tune.arms.values()) for field in ranges_in(table)]
    if not given:
        raise InputError("tune.ranges is empty; give a field a list of choices, or low and high")
    fields = {field for jobs in by_arm.values() for field in flat(jobs[0].config.model_dump())}
    for field in set(given) - used:
        if field not in fields:
            raise unknown("field to tune", field, fields)
        raise InputError(
            f"tune: {field} does nothing in any arm, or is fixed by each; leave it out"
        )
    return found


def _ranges(tune: Tune, job: Job) -> Table:
    """What a grid sets is what tells its arms apart, and stays."""
    if job.named in tune.leave:
        return {}
    ranges = ranges_in(tune.ranges) | ranges_in(tune.arms.get(job.named, {}))
    return {field: own for field, own in ranges.items() if field not in job.point}


def _on_own_tasks(config: Config, changes: Table) -> Config:
    """The study's `eval.task` is its test, which no choice may be made on."""
    if "seed" in changes:
        raise InputError("tune.config: list seeds in tune.seeds")
    untested = config.model_copy(update={"eval": config.eval.model_copy(update={"task": {}})})
    group = {"wandb": {"group": f"tuning {config.wandb.group}"}}
    tuning = resolve(untested, merged(group, changes))
    test, validation = (own.eval.task.get("variants", ()) for own in (config, tuning))
    same = bool(config.eval.task) and tuning.eval.task == config.eval.task
    if same or any(variant in test for variant in validation):
        raise InputError("tune.config.eval.task shares tasks with those that are reported")
    return tuning


def tuned_study(path: Path, found: list[Search], overrides: Mapping[str, Any]) -> Table:
    """The study's own table with what was chosen, and with paths that hold from any folder."""
    table = read_toml(path)
    for setting in (table, *table.get("tasks", {}).values()):
        _anchor(setting, path.parent)
    if overrides:
        table["config"] = merged(table.get("config", {}), nested(overrides))
    for search in found:
        setting = table["tasks"][search.task] if search.task else table
        chosen = dict(overrides) | (search.best.settings if search.best else {})
        earlier = setting.setdefault("tuned", {}).get(search.arm, {})
        setting["tuned"][search.arm] = merged(earlier, nested(chosen))
    return table


def _anchor(setting: Table, folder: Path) -> None:
    if "base" in setting:
        base = locate(setting["base"], PRESETS, "preset", folder)
        if PRESETS not in base.parents:
            setting["base"] = str(base.resolve())
    if "config" in setting:
        setting["config"] = nested(setting["config"], folder)
    for name in setting.keys() & {"arms", "tuned"}:
        setting[name] = {arm: nested(own, folder) for arm, own in setting[name].items()}
    if "grid" in setting:
        setting["grid"] = {
            field: [flat(nested({field: x}, folder)).get(field, x) for x in values]
            for field, values in flat(setting["grid"]).items()
        }
