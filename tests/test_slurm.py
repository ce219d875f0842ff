"""A study on a real one-node Slurm cluster, which the test starts on loopback."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import assert_same_run, start, wait_for
from test_studies import BASE, stamps, write

import epl2rl

CONF = """
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={dir}/munge.sock,cred_expire=5
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(monkeypatch):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        host = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(
            CONF.format(host=host, dir=folder, ports=[free_port(), free_port()])
        )
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        files = [
            f"--{name}={folder}/{file}"
            for name, file in (
                ("key-file", "key"),
                ("socket", "munge.sock"),
                ("pid-file", "pid"),
                ("seed-file", "seed"),
            )
        ]
        for name in ("state", "spool"):
            (folder / name).mkdir()
        for command in (["munged", "-F", "-f", *files], ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)
            wait_for((folder / "munge.sock").exists)
        wait_for(lambda: "idle" in output("sinfo", "-h"), seconds=60)
        yield


@pytest.mark.slurm
def test_a_requeued_run_resumes_to_the_local_result(cluster):
    write(BASE.replace("4000", "400_000").replace("[0, 1, 2]", "[0, 1]") + "arms.a = {}")
    with start("study", "study.toml", "--launcher=slurm", "--out=slurm") as process:
        metrics = Path("slurm/runs/a/seed-0/metrics.jsonl")
        wait_for(lambda: metrics.exists() and metrics.stat().st_size, process)
        (job,) = [
            name for name in output("squeue", "-hr", "-o", "%i").split() if name.endswith("_0")
        ]
        subprocess.run(["scontrol", "requeue", job], check=True)
        wait_for(lambda: "PENDING" in output("squeue", "-h", "-j", job, "-o", "%T"), process)
        assert (
            metrics.with_name("checkpoint.npz").exists()
            and not metrics.with_name("result.json").exists()
        )
        said = process.communicate(timeout=240)[0]
    assert process.returncode == 0, said
    assert "Restarts=1" in output("scontrol", "show", "job", job)
    epl2rl.study("study.toml", out="local", workers=2)
    assert len(stamps("slurm")) == 2
    for path in stamps("slurm"):
        assert_same_run(path.parent, "local" / path.parent.relative_to("slurm"))


@pytest.mark.slurm
def test_tuning_on_slurm_chooses_what_it_does_locally(cluster):
    ranges = "ranges.agent.learning_rate = { low = 0.001, high = 0.1 }"
    write(f"{BASE}arms.a = {{}}\n[tune]\ntrials = 2\n{ranges}")
    there, here = (epl2rl.tune("study.toml", out=way, launcher=way) for way in ("slurm", "local"))
    assert not there.failures and there.trials.score.notna().all()
    assert there.trials.drop(columns="folder").equals(here.trials.drop(columns="folder"))
