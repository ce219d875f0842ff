"""A report's figures and tables, as a paper needs them."""

import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import epl2rl
from epl2rl.runs.files import to_json
from epl2rl.sources import to_toml
from epl2rl.studies.drawing import band, spread_out
from epl2rl.studies.expand import expand
from epl2rl.studies.gather import Arm, manifest, references_of
from epl2rl.studies.names import Names
from epl2rl.studies.plan import read_study

GRID = """
base = "barcode"
seeds = [0, 1, 2]
metrics = ["regret_repeat", "return_first"]
grid.agent.learning_rate = [0.001, 0.003, 0.01]
grid.agent.entropy = [0.01, 0.02, 0.04]
grid.agent.hidden = [8, 16, 32]
against = "agent.hidden"
labels.agent.learning_rate = "η"
"""
PAPER = """
base = "barcode"
seeds = [0, 1, 2]
metrics = ["regret_repeat"]
figures = { size = [3.3, 2.4], font_size = 7 }
labels = { eplstm = "epL2RL", no-read = "λ = 0 & _none_", regret_repeat = "Regret (repeats)" }
lines.optimal = { regret_repeat = 0.1 }
lesions.eplstm = ["no-read"]
[tasks.one.arms]
lstm.agent.core = "lstm"
eplstm = {}
[tasks.two.arms]
eplstm = {}
"""


def reported(text):
    """Of made-up runs, whose regret is their entropy weight times 100 less their units over 100."""
    Path("study.toml").write_text(text, "utf-8")
    plan, path = read_study("study.toml")
    jobs = expand(plan, path, Path("out"), {})
    rng = np.random.default_rng(0)
    for job in jobs:
        agent = job.config.agent
        regret = 100 * agent.entropy - agent.hidden / 100 + rng.normal(0, 0.02)
        result = {"regret_repeat": regret, "return_first": 5, "regret_by_exposure": [5, regret]}
        rows = [{"env_steps": n, "return_first": 5, "return_repeat": n - regret} for n in (1, 2)]
        (job.folder / "lesions").mkdir(parents=True)
        (job.folder / "config.toml").write_text(to_toml(job.config))
        (job.folder / "result.json").write_text(to_json(result))
        (job.folder / "lesions/no-read.json").write_text(to_json(result | {"regret_repeat": 4}))
        (job.folder / "metrics.jsonl").write_text("".join(to_json(row) + "\n" for row in rows))
    Path("out/study.json").write_text(to_json(manifest(plan, jobs)))
    return epl2rl.report("out")


def legend(page):
    (own,) = page.legends
    box = own.get_window_extent()
    assert page.bbox.contains(*box.min) and page.bbox.contains(*box.max)
    return {text.get_text(): line for text, line in zip(own.get_texts(), own.get_lines())}


def test_a_grid_has_a_whole_legend_a_ranking_and_no_constant_panel():
    report = reported(GRID)
    page = report.plots["learning"]
    page.draw_without_rendering()
    lines = legend(page)
    assert len(lines) == len({(x.get_color(), x.get_linestyle()) for x in lines.values()}) == 27
    assert "η=0.01, entropy=0.04, hidden=32" in lines
    assert [axes.get_ylabel() for axes in page.axes] == ["return, repeat visits"]
    assert len(report.plots["scores"].axes) == 1
    lines = [line for line in report.plots["against"].axes[0].lines if line.get_gid()]
    assert len(lines) == 9 and list(lines[0].get_xdata()) == [8, 16, 32]
    assert lines[0].get_ydata() == pytest.approx([0.92, 0.84, 0.68], abs=0.04)
    ranked = report.tables["the grid, ranked by its first score"]
    assert ranked.entropy.tolist() == ["0.01"] * 9 + ["0.02"] * 9 + ["0.04"] * 9
    assert ranked.hidden.tolist()[:9] == ["32"] * 3 + ["16"] * 3 + ["8"] * 3
    assert ranked["regret, repeat visits"].str.len().nunique() == 1
    assert len(report.curves) == 27 * 3 * 2 and isinstance(report.scores, pd.DataFrame)


