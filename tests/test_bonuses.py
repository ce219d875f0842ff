"""The count, RND and ICM bonuses."""

import numpy as np
import pytest
import torch
from helpers import outputs_of, system_of

from epl2rl.rewards.curiosity import Icm, Rnd
from epl2rl.rewards.reward import CuriosityConfig
from epl2rl.runs.state import capture
from epl2rl.tasks import Spec
from epl2rl.tasks.rollout import Transitions


def test_the_count_bonus_by_hand_and_when_replayed():
    system = system_of(
        "tabular",
        lanes=2,
        reward={"kind": "count", "scale": 0.5},
        task={"episodes": 1, "episode_steps": 20},
    )
    rollout, counts = system.collect(), np.zeros(9)
    for step, bonus in zip(rollout.steps, rollout.bonus):
        counts = counts * (not step.before.fresh[0]) + (np.arange(9) == step.state[0])
        assert bonus[0] == pytest.approx(0.5 / counts[step.state[0]] ** 0.5, abs=1e-6)
    later = system.reward.rescore(Transitions(None, None, None, np.tile(np.arange(9), (2, 1))))
    np.testing.assert_allclose(later[0], 0.5 / np.maximum(counts, 1) ** 0.5, rtol=1e-6)


def test_rnd_discounts_its_running_return_over_time_and_not_over_lanes():
    system = system_of("water-maze", lanes=2, reward={"kind": "rnd"}, agent={"rollout": 3})
    errors = np.array([[1.0, 10, 2, 20, 3, 30]])  # 3 steps of 2 lanes
    rollout = system.collect()
    system.reward.errors = lambda *_: errors
    system.reward.learn(rollout)
    first = np.array([1, 0.99 + 2, 0.99**2 + 2 * 0.99 + 3])
    np.testing.assert_allclose(system.reward.running, [first[2], 10 * first[2]])
    assert system.reward.returns.spread.item() == pytest.approx(6 * np.var([first, 10 * first]))


@pytest.mark.parametrize("kind", ["rnd", "icm"])
def test_curiosity_fades_for_what_is_familiar_and_not_for_what_is_new(kind):
    reward = system_of("tabular", lanes=2, reward={"kind": kind, "learning_rate": 0.01}).reward
    cells, moves = np.eye(9, dtype="f4"), np.eye(4, dtype="f4")
    familiar, new = (
        Transitions(*(np.stack([x, x]) for x in (cells[a], moves[[1, 3]], cells[a[::-1]])))
        for a in ([0, 1], [7, 8])
    )
    for _ in range(200):
        reward.rescore(familiar)
    assert (reward.surprise(new) > 20 * reward.surprise(familiar)).all()


def gradients(reward):
    found = [net.weights.grad for net in reward.nets]
    reward.nets.zero_grad()
    return found


def example(kind, spec):
    rng = np.random.default_rng(0)
    before, after = 3 * rng.standard_normal((2, 2, 7, 5), "f4")
    action = [np.eye(n, dtype="f4")[rng.integers(n, size=(2, 7))] for n in spec.choices]
    action = np.concatenate([*action, rng.random((2, 7, spec.controls), "f4")], 2)
    reward, weight = (
        kind(CuriosityConfig(hidden=6), 1, spec, 2, True, rng),
        rng.random((2, 7), "f4"),
    )
    surprise = reward.surprise(Transitions(before, action, after), weight)
    return reward, gradients(reward), *map(torch.tensor, (surprise, weight, before, action, after))


def test_rnd_matches_autograd():
    reward, ours, surprise, weight, *_, after = example(Rnd, Spec(5, (3,), steps=1))
    target, guess = (outputs_of(net, [5, 6, 6], after.clamp(-5, 5)) for net in reward.nets)
    error = (guess - target.detach()).square().mean(-1)
    (-weight * error).sum().backward()
    torch.testing.assert_close([surprise, ours], [error, gradients(reward)])


@pytest.mark.parametrize("actions", [{"choices": (3, 2)}, {"controls": 5}])
def test_icm_matches_autograd(actions):
    reward, ours, surprise, weight, before, action, after = example(
        Icm, Spec(5, steps=1, **actions)
    )
    encode, inverse, forward = reward.nets
    now, then = (outputs_of(encode, [5, 6], x).tanh() for x in (before, after))
    forecast = outputs_of(forward, [11, 6, 6], torch.cat([now.detach(), action], 2))
    error = (forecast - then.detach()).square().sum(-1) / 2
    guess = outputs_of(inverse, [12, 6, 5], torch.cat([now, then], 2))
    log_odds = torch.cat([part.log_softmax(2) for part in guess.split([3, 2], 2)], 2)
    mistake = (guess - action).square() if "controls" in actions else -log_odds * action
    (-weight * (0.8 * mistake.sum(2) + 0.2 * error)).sum().backward()
    torch.testing.assert_close([surprise, ours], [error, gradients(reward)])


@pytest.mark.parametrize("kind", ["rnd", "icm"])
def test_a_learner_that_restarts_within_a_rollout_learns_nothing_from_its_last_visit(kind):
    def after_a_rollout(changed):
        task = {"episodes": 0, "episode_steps": 0, "visit_steps": 7}  # one begins at step 63 of 64
        system = system_of("tabular", lanes=2, task=task, reward={"kind": kind})
        rollout = system.collect()
        rollout.steps[changed].inputs[:, :9] += 1
        system.reward.learn(rollout)
        return capture(system.reward)

    np.testing.assert_equal(after_a_rollout(10), after_a_rollout(62))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(after_a_rollout(10), after_a_rollout(63))
