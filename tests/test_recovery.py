"""Damaged results, and environments that used to fail only after all the work."""

from pathlib import Path

import numpy as np
import pytest
from environments import Side
from helpers import assert_same_run, train
from test_studies import BASE, write

import epl2rl
from epl2rl import InputError
from epl2rl.plugins import name_of


@pytest.mark.parametrize("damaged", ["checkpoint.npz", "result.json"])
def test_a_finished_run_with_a_damaged_file_is_made_whole_by_its_command(damaged):
    train(out="whole")
    path = train().path / damaged
    path.write_bytes(path.read_bytes()[:200])
    assert train().evaluate()["return"] == epl2rl.load("whole").result["return"]
    assert_same_run("run", "whole")


@pytest.mark.slow
def test_a_damaged_file_costs_a_study_that_run_alone_until_it_is_run_again():
    write(BASE + "lesions.a = ['no-read']\n[arms.a]")
    whole = epl2rl.study("study.toml", out="out", workers=1).report.summary
    for name in ("seed-0/result.json", "seed-1/lesions/no-read.json"):
        Path("out/runs/a", name).write_text('{"retu')
    report = epl2rl.report("out")
    assert report.summary.n.tolist() == [2, 2, 1, 1]
    assert "a seed 0: its result.json is damaged" in report.page.read_text("utf-8")
    assert epl2rl.study("study.toml", out="out", workers=1).report.summary.equals(whole)


class OneAtATime(Side):
    live = 0

    def __init__(self):
        if OneAtATime.live:
            raise RuntimeError("the simulator is already open")
        OneAtATime.live += 1

    def close(self):
        OneAtATime.live -= 1


def test_a_simulator_that_opens_only_once_finishes_or_is_refused_at_once():
    own = {"task.env": OneAtATime, "lanes": 1, "agent.ppo_minibatches": 1, "steps": 200}
    with pytest.raises(InputError, match="already open"):
        train("gym", overrides=own)
    assert not Path("run").exists()
    assert train("gym", overrides=own | {"eval.lanes": 1}).result["references"]["random"]["return"]
    assert OneAtATime.live == 0


class FourLicences(OneAtATime):
    def __init__(self):
        if OneAtATime.live == 4:
            raise RuntimeError("no licence is free")
        OneAtATime.live += 1


def test_too_few_copies_for_evaluation_are_found_before_training():
    with pytest.raises(InputError, match=r"eval\.lanes needs 5 copies"):
        train("gym", overrides={"task.env": FourLicences, "eval.lanes": 5})
    assert not Path("run").exists() and OneAtATime.live == 0


class NeverEnds(Side):
    steps = 0

    def step(self, action):
        NeverEnds.steps += 1
        return np.zeros(1, "f4"), 1.0, False, False, {}


@pytest.mark.slow
def test_endless_episodes_are_scored_on_few_visits_and_that_is_said(caplog):
    own = {"task.env": NeverEnds, "steps": 64, "eval.lanes": 1, "task.tasks": 4, "task.copies": 4}
    result = train("gym", overrides=own).result
    assert result["return"] == 10_000 and sum(result["visits_by_exposure"]) == 2
    assert NeverEnds.steps < 60_000 and "2 of its 16 visits" in caplog.text


def test_a_notebook_cell_run_again_reopens_its_run_unless_it_was_edited():
    def run(code, prize):
        cell = {"Side": Side, "__name__": "__main__", "PRIZE": prize}
        exec(f"class Mine(Side):\n  def pay(self, action): return {code}", cell)
        return train("gym", overrides={"task.env": cell["Mine"]})

    assert run("PRIZE", 1).result == run("PRIZE", 1).result
    for edited in (("2 * PRIZE", 1), ("PRIZE", 2)):
        with pytest.raises(InputError, match="holds another run"):
            run(*edited)


def test_a_cell_with_a_dataclass_keeps_its_name_whatever_else_the_notebook_holds():
    code = """
from dataclasses import dataclass
@dataclass
class Settings:
    prize: float = 1.0
class Tidy(Side):
    def pay(self, action): return Settings().prize * self.t
"""
    cells = [{"Side": Side, "__name__": "__main__", "t": t} for t in (1, 2)]
    for cell in cells:
        exec(code, cell)
    assert [name_of(cell["Tidy"]) for cell in cells] == ["__main__:Tidy"] * 2


class OldReset(Side):
    def reset(self, **given):
        return np.repeat(super().reset(**given)[0], 2)


class OldStep(Side):
    def step(self, action):
        return *super().step(action)[:3], {}


@pytest.mark.parametrize(
    ("env", "cause"),
    [(OldReset, r"must give \(observation, info\)"), (OldStep, "terminated, truncated, info")],
)
def test_the_old_gym_interface_is_named_before_any_work(env, cause):
    with pytest.raises(InputError, match=cause):
        train("gym", overrides={"task.env": env, "agent.core": "lstm"})
    assert not Path("run").exists()