def test_a_study_sets_labels_size_and_lines_and_an_arm_keeps_its_colour():
    report = reported(PAPER)
    colours = set()
    for name in ("one/exposure", "one/lesions", "one/learning", "two/exposure"):
        page = report.plots[name]
        page.draw_without_rendering()
        colours.add(legend(page)["epL2RL"].get_color())
        assert tuple(page.get_size_inches()) == (3.3, 2.4)
    assert len(colours) == 1
    scores = report.plots["one/scores"]
    assert scores.axes[0].get_xlabel() == "Regret (repeats)"
    assert [line.get_xdata()[0] for line in scores.axes[0].lines if line.get_gid()] == [0.1]
    scores.savefig("mine.pdf")
    for path in (Path("mine.pdf"), *Path("out").rglob("*.pdf")):
        assert b"/Type3" not in path.read_bytes() and b"/CIDFontType2" in path.read_bytes()
    with pytest.raises(epl2rl.InputError, match="would both be 'epL2RL'"):
        reported(PAPER.replace("{ eplstm =", '{ lstm = "epL2RL", eplstm ='))


def test_an_interval_near_zero_does_not_stretch_a_logarithmic_axis():
    axes = Figure().subplots()
    table = pd.DataFrame([[8, 9, 21], [10, 14, 22], [900, 1000, 1100]], dtype=float)
    band(axes, table, "arm", {"color": "red"}, seeds=False)
    spread_out(axes.yaxis, [np.ravel(table)])
    assert axes.get_yscale() == "log" and axes.get_ylim()[0] == 4


def test_a_reference_is_named_briefly_by_the_labels_of_its_arms():
    arms = [
        Arm(name, results={0: {"references": {"random": {"return": earned}}}})
        for name, earned in zip("abcde", (1, 1, 1, 2, 2))
    ]
    found = references_of(arms, Names({"a": "Ours", "random": "chance"}))
    assert [arm.name for arm, _ in found] == ["chance for Ours and 2 others", "chance for d, e"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_tables_compile():
    reported(PAPER)
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\input{out/report/tables}\end{document}"
    )
    said = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], text=True)
    assert "Overfull" not in said


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("{ eplstm =", "{ eplstn =", "'eplstn'; did you mean 'eplstm'"),
        ("no-read =", "no_read =", "did you mean 'no-read'"),
        ('eplstm = "epL2RL"', "eplstm = 1", "'eplstm' must be a text"),
        ("optimal = { regret_repeat", "optimal = { retrun", "'optimal'.*did you mean 'return'"),
        ("{ regret_repeat = 0.1 }", "0.1", "should be a table"),
        ("[3.3, 2.4]", "[85, 60]", "inches"),
        ("[3.3, 2.4]", "3.3", "should be a list"),
    ],
)
def test_a_slip_in_labels_lines_or_size_is_named_before_any_run(right, wrong, cause):
    with pytest.raises(epl2rl.InputError, match=cause):
        reported(PAPER.replace(right, wrong))


def test_text_neither_collides_nor_leaves_a_narrow_page():
    narrow = PAPER.replace("font_size = 7", "font_size = 9").split("[tasks")[0]
    narrow = narrow.replace('["regret_repeat"]', '["regret_repeat", "regret@1"]')
    plots = reported(narrow + "arms = { eplstm = {}, lstm.agent.core = 'lstm' }").plots
    assert len(plots["lesions"].legends[0].get_texts()) == 3
    for page in plots.values():
        with page.styled():
            page.draw_without_rendering()
        texts = [axes.xaxis.label for axes in page.axes]
        for axes in page.axes:
            low, high = axes.get_xlim()
            texts += [x for x in axes.get_xticklabels() if low <= x.get_position()[0] <= high]
        boxes = [text.get_window_extent() for text in texts]
        assert all(page.bbox.contains(*box.min) and page.bbox.contains(*box.max) for box in boxes)
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
