"""Whether a Gymnasium environment suits recurring tasks: `epl2rl check`."""

from collections.abc import Mapping
from contextlib import closing
from time import perf_counter
from typing import Any

from numpy.random import default_rng

from epl2rl.build.stream import build_task
from epl2rl.sources import resolve
from epl2rl.tasks.gym_probe import Probe
from epl2rl.tasks.gym_task import GymTask

SECONDS = 3.0  # for each experiment


def check_env(env: str, overrides: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Findings by topic."""
    config = resolve("gym", {"task.env": env, **(overrides or {})}).task
    task = build_task(config, 1, default_rng(0))
    assert isinstance(task, GymTask)
    probe = Probe(task, SECONDS)
    with closing(task):
        started = perf_counter()
        exact = probe.repeats_exactly()
        speed = probe.steps / (perf_counter() - started)
        recurs = bool(task.distinct) or probe.seed_fixes_the_task()
        tasks = probe.distinct_tasks() if exact and recurs else 0
        shared = probe.uses_global_generators()
        noisy = probe.has_noise()
        starts = probe.first_observations(as_cues=False)

    deterministic = "yes, given its seeds, so runs resume exactly"
    noise = "fresh on each visit" if noisy else "none: a visit to a task replays it exactly"
    if shared:
        deterministic = "no, so runs will not resume exactly: it draws on a global generator"
        noise = "from a global generator, which all lanes share; use self.np_random"
    elif not exact:
        deterministic = "no, so runs will not resume exactly"
    what = "variants" if task.distinct else "seeds"
    counted = f"at least {tasks} distinct from {probe.count} {what}, with the noise held fixed"
    if not recurs:
        counted = "none recurs, as a seed does not fix the task; draw it from self.np_random"
    elif not exact:
        counted = "cannot be counted, as an episode does not repeat exactly"
    elif tasks == 1:
        counted += ": nothing to remember; if it draws tasks later, set task.fresh_noise false"
    cue = f"{len(set(starts))} distinct first observations"
    if len(set(starts)) < min(tasks, len(starts)):
        cue += ", so keep the barcode"
    return {
        "observations": f"{task.spaces.observations.space}, as {task.spec.observation} inputs",
        "actions": str(task.spaces.actions.space),
        "deterministic": deterministic,
        "speed": f"{speed:,.0f} steps a second in one lane",
        "tasks": counted,
        "noise": noise,
        "cue": cue,
    }
