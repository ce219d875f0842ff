"""`epl2rl tune`, on a task whose best setting is known."""

import tomllib
from pathlib import Path

import pytest
from helpers import assert_same_run, train

import epl2rl
from epl2rl.cli import main
from epl2rl.studies.expand import expand
from epl2rl.studies.plan import read_study

BASE = """
base = "barcode"
seeds = [0, 1]
[config]
steps = 8000
lanes = 16
eval.lanes = 64
agent = { hidden = 8, learning_rate = 1e-6 }
task = { arms = 2, tasks = 2, copies = 2, pulls = 5 }
"""
RATES = """
[arms]
eplstm = {}
lstm.agent.core = "lstm"
[tune]
metric = "regret"
trials = 6
at_once = 3
ranges.agent.learning_rate = { low = 1e-5, high = 0.1, log = true }
ranges.agent.gate = ["learned", "open"]
"""


def write(text):
    Path("mine.toml").write_text(text)
    return "mine.toml"


def test_tuning_finds_a_rate_that_learns_and_goes_on_from_where_it_was(launched):
    done = epl2rl.tune(write(BASE + RATES), out="out")
    assert done.trials.groupby("arm").size().tolist() == [6, 6]
    assert (done.best.tuned < 0.8 * done.best.untuned).all()
    assert {job.config.seed for job in launched} == {1000}
    assert done.trials.query("arm == 'lstm'")["agent.gate"].isna().all()
    pruned = done.trials.query("state == 'pruned'")
    assert len(pruned) and not any(
        Path(own, "seed-1000/result.json").exists() for own in pruned.folder
    )

    best = done.trials.loc[done.trials.groupby("arm").score.idxmin()].set_index("arm")
    jobs = expand(*read_study(done.study), Path("study"), {})
    assert [job.config.seed for job in jobs] == [0, 1, 0, 1]
    for job in jobs:
        assert job.config.agent.learning_rate == best.loc[job.arm, "agent.learning_rate"]
    with pytest.raises(epl2rl.InputError, match="cannot be reported"):
        epl2rl.study(done.study, seeds=[1000])

    launched.clear()
    assert epl2rl.tune("mine.toml", out="out").trials.equals(done.trials) and not launched
    more = epl2rl.tune(write(BASE + RATES.replace("trials = 6", "trials = 7")), out="out")
    assert len(more.trials) == 14 and len({job.folder for job in launched}) == 2


def test_a_paused_run_goes_on_to_the_same_end():
    paused = train(out="paused", until=0.5)
    assert not (paused.path / "result.json").exists() and paused.metrics.env_steps.max() < 1300
    assert_same_run(train(out="paused").path, train(out="whole").path)


def test_no_choice_is_made_on_the_test_tasks(launched):
    text = """
    base = "gym"
    [config]
    steps = 64
    lanes = 2
    eval = { lanes = 2, task.variants = [{ door = 3 }] }
    task = { env = "environments:Door", tasks = 1, variants = [{ door = 0 }, { door = 1 }] }
    [tune]
    trials = 2
    ranges.agent.hidden = { low = 2, high = 9 }
    """
    done = epl2rl.tune(write(text), out="out")
    assert [job.config.eval.task for job in launched] == [{}, {}]
    tuned = tomllib.loads(done.study.read_text())
    assert tuned["config"]["eval"]["task"]["variants"] == [{"door": 3}]
    with pytest.raises(epl2rl.InputError, match="shares tasks"):
        epl2rl.tune(write(text + "config.eval.task.variants = [{ door = 2 }, { door = 3 }]"))


def test_a_trial_that_diverges_is_passed_over(launched, capsys):
    text = "[tune]\ntrials = 3\nranges.agent.learning_rate = [1e30]"
    assert main(["tune", write(BASE + text), "--out=out"]) == 0
    assert "as it stands" in capsys.readouterr().out
    assert Path("out/trials.csv").read_text().count("failed: training diverged") == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"no \[tune\] table"),
        ("[tune]", "ranges is empty"),
        ("[tune]\nseeds = [1]\nranges.lanes = [2]", "cannot be reported"),
        ("[tune]\nranges.agent.entropi = [1]", "did you mean 'agent.entropy'"),
        ("[tune]\nranges.agent.entropy = 3", "list of choices"),
        ("[tune]\nranges.agent.entropy = { low = 0, high = 1, log = true }", "above 0"),
        ("[tune]\nranges.agent.discount = { low = 0.5, high = 2 }", "less than or equal to 1"),
        ("[tune]\nranges.task.arms = [2, 3]", "not a setting"),
        ("[tune]\nranges.memory.temperature = [1, 2]", "does nothing"),
        ("[tune]\narms.other.lanes = [2]", "unknown arm"),
    ],
)
def test_bad_ranges_are_refused_before_any_work(text, cause):
    with pytest.raises(epl2rl.InputError, match=cause):
        epl2rl.tune(write(BASE + text), out="out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('"regret"', '"regrte"', "did you mean 'regret'"),
        ("low = 1e-5, high = 0.1", "min = 1e-5, max = 0.1", "choose from low, high"),
        ("ranges.agent.learning_rate", "ranges.agent.lr", "did you mean 'agent.learning_rate'"),
    ],
)
def test_a_slip_is_named_before_any_run(right, wrong, cause, launched):
    with pytest.raises(epl2rl.InputError, match=cause):
        epl2rl.tune(write(BASE + RATES.replace(right, wrong)), out="out")
    assert not launched


def test_regret_is_refused_at_once_where_no_optimum_is_known(launched):
    text = 'base = "gym"\nconfig.task.env = "CartPole-v1"\n' + RATES
    with pytest.raises(epl2rl.InputError, match=r"needs task\.optimum"):
        epl2rl.tune(write(text), out="out")
    assert not launched
