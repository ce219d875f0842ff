"""What results say of themselves must be true."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from environments import DarkRoom, Door, Pressure, Side
from helpers import assert_same_run, slow, system_of, train
from test_learning import trained
from test_runs import die
from test_studies import BASE, write

import epl2rl
from epl2rl import InputError
from epl2rl.analysis import check_env
from epl2rl.cli import main
from epl2rl.maths.statistics import estimate
from epl2rl.studies import compare
from epl2rl.studies.expand import expand
from epl2rl.studies.gather import Arm, Comparison
from epl2rl.studies.plan import read_study

DOORS = [{"door": n} for n in range(4)]


class Telling(Door):
    def step(self, action):
        return np.float32([self.good / 4]), *super().step(action)[1:]


def doors_met(run):
    return set((4 * run.record(lanes=8).arrays["observation"][1::3]).ravel())


def test_only_a_real_split_is_called_held_out(capsys):
    task = {"task.env": Telling, "task.variants": DOORS[:2]}
    same = train("gym", "same", task)
    split = train("gym", "split", task | {"eval.task.variants": DOORS[2:]})
    assert (doors_met(same), doors_met(split)) == ({0, 1}, {2, 3})
    for folder, said in (("same", "the training variants"), ("split", "held-out variants")):
        assert main(["eval", folder]) == 0
        printed = capsys.readouterr().out
        assert said in printed and ("held-out" in printed) == (folder == "split")
    child = train(
        "gym",
        "child",
        {
            "task.env": Telling,
            "task.variants": DOORS[2:],
            "eval.task.variants": DOORS[:2],
            "init": "same",
        },
    )
    assert "held-out" not in child.result["evaluated_on"]
    mixed = split.evaluate(task={"variants": DOORS[1:3]})
    assert mixed["evaluated_on"] == "training and other variants"


def test_with_few_variants_a_first_visit_is_still_a_first_visit():
    task = {"env": Telling, "variants": DOORS[:2], "tasks": 4, "copies": 2}
    system = system_of("gym", lanes=5, task=task, agent={"rollout": 3})
    met = [[] for _ in range(5)]
    for _ in range(8):
        exposures = system.stream.exposure.copy()
        doors = system.collect()["inputs"][0, :, 0]
        assert exposures.tolist() == [own.count(door) for own, door in zip(met, doors)]
        assert (system.agent.recurrent.memory.held.recalled.any(1) == (exposures > 0)).all()
        for own, door in zip(met, doors):
            own.append(door)
    with pytest.raises(InputError, match="must recur"):
        trained("gym", {"task": task | {"recurrence": "never"}})


def test_constant_differences_get_the_sign_test_and_rounding_is_no_difference():
    def p(one, other):
        arms = {
            name: Arm(name, results={n: {"x": x} for n, x in enumerate(scores)})
            for name, scores in (("a", one), ("b", other))
        }
        return compare.differences([Comparison("", arms, ["x"], [("a", "b")])]).p.item()

    assert p([1, 2], [0, 1]) == 0.5
    assert p([0.3, 1.3, 2.3, 3.3, 4.3], [0.1, 1.1, 2.1, 3.1, 4.1]) == 1 / 16
    scores = np.float32([0.7, 3.3, 12.9])
    assert p((scores + np.float32(0.1)).tolist(), scores.tolist()) == 1 / 4
    assert p([0.1 + 0.2] * 20, [0.3] * 20) == 1
    assert estimate([1.0] * 50).p < 0.001


@pytest.mark.slow
def test_arms_that_change_the_task_have_their_own_references():
    arms = "metrics = ['regret']\n[arms]\nfew.task.arms = 2\nmany = {}\nsmall.agent.hidden = 2"
    report = epl2rl.study(write(BASE + arms), out="out", seeds=[0]).report
    table = next(iter(report.tables.values())).set_index("arm").regret
    assert float(table["(random for few)"]) == pytest.approx(4, abs=0.3)
    assert float(table["(random for many, small)"]) == pytest.approx(7.2, abs=0.3)


class IgnoresSeed(Door):
    def choose(self, options):
        return np.random.randint(4)  # noqa: NPY002


class OwnGenerator(Door):
    def choose(self, options):
        return random.SystemRandom().randrange(4)


class SeedsNumPy(IgnoresSeed):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset()


class UnseededNoise(Door):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward + random.SystemRandom().gauss(0, 0.1), *rest


class DrawsLate(Door):
    def step(self, action):
        if not self.t:
            self.good = np.random.randint(4)  # noqa: NPY002
        return super().step(action)


class NoisySensor(Door):
    def reset(self, **given):
        return super().reset(**given)[0] + np.float32(0.01 * np.random.randn()), {}  # noqa: NPY002


@pytest.mark.parametrize("env", [IgnoresSeed, OwnGenerator, DrawsLate])
def test_an_environment_whose_tasks_cannot_recur_is_refused(env):
    with pytest.raises(InputError, match="does not fix the task"):
        train("gym", overrides={"task.env": env})
    assert not Path("run").exists()
    never = train("gym", overrides={"task.env": env, "task.recurrence": "never"})
    assert len(never.result["return_by_exposure"]) == 1


@pytest.mark.parametrize("env", [SeedsNumPy, UnseededNoise, NoisySensor])
def test_one_whose_seed_fixes_the_task_but_not_the_noise_is_not(env):
    assert len(train("gym", overrides={"task.env": env}).result["return_by_exposure"]) == 2


def test_a_cue_that_every_task_shares_is_refused():
    with pytest.raises(InputError, match="same for every task"):
        train("gym", overrides={"task.env": Door, "task.cue": "observation"})


@pytest.mark.parametrize("way", [{"variants": DOORS}, {"seed_option": "taks"}])
def test_options_that_are_never_read_are_refused(way):
    with pytest.raises(InputError, match="never reads"):
        train("gym", overrides={"task": {"env": Side} | way})


class ShowsDoorAndStart(Door):
    def reset(self, **given):
        super().reset(**given)
        return np.float32([(self.good + 0.1 * self.np_random.random()) / 4]), {}


def test_a_cue_that_differs_between_visits_needs_an_inexact_read():
    own = {"task": {"env": ShowsDoorAndStart, "variants": DOORS, "cue": "observation"}}
    with pytest.raises(InputError, match="differs between visits"):
        train("gym", overrides=own)
    run = train("gym", overrides=own | {"memory.read_radius": 0.01})
    assert run.metrics.hit_rate.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_check_counts_goals_that_are_hard_to_reach_and_knows_a_global_generator(monkeypatch):
    monkeypatch.setattr(check_env, "SECONDS", 30)
    goals, env = set(), DarkRoom(5)
    for seed in range(32):
        env.reset(seed=seed)
        goals.add(tuple(env.goal))
    found = check_env.check_env("environments:DarkRoom", {"task.options.side": 5})
    assert f" {len(goals)} distinct" in found["tasks"]
    monkeypatch.setattr(check_env, "SECONDS", 0.1)
    assert check_env.check_env("test_claims:SeedsNumPy")["deterministic"].startswith("no")


def normalised():
    return gym.wrappers.NormalizeObservation(Pressure())


def reward_normalised():
    return gym.wrappers.NormalizeReward(Side())


def test_a_wrappers_statistics_are_trainings_and_frozen_in_evaluation():
    run = train("gym", overrides={"task.env": normalised, "agent.core": "lstm"})
    seen = np.unique(run.record(lanes=4).arrays["observation"])
    assert seen.tolist() == pytest.approx([-1, 1], abs=0.2)


def normalised_over_another_wrapper():
    return gym.wrappers.NormalizeObservation(gym.wrappers.TransformReward(Pressure(), float))


class LazilyCentred(gym.ObservationWrapper):
    def observation(self, observation):
        self.count = getattr(self, "count", 0) + 1
        self.total = getattr(self, "total", 0.0) + float(observation[0])
        return (observation - self.total / self.count) / 20


def lazily_centred():
    return LazilyCentred(Pressure())


@pytest.mark.parametrize(
    ("env", "other"), [(normalised, normalised_over_another_wrapper), (lazily_centred,) * 2]
)
def test_statistics_reach_a_wrapper_wherever_it_is_and_whenever_it_makes_them(env, other):
    run = train("gym", overrides={"task.env": env, "agent.core": "lstm"})
    seen = run.record(lanes=4, task={"env": other}).arrays["observation"]
    assert np.abs(np.abs(seen) - 1).max() < 0.2
    if env is normalised:
        with pytest.raises(InputError, match="lacks the NormalizeObservation"):
            run.evaluate(task={"env": Pressure})


@pytest.mark.parametrize("env", [normalised, slow(reward_normalised), slow(lazily_centred)])
def test_a_wrappers_statistics_resume_exactly(env, monkeypatch, caplog):
    own = {"task.env": env, "agent.rollout": 7}
    die(monkeypatch, 20, "gym", overrides=own)
    assert_same_run(train("gym", overrides=own).path, train("gym", "whole", own).path)
    assert "not deterministic" not in caplog.text


class Inflating(Side):
    steps = 0

    def pay(self, action):
        self.steps += 1
        return self.steps


def test_rewards_that_do_not_replay_are_noticed(monkeypatch, caplog):
    own = {"task.env": Inflating, "agent.rollout": 7, "agent.core": "lstm"}
    die(monkeypatch, 20, "gym", overrides=own)
    train("gym", overrides=own)
    assert "will not resume exactly" in caplog.text


@pytest.mark.parametrize(
    "words",
    [
        "class-bandits --task.data=x.npy --task.cue_noise=0.3",
        'class-bandits --task.held_out=["a"]',
        "barcode --agent.core=memory-as-input --agent.gate=open",
        "barcode --agent.core=lstm --memory.learned_keys=8",
        "barcode --memory.miss=nearest --memory.read_radius=0.1",
        "barcode --memory.temperature=3",
        "barcode --task.alpha=3",
        "barcode --memory.eviction=fifo",
        "barcode --agent.ppo_clip=0.1",
        "barcode --eval.task.alpha=3",
        "tabular --eval.lanes=7",
        "curious-dqn --agent.replay_final=7",
        "teacher --reward.every=7",
    ],
)
def test_a_field_that_would_do_nothing_is_refused(words, capsys):
    assert main(["train", *words.split(), "--out=run"]) == 2
    field = words.rpartition("--")[2].partition("=")[0]
    assert f"{field} does nothing" in capsys.readouterr().err and not Path("run").exists()


def test_a_radius_takes_effect_with_noisy_cues():
    system = system_of("barcode", lanes=4, task={"cue_noise": 0.3}, memory={"read_radius": 1e-4})
    for _ in range(30):
        system.collect()
    assert not system.agent.recurrent.memory.held.recalled.any()


def test_a_file_may_hold_a_field_that_only_a_flag_idles():
    Path("mine.toml").write_text('base = "barcode"\nsteps = 0\neval.lanes = 1\nmemory.capacity = 4')
    assert main(["train", "mine.toml", "--agent.core=lstm"]) == 0
    Path("idle.toml").write_text('base = "mine.toml"\nagent.core = "lstm"\nmemory.k = 2')
    assert main(["train", "idle.toml"]) == 2
    Path("over.toml").write_text('base = "idle.toml"')
    assert main(["train", "over.toml"]) == 2
    assert main(["train", "mine.toml", "--task.alpha=3", "--eval.task.recurrence=urn"]) == 0


def test_a_studys_shared_field_must_work_in_some_arm_and_an_arms_own_in_that_arm():
    def jobs(text):
        return expand(*read_study(write(BASE + text), [0]), Path("out"), {"memory.capacity": 3})

    assert len(jobs("[arms]\na = {}\nb.agent.core = 'lstm'")) == 2
    with pytest.raises(InputError, match=r"config: memory\.capacity does nothing"):
        jobs("[arms]\nb.agent.core = 'lstm'")
    with pytest.raises(InputError, match=r"arm 'b': agent\.gate does nothing"):
        jobs("[arms]\na = {}\nb.agent = { core = 'lstm', gate = 'open' }")
