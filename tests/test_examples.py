"""Each example does what it says that it does."""

import runpy

import numpy as np
import pytest
from helpers import ROOT, slow

import epl2rl
from epl2rl import plugins
from epl2rl.sources import resolve

EXAMPLES = ROOT / "examples"


def run_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def control(run, **fields):
    return epl2rl.train(run.config, fields, progress=False)


def test_every_example_is_short_and_is_tested_here():
    text = (ROOT / "tests" / "test_examples.py").read_text()
    for path in EXAMPLES.glob("*.py"):
        assert len(path.read_text().splitlines()) < 40 and f'"{path.stem}' in text


@pytest.mark.parametrize("name", ["own_core", slow("own_cache"), slow("own_task")])
def test_a_core_or_task_of_ones_own_learns_and_uses_its_memory(name):
    run = run_example(name)["run"]
    assert run.result["regret_first"] < 0.9 * run.result["references"]["random"]["regret_first"]
    assert run.result["regret_repeat"] < 0.8 * run.evaluate("no-read")["regret_repeat"]


def test_the_eviction_rule_chooses_what_stays():
    run = run_example("own_eviction")["run"]
    assert run.record().steps.retrieved_age.max() > 20
    assert run.record(memory={"eviction": "fifo"}).steps.retrieved_age.max() == 4


def test_the_plain_loop_recalls_far_better_than_guessing():
    assert run_example("own_loop")["loss"] < 0.1 / 12


@pytest.mark.slow
def test_the_reward_keeps_the_agent_off_the_walls():
    def bumps(run):
        state = run.record().arrays["state"]
        return np.mean(state[1:] == state[:-1])

    run = run_example("own_reward")["run"]
    assert bumps(run) < 0.7 * bumps(control(run, reward={"options.cost": 0}))


@pytest.mark.slow
def test_the_loss_keeps_h_small():
    run = run_example("own_loss")["run"]
    quiet, plain = (r.record().arrays["hidden"] for r in (run, control(run, agent={"losses": []})))
    assert np.square(quiet).mean() < 0.3 * np.square(plain).mean()


def test_the_write_rule_stores_just_the_visits_that_ended_well():
    trace = run_example("own_write_rule")["trace"]
    last = trace.steps.query("step == 9")
    assert 0 < len(trace.stored) == last.reward.sum() < len(last)


@pytest.mark.slow
def test_the_trained_agent_balances_the_pole_in_a_plain_loop():
    assert np.mean(run_example("use_agent")["returns"]) > 100  # random play lasts 22 steps


def test_the_cheetah_is_paid_for_either_direction_by_its_seed():
    pytest.importorskip("mujoco")
    config = resolve(EXAMPLES / "half_cheetah.toml")
    env, signs = plugins.find(config.task.env)(), set()
    for seed in range(6):
        env.reset(seed=seed)
        start = env.unwrapped.data.qpos[0]
        total = sum(env.step(np.zeros(6))[1] for _ in range(5))
        signs.add(round(total * env.unwrapped.dt / (env.unwrapped.data.qpos[0] - start), 6))
    assert signs == {-1, 1}


def test_reach_is_scored_on_goals_that_it_never_trained_on(monkeypatch):
    pytest.importorskip("metaworld")
    monkeypatch.syspath_prepend(EXAMPLES)
    small = {"steps": 0, "lanes": 1, "eval.lanes": 1, "task.tasks": 1, "task.copies": 1}
    outcome = epl2rl.study(EXAMPLES / "ml1_reach.toml", small, out="out", seeds=[0])
    (result,) = (epl2rl.load(path).result for path in outcome.folder.glob("runs/*/*"))
    assert result["evaluated_on"] == "held-out variants" and result["success"] == 0
