"""Whole commands, from start to exit."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from groups.timing import gigabytes

CHECKOUT = Path(__file__).parent.parent.parent
RELEASE = "00c1509"  # 0.2.0


class Done(NamedTuple):
    seconds: float
    start: float | None  # seconds until the first row of metrics
    peak: str
    result: dict


def run(line: str, study: str = "", **variables: str) -> Done:
    """`line` runs in a new folder, which has `study` in study.toml."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.toml").write_text(study)
        metrics, result = (Path(folder, "out", name) for name in ("metrics.jsonl", "result.json"))
        command, quiet = [sys.executable, "-m", "epl2rl", *line.split()], subprocess.DEVNULL
        started, start = time.perf_counter(), None
        process = subprocess.Popen(
            [*command, "--out=out"],
            cwd=folder,
            env=os.environ | variables,
            stdout=quiet,
            stderr=quiet,
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if start is None and metrics.exists() and metrics.stat().st_size:
                start = time.perf_counter() - started
            time.sleep(0.02)
        seconds, process.returncode = time.perf_counter() - started, ended[1]
        assert process.returncode == 0, line
        scores = json.loads(result.read_text()) if result.exists() else {}
    return Done(seconds, start, gigabytes(ended[2]), scores)


def commands(repeats: int):
    def row(title, done):
        own = [f"{done.result[k]:.{n}f}" if done.result else "" for k, n in shown.items()]
        return (
            title,
            f"{done.seconds:.1f}",
            f"{done.start:.1f}" if done.start else "",
            done.peak,
            *own,
        )

    shown = {"train_seconds": 1, "return": 2}
    yield "command", "seconds", "to the first metrics", "peak memory", *shown
    brief = "train --steps 1e5"
    with tempfile.TemporaryDirectory() as cache:
        yield row(f"epl2rl {brief}, no kernels cached", run(brief, NUMBA_CACHE_DIR=cache))
        for line in (brief, "train", "--help"):
            yield row(f"epl2rl {line}", run(line, NUMBA_CACHE_DIR=cache))


def release(repeats: int):
    """The `barcode` preset, which ends at a regret of about 0.6. It needs the git history."""
    yield "epl2rl train barcode", "seconds", "train_seconds", "regret"
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=released, check=True)
        for title, code in (("0.2.0", released), ("this release", str(CHECKOUT))):
            run("train barcode --steps 1e5", PYTHONPATH=code)  # compiles the kernels
            done = run("train barcode", PYTHONPATH=code)
            trained, regret = done.result["train_seconds"], done.result["regret"]
            yield title, f"{done.seconds:.1f}", f"{trained:.1f}", f"{regret:.3f}"


def scaling(repeats: int):
    """Runs are compared on train_seconds, and studies on their whole time."""
    yield "ten times the", "from", "seconds", "ratio", "peak memory"
    barcode, urn = "train barcode --eval.lanes=16", "--task.recurrence=urn --task.alpha=1e6"
    lifelong = (
        f"{barcode} {urn} --lanes=16 --eval.lanes=1 --task.bits=40 --memory.index=approximate"
    )
    cases = {
        "lanes": (100, lambda n: f"{barcode} --lanes={n} --steps={n * 10_000}"),
        "steps": (1_500_000, lambda n: f"train --eval.lanes=16 --steps={n}"),
        "steps in a visit": (100, lambda n: f"{barcode} --task.pulls={n} --steps={n * 6400}"),
        "capacity": (1000, lambda n: f"{barcode} --memory.capacity={n} --steps=2e6"),
        "entries in a lifelong run": (
            2000,
            lambda n: f"{lifelong} --task.tasks={n} --task.copies=1 --steps={n * 160}",
        ),
    }
    for name, (size, line) in cases.items():
        small, large = run(line(size)), run(line(10 * size))
        yield _pair(
            name, size, *(d._replace(seconds=d.result["train_seconds"]) for d in (small, large))
        )
    study = 'base = "barcode"\nconfig.steps = 200_000\nconfig.eval.lanes = 64\nseeds = '
    yield _pair("runs", 4, *(run("study study.toml", f"{study}{[*range(n)]}") for n in (4, 40)))


def _pair(name: str, size: int, small: Done, large: Done) -> tuple[str, ...]:
    times = f"{small.seconds:.1f}, {large.seconds:.1f}", f"{large.seconds / small.seconds:.1f}x"
    return name, f"{size:,}", *times, f"{small.peak}, {large.peak}"


def workers(repeats: int):
    yield "four barcode runs of", "one worker", "two workers", "ratio"
    study = 'base = "barcode"\nseeds = [0, 1, 2, 3]\nconfig.steps = 12_800_000'
    one, two = (run(f"study study.toml --workers={n}", study).seconds for n in (1, 2))
    yield "12.8M steps", f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}x"
