"""Objects that live in processes of their own, and end with the process that started them."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from multiprocessing import Pipe, current_process
from multiprocessing.util import Finalize
from typing import Any

import cloudpickle
import psutil
from loky.backend import get_context

from epl2rl.schema import InputError, RunError

EAGERNESS = 0.001  # seconds for which a process with a core to itself waits without sleeping
APART_EVERY = 32  # messages
PATIENCE = 5.0  # seconds that a worker is given to close
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def end_with(parent: int) -> None:
    """End at once if the parent is killed. Ctrl-C is left to the parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class Local:
    """An object in this process, behind the calls of a `Remote`. It works when it is awaited."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._thing = make()

    def ask(self, method: str, *arguments: Any) -> None:
        self._call = getattr(self._thing, method), arguments

    def answer(self) -> Any:
        method, arguments = self._call
        return method(*arguments)

    def close(self) -> None:
        self._thing.close()


class Remote:
    """`make()` in a new process. Each `ask` needs its `answer` before the next."""

    def __init__(self, make: Callable[[], Any], eager: bool) -> None:
        if current_process().daemon:
            raise InputError("task.workers: a daemonic process, such as a Pool's, can start none")
        try:
            recipe = cloudpickle.dumps(make)
        except Exception as error:  # any object can refuse in its own way
            raise InputError(f"task.workers: the environment cannot be sent: {error}") from error
        self._eagerness = EAGERNESS if eager else 0.0
        self._line, far_end = Pipe()
        self._process = get_context("loky").Process(
            target=_serve, args=(far_end, recipe, os.getpid(), self._eagerness), env=ONE_THREAD
        )
        self._process.daemon = True
        self._process.start()
        far_end.close()
        Finalize(self, self._line.close, exitpriority=10)  # or Python's exit would wait for it

    def ask(self, method: str, *arguments: Any) -> None:
        with suppress(OSError):  # it has died, which the answer will say
            self._line.send_bytes(pickle.dumps((method, arguments), -1))

    def answer(self) -> Any:
        _spin(self._line, self._eagerness)
        with suppress(EOFError, OSError):
            while self._line.poll(0.5) or self._process.is_alive():
                if self._line.poll():
                    return _given(*pickle.loads(self._line.recv_bytes()))
        self._process.join(PATIENCE)
        code = self._process.exitcode or 0
        how = signal.Signals(-code).name if code < 0 else f"status {code}"
        raise RunError(
            f"a worker process of the environment ended with {how}; "
            "any checkpoint is kept, and the same command continues from it"
        )

    def close(self) -> None:
        self._line.close()
        self._process.join(PATIENCE)
        if self._process.is_alive():
            os.kill(self._process.pid, signal.SIGKILL)
            self._process.join()


def _given(result: Any, error: Exception | None) -> Any:
    if error:
        raise error
    return result


def _spin(line: Any, seconds: float) -> None:
    """Waking from sleep takes as long as a step of a small environment."""
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline and not line.poll():
        os.sched_yield()


def _keep_apart(parent: int) -> None:
    """Linux takes two processes that wake each other for one job, and may give them one core."""
    with suppress(psutil.Error, OSError):
        core, allowed = psutil.Process(parent).cpu_num(), os.sched_getaffinity(0)
        if psutil.Process().cpu_num() == core:
            os.sched_setaffinity(0, allowed - {core})
            os.sched_setaffinity(0, allowed)


def _serve(line: Any, recipe: bytes, parent: int, eagerness: float) -> None:
    end_with(parent)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the parent needs this state for its checkpoint
    thing = None
    with suppress(EOFError, OSError):
        for n in count():
            if eagerness and n % APART_EVERY == 0 and sys.platform == "linux":
                _keep_apart(parent)
            _spin(line, eagerness)
            method, arguments = pickle.loads(line.recv_bytes())
            try:
                thing = thing or pickle.loads(recipe)()
                reply = pickle.dumps((getattr(thing, method)(*arguments), None), -1)
            except Exception as error:
                reply = pickle.dumps((None, _portable(error)))
            line.send_bytes(reply)
    if thing:
        thing.close()


def _portable(error: Exception) -> Exception:
    ours = isinstance(error, InputError | RunError)
    plain = type(error)(str(error)) if ours else RunError(f"in a worker process: {error!r}")
    plain.add_note("".join(traceback.format_exception(error)))
    return plain
