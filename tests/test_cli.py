import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from epl2rl import InputError
from epl2rl.cli import main
from epl2rl.cli.flags import parse_flags
from epl2rl.presets import PRESETS, describe
from epl2rl.reference import fields_by_section
from epl2rl.sources import resolve, to_toml

QUICK = ["--steps", "2e3", "--lanes=4", "--eval.lanes=4", "--out", "run"]


def test_train_then_eval(capsys):
    assert main(["train", "barcode", *QUICK, "--seed", "3"]) == 0
    said = capsys.readouterr()
    assert "thompson" in said.out and "steps/s" in said.err and "\x1b" not in said.err
    result = json.loads(Path("run/result.json").read_text())
    assert result["steps_per_second"] == pytest.approx(2000 / result["train_seconds"])
    assert main(["eval", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["regret_by_exposure"] == result["regret_by_exposure"]
    assert main(["eval", "run", "--lesion", "no-read", "--trace", "trace"]) == 0
    assert "intact" in capsys.readouterr().out and Path("trace/gate.png").exists()
    for words in ("--trace run/result.json", "--lesion no-read --lesion wipe"):
        assert main(["eval", "run", *words.split()]) == 2
    assert main(["eval", "run", "--lesion", "no-red"]) == 2
    assert "did you mean 'no-read'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train barcode --agent.hiden=3", "agent: unknown field 'hiden'; did you mean 'hidden'?"),
        ("train barcode --agnet.hidden=3", "did you mean 'agent'?"),
        ("train barcode --agent.hidden=-3", "agent.hidden: Input should be greater"),
        ("train barcode --memory.capacity -1", "memory.capacity"),
        ("train barcode --lanes=1.5", "lanes"),
        ("train barcode --lanes=true", "lanes"),
        ("train barcode --agent.learning_rate=nan", "finite"),
        ("train barcode --steps", "--steps needs a value"),
        ("train barcode --agent=3", "agent.kind"),
        ("train barcod", "unknown preset 'barcod'; did you mean 'barcode'?"),
        ("train missing.toml", "no file"),
        ("train barcode --agent.core=rnn", "choose from eplstm"),
        ("train barcode --agent.core=nowhere:Core", "cannot import 'nowhere'"),
        ("train barcode --task.bits=3", "task.bits of at least 4"),
        ("train barcode --lanes=60000 --agent.hidden=8000", "GB"),
        ("train barcode --task.copies=1e12", "GB"),
        ("train barcode --epochs=1", "set steps"),
        ("train barcode --agent.kind=dqn", "needs a grid"),
        ("train barcode --reward.kind=rnd", "needs observations"),
        ("train tabular --reward.kind=learned --steps=9", "reward.load"),
        ("train key-box --agent.hidden=0", "hidden units"),
        ("train tabular --reward.kind=foresight --agent.recall=true", "use agent.kind recurrent"),
        ("train teacher --reward.load=nowhere", "not a run folder"),
        ("train gym", "task.env"),
        ("train gym --task.env=CartPole-v1 --task.options.render_mode=None", "TOML"),
        ("train subgoal --task.objects.K.pays=7", "key neither pays"),
        ("train barcode --task.arms=1e13", "task.arms"),
        ("train gym --task.env=Nothing-v0", "Nothing"),
        ("train barcode --wandb.mode=online", "wandb login"),
        ("train tabular --task.layout=maze.txt", "not the name of a file"),
        ("train tabular --task.layout=S..G", 'set task.walls = "cells"'),
        ("study tabular --seeds=0-3", "as in 0,1,2"),
        ("eval .", "not a run folder"),
        ("report .", "not a study's folder"),
        ("study memory-ablaton", "did you mean"),
        ("tarin", "invalid choice"),
        pytest.param(
            "train barcode --device cuda",
            "no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has one"),
        ),
    ],
)
def test_bad_input_gets_one_line_and_status_2_before_any_work(words, cause, capsys):
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not Path("runs").exists()


def test_flags_as_a_sweep_agent_writes_them():
    words = [
        "--agent.fused=False",
        "--memory.capacity=None",
        "--agent.entropy=1e-05",
        "--steps=1000000.0",
    ]
    words += [
        "--wandb.tags=['a', 'b']",
        "--task.objects.G.pays=[1, 2]",
        "--agent.hidden=1_000",
        "--wandb.name=007",
    ]
    config = resolve("water-maze", parse_flags(words, [])[1])
    assert (config.agent.fused, config.memory.capacity, config.agent.entropy, config.steps) == (
        False,
        None,
        1e-5,
        10**6,
    )
    assert (config.wandb.tags, config.task.objects["G"].pays, config.agent.hidden) == (
        ("a", "b"),
        (1, 2),
        1000,
    )
    assert config.wandb.name == "007"


def test_flags_beat_the_file_which_beats_its_base_however_it_was_saved():
    text = 'base = "water-maze"\nsteps = 1e6\nlanes = 1_000\nseed = 4\n[wandb]\nname = "Zoë"\n'
    Path("mine.toml").write_text(text, "utf-8-sig", newline="\r\n")
    config = resolve("mine.toml", {"seed": 5})
    assert (config.steps, config.lanes, config.seed, config.wandb.name, config.task.kind) == (
        10**6,
        1000,
        5,
        "Zoë",
        "grid",
    )
    for content, cause in (
        (text.encode("utf-16"), "UTF-8"),
        (b"lanes = ", "mine.toml"),
        (b" \n", "is empty"),
        ("seed = 1\nlanes =\N{NO-BREAK SPACE}4\n".encode(), r"line 2.*'lanes =\\xa04'"),
        (b'base = "mine.toml"', "own base"),
    ):
        Path("mine.toml").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            resolve("mine.toml")


@pytest.mark.parametrize("preset", describe(PRESETS))
def test_a_written_config_reads_back_equal(preset):
    config = resolve(preset, {"task.env": "CartPole-v1"} if preset == "gym" else {})
    Path("again.toml").write_text(to_toml(config))
    assert resolve("again.toml").model_dump() == config.model_dump()


FLAGS = sorted(
    {row[0][2:] for rows in fields_by_section().values() for row in rows} | {"task", "agent.kind"}
)
VALUES = (
    st.none()
    | st.booleans()
    | st.integers(-3, 99)
    | st.floats()
    | st.text(max_size=4)
    | st.lists(st.integers(0, 3), max_size=2)
)


@settings(derandomize=True, database=None, max_examples=400, deadline=None)
@given(
    st.sampled_from(["barcode", "teacher", "curious-dqn"]),
    st.dictionaries(st.sampled_from(FLAGS), VALUES, max_size=2),
)
def test_any_override_is_refused_in_one_line_or_survives_being_written(preset, overrides):
    try:
        config = resolve(preset, overrides)
    except InputError as error:
        assert "\n" not in str(error)
        return
    Path("again.toml").write_text(to_toml(config), "utf-8")
    assert resolve("again.toml").model_dump() == config.model_dump()


def test_help_imports_nothing_heavy():
    probe = "import sys, epl2rl.cli; print({'torch', 'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"


def test_list(capsys):
    assert main(["list"]) == main(["list", "fields"]) == 0
    said = capsys.readouterr().out
    assert all(
        name in said for name in ("barcode", "memory-ablation", "no-read", "--memory.capacity")
    )
