"""Memories that are read at every step: of tasks that have no cue, and of a visit's own steps."""

import numpy as np
import pytest
import torch
from helpers import system_of
from test_learning import trained

from epl2rl.build import build_stream
from epl2rl.nets.task_keys import contrastive_loss
from epl2rl.schema import InputError
from epl2rl.sources import resolve

GLIMPSE = {"task": {"tasks": 2, "copies": 3, "pulls": 4, "arms": 3, "signature": 8}}
T_MAZE = {"task.corridor": 8}


@pytest.mark.parametrize(
    ("preset", "fields"),
    [("glimpse", GLIMPSE), ("t-maze", T_MAZE), ("t-maze", T_MAZE | {"memory.capacity": 3})],
)
def test_learning_recollects_what_was_read_while_acting(preset, fields):
    system = system_of(preset, fields, lanes=4, agent={"rollout": 7, "hidden": 8})
    memory, tape = system.agent.recurrent.memory, system.agent.recurrent.tape
    for _ in range(4):
        system.update(system.collect(), 0.0)
    system.collect()
    lanes = np.array([1, 3])
    recalled, _ = memory.recollect(7, lanes, afresh=True)
    held = tape.record().frames.recalled[:, lanes]
    assert np.abs(held).max() > 0.01
    np.testing.assert_allclose(recalled.detach(), held, atol=1e-4)
    recalled.square().sum().backward()
    assert all(weight.grad.abs().max() > 0 for weight in memory.module.parameters())


def test_a_step_reads_the_last_steps_of_its_own_visit_and_no_others():
    system = system_of("t-maze", T_MAZE, lanes=1, memory={"capacity": 3}, agent={"rollout": 20})
    attention = system.agent.recurrent.memory.module
    attention.by_age.data[:3] = torch.tensor([0.1, -0.1, 0.05])
    attention.query.data.normal_(0, 0.3)
    attention.mean[:] = 0.1
    attention.variance[:] = 2
    system.collect()
    frames = system.agent.recurrent.tape.record().frames
    inputs = torch.tensor(frames.inputs[:, 0, :-2])
    features = attention.features(inputs)
    rarity = ((inputs - 0.1) ** 2 / 2).sum(1).log1p()
    for t, recalled in enumerate(frames.recalled[:, 0]):
        expected = torch.zeros(64)
        if ages := min(t % 9, 3):
            past = features[t - ages : t].flip(0)
            by_age = 10 * attention.by_age[:ages]
            logits = past @ (features[t] @ attention.query) / 32**0.5 + rarity[t - ages : t].flip(0)
            value = ((logits + by_age).softmax(0) - (-by_age).softmax(0)) @ past @ attention.value
            expected = (value - value.mean()) / (value.var(correction=0) + 1e-5).sqrt()
        np.testing.assert_allclose(recalled, expected.detach(), atol=1e-3)


def test_other_visits_of_one_lane_are_not_taken_for_other_tasks():
    keys = 100 * torch.eye(3)[[0, 0, 1]]
    assert contrastive_loss(keys, keys, torch.tensor([0, 0, 1])) < 1e-3
    confused = contrastive_loss(keys, keys, torch.tensor([0, 1, 2]))
    assert float(confused) == pytest.approx(2 / 3 * np.log(2), abs=1e-3)


def test_what_a_write_would_replace_is_always_a_match():
    system = system_of("glimpse", GLIMPSE, lanes=2, memory={"replace_radius": 0.3})
    threshold = system.agent.recurrent.memory.module.threshold
    threshold.data.fill_(0.95)
    system.update(system.collect(), 0.0)
    assert threshold.item() == pytest.approx(0.7)


def test_with_no_cue_the_stream_gives_none():
    stream = build_stream(resolve("glimpse"))
    assert not stream.plan.cue.any() and not stream.view.cue.any()


@pytest.mark.slow
def test_a_task_is_recognised_by_its_glimpses():
    small = {"steps": 80_000, "agent": {"hidden": 16, "rollout": 8}, "eval.lanes": 64, "threads": 1}
    run = trained("glimpse", GLIMPSE | small | {"task.glimpse_noise": 0.5})
    first = run.result["regret_first"]
    assert run.result["regret_repeat"] < 0.6 * first
    for lesion in ("no-read", "shuffle-values"):
        assert run.evaluate(lesion)["regret_repeat"] > 0.85 * first
    trace = run.record(lanes=32)
    last = trace.steps.query("step == 3")
    assert (last.retrieved_task == last.task)[last.exposure > 0].mean() > 0.9
    assert (last.retrieved_task == -1)[last.exposure == 0].mean() > 0.7
    assert "recognition.png" in [path.name for path in trace.figures("figures")]

    agent, signs = (
        run.agent(greedy=True),
        np.pad(np.kron([[1], [-1]], np.ones(8)), [(0, 0), (0, 8)]),
    )
    for good, sign in [*enumerate(signs)] * 3:
        first_pull = action = agent.begin(sign)
        for _ in range(3):
            action = agent.step(sign, float(action == good))
        agent.end(sign, float(action == good))
    assert first_pull == 1


def test_a_memory_of_steps_solves_a_t_maze():
    small = {"steps": 40_000, "agent": {"hidden": 16, "rollout": 18}, "threads": 1}
    run = trained("t-maze", T_MAZE | small)
    assert run.result["return"] > 0.95
    assert run.evaluate("shuffle-values")["return"] < 0.9
    agent = run.agent(greedy=True)
    for side in (0, 1):
        agent.begin(np.eye(4)[side])
        turns = [agent.step(np.eye(4)[place], 0) for place in [2] * 7 + [3]]
        assert turns[-1] == side


@pytest.mark.parametrize(
    ("preset", "fields", "cause"),
    [
        ("barcode", {"task.cue": "absent"}, "shows nothing"),
        ("glimpse", {"task.cue_noise": 0.1}, "no cue"),
        ("glimpse", {"eval.task.cue": "shown"}, "cannot come or go"),
        ("t-maze", {"memory.k": 3}, "keeps no dictionary"),
        ("t-maze", {"reward.kind": "foresight"}, "no memory of visits"),
    ],
)
def test_what_cannot_work_is_refused(preset, fields, cause):
    with pytest.raises(InputError, match=cause):
        trained(preset, fields)


@pytest.mark.parametrize(("was", "becomes"), [("absent", "barcode"), ("barcode", "absent")])
def test_a_whole_config_takes_the_defaults_of_its_new_kind_of_cue(was, becomes):
    old, new = (resolve("gym", {"task": {"env": "ID", "cue": cue}}) for cue in (was, becomes))
    assert resolve(old, {"task.cue": becomes}).memory == new.memory != old.memory
