import csv
import json
import os
import shutil
import signal
import subprocess
import time
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import assert_same_run, start, wait_for
from scipy import stats

import epl2rl
from epl2rl.cli import main
from epl2rl.config import Config
from epl2rl.presets import STUDIES, describe
from epl2rl.studies.expand import expand
from epl2rl.studies.gather import time_to_reach
from epl2rl.studies.plan import read_study

BASE = """
base = "barcode"
seeds = [0, 1, 2]
config = { steps = 4000, lanes = 4, eval.lanes = 8, agent.hidden = 4, task.copies = 2 }
"""
NAMES = ["<b>50%_a&b</b>", "=1+1", "../../$x$"]
NAMED = f"""{BASE}
question = "<script>alert(1)</script>"
lesions = {{ "{NAMES[0]}" = ["no-read"] }}
traces = ["{NAMES[0]}"]
[arms]
"{NAMES[0]}" = {{}}
"{NAMES[1]}" = {{ agent.core = "lstm" }}
"{NAMES[2]}" = {{ agent.gate = "open" }}
"""


def write(text, name="study.toml"):
    Path(name).write_text(text, "utf-8-sig", newline="\r\n")
    return name


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("result.json")}


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    return epl2rl.study(
        write(NAMED, folder / "study.toml"), out=folder / "deep" / "er" / "out", workers=2
    )


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def assert_names_are_text(html):
    page = Page(html)
    assert set(NAMES) <= set(page.texts) and not {"b", "script"} & page.tags
    assert len(page.sources) > 5 and all(
        source.startswith("data:image/png") for source in page.sources
    )


def test_names_stay_text_and_stay_in_the_folder(named):
    report = named.folder / "report"
    assert_names_are_text((report / "index.html").read_text("utf-8"))
    assert {row["arm"] for row in csv.DictReader((report / "summary.csv").open())} >= {
        NAMES[0],
        "'=1+1",
    }
    assert r"\textless{}b\textgreater{}50\%\_a\&b" in (report / "tables.tex").read_text()
    assert (report / "exposure.pdf").exists()
    assert {
        path.relative_to(named.folder).parts[0] for path in stamps(named.folder.parents[2])
    } == {"runs"}
    assert len(stamps(named.folder)) == 9


@pytest.mark.browser
def test_the_report_in_a_real_browser(named, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path}",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [
        shutil.which("chromium") or "chrome",
        *flags,
        "--dump-dom",
        named.report.page.as_uri(),
    ]
    assert_names_are_text(subprocess.check_output(command, text=True, timeout=90))


def test_differences_are_paired_by_seed_against_the_right_arm(named):
    scores = pd.read_csv(named.folder / "report" / "scores.csv").query("metric == 'return_repeat'")
    one, other = (scores[scores.arm == name].value for name in (NAMES[2], NAMES[0]))
    own = [
        epl2rl.load(path.parent).result["return_repeat"]
        for path in sorted(stamps(named.folder))
        if "/x_" in str(path)
    ]
    assert one.tolist() == pytest.approx(own)
    rows = named.report.differences.query("metric == 'return_repeat'").set_index("arm")
    test = stats.ttest_rel(one, other)
    assert rows.loc[NAMES[2], ["low", "high", "p", "n"]].tolist() == pytest.approx(
        [*test.confidence_interval(), test.pvalue, 3]
    )
    assert set(rows.minus) == {NAMES[0]} and len(rows) == 3 and (rows.p_holm >= rows.p).all()


def test_arms_with_one_seed_meet_the_same_tasks(named):
    randoms = [
        epl2rl.load(path.parent).result["references"]["random"]["return"]
        for path in sorted(stamps(named.folder))
    ]
    assert randoms[:3] == randoms[3:6] == randoms[6:] and len(set(randoms)) == 3


