"""Faults that would spoil what is learned, while every score still looked plausible."""

import numpy as np
import pytest
import torch
from environments import Side, Stay
from helpers import assert_same_run, system_of, train
from test_learning import EASY, trained
from test_runs import die

from epl2rl import DND
from epl2rl.nets.adam import Adam
from epl2rl.tasks import Outcome, Spec, Task

CUT = {"env": Stay, "episode_steps": 8, "recurrence": "never"}


def test_a_time_limit_leaves_the_critic_right():
    agent = {"core": "lstm", "discount": 0.9, "rollout": 16, "hidden": 16}
    trace = trained("gym", {"task": CUT, "agent": agent, "steps": 150_000}).record(lanes=16)
    error = trace.arrays["value"] - trace.arrays["observation"][..., 0]
    assert np.abs(error).mean() < 0.1


@pytest.mark.parametrize("objective", ["visit", "episode"])
def test_the_learned_rewards_value_goes_on_past_a_time_limit(objective):
    reward = {"kind": "learned", "objective": objective, "discount": 0.5, "hidden": 4}
    system = system_of(
        "gym", lanes=2, task=CUT, reward=reward, agent={"algorithm": "a2c", "rollout": 8}
    )
    head = system.reward.recurrent.network.head.data.zero_()
    head[-1, -1] = 10  # its value of everything
    rollout = system.collect()
    scored = system.reward.scored(rollout)
    np.testing.assert_allclose(scored.advantage[-1], rollout["reward"][-1] + 5 - 10, atol=1e-6)


def test_adam_moves_a_parameter_that_is_not_contiguous():
    ours = torch.nn.Parameter(torch.linalg.qr(torch.randn(4, 4))[0])
    theirs = torch.nn.Parameter(ours.detach().contiguous().clone())
    assert not ours.is_contiguous()
    ours.grad = torch.randn(4, 4)
    theirs.grad = ours.grad.clone()
    before = ours.detach().clone()
    Adam([ours], clip=1e9).step(0.1)
    torch.optim.Adam([theirs], 0.1).step()
    torch.testing.assert_close((ours - before).abs(), (theirs - before).abs())
    torch.testing.assert_close(ours, theirs)


class Thrifty(Task):
    """Pays for action 1 and ends on action 0, perhaps in arrays that it uses again."""

    def __init__(self, lanes, rng, reuses):
        self.spec = Spec(observation=0, choices=(2,), episodes=3, episode_steps=4)
        self.reuses = reuses
        self.reward, self.ended = np.zeros(lanes, "f4"), np.zeros(lanes, bool)

    def draw(self, rng, lanes, tasks):
        return np.zeros((lanes, tasks))

    def begin(self, lanes, truth, ids):
        pass

    def reset(self, lanes):
        return np.zeros((len(lanes), 0), "f4")

    def step(self, action):
        self.reward[:], self.ended[:] = action, action == 0
        if not self.reuses:
            return Outcome(self.reset(action), self.reward.copy(), self.ended.copy())
        action[:] = 0
        return Outcome(self.reset(action), self.reward, self.ended)


def test_a_task_may_reuse_its_arrays():
    rollouts = [
        system_of("barcode", lanes=4, task={"kind": Thrifty, "options.reuses": reuses}).collect()
        for reuses in (False, True)
    ]
    for name in ("action", "reward", "terminated"):
        assert rollouts[0][name].std(0).all()
        np.testing.assert_array_equal(*(rollout[name] for rollout in rollouts))


class Dropping(torch.nn.Module):
    def __init__(self, inputs, hidden, reads):
        super().__init__()
        self.cell, self.drop = torch.nn.LSTMCell(inputs, hidden), torch.nn.Dropout(0.5)

    def forward(self, x, state, recalled):
        h, c = self.cell(x, state)
        return self.drop(h + 1), c


