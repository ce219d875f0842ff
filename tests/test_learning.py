"""Short learning runs, each with a control that must not learn."""

import numpy as np
import pytest

import epl2rl

EASY = {
    "task.arms": 4,
    "task.pulls": 3,
    "task.tasks": 4,
    "task.copies": 4,
    "agent.hidden": 32,
    "steps": 300_000,
}


def trained(preset, overrides, out="run"):
    return epl2rl.train(preset, overrides, out=out, progress=False)


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    return trained("barcode", EASY | {"threads": 1}, tmp_path_factory.mktemp("intact"))


def test_memory_cuts_regret_on_repeats(intact):
    regret = intact.result["regret_by_exposure"]
    assert regret[3] < 0.4 * regret[0]
    assert intact.evaluate()["regret_by_exposure"] == regret


@pytest.mark.parametrize("core", ["lstm", "lstm-context"])
def test_without_memory_regret_is_flat_and_never_beats_the_bayes_optimum(core):
    result = trained("barcode", EASY | {"agent.core": core}).result
    regret, best = result["regret_by_exposure"], result["references"]["posterior"]["regret_first"]
    assert np.ptp(regret) < 0.08 and best - 0.05 < np.mean(regret) < best + 0.1


@pytest.mark.parametrize(
    "lesion",
    ["no-read", "shuffle-values", "random-entry", "most-recent", "noisy-keys:100", "top-units:1"],
)
def test_lesions_that_remove_the_gain(intact, lesion):
    assert intact.evaluate(lesion)["regret_repeat"] > 0.8 * intact.result["regret_first"]


@pytest.mark.parametrize("lesion", ["oracle-retrieval", "noisy-keys:0", "random-units:0", "wipe:0"])
def test_lesions_that_change_nothing(intact, lesion):
    assert intact.evaluate(lesion)["regret_by_exposure"] == intact.result["regret_by_exposure"]


def test_a_wipe_forgets_what_came_before_it(intact):
    reads = intact.record("wipe").steps.query("step == 0")
    assert (
        reads.retrieved_age.notna()
        == ((reads.exposure > 0) & ((reads.visit < 8) | (reads.lag <= reads.visit - 8)))
    ).all()


def test_a_trace_joins_what_was_retrieved_to_the_truth(intact):
    trace = intact.record(lanes=1024)
    steps, repeats = trace.steps, trace.steps[trace.steps.exposure > 0]
    assert len(steps) == 1024 * 48 and trace.arrays["gate"].shape == (48, 1024, 32)
    assert (repeats.retrieved_task == repeats.task).all() and (
        repeats.retrieved_age == repeats.lag
    ).all()
    assert (repeats.retrieved_distance < 1e-6).all() and (
        steps[steps.exposure == 0].retrieved_task == -1
    ).all()
    assert (3 * steps.groupby("exposure").reward.mean()).tolist() == pytest.approx(
        intact.result["return_by_exposure"]
    )
    assert len(trace.stored) == len(trace.stored_cells) == 1024 * 16
    assert [path.name for path in trace.figures("figures")] == [
        "gate.png",
        "retrieval.png",
        "cells.png",
    ]


@pytest.mark.parametrize(("core", "low", "high"), [("eplstm", 0.95, 1), ("lstm", 0.47, 0.53)])
def test_ppo_answers_the_noisy_steps_only_with_memory(core, low, high):
    ppo = {
        "agent.core": core,
        "agent.algorithm": "ppo",
        "agent.learning_rate": 0.005,
        "steps": 200_000,
    }
    result = trained("contextual-choice", ppo | {"task.tasks": 5, "task.width": 8}).result
    assert low <= result["noisy_accuracy_repeat"] <= high and result["return_first"] < 7.65


def test_a_taught_learner_learns_from_the_trained_reward_and_not_from_an_untrained_one():
    small = {
        "task.episodes": 20,
        "task.objects.A.pays": 0,
        "task.objects.C.pays": 1,
        "reward.hidden": 8,
        "lanes": 32,
        "eval.lanes": 64,
    }
    teacher = trained("random-abc", small | {"steps": 200_000}, "teacher")
    untrained = trained("random-abc", small | {"steps": 0}, "untrained")
    loaded = trained(
        "random-abc", small | {"steps": 0, "reward.load": "teacher", "task.permute": True}, "loaded"
    )
    assert (
        untrained.result["return"] < 8
        and min(teacher.result["return"], loaded.result["return"]) > 13
    )
    assert all((loaded.weights[name] == weight).all() for name, weight in teacher.weights.items())