def test_a_second_launch_trains_only_what_is_new_and_a_change_is_refused(named, launched):
    shutil.copytree(named.folder, "moved")
    before = stamps("moved")
    epl2rl.study(write(NAMED + "more = { agent.hidden = 2 }"), out="moved", seeds=[0, 1])
    assert before.items() < stamps("moved").items() and len(stamps("moved")) == 11
    with pytest.raises(epl2rl.InputError, match="steps is 4000 there and 9 here"):
        epl2rl.study("study.toml", {"steps": 9}, out="moved")


@pytest.mark.slow
def test_a_killed_study_continues_to_the_same_results(named):
    with start(
        "study", write(NAMED), "--out", "out", "--workers", 2, "--checkpoint_seconds=0"
    ) as process:
        wait_for(lambda: stamps("out"), process)
        workers = psutil.Process(process.pid).children()
        process.kill()
    wait_for(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))
    assert len(workers) >= 2 and len(stamps("out")) < 9
    again = epl2rl.study("study.toml", out="out", workers=2)
    pd.testing.assert_frame_equal(again.report.summary, named.report.summary, check_exact=True)
    for path in stamps("out"):
        assert_same_run(path.parent, named.folder / path.parent.relative_to("out"))


@pytest.mark.slow
def test_a_failed_or_crashed_run_stops_no_other(capsys):
    Path("crash.py").write_text("import os\ndef rule(lanes, capacity): os._exit(9)")
    arms = """[arms]
    crashes.memory = { eviction = "crash:rule", capacity = 2 }
    diverges.agent.learning_rate = 1e30
    fine = {}"""
    assert main(["study", write(BASE + arms), "--seeds=0", "--out=out"]) == 1
    said = capsys.readouterr().err
    assert (
        "crashes seed 0: its process ended with EXIT(9)" in said
        and "diverges seed 0: training diverged" in said
    )
    assert len(stamps("out")) == 1 and "training diverged" in Path(
        "out/report/index.html"
    ).read_text("utf-8")


@pytest.mark.slow
def test_a_frozen_reward_comes_from_the_same_seed_and_lanes_are_units_only_when_independent():
    text = """
    seeds = [3]
    config = { lanes = 6, eval.lanes = 4, task.episodes = 5 }
    [tasks.taught]
    base = "random-abc"
    arms.frozen = { steps = 0, reward.load = "@learned" }
    arms.learned = { steps = 2000 }
    [tasks.tabular]
    base = "tabular"
    grid = { agent.method = ["sarsa", "q-learning"] }
    """
    summary = epl2rl.study(write(text), out="out").report.summary.query("metric == 'return_first'")
    assert summary.n.tolist() == [1, 1, 6, 6] and summary["mean"].iloc[0] == summary["mean"].iloc[1]
    shutil.move("out", "moved")
    assert not epl2rl.study("study.toml", out="moved").failures
    with pytest.raises(epl2rl.InputError, match=r"--reward\.hidden=32"):
        epl2rl.study(write(text.replace("steps = 0", "reward.hidden = 2")), out="other")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[arms]\na = {}\nb = { agent.hiden = 2 }", "arm 'b': agent: unknown field 'hiden'"),
        ('baseline = "c"\n[arms.a]', "unknown arm 'c'"),
        ('lesions.a = ["no-read"]\n[arms.a]\nagent.core = "lstm"', "no memory to lesion"),
        ('lesions.a = ["wipe:7"]\n[arms.a]', "from 0 to 1"),
        ("grid.lanes = 4", "needs a list"),
        ("grid.seed = [1, 2]", "list seeds"),
        ("sedes = [1]", "did you mean 'seeds'"),
        (f"grid.lanes = {[*range(1, 400)]}\ngrid.steps = {[*range(400)]}", "limit is 100,000"),
    ],
)
def test_every_arm_is_validated_before_any_starts(text, cause):
    with pytest.raises(epl2rl.InputError, match=cause):
        epl2rl.study(write(BASE + text), out="out")
    assert not Path("out").exists()


def test_a_dry_run_lists_the_runs_and_writes_nothing(capsys):
    assert main(["study", write(BASE + "grid.memory.k = [1, 2]"), "--dry-run", "--workers=2"]) == 0
    said = capsys.readouterr().out
    assert (
        "memory.k=2 seed 1" in said and "6 runs on 2 workers" in said and not Path("runs").exists()
    )


