import json
import signal
import struct
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb
import yaml
from helpers import ROOT, assert_same_run, train
from test_runs import die
from test_studies import BASE, write
from wandb.proto.wandb_internal_pb2 import Record

import epl2rl
from epl2rl.cli.flags import parse_flags
from epl2rl.runs.folder import RunFolder
from epl2rl.sources import resolve

OFFLINE = {"wandb.mode": "offline"}


STAND_IN = """
import json, os, time, types
how = os.environ["HOW"]
def note(what):
    def call(*given, **named):
        if how == what: raise ConnectionError("no route")
        if how == "hang" and what == "finish": time.sleep(600)
        with open(os.environ["CALLS"], "a") as file:
            print(json.dumps([what, given, named], default=str), file=file)
        return run
    return call
calls = {name: note(name) for name in ("log", "finish", "define_metric", "log_artifact")}
run = types.SimpleNamespace(id="id", summary={"env_steps": int(os.environ["HAS"])}, **calls)
init, Settings, Table, Image = note("init"), dict, dict, str
login = lambda **_: True
Artifact = lambda *_, **__: types.SimpleNamespace(add_file=lambda *_, **__: None)
"""


@pytest.fixture
def stand_in(monkeypatch):
    """A module named wandb for the processes that we start. It gives the calls that it has had."""
    Path("stand-in").mkdir()
    Path("stand-in/wandb.py").write_text(STAND_IN)
    calls = Path("calls").resolve()
    for name, value in {"PYTHONPATH": Path("stand-in").resolve(), "CALLS": calls}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("HOW", "well")
    monkeypatch.setenv("HAS", "-1")
    return lambda what: [
        c[1:] for c in map(json.loads, calls.read_text().splitlines()) if c[0] == what
    ]


@pytest.fixture
def users_own_run():
    with wandb.init(mode="offline", settings=wandb.Settings(silent=True)) as run:
        yield run
    wandb.teardown()


