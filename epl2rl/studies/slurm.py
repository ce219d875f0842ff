"""The Slurm launcher: a job array through submitit, whose pre-empted runs are requeued."""

import shutil
import subprocess
import time
from collections.abc import Generator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from epl2rl.schema import InputError, RunError
from epl2rl.studies.expand import Job
from epl2rl.studies.worker import as_order, carry_out, is_done
from epl2rl.training.loop import Interrupted

POLL_SECONDS, MAX_ARRAY = 2.0, 1000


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


def launch(
    jobs: Sequence[Job], folder: Path, options: dict[str, Any], workers: int | None
) -> Generator[tuple[Job, str | None], None, None]:
    """Yield each job as it ends, with the cause if it failed."""
    import submitit

    executor = submitit.SlurmExecutor(folder, max_num_timeout=100)
    cpus = max(job.config.threads or 1 for job in jobs)
    defaults = {"job_name": "epl2rl", "time": 60, "cpus_per_task": cpus}
    defaults |= {"array_parallelism": workers or 256}
    extra = {"requeue": True, **options.get("additional_parameters", {})}
    pending: dict[str, tuple[Job, Any]] = {}
    try:
        try:
            executor.update_parameters(**defaults | options | {"additional_parameters": extra})
            for start in range(0, len(jobs), MAX_ARRAY):
                part = jobs[start : start + MAX_ARRAY]
                handles = executor.map_array(Requeueable(), map(as_order, part))
                pending |= {handle.job_id: (job, handle) for job, handle in zip(part, handles)}
        except (ValueError, submitit.core.utils.FailedJobError) as error:
            raise RunError(f"Slurm refused the jobs: {error}") from error
        while pending:
            time.sleep(POLL_SECONDS)
            # Not `handle.done()`: without Slurm's accounting it never learns of a killed job.
            queue = subprocess.run(
                ["squeue", "--me", "-hr", "-o", "%i"], capture_output=True, text=True
            )
            for name in set(pending) - set(queue.stdout.split()) if queue.returncode == 0 else ():
                job, handle = pending.pop(name)
                yield job, _cause(job, handle)
    finally:
        if pending:
            subprocess.run(["scancel", *pending], check=False)


def _cause(job: Job, handle: Any) -> str | None:
    if is_done(job):
        return None
    if handle.paths.result_pickle.exists() and not handle.exception():
        return handle.result()
    return f"its Slurm job ended early; see {handle.paths.stderr}"
