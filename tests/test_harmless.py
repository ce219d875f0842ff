"""No reward does harm on its defaults."""

import numpy as np
import pytest
from environments import Door
from helpers import system_of, train
from test_learning import trained

from epl2rl.schema import InputError


@pytest.mark.parametrize("kind", ["count", "rnd", "icm"])
@pytest.mark.parametrize("pays", [0.001, 1])
def test_a_bonus_does_not_outbid_the_goal_of_a_maze(kind, pays):
    maze = {"lanes": 8, "task.objects.G.pays": pays, "task.episodes": 60, "reward.kind": kind}
    assert trained("tabular", maze).result["return"] > 57 * pays


def test_a_plain_gain_does():
    maze = {
        "lanes": 8,
        "task.episodes": 60,
        "reward": {"kind": "count", "scale": 0.1, "relative": False},
    }
    assert trained("tabular", maze).result["return"] < 50


@pytest.mark.parametrize("kind", ["count", "rnd", "learned"])
def test_a_recurrent_agents_bonus_is_in_the_units_of_its_reward(kind):
    def bonus(prize):
        task = {"env": Door, "options": {"prize": prize}}
        system = system_of("gym", lanes=8, task=task, agent={"rollout": 24}, reward={"kind": kind})
        system.update(system.collect(), 0.0)
        rollout = system.collect()
        return np.abs(np.array(rollout.signals) - rollout["reward"]).mean() / prize

    assert 0 < bonus(1e-4) < 0.01 and 0 < bonus(1e3) < 0.01


@pytest.mark.slow
def test_shaping_leaves_the_default_learner_as_it_is():
    small = {"task.env": Door, "steps": 12_000, "lanes": 16, "agent": {"rollout": 16, "hidden": 16}}
    plain = trained("gym", small, "plain")
    run = trained("gym", small | {"reward.kind": "learned"})
    assert run.config.agent == plain.config.agent
    assert run.metrics.reward_gradient_norm.max() > 0
    assert run.result["return_repeat"] > 0.95 * plain.result["return_repeat"]


@pytest.mark.parametrize(("start", "rate", "kept"), [(3, 30, "untrained"), (-0.1, 0.01, "trained")])
def test_teaching_hands_back_the_better_reward(start, rate, kept):
    task = {"episodes": 20, "objects.A.pays": 0, "objects.C.pays": 1}
    reward = {"hidden": 4, "extrinsic_start": start, "learning_rate": rate}
    small = {"task": task, "reward": reward, "lanes": 16, "eval.lanes": 32}
    run = trained("random-abc", small | {"steps": 40_000})
    untrained = trained("random-abc", small | {"steps": 0}, "untrained")
    scores = run.result["validation"]
    assert max(scores, key=scores.get) == kept
    same = all((run.weights[name] == weight).all() for name, weight in untrained.weights.items())
    assert same == (kept == "untrained") == (run.result["return"] == untrained.result["return"])
    assert scores["untrained"] != untrained.result["return"]  # they are other visits


def test_a_shaping_reward_is_loaded_only_at_the_scale_that_it_was_trained_at():
    small = {"reward": {"kind": "learned", "hidden": 2}}
    train(out="shaped", overrides=small)
    with pytest.raises(InputError, match=r"--reward.scale=0.01$"):
        train(overrides=small | {"reward.load": "shaped"})
    train(overrides=small | {"reward.load": "shaped", "reward.scale": 0.01})
