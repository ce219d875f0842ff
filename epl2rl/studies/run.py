"""Running a study: validate everything, launch what is not done, and report."""

import logging
import signal
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, TypeAlias

from epl2rl import machine
from epl2rl.config import Config
from epl2rl.runs.files import check_ours, claimed, to_json, write_text
from epl2rl.runs.folder import RunFolder
from epl2rl.runs.wandb_tracker import WandbTracker, check_login
from epl2rl.schema import InputError
from epl2rl.studies import local, slurm
from epl2rl.studies.expand import Job, expand
from epl2rl.studies.gather import MANIFEST, manifest
from epl2rl.studies.plan import Study, read_study
from epl2rl.studies.report import Report, report
from epl2rl.studies.worker import is_done

log = logging.getLogger("epl2rl")
ECHO = 0.25  # seconds
PROCESS_BYTES = 5e8  # that a worker takes for its libraries
Launcher: TypeAlias = Literal["local", "slurm"]
Source: TypeAlias = str | Path
Overrides: TypeAlias = Mapping[str, Any] | None


@dataclass
class Outcome:
    folder: Path
    failures: dict[str, str]  # cause by run
    report: Report | None  # none if no run has finished


def prepare(
    source: Source,
    overrides: Overrides,
    out: Source | None,
    workers: int | None,
    seeds: Sequence[Any] | None,
    trusted: bool,
    here: bool = True,
) -> tuple[Study, Path, list[Job]]:
    check_workers(workers)
    plan, path = read_study(source, seeds)
    folder = Path(out or Path("runs", path.stem))
    check_ours(folder, MANIFEST)
    jobs = expand(plan, path, folder, overrides or {}, trusted, here)
    for job in jobs:
        RunFolder(job.folder).check(job.config)
    return plan, folder, jobs


def study(
    source: Source,
    overrides: Overrides = None,
    /,
    *,
    out: Source | None = None,
    workers: int | None = None,
    seeds: Sequence[Any] | None = None,
    trust_code: bool = False,
    launcher: Launcher = "local",
) -> Outcome:
    """Run a shipped study or a study file, or whatever part of it `out` still lacks."""
    plan, folder, jobs = prepare(
        source, overrides, out, workers, seeds, trust_code, launcher == "local"
    )
    check_launch(jobs, plan, launcher, workers)
    failures: dict[str, str] = {}
    with claimed(folder, MANIFEST), sigterm_as_interrupt():
        write_text(folder / MANIFEST, to_json(listed := manifest(plan, jobs), indent=1))
        todo = [job for job in jobs if not is_done(job)]
        log.info("%s: %d runs, %d of them to do", folder, len(jobs), len(todo))
        loads = [bool(job.config.reward_source) for job in todo]
        waves = [[job for job, late in zip(todo, loads) if late == turn] for turn in (False, True)]
        count, started = len(jobs) - len(todo), perf_counter()
        for wave in filter(None, waves):  # those that load a reward wait for the others
            with closing(launch(wave, plan, folder, launcher, workers)) as endings:
                for job, cause in endings:
                    count += 1
                    ending = f"failed: {cause}" if cause else "done"
                    seconds = perf_counter() - started
                    log.info("[%d/%d, %.0f s] %s %s", count, len(jobs), seconds, job.name, ending)
                    if cause:
                        failures[job.name] = cause
        write_text(folder / MANIFEST, to_json(listed | {"failures": failures}, indent=1))
        written = report(folder) if any(RunFolder(job.folder).finished for job in jobs) else None
        if written and jobs[0].config.wandb.mode != "disabled":
            _publish(plan, jobs[0].config, folder, written)
    return Outcome(folder, failures, written)


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise InputError("--workers must be at least 1")


def check_launch(jobs: list[Job], plan: Study, launcher: Launcher, workers: int | None) -> None:
    for settings in {job.config.wandb.mode: job.config.wandb for job in jobs}.values():
        check_login(settings)
    if launcher == "slurm":
        slurm.check_available()
        slurm.parameters(plan.slurm, 1, workers)


def launch(
    jobs: list[Job], plan: Study, folder: Path, launcher: Launcher, workers: int | None
) -> Generator[tuple[Job, str | None], None, None]:
    """Yield each job as it ends, with the cause if it failed."""
    if launcher == "slurm":
        return slurm.launch(jobs, folder / "slurm", plan.slurm, workers)
    return local.launch(jobs, workers or default_workers(jobs))


def default_workers(jobs: list[Job]) -> int:
    """As many as the cores allow, and the memory."""
    cores = max(job.cores for job in jobs)
    each = PROCESS_BYTES + max(job.bytes_needed for job in jobs)
    return max(1, min(machine.cores() // cores, int(machine.shared_memory() / each)))


def _publish(plan: Study, config: Config, folder: Path, written: Report) -> None:
    settings = config.wandb.model_copy(update={"group": "summary", "name": folder.resolve().name})
    frames = {"summary": written.summary, "differences": written.differences}
    tables = {name: frame.to_dict("list") for name, frame in frames.items() if len(frame)}
    figures = {
        path.relative_to(written.page.parent).with_suffix("").as_posix(): path
        for path in written.figures
    }
    with WandbTracker(settings, folder, plan.model_dump(mode="json"), "summary", []) as tracker:
        tracker.publish({}, tables, figures, [written.page])


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """So that the launcher stops its workers, which save. A signal that comes twice at once, as
    when `timeout` passes one on, counts once."""
    last = -inf

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
        earlier, last = last, perf_counter()
        if last - earlier > ECHO:
            raise KeyboardInterrupt

    main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
