"""Run folders: exact resume, and what happens when the machine or the user goes wrong."""

import errno
import json
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import KINDS, ROOT, assert_same_run, slow, start, train, wait_for

import epl2rl
from epl2rl import InputError, RunError
from epl2rl.build import build
from epl2rl.runs.checkpoint import FORMAT, read_checkpoint, write_checkpoint
from epl2rl.runs.files import claimed
from epl2rl.runs.folder import RunFolder
from epl2rl.sources import resolve, to_toml
from epl2rl.training.system import System

FIXTURES = ROOT / "tests" / "fixtures"


def die(monkeypatch, rollouts, kind="a2c", out="run", saves=10**9, **fields):
    """Train until the process "dies" at the given rollout, with checkpoints only before `saves`."""
    collect, save, count = System.collect, RunFolder.save_checkpoint, [0]

    def counted(self, *watchers):
        count[0] += 1
        if count[0] > rollouts:
            raise SystemExit
        return collect(self, *watchers)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(System, "collect", counted)
        patch.setattr(
            RunFolder, "save_checkpoint", lambda *given: count[0] <= saves and save(*given)
        )
        train(kind, out, checkpoint_seconds=0, **fields)


def rollouts_in(run):
    return run.result["env_steps"] // run.config.lanes // build(run.config).rollout_steps


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_agent_resumes_to_the_bit(kind, monkeypatch):
    rollouts = rollouts_in(train(kind, "whole"))
    for _ in range(2):  # die with metrics logged after the checkpoint
        die(monkeypatch, max(1, rollouts // 2 - 1), kind, saves=max(1, rollouts // 3))
    assert read_checkpoint(Path("run/checkpoint.npz"))["clock"]["env_steps"] > 0
    train(kind)
    assert_same_run("whole", "run")


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGTERM,
        slow(signal.SIGINT),
        slow(signal.SIGKILL),
    ],
)
def test_a_signalled_process_continues_to_the_same_result(number):
    longer = {"steps": 150_000, "checkpoint_seconds": 0.05 if number == signal.SIGKILL else 999}
    Path("run.toml").write_text(to_toml(resolve("barcode", KINDS["a2c"][1] | longer)))
    with start("train", "run.toml", "--out", "run") as process:
        wait_for(
            Path("run/checkpoint.npz").exists
            if number == signal.SIGKILL
            else lambda: RunFolder("run").metrics(),
            process,
        )
        process.send_signal(number)
        said = process.stdout.read()
    if number != signal.SIGKILL:
        assert (
            process.returncode == 128 + number and "--out run" in said and "Traceback" not in said
        )
    assert Path("run/checkpoint.npz").exists() and not Path("run/result.json").exists()
    assert_same_run(train(**longer).path, train(out="whole", **longer).path)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "both", "half-line"])
def test_damaged_files_cost_time_but_not_the_result(damage, monkeypatch, caplog):
    die(monkeypatch, 40)
    data = bytearray(Path("run/checkpoint.npz").read_bytes())
    if damage == "half-line":
        with Path("run/metrics.jsonl").open("a") as file:
            file.write('{"env_steps": 12')
    else:
        data[
            data.index(
                read_checkpoint(Path("run/checkpoint.npz"))["weights"]["policy.head"].tobytes()
            )
        ] ^= 1
        Path("run/checkpoint.npz").write_bytes(data if damage == "flipped" else data[:999])
        with pytest.raises(RunError, match=r"checkpoint\.npz"):
            epl2rl.load("run").evaluate()
    if damage == "both":
        Path("run/checkpoint.previous.npz").write_bytes(b"")
    assert_same_run(train().path, train(out="whole").path)


def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    die(monkeypatch, 20)
    before = Path("run/checkpoint.npz").read_bytes()

    def full(file, **arrays):
        file.write(b"part")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(np, "savez", full)
        train()
    assert Path("run/checkpoint.npz").read_bytes() == before
    assert_same_run(train().path, train(out="whole").path)


def test_divergence_stops_the_run_with_finite_weights_kept():
    with pytest.raises(RunError, match="diverged"):
        train(agent={"learning_rate": 1e30}, checkpoint_seconds=0)
    assert all(weight.isfinite().all() for weight in epl2rl.load("run").weights.values())
    assert not Path("run/result.json").exists()


