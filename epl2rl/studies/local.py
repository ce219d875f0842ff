"""The local launcher: a bounded pool of processes, in which one may die and the rest go on."""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from epl2rl.studies.expand import Job
from epl2rl.studies.worker import as_order


class Worker:
    def __init__(self, threads: int) -> None:
        paths = os.pathsep.join(path or "." for path in sys.path)
        env = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": str(threads)}
        command, pipe = [sys.executable, "-m", "epl2rl.studies.worker"], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)

    def do(self, job: Job) -> str | None:
        assert self.process.stdin and self.process.stdout
        with suppress(OSError):
            print(json.dumps(as_order(job)), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        return (
            json.loads(reply) if reply else f"its process ended with status {self.process.wait()}"
        )


def launch(jobs: Sequence[Job], count: int) -> Generator[tuple[Job, str | None], None, None]:
    """Yield each job as it ends, with the cause if it failed."""
    waiting, ended = deque(jobs), SimpleQueue[tuple[Worker, Job, str | None]]()
    workers: list[Worker] = []

    def hand_on(worker: Worker | None) -> None:
        job = waiting.popleft()
        if worker is None or worker.process.poll() is not None:
            workers.append(worker := Worker(job.config.threads or 1))
        Thread(target=lambda: ended.put((worker, job, worker.do(job))), daemon=True).start()

    try:
        for _ in jobs[:count]:
            hand_on(None)
        for _ in jobs:
            worker, job, cause = ended.get()
            if waiting:
                hand_on(worker)
            yield job, cause
    finally:
        for worker in workers:
            worker.process.terminate()  # one that is training saves first
        for worker in workers:
            worker.process.wait()
            with suppress(OSError), worker.process:  # closes its pipes
                pass
