"""Users' cores and losses, `--init`, evaluation with changes, and diagnostics."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from environments import Door
from helpers import assert_same_run, system_of, train
from PIL import Image, ImageSequence
from test_learning import EASY, trained
from test_runs import die
from test_studies import BASE, write
from torch import nn

import epl2rl
from epl2rl import InputError, RunError
from epl2rl.cli import main
from epl2rl.nets.adam import Adam
from epl2rl.nets.torch_adam import TorchAdam
from epl2rl.runs import trackers
from epl2rl.runs.state import capture, restore


class Ring(NamedTuple):
    cache: torch.Tensor
    steps: torch.Tensor


class InPlace(nn.Module):
    """Its carry is a tree with whole numbers in it, which it changes in place."""

    def __init__(self, inputs, hidden, reads):
        super().__init__()
        self.mix = nn.Linear(3 * inputs, hidden)

    def initial(self, lanes):
        cache = torch.zeros(lanes, 3, self.mix.in_features // 3)
        return {"ring": Ring(cache, torch.zeros(lanes, dtype=torch.long))}

    def step(self, carry, x, recalled):
        cache, steps = carry["ring"]
        cache[torch.arange(len(x)), steps % 3] = x
        steps += 1
        return (self.mix(cache.flatten(1).clone()) + recalled).tanh(), carry


class AllAtOnce(nn.Module):
    """A running sum, which it can also unroll."""

    unrolled = 0

    def __init__(self, inputs, hidden, reads):
        super().__init__()
        self.embed = nn.Linear(inputs, hidden)

    def initial(self, lanes):
        return torch.zeros(lanes, self.embed.out_features)

    def step(self, carry, x, recalled):
        return (total := carry + self.embed(x)).tanh(), total

    def unroll(self, carry, x, recalled, fresh):
        AllAtOnce.unrolled += 1
        visit = fresh.cumsum(0)
        same = (visit[:, None] == visit[None]) & torch.ones(len(x), len(x)).tril().bool()[..., None]
        sums = torch.einsum("tsb,sbh->tbh", same.float(), self.embed(x))
        return (sums + (visit == 0)[..., None] * carry).tanh()


@pytest.mark.parametrize("core", [InPlace, AllAtOnce, "gru"])
def test_any_carry_restarts_replays_and_resumes(core, monkeypatch):
    own = {"agent.core": core, "agent.layers": False, "agent.rollout": 16}
    system = system_of("gym", own, lanes=3, task={"env": "CartPole-v1"})
    for _ in range(3):
        rollout = system.collect()
    recurrent, before = system.agent.recurrent, AllAtOnce.unrolled
    assert 0 < rollout["visit_end"][:-1].sum() < 9
    again = recurrent.replay(recurrent.tape.record()).outputs.detach()
    np.testing.assert_allclose(again, recurrent.tape.outputs, atol=1e-6)
    assert AllAtOnce.unrolled - before == (core is AllAtOnce)
    own |= {"steps": 800}
    die(monkeypatch, 6, "gym", overrides=own)
    assert_same_run(train("gym", overrides=own).path, train("gym", "whole", own).path)


def test_a_gru_learns_within_a_visit_and_remembers_nothing_between_them():
    result = trained("barcode", EASY | {"agent.core": "gru", "steps": 150_000}).result
    best = result["references"]["posterior"]["regret_first"]
    assert np.abs(np.array(result["regret_by_exposure"]) - best).max() < 0.1


class LastAction(nn.Module):
    """A loss with weights of its own: tell the last action from h."""

    def __init__(self, spec, hidden):
        super().__init__()
        self.guess, self.actions = nn.Linear(hidden, spec.actions), spec.actions

    def forward(self, outputs, batch):
        error = (self.guess(outputs.hidden) - batch.inputs[..., : self.actions]).square().mean()
        return 10 * error, {"guess_error": error}


@pytest.mark.parametrize("algorithm", ["a2c", "ppo"])
def test_a_loss_with_weights_is_trained_logged_and_saved(algorithm):
    own = {"agent.losses": [LastAction], "agent.algorithm": algorithm, "agent.hidden": 16}
    run = train(overrides=own | {"steps": 8000})
    assert run.metrics.guess_error.iloc[-1] < 0.3 * run.metrics.guess_error.iloc[0]
    assert "losses.0.guess.weight" in run.weights


def test_a_loss_that_gives_the_wrong_thing_is_named():
    with pytest.raises(RunError, match="a torch scalar, a dict"):
        train(overrides={"agent.losses": lambda outputs, batch: outputs.hidden})


def test_a_loss_may_be_a_plain_zero_but_not_take_a_name_of_ours():
    idle = train(overrides={"agent.losses": lambda outputs, batch: (torch.tensor(0.0), {})})
    assert idle.result["regret"] == train(out="without").result["regret"]
    with pytest.raises(RunError, match="'entropy' is the name"):
        train(
            out="clash", overrides={"agent.losses": lambda *_: (torch.tensor(0.0), {"entropy": 5})}
        )


def test_writing_after_each_episode():
    task = {"env": Door, "episodes": 3}
    own = {"write": "episode", "repeat": "append"}
    system = system_of("gym", lanes=2, task=task, memory=own, agent={"rollout": 20})
    system.collect()
    assert system.agent.recurrent.memory.dictionary.sizes.tolist() == [6, 6]


def test_torchs_adam_takes_over_from_ours_and_hands_back():
    weights = [torch.ones(3, 2, requires_grad=True) for _ in range(2)]
    alone, mixed = Adam(weights[:1], 1.0), Adam(weights[1:], 1.0)
    for kind in (TorchAdam, Adam, TorchAdam):
        mixed = restore(kind(weights[1:], 1.0), capture(mixed))
        for _ in range(3):
            weights[0].grad = torch.randn(3, 2)
            weights[1].grad = weights[0].grad.clone()
            assert alone.step(0.1) == pytest.approx(mixed.step(0.1))
    torch.testing.assert_close(*weights)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    return trained("barcode", EASY | {"threads": 1}, tmp_path_factory.mktemp("parent"))


def test_a_run_starts_from_its_parents_weights_and_outlives_it(parent, capsys):
    shutil.copytree(parent.path, "parent")
    assert main(["train", "parent/config.toml", "--out=parent", "--steps=9e5"]) == 2
    assert "--init parent" in capsys.readouterr().err
    assert main(["train", "--init=parent", "--steps=0", "--out=same"]) == 0
    assert epl2rl.load("same").result["regret"] == parent.result["regret"]
    changed = EASY | {"task.pulls": 5, "steps": 10_000}
    child, control = (
        trained("barcode", changed | {"init": "parent"}),
        trained("barcode", changed, "c"),
    )
    assert child.result["regret_repeat"] < 0.4 * control.result["regret_repeat"]
    shutil.rmtree("parent")
    assert Path(child.config.init).name == "parent"
    assert (
        trained("barcode", changed | {"init": "parent"}).evaluate()["regret"]
        == child.result["regret"]
    )


def test_a_parent_that_does_not_fit_is_refused_before_any_work(parent):
    for preset, own, cause in (
        ("barcode", {}, r"policy\.core\.weight is \[42, 160\] in the checkpoint"),
        ("tabular", {}, "no trained reward in common"),
        ("barcode", {"init": "nowhere"}, "not a run folder"),
    ):
        with pytest.raises(InputError, match=cause):
            trained(preset, {"init": parent} | own)
    assert not Path("run").exists()


def test_evaluation_with_another_task_memory_or_policy(parent, capsys):
    def scores(*flags):
        assert main(["eval", str(parent.path), "--json", "--threads=1", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    usual = parent.result["regret_repeat"]
    longer = scores("--task.copies=8", "--task.tasks", "8", "--lanes=256")
    assert len(longer["regret_by_exposure"]) == 8 and longer["regret_repeat"] < usual
    assert scores("--memory.capacity=1")["regret_repeat"] > 2 * usual
    assert scores("--greedy")["regret_repeat"] == pytest.approx(usual, abs=0.05)
    first_actions = parent.record(greedy=True).steps.query("step == 0 and visit == 0").action
    assert first_actions.nunique() == 1
    for flag, cause in (
        ("--task.arms=5", "spaces"),
        ("--agent.hidden=5", "fixed by training"),
        ("--task.kind=grid", "kind"),
        ("--task.copise=5", "did you mean 'copies'"),
        ("--task.alpha=5", "does nothing"),
        ("--video=film.gif", "does not render"),
    ):
        assert main(["eval", str(parent.path), flag]) == 2
        assert cause in capsys.readouterr().err


def test_a_video_shows_one_task_twice_from_its_first_step_to_its_last():
    run = train("gym", overrides={"task.env": Door})
    assert run.evaluate(task={"options": {"prize": 0}})["return"] == 0
    assert main(["eval", "run", "--video=film.gif"]) == 0
    with Image.open("film.gif") as film:
        shown = [frame.convert("RGB").getpixel((99, 99)) for frame in ImageSequence.Iterator(film)]
    assert len({door for door, _, _ in shown}) == 1
    assert [step // 60 for _, step, _ in shown] == [0, 1, 2, 3] * 2


@pytest.mark.slow
def test_a_study_names_evaluations_and_plays_one_again_when_it_changes():
    def table(pulls):
        text = f"evaluations.a.long = {{ task.pulls = {pulls}, greedy = true }}\n[arms.a]"
        outcome = epl2rl.study(write(BASE + "metrics = ['regret']\n" + text), out="out", seeds=[0])
        return next(iter(outcome.report.tables.values())).set_index("arm").regret.astype(float)

    for pulls in (20, 40):
        regret = table(pulls)
        assert regret["(random for a / long)"] == pytest.approx(0.72 * pulls, rel=0.05)
        assert regret["a / long"] > 0.5 * pulls > regret["a"]


@pytest.mark.slow
def test_a_study_takes_parts_that_cannot_be_imported():
    class Local(Door):
        pass

    write('base = "gym"\nseeds = [0]\nconfig = { steps = 0, eval.lanes = 1 }')
    assert not epl2rl.study("study.toml", {"task.env": Local}, out="out").failures


def test_diagnostics_have_their_known_values(parent):
    rows = parent.metrics
    untrained = trained("barcode", EASY | {"steps": 1}).metrics
    assert untrained.entropy.item() == pytest.approx(np.log(4), abs=0.02)
    assert rows.entropy.iloc[-1] < 0.5
    assert rows.hit_rate.mean() == pytest.approx(0.75, abs=0.01)
    assert untrained.explained_variance.item() < 0.2 < rows.explained_variance.iloc[-10:].mean()
    trace = parent.record(lanes=512)
    assert rows.gate.iloc[-16:].mean() == pytest.approx(trace.arrays["gate"].mean(), abs=0.05)
    saturated = np.mean(np.abs(trace.arrays["cell"]) > 2.5)
    assert rows.saturated.iloc[-8:].mean() == pytest.approx(saturated, abs=0.05)
    assert (parent.path / "figures" / "diagnostics.png").exists()


def test_diagnostics_of_ppo_continuous_actions_and_a_bonus():
    bonus = {"kind": "count", "scale": 2, "relative": False}
    own = {"task.env": "Pendulum-v1", "reward": bonus, "eval.lanes": 1}
    still, wild = (
        train("gym", str(rate), own | {"agent.learning_rate": rate}).metrics for rate in (1e-9, 0.1)
    )
    assert still.kl.max() < 1e-6 and still.clip_fraction.max() == 0
    assert wild.kl.max() > 0.01 and wild.clip_fraction.max() > 0.1
    deviation = still.action_deviation.iloc[-1]
    assert still.entropy.iloc[-1] == pytest.approx(
        np.log(deviation * (2 * np.pi * np.e) ** 0.5), abs=1e-4
    )
    assert 1 < still.intrinsic_size.mean() <= 2


def test_a_long_evaluation_shows_progress(parent, monkeypatch, capsys):
    monkeypatch.setattr(trackers.Progress, "LINE_SECONDS", 0)
    parent.evaluate(lanes=2)
    assert "Evaluating: 32 of 32 visits" in capsys.readouterr().err
