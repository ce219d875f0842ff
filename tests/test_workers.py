"""Environments in worker processes, and threads on a machine that may be busy."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numba
import psutil
import pytest
from environments import Door, Slow
from helpers import TINY, assert_same_run, start, system_of, wait_for

import epl2rl
from epl2rl.tasks.gym_pool import GymPool
from epl2rl.training.governor import Governor


def train(out, env="environments:Uneven", **fields):
    own = TINY | {"task.env": env, "task.cue": "observation", "agent.rollout": 16, "lanes": 5}
    return epl2rl.train("gym", own, out=out, progress=False, **fields)


def workers():
    return [p for p in psutil.Process().children() if "popen_loky" in " ".join(p.cmdline())]


def test_results_and_resumption_do_not_depend_on_the_workers():
    before = workers()
    train("shared", until=0.3, task={"workers": 2})
    train("shared", until=0.6, task={"workers": 0})
    assert_same_run(train("shared", task={"workers": 1}, threads=2).path, train("alone").path)
    assert workers() == before


def test_a_worker_that_dies_is_named():
    class InANotebook(Door):
        pass

    gym.register("Notebook-v0", InANotebook)
    before = workers()
    system = system_of("gym", TINY, task={"env": "Notebook-v0", "workers": 1})
    del gym.registry["Notebook-v0"]
    system.collect()
    (worker,) = set(workers()) - set(before)
    worker.kill()
    with pytest.raises(epl2rl.RunError, match=r"worker process .* ended with SIGKILL"):
        system.collect()
    system.stream.task.close()


@pytest.mark.parametrize(
    ("env", "prize", "shared"),
    [
        ("environments:Slow", 1.0, True),
        ("environments:Slow", 2.0, False),
        ("CartPole-v1", 1, False),
    ],
)
def test_workers_are_used_where_they_pay_and_play_alike(monkeypatch, env, prize, shared):
    monkeypatch.setattr("epl2rl.build.environments.MOST_SLOWDOWN", float("inf"))
    monkeypatch.setattr(Slow, "prize_now", prize)  # which another process would not see
    task = system_of("gym", task={"env": env}, threads=2, lanes=4).stream.task
    task.close()
    assert isinstance(task, GymPool) == shared


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_its_parent_and_a_signal_to_all_still_saves(stop):
    flags = "--task.env=CartPole-v1", "--task.workers=2", "--log_steps=1", "--out=run"
    with start("train", "gym", *flags, start_new_session=True) as process:
        wait_for(Path("run/metrics.jsonl").exists, process)
        wait_for(Path("run/metrics.jsonl").read_text, process)
        children = psutil.Process(process.pid).children()
        (os.kill if stop == signal.SIGKILL else os.killpg)(process.pid, stop)
    wait_for(lambda: all(not p.is_running() or p.status() == "zombie" for p in children))
    assert len(children) >= 2 and Path("run/checkpoint.npz").exists() == (stop == signal.SIGTERM)


def test_the_kernels_leave_the_cores_to_the_workers_while_the_agent_acts():
    system = system_of("gym", TINY, task={"env": "CartPole-v1", "workers": 1}, threads=2)
    system.stream.task.close()
    numba.set_num_threads(min(2, numba.config.NUMBA_NUM_THREADS))
    assert system.acting(numba.get_num_threads) == 1


def test_threads_follow_the_load():
    now = [0.0]
    governor = Governor(4, clock=lambda: now[0])

    def seconds_for(costs, calls=5000):
        def work():
            now[0] += costs[governor.count]

        started = now[0]
        for _ in range(calls):
            governor(work)
        return (now[0] - started) / calls

    idle, busy = {4: 0.004, 2: 0.006, 1: 0.01}, {4: 0.08, 2: 0.03, 1: 0.01}
    assert seconds_for(idle) < 1.05 * idle[4]
    assert seconds_for(busy) < 1.05 * busy[1]
    assert seconds_for(idle, calls=20_000) < 1.2 * idle[4]


def test_a_slow_first_call_does_not_rule_its_threads_out():
    now = [0.0]
    governor = Governor(2, clock=lambda: now[0])

    def work(loading=0):
        now[0] += loading + {2: 0.005, 1: 0.01}[governor.count]

    governor(work, 1)
    for _ in range(1000):
        governor(work)
    assert now[0] < 1 + 1.1 * 1000 * 0.005
