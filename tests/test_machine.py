"""Threads, forks, quotas, locks and the kernels' cache."""

import errno
import fcntl
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ROOT, assert_same_run, train

import epl2rl
from epl2rl import InputError, machine
from epl2rl.cli import main
from epl2rl.runs import files


def python(code, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=150, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_cached_kernel_follows_a_change_to_what_it_calls_in_another_file():
    maths = Path("epl2rl/maths")
    maths.mkdir(parents=True)
    Path("epl2rl/__init__.py").touch()
    shutil.copy(ROOT / maths / "jit.py", maths)
    header = "from epl2rl.maths.jit import kernel\n"
    (maths / "outer.py").write_text(
        f"{header}from epl2rl.maths.inner import inner\n@kernel\ndef outer(): return inner()"
    )
    probe = "from epl2rl.maths.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    said = []
    for value in (1, 1, 22):
        (maths / "inner.py").write_text(f"{header}@kernel\ndef inner(): return {value}")
        said.append(python(probe))
    assert said == ["1 0", "1 1", "22 0"]


@pytest.mark.slow
def test_runs_on_python_threads_are_the_same_as_alone():
    def run(name, seed):
        return train("ppo", f"{name}-{seed}", seed=seed, steps=400, agent={"hidden": 200}).path

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(run, ["together"] * 3, range(3)))
    finally:
        sys.setswitchinterval(before)
    for seed, path in enumerate(together):
        assert_same_run(path, run("alone", seed))


@pytest.mark.slow
def test_a_forked_pool_trains_after_its_parent_has():
    code = """
import multiprocessing, epl2rl
def regret(out):
    own = {"eval.lanes": 64, "task.copies": 2, "steps": 2000, "threads": 2}
    return epl2rl.train("class-bandits", own, out=out, progress=False).result["regret"]
parents = regret("parent")
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(abs(pool.apply_async(regret, ["child"]).get(120) - parents) < 0.05)
"""
    assert python(code) == "True"


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/memory.max": "1000000000"}),
        (
            "2:cpu,cpuacct:/job\n1:memory:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "memory/memory.limit_in_bytes": "1000000000",
            },
        ),
    ],
)
def test_a_control_groups_limits_count(membership, limits, monkeypatch):
    for name, text in (limits | {"own": membership, "job/step/cpu.max": "max 100000"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine, "CGROUPS", Path())
    monkeypatch.setattr(machine, "MEMBERSHIP", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (machine.cores(), machine.memory()) == (1, 1e9)
    with pytest.raises(InputError, match=r"GB of 1\.0"):
        epl2rl.train("barcode", lanes=60_000)


def test_a_ulimit_counts():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))

    assert (
        1e9 < float(python("import epl2rl.machine as m; print(m.memory())", preexec_fn=limit)) < 2e9
    )


@pytest.mark.parametrize(
    "words",
    [
        "class-bandits --memory.learned_keys=1000000000",
        "gym --task.env=CartPole-v1 --task.episodes=10000000000",
        "curious-dqn --agent.replay_size=1e12",
        "contextual-choice --task.tasks=1e12",
        "teacher --agent.rollout=1e12",
        "barcode --eval.task.copies=1e12",
    ],
)
def test_huge_sizes_get_one_line(words, capsys):
    assert main(["train", *words.split()]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_without_flock_a_live_holder_blocks_and_a_dead_one_on_another_node_does_not(monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(files, "LEASE_SECONDS", 0.6, raising=False)
    folder = Path("run")
    with files.claimed(folder, "config.toml"):
        left = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        with pytest.raises(InputError, match="another process"), files.claimed(folder, "x"):
            pass
    here = os.uname().nodename.encode()
    assert any(here in text for text in left.values())
    for path, text in left.items():
        path.write_bytes(text.replace(here, b"elsewhere"))
    assert train().result["env_steps"]
