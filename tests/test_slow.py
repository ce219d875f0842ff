"""Random kills, deliberate breakage, and read-only and clean installs: `pytest -m slow`."""

import os
import random
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from helpers import KINDS, ROOT, assert_same_run, start, train, wait_for
from test_studies import BASE, stamps, write

import epl2rl
from epl2rl.sources import resolve, to_toml

pytestmark = pytest.mark.slow
KILLS = 5  # for each of nine kinds of agent, and for a study


def kill_at_random(words, checkpoints, rng):
    """SIGKILL soon after a new checkpoint. With one after every update, many land in a write."""

    def latest():
        return max((path.stat().st_mtime_ns for path in Path().glob(checkpoints)), default=0)

    for _ in range(KILLS):
        before = latest()
        with start(*words, "--checkpoint_seconds=0") as process:
            wait_for(lambda before=before: latest() > before, process)
            time.sleep(rng.uniform(0, 0.04))
            assert process.poll() is None
            process.kill()


@pytest.mark.parametrize("kind", KINDS)
def test_runs_survive_sigkill_at_random_moments(kind):
    preset, own = KINDS[kind]
    longer = (
        {"steps": 20_000} if "steps" in own else {"task.episodes": 300 if kind != "icm" else 100}
    )
    Path("run.toml").write_text(to_toml(resolve(preset, own | longer)))
    kill_at_random(["train", "run.toml", "--out=run"], "run/checkpoint*.npz", random.Random(kind))
    assert not Path("run/result.json").exists()
    assert_same_run(train(kind, overrides=longer).path, train(kind, "whole", longer).path)


def test_a_study_survives_sigkill_at_random_moments():
    write(BASE + "arms.a = {}")
    kill_at_random(
        ["study", "study.toml", "--out=out", "--workers=2"],
        "out/runs/*/*/checkpoint*.npz",
        random.Random(0),
    )
    time.sleep(0.5)
    for out in ("out", "whole"):
        assert not epl2rl.study("study.toml", out=out, workers=2).failures
    for path in stamps("whole"):
        assert_same_run(path.parent, "out" / path.parent.relative_to("whole"))


BREAKAGES = [
    ("epl2rl/nets/cell.py", "recalled.tanh().split", "recalled.split", "test_cell.py"),
    ("epl2rl/nets/kernels.py", "d_c[b, j] *= keep * ", "d_c[b, j] *= ", "test_cell.py"),
    ("epl2rl/maths/returns.py", " and not cut[t, b]", "", "test_maths.py"),
    ("epl2rl/agents/targets.py", 'goes_on |= rollout["truncated"]', "pass", "test_collect.py"),
    ("memory/eviction.py", "read = Fifo.wrote", "pass", "test_dictionary.py"),
    (
        "memory/blend.py",
        "(scale * squared + FLOOR).log()",
        "(scale * squared.detach() + FLOOR).log()",
        "test_dictionary.py",
    ),
    ("memory/index.py", "if slot < sizes[b] else -1", "", "test_dictionary.py"),
    (
        "epl2rl/agents/learner_kernels.py",
        "d_outputs[value] = -d_error",
        "d_outputs[value] = 0",
        "test_meta_gradient.py",
    ),
    ("epl2rl/nets/adam.py", "rate * (1 - BETA1) / first", "rate / first", "test_meta_gradient.py"),
    ("epl2rl/rewards/learned.py", ".sum(-1).arctan()", ".sum(-1)", "test_meta_gradient.py"),
]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "tests"),
    BREAKAGES,
    ids=[f"{n}-{b[0]}" for n, b in enumerate(BREAKAGES)],
)
def test_the_tests_catch_deliberate_breakage(file, right, wrong, tests):
    for name in ("epl2rl", "memory", "tasks", "tests"):
        shutil.copytree(ROOT / name, name, symlinks=True)
    source = Path(file).read_text()
    assert source.count(right) == 1
    Path(file).write_text(source.replace(right, wrong))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "--tb=no", f"tests/{tests}"],
        capture_output=True,
        text=True,
    )
    assert "1 failed" in done.stdout, done.stdout


@pytest.mark.parametrize("home_mode", [0o755, 0o555])
def test_a_read_only_install_trains_and_caches_kernels_where_it_can(home_mode):
    shutil.copytree(ROOT / "epl2rl", "site/epl2rl", ignore=shutil.ignore_patterns("__pycache__"))
    for path in Path("site").rglob("*"):
        path.chmod(0o555)
    Path("home").mkdir(home_mode)
    env = {"PYTHONPATH": str(Path("site").absolute()), "HOME": str(Path("home").absolute())}
    bound = ["setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)  # or root could write
    command = [*bound, sys.executable, "-m", "epl2rl", "train", "barcode", "--steps=1e3"]
    first, second = (
        subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
        for _ in range(2)
    )
    assert "Compiling" in first and ("Compiling" in second) == (home_mode == 0o555)
    assert not list(Path("site").rglob("__pycache__"))


@pytest.mark.parametrize("source", ["wheel-without-links", "git"])
def test_a_clean_install_works_beside_a_users_own_tasks_and_memory(source):
    """EPL2RL_PYTHON picks the interpreter, and EPL2RL_LOWEST=1 the oldest dependencies."""

    def run(*command, **options):
        subprocess.run([*map(str, command)], check=True, **options)

    run(os.environ.get("EPL2RL_PYTHON", sys.executable), "-m", "venv", "env")
    python, wanted = Path("env/bin/python").absolute(), f"git+{ROOT.as_uri()}"
    if source != "git":
        run("git", "clone", "-q", "-c", "core.symlinks=false", ROOT, "clone")
        run(python, "-m", "pip", "wheel", "-q", "--no-deps", "./clone")
        (wanted,) = Path().glob("*.whl")
    pins = (ROOT / "constraints.txt").read_text()
    if os.environ.get("EPL2RL_LOWEST"):
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        pins = "\n".join(line.split(",")[0].replace(">=", "==") for line in declared)
    Path("pins.txt").write_text(pins)
    run(python, "-m", "pip", "install", "-q", "-c", "pins.txt", wanted)
    for name in ("tasks.py", "memory.py"):
        Path(name).write_text("raise SystemExit('the wrong module was imported')")
    for words in (
        "train --steps=20000 --eval.lanes=8 --out=run",
        "study tabular --out=study",
        "report study",
    ):
        run(python, "-m", "epl2rl", *words.split())
    run(python.with_name("epl2rl"), "eval", "run", "--lesion=no-read")
    assert Path("study/report/index.html").exists() and list(Path("env").rglob("epl2rl/py.typed"))
    shutil.rmtree("env")
