"""Time epl2rl and its peers in turn, on an idle machine. Prints Markdown tables.

    python benchmarks/speed.py [--repeats 3] [GROUP ...]

Training rates are `steps_per_second` of real runs, with logging and checkpoints. Each group runs
in a process of its own, and each figure is the median of the repeats.
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
POPGYM = {"task.env": "popgym:popgym-RepeatFirstEasy-v0"}


def train(preset: str, overrides: dict, seconds: float = 1.0) -> float:
    """Steps a second of the real loop, over about so many seconds."""
    from epl2rl.build import build
    from epl2rl.runs.folder import RunFolder
    from epl2rl.sources import resolve
    from epl2rl.training.loop import Clock, fit
    from epl2rl.training.threads import threads

    config = resolve(preset, overrides)
    with threads(config), tempfile.TemporaryDirectory() as folder:
        system, laps = build(config), []
        for _ in range(6):
            laps.append(timed(lambda: system.update(system.collect(), 0.0)))
        steps = config.lanes * system.rollout_steps * max(4, round(seconds / median(laps)))
        fit(system, clock := Clock(), resolve(config, {"steps": steps}), RunFolder(folder), [])
    return clock.summary()["steps_per_second"]


def timed(call, count: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - started) / count


def script(name: str, *flags: object) -> float:
    command = [sys.executable, HERE / "baselines" / name, *map(str, flags)]
    return json.loads(subprocess.check_output(command))["steps_per_second"]


def in_turn(repeats: int, *calls) -> list[float]:
    return [median(rates) for rates in zip(*([call() for call in calls] for _ in range(repeats)))]


def peers(repeats: int):
    from baselines import others

    from epl2rl.sources import resolve

    yield "work", "peer", "peer's steps/s", "our steps/s", "ratio"
    cases = []
    for lanes, hidden in ((256, 64), (64, 64), (256, 128), (1024, 64)):
        flags = ("--lanes", lanes, "--hidden", hidden)
        own = {"lanes": lanes, "agent.hidden": hidden}
        jax = partial(script, "jax_barcode.py", *flags, "--seconds", 2)
        cases.append(
            (f"barcode, {lanes} lanes, {hidden} units", "compiled JAX", jax, "barcode", own)
        )
    ppo = partial(script, "sb3_barcode.py", "--rollouts", 40)
    cases.append(("barcode, 256 lanes, 64 units", "RecurrentPPO", ppo, "barcode", {"lanes": 256}))
    for work, name, peer, preset, own in (
        ("POPGym RepeatFirstEasy, PPO", "RecurrentPPO", others.sb3_recurrent_ppo, "gym", POPGYM),
        (
            "DQN, 50 learners",
            "SB3 DQN",
            others.sb3_dqn,
            "curious-dqn",
            {"reward.kind": "extrinsic"},
        ),
        ("Q-learning, 50 learners", "Python loop", others.python_q_learning, "tabular", {}),
        (
            "Q-learning, 4,096 learners",
            "Python loop",
            others.python_q_learning,
            "tabular",
            {"lanes": 4096},
        ),
    ):
        cases.append((work, name, partial(peer, resolve(preset, own)), preset, own))
    for work, name, peer, preset, own in cases:
        theirs, ours = in_turn(repeats, peer, partial(train, preset, own, 2.0))
        yield work, name, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"


def presets(repeats: int):
    from epl2rl.presets import PRESETS, describe

    yield "preset", "steps/s", "at 64 lanes and 64 units, extrinsic", "of barcode"
    level, plain = {"lanes": 64, "agent.hidden": 64, "reward.kind": "extrinsic"}, 0.0
    for name in describe(PRESETS):
        own = POPGYM if name == "gym" else {}
        (rate,) = in_turn(repeats, partial(train, name, own, 0.5))
        if name in (
            "barcode",
            "class-bandits",
            "compositional",
            "contextual-choice",
            "two-step",
            "water-maze",
            "water-maze-7",
        ):
            (equal,) = in_turn(repeats, partial(train, name, level, 0.5))
            plain = plain or equal
            yield name, f"{rate:,.0f}", f"{equal:,.0f}", f"{equal / plain:.2f}"
        else:
            yield name, f"{rate:,.0f}", "", ""


def sizes(repeats: int):
    yield "barcode with", "steps/s"
    changes = [
        ("lanes", 16),
        ("lanes", 160),
        ("lanes", 1024),
        ("agent.hidden", 32),
        ("agent.hidden", 256),
    ]
    changes += [
        ("task.pulls", 100),
        ("task.pulls", 1000),
        ("memory.capacity", 10),
        ("memory.capacity", 10_000),
    ]
    changes += [("memory.k", 8), ("agent.algorithm", "ppo"), ("agent.fused", False), ("threads", 1)]
    for field, value in changes:
        (rate,) = in_turn(repeats, partial(train, "barcode", {field: value}, 0.5))
        yield f"{field} = {value}", f"{rate:,.0f}"


def interfaces(repeats: int):
    import gymnasium as gym
    import numpy as np
    import torch

    import epl2rl
    import epl2rl.envs

    def row(name, call, count=1, steps=0):
        call()
        (seconds,) = in_turn(repeats, partial(timed, call, count))
        return (
            name,
            f"{steps / seconds:,.0f} steps/s"
            if steps
            else f"{seconds * 1000:,.{3 if seconds < 0.1 else 0}f} ms",
        )

    def step(env, action):
        if env.step(action)[2] is True:
            env.reset()

    yield "call", "speed"
    for name in ("barcode", "water-maze"):
        single, vector = gym.make(f"epl2rl/{name}-v0"), gym.make_vec(f"epl2rl/{name}-v0", 1024)
        single.reset(), vector.reset()
        yield row(f"Env, {name}", partial(step, single, 1), 3000, 1)
        yield row(
            f"VectorEnv of 1,024, {name}", partial(step, vector, np.ones(1024, int)), 1000, 1024
        )
    for lanes, hidden in ((16, 32), (1024, 256)):
        x, state = torch.randn(lanes, 16), torch.randn(3, lanes, hidden)
        cell, lstm = epl2rl.EpLSTMCell(16, hidden), torch.nn.LSTMCell(16, hidden)
        size, hc = f"{lanes} x {hidden}, forward and back", (state[0], state[1])
        yield row(
            f"EpLSTMCell, {size}", lambda c=cell, a=(x, hc, state[2]): c(*a)[0].sum().backward(), 20
        )
        yield row(
            f"torch's LSTMCell, {size}", lambda c=lstm, a=(x, hc): c(*a)[0].sum().backward(), 20
        )
        memory = epl2rl.DND(lanes, 16, hidden, 100, repeat="append")
        yield row(f"DND write, {lanes} lanes", partial(memory.write, x, state[0]), 100)
        yield row(f"DND read, {lanes} lanes of 100", partial(memory.read, x), 100)
    with tempfile.TemporaryDirectory() as folder:
        run = epl2rl.train("barcode", steps=10**5, out=f"{folder}/run", progress=False)
        yield row("evaluate, barcode", run.evaluate, steps=1_024_000)
        yield row(
            "evaluate with a lesion", partial(run.evaluate, "shuffle-values"), steps=1_024_000
        )
        yield row("record a trace", run.record, steps=64_000)
        epl2rl.study("tabular", out=f"{folder}/study")
        yield row("report, 3 arms", partial(epl2rl.report, f"{folder}/study"))
        command, quiet = [sys.executable, "-m", "epl2rl"], {"capture_output": True, "cwd": folder}
        yield row("epl2rl --help", partial(subprocess.run, [*command, "--help"], **quiet))
        tiny = [*command, "train", "--steps=1", "--eval.lanes=1"]
        yield row("epl2rl train, one update, to its end", partial(subprocess.run, tiny, **quiet))


def memory(repeats: int):
    import torch

    from epl2rl import DND

    yield (
        "entries",
        "fill",
        "write of 256",
        "read of 256",
        "exact in torch",
        "ratio",
        "own entry found",
    )
    torch.manual_seed(0)
    for size in (10**5, 10**6):
        keys, numbers = torch.randn(size, 64), torch.arange(float(size))[:, None]
        dnd = DND(1, 64, 1, size, metric="l2", index="approximate", miss="nearest", repeat="append")
        fill = timed(partial(dnd.write, keys, numbers))
        own = torch.randint(size, (4096,))
        queries, norms = keys[own] + 0.3 * torch.randn(4096, 64), keys.square().sum(1)
        found = (dnd.read(queries).value[:, 0] == own).float().mean()

        def exact(keys=keys, queries=queries[:256], norms=norms):
            blocks = zip(keys.split(4096), norms.split(4096))  # each block's scores stay in cache
            best = [torch.addmm(n, queries, k.T, alpha=-2).min(1) for k, n in blocks]
            return torch.stack([block.values for block in best]).argmin(0)

        calls = (
            partial(dnd.read, queries[:256]),
            exact,
            partial(dnd.write, torch.randn(256, 64), numbers[:256]),
        )
        read, brute, write = in_turn(max(3, repeats), *(partial(timed, call, 2) for call in calls))
        times = (f"{seconds * 1000:.1f} ms" for seconds in (write, read, brute))
        yield f"{size:,}", f"{fill:.1f} s", *times, f"{brute / read:.0f}x", f"{found:.1%}"


def whole_command(line: str, folder: str):
    """Seconds from start to exit, and resources used. These are long, so each runs once."""
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    command = [sys.executable, "-m", "epl2rl", *line.split()]
    process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, line
    return time.perf_counter() - started, usage


def commands(repeats: int):
    yield "command", "seconds", "peak memory", "train_seconds", "held-out regret"
    for line in ("train", "train barcode", "train barcode --steps 16e6"):
        with tempfile.TemporaryDirectory() as folder:
            seconds, usage = whole_command(f"{line} --out=run", folder)
            result = json.loads(Path(folder, "run", "result.json").read_text())
        own = f"{result['train_seconds']:.1f}", f"{result['regret']:.3f}"
        yield f"epl2rl {line}", f"{seconds:.1f}", gigabytes(usage), *own


def workers(repeats: int):
    yield "four barcode runs of", "one worker", "two workers", "ratio"
    study = 'base = "barcode"\nseeds = [0, 1, 2, 3]\nconfig.steps = 12_800_000'
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "four.toml").write_text(study)
        lines = (f"study four.toml --workers={n} --out={n}" for n in (1, 2))
        one, two = (whole_command(line, folder)[0] for line in lines)
    yield "12.8M steps", f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}x"


def gigabytes(usage) -> str:
    return f"{usage.ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.2f} GB"


GROUPS = {
    group.__name__: group
    for group in (peers, presets, sizes, interfaces, memory, commands, workers)
}


def show(name: str, repeats: int) -> None:
    print(f"\n### {name.capitalize()}\n")
    for n, row in enumerate(GROUPS[name](repeats)):
        print("|", " | ".join(row), "|" + ("" if n else "\n|" + "---|" * len(row)), flush=True)
    peak = gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    print(f"\nPeak memory of this group's own process: {peak}.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(
        f"{platform.machine()}, Python {platform.python_version()}, medians of {args.repeats}.",
        flush=True,
    )
    for group in args.groups:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(show, group, args.repeats).result()
