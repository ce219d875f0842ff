"""The Slurm launcher: a job array through submitit, whose pre-empted runs are requeued."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Generator, Sequence
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from typing import Any

from epl2rl.schema import InputError, RunError
from epl2rl.studies.expand import Job
from epl2rl.studies.worker import as_order, carry_out, is_done
from epl2rl.training.loop import Interrupted

POLL_SECONDS, MAX_ARRAY = 2.0, 1000
SILENCE_SECONDS = 600.0  # for which squeue may keep failing
ENDED = re.compile(
    r"JobState=(COMPLETED|CANCELLED|FAILED|TIMEOUT|OUT_OF_M|BOOT_FAIL|DEADLINE|NODE_F)"
)


class Requeueable:
    def __call__(self, order: dict[str, Any]) -> str | None:
        try:
            return carry_out(order)
        except Interrupted:
            time.sleep(600)  # saved; if this process ended now, Slurm would not requeue it
            raise

    def checkpoint(self, order: dict[str, Any]) -> Any:
        """Called on pre-emption and at the time limit. The run's folder holds all its state."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, order)


def check_available() -> None:
    if not find_spec("submitit"):
        raise InputError('--launcher slurm needs submitit: pip install ".[slurm]"')
    if not shutil.which("sbatch"):
        raise InputError("--launcher slurm needs sbatch on the PATH; run it on a login node")


def minutes(limit: Any) -> int:
    """A time limit in any of sbatch's forms. To requeue a job, submitit needs it in minutes."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", str(limit).strip())
    if not match:
        raise InputError(f"slurm.time is minutes, HH:MM:SS or D-HH:MM:SS; got {limit!r}")
    days, *parts = (int(part or 0) for part in match.groups())
    if match[1] is None and match[4] is None:  # minutes, or minutes and seconds
        parts = [0, *parts[:2]]
    hours, whole, seconds = parts
    return ceil((24 * days + hours) * 60 + whole + seconds / 60)


def parameters(options: dict[str, Any], cpus: int, workers: int | None) -> dict[str, Any]:
    extra = {"requeue": True, **options.get("additional_parameters", {})}
    limit = extra.pop("time", options.get("time", 60))
    defaults = {"job_name": "epl2rl", "cpus_per_task": cpus, "array_parallelism": workers or 256}
    return defaults | options | {"time": minutes(limit), "additional_parameters": extra}


def launch(
    jobs: Sequence[Job], folder: Path, options: dict[str, Any], workers: int | None
) -> Generator[tuple[Job, str | None], None, None]:
    """Yield each job as it ends, with the cause if it failed."""
    import submitit

    executor = submitit.SlurmExecutor(folder, max_num_timeout=100)
    cpus = max(job.cores for job in jobs)
    pending: dict[str, tuple[Job, Any]] = {}
    try:
        try:
            executor.update_parameters(**parameters(options, cpus, workers))
            for start in range(0, len(jobs), MAX_ARRAY):
                part = jobs[start : start + MAX_ARRAY]
                handles = executor.map_array(Requeueable(), map(as_order, part))
                pending |= {handle.job_id: (job, handle) for job, handle in zip(part, handles)}
        except (ValueError, submitit.core.utils.FailedJobError) as error:
            raise RunError(f"Slurm refused the jobs: {error}") from error
        yield from follow(pending)
    finally:
        if pending:
            _ask("scancel", *pending)


def follow(pending: dict[str, tuple[Job, Any]]) -> Generator[tuple[Job, str | None], None, None]:
    """Take each job out of `pending` as it ends.

    Not by `handle.done()`: without Slurm's accounting it never learns of a killed job.
    """
    answered = time.monotonic()
    while pending:
        time.sleep(POLL_SECONDS)
        queue = _ask("squeue", "--all", f"--user={os.getuid()}", "-hr", "-o", "%i")
        if queue.returncode == 0:
            answered = time.monotonic()
        for name in pending.keys() - queue.stdout.split():
            job, handle = pending[name]
            if handle.paths.result_pickle.exists() or (queue.returncode == 0 and _has_ended(name)):
                del pending[name]
                yield job, _cause(job, handle)
        if pending and time.monotonic() - answered > SILENCE_SECONDS:
            pending.clear()  # so that they are not cancelled
            raise RunError(
                f"squeue keeps failing ({queue.stderr.strip()}). The jobs are left running; "
                "when they have ended, run the same command for the report"
            )


def _has_ended(name: str) -> bool:
    """A queue can leave out a job that is running, so ask for it by name."""
    shown = _ask("scontrol", "--all", "show", "job", name)
    return bool(ENDED.search(shown.stdout)) or "Invalid job id" in shown.stderr


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    unfiltered = {k: value for k, value in os.environ.items() if not k.startswith("SQUEUE_")}
    try:
        return subprocess.run(command, capture_output=True, text=True, env=unfiltered, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _cause(job: Job, handle: Any) -> str | None:
    if is_done(job):
        return None
    if handle.paths.result_pickle.exists() and not handle.exception():
        return handle.result()
    return f"its Slurm job ended early; see {handle.paths.stderr}"
