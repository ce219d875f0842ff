"""Foresight, its start-up aid, and the tasks where a search pays only on later visits."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import system_of
from numpy.random import default_rng
from test_learning import trained

from epl2rl.build import build_stream
from epl2rl.rewards.foresight import visits_to_come
from epl2rl.schema import InputError
from epl2rl.sources import resolve
from epl2rl.tasks.costly import SureArm, Treasure
from epl2rl.tasks.recurrence import Bag, Urn
from epl2rl.tasks.references import play_reference, references_for

ONE_TASK = {"tasks": 1, "copies": 8, "pulls": 3}


@pytest.mark.parametrize(
    "agent",
    [{}, {"algorithm": "a2c", "normalise": False}, {"core": "memory-as-input"}, {"fused": False}],
)
def test_the_bonus_is_the_change_in_the_next_visits_first_value(agent):
    system = system_of("sure-arm", lanes=3, task=ONE_TASK, agent=agent | {"rollout": 12})
    system.update(system.collect(), 0.0)
    system.agent.recurrent.network.head.data.normal_()
    system.update(system.collect(), 0.0)
    rollout = system.collect()
    firsts = np.array([system.agent.value(row) for row in system.agent.recurrent.tape.outputs[::3]])
    paid = (np.array(rollout.signals) - rollout["reward"]).reshape(4, 3, 3)
    assert not paid[:, :2].any() and np.abs(paid[0, 2]).min() > 1e-3
    np.testing.assert_allclose(paid[:3, 2], 3.5 * np.diff(firsts, axis=0), rtol=1e-3, atol=1e-4)


def test_its_scale_is_the_mean_number_of_later_visits():
    assert visits_to_come(Bag(10, 10)) == 4.5
    assert visits_to_come(Bag(7, 1)) == 0
    assert visits_to_come(Bag(2, 100)) == 5
    # Any two visits to the urn are to one task with chance 1 / (1 + alpha).
    assert visits_to_come(Urn(9, 3.0)) == pytest.approx(8 / 2 / 4, rel=0.03)


def test_it_is_zero_where_nothing_recurs_and_refused_without_a_memory():
    system = system_of("sure-arm", lanes=2, task={"recurrence": "never"})
    rollout = system.collect()
    system.update(rollout, 0.0)
    assert np.array_equal(rollout.signals, rollout["reward"]) and not np.any(rollout.withheld)
    with pytest.raises(InputError, match="no memory"):
        trained("barcode", {"agent.core": "lstm", "reward.kind": "foresight"})


def test_what_pays_alike_in_every_task_is_withheld_and_then_paid():
    system = system_of("sure-arm", lanes=64)
    rollouts = [system.collect() for _ in range(4)]
    for rollout, progress in zip(rollouts, (0.0, 0.25, 0.375, 0.5)):
        rollout.progress = progress
        system.reward.learn(rollout)
    sure = rollouts[1]["action"] == 0
    np.testing.assert_allclose(rollouts[1].withheld[sure], 0.6, rtol=1e-5)
    np.testing.assert_allclose(rollouts[1].withheld[~sure], (0.9 + 8 * 0.1) / 9, atol=0.05)
    np.testing.assert_allclose(rollouts[2].withheld[rollouts[2]["action"] == 0], 0.3, rtol=1e-5)
    assert not np.any(rollouts[3].withheld)


def test_a_sure_place_is_known_by_raw_readings():
    task = {"env": Treasure, "options": {"unit": 100}}
    system = system_of("gym", lanes=8, task=task, reward={"kind": "foresight"})
    for _ in range(3):
        system.update(rollout := system.collect(), 0.0)
    left = rollout["reward"] - rollout.withheld
    at_home = rollout["reward"] == 40
    assert left[at_home].mean() == pytest.approx(left[~at_home].mean(), abs=3)


def test_pay_for_surviving_is_not_withheld():
    system = system_of("gym", lanes=2, task={"env": "CartPole-v1"}, reward={"kind": "foresight"})
    system.update(rollout := system.collect(), 0.0)
    assert rollout.withheld.shape == rollout["reward"].shape and not rollout.withheld.any()


@pytest.mark.slow
def test_it_finds_what_a_plain_agent_never_looks_for():
    small = {"steps": 250_000, "agent.hidden": 24, "agent.rollout": 16, "threads": 1}
    small["task"] = {"arms": 5, "pulls": 2, "sure": 0.55, "tasks": 2}
    plain = trained("sure-arm", small | {"reward.kind": "extrinsic"}, "plain").result
    run = trained("sure-arm", small)
    assert plain["return"] == pytest.approx(1.1, abs=0.02)
    assert run.result["return_first"] < 1 and run.result["return"] > 1.35
    assert run.evaluate("no-read")["return"] < 1


def reference(preset, name, **fields):
    stream = build_stream(resolve(preset, {"eval.lanes": 512} | fields), evaluating=True)
    return play_reference(name, stream, default_rng(0)).curves()["return_by_exposure"]


def test_the_references_earn_what_arithmetic_says():
    assert reference("treasure", "short-sighted") == pytest.approx([4.8] * 10)
    assert reference("sure-arm", "sure-arm") == pytest.approx([6] * 10)
    sweep = reference("treasure", "far-sighted")
    twelve_new_cells = sum(range(1, 13)) / 24
    assert sweep[0] == pytest.approx(twelve_new_cells, abs=0.15)
    assert sweep[3:] == pytest.approx([13 - 2.5] * 7, abs=0.1)  # 2.5 steps away, on average
    assert reference("sure-arm", "far-sighted")[-1] == pytest.approx(9, abs=0.05)


def test_staying_home_is_not_called_the_best_where_a_search_would_pay():
    task = build_stream(resolve("treasure", {"task.start_pays": 0.1})).task
    assert references_for(task) == ["random", "far-sighted"]


@pytest.mark.parametrize(("twin", "preset"), [(SureArm, "sure-arm"), (Treasure, "treasure")])
def test_the_gymnasium_twins_pay_random_play_alike(twin, preset):
    env = gym.wrappers.RecordEpisodeStatistics(twin(unit=100), 1500)
    rng = default_rng(0)
    for seed in range(1500):
        env.reset(seed=seed)
        while not env.step(rng.integers(env.action_space.n))[2]:
            pass
    expected = np.mean(reference(preset, "random"))
    assert np.mean(env.return_queue) / 100 == pytest.approx(expected, abs=0.1)
