"""Small runs of every kind of agent, and ways to compare and to kill them."""

import json
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import epl2rl
from epl2rl.build import build
from epl2rl.runs.checkpoint import read_checkpoint
from epl2rl.sources import resolve

ROOT = Path(__file__).parent.parent
SMALL = {"lanes": 4, "threads": 1, "log_steps": 400}
STEPPED = SMALL | {"steps": 2400, "eval.lanes": 4}
POOL = {"task.recurrence": "bag", "task.tasks": 2, "task.copies": 2}
TINY = STEPPED | POOL | {"agent.hidden": 4}
TAUGHT = STEPPED | POOL | {"reward.hidden": 4, "task.episodes": 4, "agent.rollout": 10}
VALUED = SMALL | POOL | {"task.episodes": 12, "task.episode_steps": 20, "agent.recall": True}
KINDS = {
    "a2c": ("barcode", TINY | {"agent.rollout": 7, "memory.capacity": 1}),
    "ppo": ("class-bandits", TINY | {"agent.algorithm": "ppo", "memory.learned_keys": 3}),
    "shaping": ("water-maze", TINY | {"reward.hidden": 4, "agent.generations": 2}),
    "foresight": ("treasure", TINY | {"agent.rollout": 9, "agent.write_gradient": 5}),
    "uncued": ("glimpse", TINY | {"agent.rollout": 7, "memory.learned_keys": 4}),
    "by-step": (
        "t-maze",
        TINY | {"agent.rollout": 7, "task.corridor": 9},
    ),
    "transformer": ("barcode", TINY | {"agent.core": "transformer", "agent.rollout": 15}),
    "teaching": ("teacher", TAUGHT),
    "icm": (
        "key-box",
        SMALL
        | {
            "epochs": 1,
            "task.episodes": 4,
            "agent.hidden": 2,
            "reward": {"kind": "icm", "hidden": 2},
        },
    ),
    "tabular": ("tabular", VALUED | {"agent.method": "monte-carlo", "reward.kind": "count"}),
    "dqn": (
        "tabular",
        VALUED
        | {
            "agent": {"kind": "dqn", "hidden": 4, "replay": "prioritised", "replay_size": 30},
            "reward": {"kind": "rnd", "hidden": 2},
        },
    ),
    "subgoal": ("subgoal", VALUED),
    "gym": ("gym", TINY | {"task.env": "CartPole-v1", "agent.rollout": 16}),
}


def system_of(preset, overrides=None, **fields):
    return build(resolve(preset, (overrides or {}) | fields))


def outputs_of(net, widths, x):
    """A `LaneMLP` in plain torch, for autograd to check its gradients."""
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
    for n, flat in enumerate(net.weights.split([a * b for a, b in shapes], 1)):
        layer = flat.reshape(-1, *shapes[n])
        x = (x.relu() if n else x) @ layer[:, :-1] + layer[:, -1:]
    return x


def train(kind="a2c", out="run", overrides=None, **fields):
    preset, own = KINDS[kind]
    return epl2rl.train(preset, own | (overrides or {}), out=out, progress=False, **fields)


def untimed(data):
    return {key: value for key, value in data.items() if "second" not in key}


def assert_same_run(one, other):
    """Equal to the bit in weights, memory, optimiser, random state, metrics and result."""
    runs = []
    for folder in map(Path, (one, other)):
        saved = read_checkpoint(folder / "checkpoint.npz")
        rows = [untimed(json.loads(line)) for line in (folder / "metrics.jsonl").open()]
        result = untimed(json.loads((folder / "result.json").read_text()))
        runs.append([saved["weights"], saved["system"], rows, result])
    np.testing.assert_equal(*runs)


def start(*words, **options):
    command = [sys.executable, "-m", "epl2rl", *map(str, words)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def wait_for(condition, process=None, seconds=150):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None or condition(), process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def slow(*values):
    """A case of a parametrised test that only `pytest -m slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
