import json
import struct
import threading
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
from epl2rl.sources import resolve

OFFLINE = {"wandb.mode": "offline"}


@pytest.fixture(autouse=True)
def fresh_helper_process():
    yield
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
    wandb.teardown()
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
    assert len(list(media.rglob("*.png"))) == 2
    (model,) = [artifact for artifact in seen.of("artifact") if artifact.type == "model"]
    assert {entry.path for entry in model.manifest.contents} == {"checkpoint.npz", "config.toml"}


def test_a_study_launched_twice_has_one_run_per_seed_grouped_by_arm_and_a_summary():
    for _ in range(2):
        epl2rl.study(
            write(BASE + '[arms]\na = {}\nb = { agent.core = "lstm" }'),
            OFFLINE,
            out="out",
            workers=2,
        )
        wandb.teardown()
    runs = [read_offline(folder).run for folder in Path("out/runs").glob("*/seed-*")]
    assert (
        Counter(run.run_group for run in runs) == {"a": 3, "b": 3}
        and len({run.run_id for run in runs}) == 6
    )
    assert len(list(Path("out/runs").rglob("offline-run-*"))) == 6 and "study" in runs[0].tags
    summary = read_offline("out")
    assert summary.run.job_type == "summary" and any(
        "tables/differences" in key for key in summary.history[0]
    )


@pytest.mark.parametrize("how", ["init", "log", "hang"])
def test_a_wandb_failure_neither_ends_nor_hangs_a_run(how, monkeypatch):
    release = threading.Event()

    def broken(*given, **named):
        if how == "hang":
            release.wait()
        raise ConnectionError

    monkeypatch.setattr(*((wandb.Run, "log") if how == "log" else (wandb, "init")), broken)
    train(overrides=OFFLINE | {"wandb.timeout": 0.2 if how == "hang" else 60})
    release.set()
    assert_same_run("run", train(out="plain").path)


def test_a_resumed_online_run_sends_only_the_rows_that_the_server_lacks(monkeypatch):
    die(monkeypatch, 50, saves=30)
    sent, calls = [], []
    server = SimpleNamespace(
        summary={"env_steps": 1260},
        log=sent.append,
        define_metric=lambda *_, **__: None,
        finish=lambda: None,
    )
    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(wandb, "init", lambda **given: calls.append(given) or server)
    steps = train(overrides={"wandb.mode": "online"}).metrics.env_steps
    assert [row["env_steps"] for row in sent if "return" in row] == steps[
        steps > 1260
    ].tolist() and calls[0]["resume"] == "allow"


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
