"""The local launcher. Each worker is a pool of one, so that one may die and the rest go on."""

import os
import re
import signal
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress

from loky import ProcessPoolExecutor

from epl2rl.processes import end_with
from epl2rl.studies.expand import Job
from epl2rl.studies.worker import as_order, carry_out


def _start(launcher: int) -> None:
    """Loading this loads torch too, before loky notes the size past which it restarts a worker."""
    end_with(launcher)  # a new launcher may want the run, and any moment is safe


def _work(order: dict) -> str | None:
    try:
        return carry_out(order)
    except KeyboardInterrupt:
        return "it was stopped"


class Worker:
    def __init__(self, threads: int) -> None:
        self.pool = ProcessPoolExecutor(
            max_workers=1,
            initializer=_start,
            initargs=(os.getpid(),),
            env={"OPENBLAS_NUM_THREADS": str(threads)},
        )

    def submit(self, job: Job) -> Future[str | None]:
        self._pid = self.pool.submit(os.getpid)
        return self.pool.submit(_work, as_order(job))

    def interrupt(self) -> None:
        """A run that is training saves first."""
        with suppress(BrokenExecutor, ProcessLookupError):
            os.kill(self._pid.result(), signal.SIGTERM)


def launch(jobs: Sequence[Job], count: int) -> Generator[tuple[Job, str | None], None, None]:
    """Yield each job as it ends, with the cause if it failed."""
    waiting = deque(jobs)
    idle: list[Worker] = []
    running: dict[Future[str | None], tuple[Job, Worker]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < count:
                job = waiting.popleft()
                worker = idle.pop() if idle else Worker(job.config.threads or 1)
                running[worker.submit(job)] = job, worker
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(ended)
                if error := ended.exception():
                    worker.pool.shutdown()
                    status = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
                    yield job, f"its process ended with {status[1]}" if status else repr(error)
                else:
                    idle.append(worker)
                    yield job, ended.result()
    finally:
        busy = [worker for _, worker in running.values()]
        try:
            for worker in busy:
                worker.interrupt()
            for worker in idle + busy:
                worker.pool.shutdown()
        except KeyboardInterrupt:  # or Python would wait for them as it exits
            for worker in idle + busy:
                worker.pool.shutdown(kill_workers=True)
            raise