def read_offline(folder):
    """The latest offline run in a folder. Its file is a LevelDB log of protobuf records."""
    (path,) = Path(folder, "wandb", "latest-run").glob("*.wandb")
    data, at, pending, records = path.read_bytes(), 7, b"", []
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            records.append(Record.FromString(pending))
            pending = b""

    def of(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    def items(given):
        return {
            item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in given
        }

    run, summary = of("run")[0], items(item for record in of("summary") for item in record.update)
    history = [items(record.item) for record in of("history")]
    return SimpleNamespace(
        run=run, config=items(run.config.update), history=history, summary=summary, of=of
    )


def test_an_offline_run_has_its_config_history_media_and_checkpoint(monkeypatch):
    die(monkeypatch, 50, saves=30, overrides=OFFLINE)
    first = read_offline("run").run.run_id
    run = train(overrides=OFFLINE | {"wandb.tags": ["mine"]})
    seen = read_offline("run")
    assert seen.run.run_id == first and {"mine", "barcode"} <= set(seen.run.tags)
    assert seen.config["agent"] == run.config.agent.model_dump(mode="json")
    rows = [row for row in seen.history if "return" in row]
    assert [(row["env_steps"], row["return"]) for row in rows] == list(
        zip(run.metrics.env_steps, run.metrics["return"])
    )
    assert any(
        metric.glob_name == "*" and metric.step_metric == "env_steps"
        for metric in seen.of("metric")
    )
    assert seen.summary["eval/regret"] == run.result["regret"]
    media = Path("run/wandb/latest-run/files/media")
    (table,) = media.rglob("exposure*.table.json")
    assert [row[1] for row in json.loads(table.read_text())["data"]] == run.result[
        "return_by_exposure"
    ]
    assert len(list(media.rglob("*.png"))) == 3 and all("entropy" in row for row in rows)
    (model,) = [artifact for artifact in seen.of("artifact") if artifact.type == "model"]
    assert {entry.path for entry in model.manifest.contents} == {"checkpoint.npz", "config.toml"}
    inside = Path("run").resolve()
    assert all(Path(entry.local_path).is_relative_to(inside) for entry in model.manifest.contents)


@pytest.mark.slow
def test_a_study_launched_twice_has_one_run_per_seed_grouped_by_arm_and_a_summary(monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "the-sweeps")
    monkeypatch.setenv("WANDB_SERVICE", f"3-1-unix-{Path('on-the-login-node').resolve()}")
    for _ in range(2):
        epl2rl.study(
            write(BASE + '[arms]\na = {}\nb = { agent.core = "lstm" }'),
            OFFLINE,
            out="out",
            workers=2,
            seeds=[0, 1],
        )
    runs = [read_offline(folder).run for folder in Path("out/runs").glob("*/seed-*")]
    assert (
        Counter(run.run_group for run in runs) == {"a": 2, "b": 2}
        and len({run.run_id for run in runs}) == 4
    )
    assert len(list(Path("out/runs").rglob("offline-run-*"))) == 4 and "study" in runs[0].tags
    summary = read_offline("out")
    assert summary.run.job_type == "summary" and any(
        "tables/differences" in key for key in summary.history[0]
    )


@pytest.mark.parametrize("how", ["init", "log", "hang"])
def test_a_wandb_failure_neither_ends_nor_hangs_a_run_which_is_sent_later(
    how, stand_in, monkeypatch, caplog
):
    monkeypatch.setenv("HOW", how)
    train(out="my run", overrides=OFFLINE | {"wandb.timeout": 0.2 if how == "hang" else 60})
    (warning,) = [record.message for record in caplog.records if "wandb" in record.message]
    assert "/my run/wandb/latest-run'" in warning if how == "hang" else "no route" in warning
    assert_same_run("my run", train(out="plain").path)
    monkeypatch.setenv("HOW", "well")
    Path("calls").write_text("")
    for _ in range(2):
        rows = len(train(out="my run", overrides=OFFLINE).metrics)
    assert len(stand_in("log")) == rows + 1 and len(stand_in("log_artifact")) == 1


def test_a_timeout_spares_the_users_own_run_who_is_not_told_to_log_in(
    users_own_run, stand_in, monkeypatch
):
    monkeypatch.setenv("HOW", "hang")
    monkeypatch.setenv("WANDB_RUN_ID", users_own_run.id)
    train(overrides={"wandb": {"mode": "online", "timeout": 0.2}})
    users_own_run.log({"mine": 1})
    assert users_own_run.summary["mine"] == 1
    assert stand_in("init")[0][1]["id"] != users_own_run.id


def test_a_resumed_online_run_sends_only_the_rows_that_the_server_lacks(stand_in, monkeypatch):
    die(monkeypatch, 50, saves=30)
    monkeypatch.setenv("HAS", "1260")
    steps = train(overrides={"wandb.mode": "online"}).metrics.env_steps
    sent = [row["env_steps"] for (row,), _ in stand_in("log") if "return" in row]
    assert sent == steps[steps > 1260].tolist() and stand_in("init")[0][1]["resume"] == "allow"


def test_wandbs_own_variables_are_respected_and_an_id_serves_one_run(stand_in, monkeypatch):
    for name, value in {"PROJECT": "theirs", "TAGS": "x,y", "RUN_ID": "one-trial"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for seed in range(2):
        train(out=str(seed), overrides=OFFLINE, seed=seed)
    first, second = (named for _, named in stand_in("init"))
    assert first["project"] == "theirs" and {"x", "y", "barcode"} <= set(first["tags"])
    assert first["id"] == "one-trial" != second["id"]


@pytest.mark.slow
def test_a_study_of_several_tasks_sends_every_tasks_figures(stand_in):
    write(BASE + "[tasks.one]\n[tasks.two]\nconfig.task.arms = 3")
    epl2rl.study("study.toml", OFFLINE, out="out", seeds=[0], workers=1)
    (media,), _ = stand_in("log")[-1]
    assert {"figures/one/exposure", "figures/two/exposure"} <= media.keys()


@pytest.mark.parametrize("how", ["diverges", "preempted"])
def test_a_run_that_did_not_finish_does_not_show_as_finished(how, monkeypatch):
    if how == "preempted":
        monkeypatch.setattr(RunFolder, "log", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(epl2rl.RunError if how == "diverges" else KeyboardInterrupt):
        train(overrides=OFFLINE | {"agent.learning_rate": 1e30 if how == "diverges" else 0.01})
    seen = read_offline("run")
    assert seen.of("exit")[0].exit_code != 0
    assert bool(seen.of("preempting")) == (how == "preempted")


def test_the_example_sweep_gives_valid_commands_and_a_metric_that_is_logged(monkeypatch):
    sweep = yaml.safe_load((ROOT / "examples" / "sweep.yaml").read_text())
    chosen = [
        f"--{name}={spec.get('values', [spec.get('min')])[-1]}"
        for name, spec in sweep["parameters"].items()
    ]
    (_, _, command, preset), overrides = parse_flags(
        [word for word in sweep["command"] if word[0] != "$"] + chosen, []
    )
    assert command == "train" and resolve(preset, overrides).wandb.mode == "online"
    monkeypatch.setenv("WANDB_RUN_ID", "from-the-agent")
    train(overrides=OFFLINE)
    seen = read_offline("run")
    assert seen.run.run_id == "from-the-agent" and sweep["metric"]["name"] in seen.summary
