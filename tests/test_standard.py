"""The batched standard tasks, against their plain Gymnasium twins and their optima."""

import numpy as np
import pytest
from helpers import system_of

from epl2rl.tasks import standard
from epl2rl.tasks.dark import MOVES
from epl2rl.tasks.references import play_reference, random_actions


def stream_of(preset, lanes=1, **task):
    return system_of(preset, lanes=lanes, task=task).stream


@pytest.mark.parametrize("preset", ["dark-room", "point-robot"])
def test_a_preset_moves_and_pays_as_its_plain_twin_does(preset):
    stream, rng, paid = stream_of(preset), np.random.default_rng(0), 0
    env = standard.DarkRoom() if preset == "dark-room" else standard.PointRobot()
    for _ in range(60):
        seen, _ = env.reset()
        truth = stream.current(stream.plan.truth)[0]
        env.goal = tuple(truth[0]) if preset == "dark-room" else truth
        assert stream.view.inputs[0, :2].tolist() == seen.tolist()
        for _ in range(20):
            action = random_actions(stream.spec, 1, rng)
            step = stream.step(action)
            seen, reward, _, over, _ = env.step(action[0] * (0.1 if stream.spec.controls else 1))
            assert [*step.inputs[0, :2], step.reward[0]] == pytest.approx([*seen, reward], abs=1e-5)
            assert step.episode_end[0] == over
            paid += abs(reward)
    assert paid


def toward(at, target):
    return np.abs(at[:, None] + MOVES - target[:, None]).sum(2).argmin(1)


@pytest.mark.parametrize(
    ("preset", "best"), [("dark-room", 33.09), ("key-to-door", 4), ("point-robot", -3.8)]
)
def test_an_agent_that_is_told_the_task_has_no_regret(preset, best):
    stream = stream_of(preset, lanes=500)
    task = stream.task
    stream.score_only(2)
    while not stream.finished:
        if preset == "point-robot":
            stream.step(np.clip(10 * (task.goal - task.at), -1, 1))
        else:
            which = task.has_key.astype(int) if preset == "key-to-door" else 0
            stream.step(toward(task.at, task.places[np.arange(500), which]))
    means = stream.tally.means()
    assert means["regret"] == pytest.approx(0, abs=1e-4)
    assert means["return"] == pytest.approx(best, rel=0.02)


def test_the_door_pays_only_after_the_key():
    stream = stream_of("key-to-door", side=2)
    stream.task.places[0], stream.task.at[0] = [(0, 0), (0, 1)], (1, 1)
    steps = [stream.step(np.array([action])) for action in (1, 4, 0, 2)]
    assert [step.reward[0] for step in steps] == [0, 1, 0, 1]
    assert [step.episode_end[0] for step in steps] == [False, False, False, True]


def test_bernoulli_arms_are_uniform():
    stream = stream_of("bernoulli", lanes=2000)
    stream.score_only(1)
    means = play_reference("random", stream, np.random.default_rng(0)).means()
    assert means["return"] == pytest.approx(50, abs=0.7)
    assert means["return"] + means["regret"] == pytest.approx(100 * 10 / 11, abs=0.7)