@pytest.mark.parametrize("name", sorted(set(describe(STUDIES)) - {"omniglot"}))
def test_shipped_studies_are_valid(name):
    if name == "standard":
        pytest.importorskip("mujoco")
    jobs = expand(*read_study(name), Path("out"), {})
    assert len({job.folder for job in jobs}) == len(jobs) > 1
    for job in jobs:  # as another process would get it
        sent = json.loads(json.dumps(job.config.model_dump(mode="json")))
        assert Config.model_validate(sent).model_dump() == job.config.model_dump()


def test_time_to_a_threshold_is_interpolated_or_censored():
    rows = pd.DataFrame({"env_steps": [100, 200, 300], "train_seconds": [1, 2, 4], "x": [0, 4, 8]})
    assert list(time_to_reach(rows, "x", 5).values()) == [225, 2.5, 1]
    assert list(time_to_reach(rows, "x", 9).values()) == [300, 4, 0]
    assert list(time_to_reach(rows.assign(x=-rows.x), "x", -5, True).values()) == [225, 2.5, 1]


def test_a_grid_over_kinds_keeps_each_arms_own_settings():
    text = 'base = "tabular"\ngrid.reward.kind = ["count", "rnd"]\narms.big.reward.scale = 5'
    jobs = expand(*read_study(write(text), [0]), Path("out"), {})
    assert [(job.config.reward.kind, job.config.reward.scale) for job in jobs] == [
        ("count", 5),
        ("rnd", 5),
    ]


def test_independent_learners_have_metrics_by_exposure_and_no_figure_outlives_its_data(launched):
    text = """base = "tabular"
    seeds = [0]
    metrics = ["actions@1"]
    config = { lanes = 5, task = { recurrence = "bag", copies = 2, episodes = 5 } }
    """
    report = epl2rl.study(write(text), out="out").report
    (run,) = (epl2rl.load(path.parent) for path in stamps("out"))
    assert report.summary[["n", "mean"]].values.tolist() == [
        [5, pytest.approx(run.result["actions_by_exposure"][1])]
    ]
    assert Path("out/report/scores.png").exists()
    epl2rl.study(write(text.replace("actions@1", "actions@2")), out="out")
    assert not Path("out/report/scores.png").exists()


def test_a_threshold_adds_its_metrics_or_says_why_not(caplog, launched):
    text = BASE + 'metrics = ["regret"]\nthreshold = { metric = "regret", value = 99 }'
    summary = epl2rl.study(write(text), out="out", seeds=[0]).report.summary
    assert summary.set_index("metric")["mean"]["reached_threshold"] == 1
    epl2rl.study(write(text.replace('= "regret"', '= "regrte"')), out="out", seeds=[0])
    assert "threshold.metric is 'regrte'" in caplog.text


def test_a_star_evaluates_every_arm_unless_it_has_its_own():
    text = """
    arms = { a = {}, b = {} }
    lesions."*" = ["no-read"]
    evaluations.b.noisy.task.cue_noise = 0.2
    evaluations."*".noisy.task.cue_noise = 0.5
    """
    jobs = expand(*read_study(write(BASE + text)), Path("out"), {})
    assert {job.arm: job.evaluations for job in jobs} == {
        arm: {"no-read": {"lesion": "no-read"}, "noisy": {"task": {"cue_noise": noise}}}
        for arm, noise in (("a", 0.5), ("b", 0.2))
    }


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0.002, 0.3])
def test_a_study_stops_on_two_interrupts(gap):
    write(BASE.replace("4000", "4_000_000") + "arms.a = {}")
    with start("study", "study.toml", "--out=out", "--workers=2") as process:
        wait_for(lambda: len(list(Path("out").rglob("metrics.jsonl"))) == 2, process)
        for _ in range(2):
            process.send_signal(signal.SIGINT)
            time.sleep(gap)
        try:
            assert process.wait(60) in (130, -signal.SIGINT)
        finally:
            process.kill()
