"""Refuse a Gymnasium environment with which an agent would only seem to meet tasks again."""

from contextlib import suppress
from difflib import get_close_matches

from epl2rl.config import Config
from epl2rl.schema import InputError, RunError
from epl2rl.tasks.gym_probe import Probe
from epl2rl.tasks.gym_task import GymTask

SECONDS = 1.0  # for each experiment


def check_environment(config: Config, task: GymTask) -> None:
    """`task` has one lane. A failure while it plays is left for training to meet and to name."""
    own, probe = task.config, Probe(task, SECONDS)
    with suppress(RunError):
        probe.play(0, steps=2)
    _check_measures(task, probe)
    for n, variant in enumerate(own.variants[:1000]):
        if variant in own.variants[:n]:
            raise InputError(f"task.variants lists {variant!r:.60} twice, so it would be two tasks")
    if not config.uses_cue:
        return
    if own.recurrence == "never":
        if 0 < task.distinct < own.most_tasks:
            raise InputError(
                f"task.recurrence is never, but {task.distinct} variants must recur in "
                f"{own.most_tasks} visits; add variants, or lower task.tasks and task.copies"
            )
        return
    with suppress(RunError):
        if not own.variants and not probe.seed_fixes_the_task():
            raise InputError(
                f"environment {own.env}: the seed of its reset does not fix the task, so no task "
                "would recur; draw the task from self.np_random, or from task.variants, or set "
                "task.recurrence to never"
            )
        if task.distinct != 1 and own.most_tasks > 1:
            _check_options(task, probe)
        if task.spec.cue:
            _check_cue(config, task, probe)


def _check_options(task: GymTask, probe: Probe) -> None:
    own = task.config
    options = {own.seed_option: 0} if own.seed_option else max(own.variants, key=len, default={})
    if options and probe.ignores(options):
        field = "task.seed_option" if own.seed_option else "task.variants"
        raise InputError(
            f"{field}: the reset of {own.env} never reads {', '.join(options):.60} from its "
            "options, so every task would be the same"
        )


def _check_cue(config: Config, task: GymTask, probe: Probe) -> None:
    own, memory = task.config, config.memory
    field = "task.cue" if own.cue_key is None else "task.cue_key"
    cues, again = (probe.first_observations(as_cues=True, noise=noise) for noise in (0, 1))
    if task.distinct != 1 and own.most_tasks > 1 and len(set(cues)) == 1:
        raise InputError(f"{field}: that cue is the same for every task; keep the barcode")
    inexact = memory.miss == "nearest" or memory.read_radius or memory.learned_keys or own.cue_noise
    if config.has_memory and not inexact and any(one != other for one, other in zip(cues, again)):
        raise InputError(
            f"{field}: that cue differs between visits to a task, so it would not be recognised; "
            "keep the barcode, or set memory.read_radius, or set memory.miss to nearest"
        )


def _check_measures(task: GymTask, probe: Probe) -> None:
    """A key that only rare events bring is allowed, unless it is nearly a common one."""
    if not task.config.measures:
        return
    with suppress(RunError):
        probe.play(0)
    for name in set(task.config.measures) - task.measures.met:
        if close := get_close_matches(name, task.measures.keys, n=1, cutoff=0.8):
            raise InputError(f"task.measures: no info has {name!r}; did you mean {close[0]!r}?")