@pytest.mark.parametrize("algorithm", ["a2c", "ppo"])
def test_the_gradient_meets_the_dropout_that_acted(algorithm):
    system = system_of("barcode", lanes=6, agent={"core": Dropping, "algorithm": algorithm})
    system.collect()
    recurrent, some = system.agent.recurrent, np.array([1, 4])
    acted = recurrent.tape.outputs
    assert 0.3 < np.mean(recurrent.tape.latest().hidden == 0) < 0.7
    np.testing.assert_allclose(recurrent.unroll().outputs.detach(), acted, atol=1e-6)
    again = recurrent.replay(recurrent.tape.record(), some).outputs.detach()
    np.testing.assert_allclose(again, acted[:, some], atol=1e-6)


def test_dropout_is_off_in_evaluation_and_resumes_exactly(monkeypatch):
    own = {"agent.core": Dropping}
    assert train(out="whole", overrides=own).record(lanes=2).arrays["hidden"].all()
    die(monkeypatch, 40, overrides=own)
    assert_same_run("whole", train(overrides=own).path)


@pytest.mark.slow
def test_scores_are_continuous_in_the_noise_of_the_cue():
    exact, faint = (
        trained("barcode", EASY | {"task.cue_noise": noise}, str(noise)) for noise in (0, 0.001)
    )
    assert faint.result["regret_repeat"] == pytest.approx(exact.result["regret_repeat"], abs=0.03)
    sweep = [
        exact.evaluate(task={"cue_noise": noise})["regret_repeat"]
        for noise in (0, 0.001, 0.01, 0.1, 0.3, 3)
    ]
    assert np.ptp(sweep[:4]) < 0.03 and sweep[4] < sweep[0] + 0.2 and sweep[5] > sweep[0] + 0.5


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("noise", [0.001, 0.1])
def test_a_slightly_noisy_cue_hits_on_repeats_only_and_replaces_its_entry(metric, noise):
    task = {"cue_noise": noise, "tasks": 4, "copies": 4}
    system = system_of("barcode", lanes=64, task=task, memory={"metric": metric})
    memory, wrong = system.agent.recurrent.memory, 0
    for _ in range(15):
        repeat = system.stream.exposure > 0
        system.collect()
        wrong += (memory.held.recalled.any(1) != repeat).sum()
    assert wrong < 10 and memory.dictionary.sizes.mean() < 4.1


@pytest.mark.parametrize("index", ["exact", "approximate"])
@pytest.mark.parametrize("clusters", [1, 2])
def test_keys_far_from_the_origin_find_themselves(index, clusters):
    count = 1000 if index == "exact" else 4200
    keys = 100 * (1 - 2 * (torch.arange(count)[:, None] % clusters)) + 0.01 * torch.randn(
        count, 256
    )
    memory = DND(1, 256, 1, count, metric="l2", index=index)
    memory.write(keys, torch.arange(1.0, count + 1)[:, None])
    assert memory.read(keys[:1000]).value.ravel().tolist() == list(range(1, 1001))


def test_a_small_lane_beside_a_large_one_finds_its_nearest_keys():
    memory = DND(2, 16, 1, 5000, metric="l2", index="approximate", miss="nearest")
    memory.write(torch.randn(5000, 16), torch.zeros(5000, 1), np.zeros(5000, int))
    keys, queries = torch.randn(5, 16), torch.randn(200, 16)
    memory.write(keys, torch.arange(5.0)[:, None], np.ones(5, int))
    found = memory.read(queries, np.ones(200, int)).value.ravel()
    assert found.tolist() == torch.cdist(queries, keys).argmin(1).tolist()


def test_shaping_one_step_of_one_lane_does_not_diverge():
    run = train("shaping", overrides={"lanes": 1, "agent.rollout": 1, "steps": 200})
    assert 0 < run.metrics.reward_gradient_norm.max() < 1e3


class SometimesArrayReward(Side):
    def pay(self, action):
        return np.array([1.0]) if action == self.side else 0


def test_a_reward_may_come_in_an_array():
    plain, wrapped = (
        train("gym", env.__name__, {"task.env": env}) for env in (Side, SometimesArrayReward)
    )
    assert wrapped.result["return_by_exposure"] == plain.result["return_by_exposure"]
