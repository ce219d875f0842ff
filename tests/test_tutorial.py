"""docs/tutorial.md, followed from top to bottom."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from epl2rl.cli import main


def follow(change=lambda text: text):
    """Returns the names that its Python leaves."""
    names = {}
    page = change((ROOT / "docs" / "tutorial.md").read_text("utf-8"))
    sys.modules.pop("doors", None)
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if saved_as := re.match(r"# (\w+\.\w+)\n", text):
            Path(saved_as[1]).write_text(text, "utf-8")
        elif language == "sh":
            assert main(shlex.split(text)[1:]) == 0
        else:
            exec(text, names)
    return names


def test_its_code_runs(launched):
    def shorter(page):
        return re.sub("300_?000", "9000", page).replace("[0, 1, 2]", "[0]")

    assert set(follow(shorter)["report"].summary.arm) == {"eplstm", "lstm", "eplstm / no-read"}
    assert Path("doors.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_it_comes_out_as_it_says():
    names = follow()
    repeats = names["report"].summary.query("metric == 'return_repeat'").set_index("arm")["mean"]
    assert repeats["eplstm"] > 4.2 and names["earned"] == 5
    assert repeats[["lstm", "eplstm / no-read"]].tolist() == pytest.approx([1.875] * 2, abs=0.25)
