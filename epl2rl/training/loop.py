"""The training loop, for every agent."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import ceil, inf
from pathlib import Path
from shlex import quote
from time import perf_counter
from typing import Any

from numba.core import event

from epl2rl.config import Config
from epl2rl.runs.folder import RunFolder
from epl2rl.runs.state import capture, restore
from epl2rl.runs.trackers import Tracker
from epl2rl.training.diagnostics import Diagnostics, is_examined
from epl2rl.training.system import System
from epl2rl.training.threads import suit_torch

PHASES = ("task", "act", "learn", "log")


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and its checkpoint is saved."""

    def __init__(self, number: int, folder: Path) -> None:
        self.number = number
        self.advice = f"Saved. To continue, run the same command with --out {quote(str(folder))}"


@dataclass
class Clock:
    env_steps: int = 0
    rows: int = 0  # in metrics.jsonl
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    done: bool = False
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    validation: dict[str, float] = field(default_factory=dict)  # of a reward that teaches

    saved = ("env_steps", "rows", "seconds", "done", "diagnostics", "validation")

    def summary(self) -> dict[str, Any]:
        total = sum(self.seconds.values())
        return {
            "env_steps": self.env_steps,
            "train_seconds": total,
            "steps_per_second": self.env_steps / total if total else 0.0,
            **{f"seconds_{phase}": seconds for phase, seconds in self.seconds.items()},
        }


def resume(system: System, folder: RunFolder, saved: dict[str, Any] | None) -> Clock:
    """Bring the system, and the folder's metrics, to a checkpoint or to the start."""
    clock = Clock()
    if saved:
        restore(system, saved["system"])
        restore(clock, saved["clock"])
    folder.keep_metrics(clock.rows)
    return clock


def save(system: System, clock: Clock, folder: RunFolder) -> None:
    folder.save_checkpoint(capture({"weights": system.weights(), "system": system, "clock": clock}))


def fit(
    system: System,
    clock: Clock,
    config: Config,
    folder: RunFolder,
    trackers: Sequence[Tracker],
    until: float = inf,
) -> None:
    """Train to the end, or pause at the first checkpoint from `until` steps on."""
    stream, diagnostics = system.stream, clock.diagnostics
    batch = system.rollout_steps * config.lanes
    log_every = batch * ceil((config.log_steps or _log_steps(system, config)) / batch)
    unlearned = batch if getattr(config.agent, "normalise", False) else 0  # it only finds the units
    watch = partial(diagnostics.watch, system)
    suit_torch(config, stream.spec)
    saved_at = perf_counter()
    with _signals() as received, _stopwatch() as lap:
        while not clock.done:
            if config.steps != 0:
                last = clock.env_steps + batch >= (config.steps or inf)
                examined = last or is_examined(clock.env_steps // batch, log_every // batch)
                watchers = [watch] if examined else []
                rollout = system.acting(system.collect, *watchers)
                clock.seconds["task"] += system.task_seconds
                clock.seconds["act"] += max(0.0, lap() - system.task_seconds)
                system.task_seconds = 0.0
                progress = clock.env_steps / config.steps if config.steps else 0.0
                diagnostics.add(system.learning(system.update, rollout, progress))
                del rollout  # or two would be held while the next is collected
                clock.env_steps += batch
                clock.seconds["learn"] += lap()
                diagnostics.after_update(system, examined)
            clock.done = (
                stream.finished if config.steps is None else clock.env_steps >= config.steps
            )
            due_a_row = clock.env_steps % log_every == 0 and clock.env_steps > unlearned
            if clock.env_steps and (clock.done or due_a_row):
                scores = {name: float(mean) for name, mean in stream.tally.means().items()}
                row = diagnostics.take() | clock.summary() | scores
                if config.steps:  # otherwise the tally is the run's result
                    stream.tally.clear()
                folder.log(row)
                clock.rows += 1
                for tracker in trackers:
                    tracker.log(row)
            pausing = clock.env_steps >= until
            due = received or pausing or perf_counter() - saved_at > config.checkpoint_seconds
            if clock.done or (due and system.update.settled):
                save(system, clock, folder)
                saved_at = perf_counter()
                if received:
                    raise Interrupted(received[0], folder.path)
                if pausing and not clock.done:
                    return
            clock.seconds["log"] += lap()


def _log_steps(system: System, config: Config) -> float:
    """About a hundredth of the run; whole epochs if they fit, so that exposures mix alike."""
    stream = system.stream
    if not config.steps:
        return 1000 * config.lanes
    epoch = stream.spec.steps * stream.recurrence.visits * config.lanes
    if 0 < epoch <= config.steps / 8:
        return epoch * ceil(config.steps / 100 / epoch)
    return config.steps / 100


@contextmanager
def _stopwatch() -> Iterator[Any]:
    """A function that gives the seconds since its last call, less those spent compiling."""
    compiling, last = event.TimingListener(), perf_counter()

    def lap() -> float:
        nonlocal last
        now = perf_counter() - (compiling.duration if compiling.done else 0.0)
        seconds, last = now - last, now
        return seconds

    with event.install_listener("numba:compiler_lock", compiling):
        yield lap


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM instead of dying of them. A third one stops at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > 2:
            raise KeyboardInterrupt

    main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