def test_folders_that_are_not_ours_to_write_are_refused_untouched():
    train()
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    with pytest.raises(InputError, match=r"agent\.hidden is 4 there and 5 here"):
        train(overrides={"agent.hidden": 5})
    with claimed(Path("run"), "config.toml"), pytest.raises(InputError, match="another process"):
        train()
    with pytest.raises(InputError, match="holds other files"):
        train(out="run/figures")
    with pytest.raises(InputError, match="cannot write"):
        train(out="run/result.json/inside")
    train(threads=2)  # finished, so nothing is done
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*.*")}


def test_evaluation_and_logging_do_not_disturb_training(monkeypatch):
    state = torch.get_rng_state()
    die(monkeypatch, 30, log_steps=28)
    epl2rl.load("run").evaluate("shuffle-values")
    watched, plain = train(log_steps=28), train(out="plain")
    torch.testing.assert_close(watched.weights, plain.weights, rtol=0, atol=0)
    assert (torch.get_rng_state() == state).all()


def test_metrics_line_up_on_environment_steps():
    few, many = (
        train(out=str(lanes), lanes=lanes, steps=4480, log_steps=1120) for lanes in (8, 32)
    )
    assert (
        few.metrics.env_steps.tolist()
        == many.metrics.env_steps.tolist()
        == [1120, 2240, 3360, 4480]
    )


def test_a_moved_run_opens_and_its_config_repeats_it_without_the_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it opened a connection"))
    result = train("shaping").result
    shutil.move("run", "moved é")
    assert epl2rl.load("moved é").evaluate()["return_by_exposure"] == result["return_by_exposure"]
    assert_same_run("moved é", epl2rl.train("moved é/config.toml", progress=False).path)
    assert {"exposure.png", "learning.png", "reward-map.png"} <= {
        p.name for p in Path("moved é/figures").iterdir()
    }


def test_someone_elses_run_imports_nothing_without_trust():
    train()
    Path("theirs.py").write_text(
        "open('imported', 'w').close()\nfrom epl2rl.memory.eviction import Lru"
    )
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace('"lru"', '"theirs:Lru"'))
    Path("mine.toml").write_text('base = "run/config.toml"')
    run = epl2rl.load("run")
    for use in (
        run.evaluate,
        run.record,
        lambda: epl2rl.train(config),
        lambda: epl2rl.train("mine.toml"),
    ):
        with pytest.raises(InputError, match="--trust-code"):
            use()
    assert run.result and not Path("imported").exists()
    assert epl2rl.load("run", trust_code=True).evaluate() and Path("imported").exists()


def test_pickles_and_later_formats_are_refused():
    train()
    tree = read_checkpoint(Path("run/checkpoint.npz"))
    for change, error, cause in (
        ({"x": np.array([{}])}, RunError, "allow_pickle"),
        ({"format": FORMAT + 1}, InputError, "upgrade"),
    ):
        with Path("run/checkpoint.npz").open("wb") as file:
            write_checkpoint(file, tree | change)
        with pytest.raises(error, match=cause):
            epl2rl.load("run").evaluate()


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("format-*/*")), ids=lambda p: f"{p.parent.name}-{p.name}"
)
def test_stored_runs_of_every_format_open_and_continue(stored):
    """Each was stopped half-way; expected.json is what it then scored. See fixtures/make.py."""
    shutil.copytree(stored, "run")
    expected, run = json.loads(Path("run/expected.json").read_text()), epl2rl.load("run")
    assert run.evaluate()["return_by_exposure"] == pytest.approx(
        expected["stopped"], rel=0.05, abs=0.05
    )
    finished = epl2rl.train(run.config, out="run", progress=False)
    assert finished.result["return_by_exposure"] == pytest.approx(
        expected["finished"], rel=0.05, abs=0.05
    )
    assert finished.metrics.env_steps.is_unique and len(finished.metrics) == expected["rows"]


def test_lesions_of_independent_learners_are_paired_with_their_own_result():
    run = train("tabular")
    assert run.evaluate("wipe:1")["per_lane"]["return"].tolist() == run.result["per_lane"]["return"]


def test_an_edited_config_does_not_pass_for_the_run_that_the_folder_holds():
    train()
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("hidden = 4", "hidden = 5"))
    with pytest.raises(InputError, match=r"agent\.hidden is 4 there and 5 here"):
        epl2rl.train(config, out="run")
    with pytest.raises(InputError, match="was it edited"):
        epl2rl.load("run").evaluate()


def test_a_folder_with_someones_own_config_is_not_taken_for_a_run():
    Path("config.toml").write_text('base = "tabular"')
    Path("metrics.jsonl").write_text("mine")
    with pytest.raises(InputError, match="not written by a run"):
        epl2rl.train("config.toml", out=".")
    assert Path("metrics.jsonl").read_text() == "mine"
