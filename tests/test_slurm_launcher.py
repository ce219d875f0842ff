"""The Slurm launcher's own logic, against stand-ins for Slurm's commands."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from test_studies import BASE, write

import epl2rl
from epl2rl import InputError, RunError
from epl2rl.studies import slurm


@pytest.fixture
def command(monkeypatch):
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.01)

    def install(name, script):
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)

    install("scancel", "touch cancelled")
    install("srun", "exit 1")
    install("sbatch", 'for last; do :; done; cp "$last" submitted; echo Submitted batch job 7')
    install("sacct", "exit 1")
    return install


def launched(text):
    write(BASE + text + "\n[arms.a]")
    return epl2rl.study("study.toml", out="out", seeds=[0], launcher="slurm")


@pytest.mark.parametrize(
    ("given", "minutes"),
    [(90, 90), ("90", 90), ("10:30", 11), ("02:00:00", 120), ("1-2", 1560), ("1-02:03:00", 1563)],
)
def test_time_limits_in_every_form_of_sbatchs(given, minutes):
    assert slurm.minutes(given) == minutes


def test_a_job_is_given_its_time_in_minutes_and_is_not_checked_against_this_machine(command):
    command("squeue", "exit 0")
    command("scontrol", "echo JobState=FAILED")
    huge = "grid = { device = ['cuda:7'], memory.capacity = [1e11] }\n"
    outcome = launched(huge + "slurm.time = '02:00:00'")
    assert "--time=120\n" in Path("submitted").read_text()
    assert "ended early" in next(iter(outcome.failures.values()))
    with pytest.raises(InputError, match=r"slurm\.time"):
        launched(huge + "slurm.time = 'soon'")


def test_a_job_that_the_queue_leaves_out_is_waited_for(command):
    command("squeue", "exit 0")
    running = "echo x >> asked; [ $(wc -l < asked) -lt 5 ] && echo JobState=RUNNING"
    command("scontrol", f"{running} || echo Invalid job id specified >&2")
    launched("")
    assert len(Path("asked").read_text().split()) == 5


def test_a_queue_that_keeps_failing_ends_the_wait_and_leaves_the_jobs_running(command, monkeypatch):
    monkeypatch.setattr(slurm, "SILENCE_SECONDS", 0.2)
    command("squeue", "echo no controller >&2; exit 1")
    with pytest.raises(RunError, match=r"no controller.*left running"):
        launched("")
    assert not Path("cancelled").exists()


def test_a_job_that_has_answered_is_noticed_without_the_queue(command, monkeypatch):
    command("squeue", "exit 1")
    Path("answer").touch()
    monkeypatch.setattr(slurm, "is_done", lambda job: True)
    handle = SimpleNamespace(paths=SimpleNamespace(result_pickle=Path("answer")))
    assert list(slurm.follow({"7": ("job", handle)})) == [("job", None)]
