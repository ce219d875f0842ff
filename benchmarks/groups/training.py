"""Training rates: `steps_per_second` of the real loop, with logging and checkpoints."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from groups.timing import apart, gigabytes, in_turn, timed

BASELINES = Path(__file__).parent.parent / "baselines"
POPGYM = {"task.env": "popgym:popgym-RepeatFirstEasy-v0"}
# What RecurrentPPO can match: a bare LSTM, four passes and Adam.
BARE_PPO = {
    "agent": {"layers": False, "normalise": False, "optimiser": "adam", "near_weight": 0},
    "agent.rollout": 64,
    "agent.ppo_epochs": 4,
    "agent.ppo_minibatches": 2,
}
EPLSTM_TASKS = ["barcode", "class-bandits", "compositional", "contextual-choice", "two-step"]
EPLSTM_TASKS += ["water-maze", "water-maze-7"]
WITHOUT_AVX512 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
SIZES = {
    "lanes": [16, 160, 1024],
    "agent.hidden": [32, 256],
    "task.pulls": [100, 1000],
    "memory.capacity": [10, 10_000],
    "memory.k": [8],
    "agent.algorithm": ["ppo"],
    "agent.fused": [False],
    "threads": [1],
}


def train(preset: str, overrides: dict, seconds: float = 1.0) -> float:
    """Steps a second, over about so many seconds at the start of the run."""
    from epl2rl.build import build
    from epl2rl.runs.folder import RunFolder
    from epl2rl.sources import resolve
    from epl2rl.training.loop import Clock, fit
    from epl2rl.training.threads import suit_torch, threads

    config = resolve(preset, overrides)
    with threads(config), tempfile.TemporaryDirectory() as folder:
        system = build(config)
        suit_torch(config, system.stream.spec)
        laps = []
        while len(laps) < 2 or (len(laps) < 6 and sum(laps[1:]) < seconds):
            laps.append(
                timed(lambda: system.learning(system.update, system.acting(system.collect), 0))
            )
        steps = config.lanes * system.rollout_steps * max(2, round(seconds / median(laps[1:])))
        whole = resolve(config, {"steps": max(steps, config.steps or 0)})
        fit(system, clock := Clock(), whole, RunFolder(folder), [], until=steps)
        system.stream.task.close()
    return clock.summary()["steps_per_second"]


def rates_and_peak(repeats: int, *runs: tuple[str, dict]) -> tuple[list[float], str]:
    rates = in_turn(repeats, *(partial(train, *run) for run in runs))
    return rates, gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def script(name: str, *flags: object) -> float:
    command = [sys.executable, BASELINES / name, *map(str, flags)]
    return json.loads(subprocess.check_output(command))["steps_per_second"]


def _against_jax(repeats: int, lanes: int, hidden: int) -> tuple[str, ...]:
    peer = partial(script, "jax_barcode.py", "--lanes", lanes, "--hidden", hidden, "--seconds", 1)
    own = partial(train, "barcode", {"lanes": lanes, "agent.hidden": hidden}, 1.5)
    theirs, ours = in_turn(repeats, peer, own)
    work = f"{lanes} lanes, {hidden} units"
    return work, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"


def jax(repeats: int):
    yield "barcode", "JAX's steps/s", "our steps/s", "ratio"
    for lanes, hidden in product((64, 256, 1024), (32, 64, 256)):
        yield _against_jax(repeats, lanes, hidden)


def avx2(repeats: int):
    """Both sides are told to leave AVX-512 alone, as on most laptops. It needs an x86 CPU."""
    os.environ |= WITHOUT_AVX512
    yield "barcode without AVX-512", "JAX's steps/s", "our steps/s", "ratio"
    for lanes in (64, 256):
        yield apart(_against_jax, repeats, lanes, 64)


def peers(repeats: int):
    from baselines import others

    from epl2rl.sources import resolve

    def row(work, name, peer, preset, own):
        theirs, ours = in_turn(repeats, peer, partial(train, preset, own, 2.0))
        return work, name, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.1f}x"

    def on_our_config(work, name, peer, preset, own):
        return row(work, name, partial(peer, resolve(preset, own)), preset, own)

    yield "work", "peer", "peer's steps/s", "our steps/s", "ratio"
    ppo = partial(script, "sb3_barcode.py", "--rollouts", 40)
    yield row("barcode, 256 lanes, 64 units", "RecurrentPPO", ppo, "barcode", {"lanes": 256})
    work = "POPGym RepeatFirstEasy, PPO"
    yield on_our_config(work, "RecurrentPPO", others.sb3_recurrent_ppo, "gym", POPGYM | BARE_PPO)
    plain = {"reward.kind": "extrinsic"}
    yield on_our_config("DQN, 50 learners", "SB3 DQN", others.sb3_dqn, "curious-dqn", plain)
    for lanes in (50, 1024, 4096):
        work, own = f"Q-learning, {lanes:,} learners", {"lanes": lanes}
        yield on_our_config(work, "Python loop", others.python_q_learning, "tabular", own)


def presets(repeats: int):
    """A share of barcode's rate is at 64 lanes and 64 units, with the extrinsic reward."""
    from epl2rl.presets import PRESETS, describe

    yield "preset", "steps/s", "peak memory", "of barcode's rate", "cost of shaping"
    level = {"lanes": 64, "agent.hidden": 64, "reward.kind": "extrinsic"}
    for name in describe(PRESETS):
        runs = [(name, POPGYM if name == "gym" else {})]
        if name in EPLSTM_TASKS:
            runs += [(name, level), ("barcode", level)]
        if name.startswith("water-maze"):
            runs += [(name, {"reward.kind": "extrinsic"})]
        rates, peak = apart(rates_and_peak, repeats, *runs)
        share = f"{rates[1] / rates[2]:.2f}" if len(rates) > 2 else ""
        cost = f"{rates[3] / rates[0]:.1f}x" if len(rates) > 3 else ""
        yield name, f"{rates[0]:,.0f}", peak, share, cost


def sizes(repeats: int):
    yield "barcode with", "steps/s", "peak memory"
    for field, values in SIZES.items():
        for value in values:
            (rate,), peak = apart(rates_and_peak, repeats, ("barcode", {field: value}))
            yield f"{field} = {value}", f"{rate:,.0f}", peak


def cores(repeats: int):
    """A user's own core in plain torch, beside the fused one."""
    sys.path.insert(0, str(BASELINES.parent.parent / "examples"))
    yield "barcode with", "fused steps/s", "own_core.py's steps/s", "share"
    for lanes in (64, 256):
        runs = (
            ("barcode", {"lanes": lanes, "agent.core": c}) for c in ("eplstm", "own_core:EpGRU")
        )
        (fused, own), _ = rates_and_peak(repeats, *runs)
        yield f"{lanes} lanes", f"{fused:,.0f}", f"{own:,.0f}", f"{own / fused:.2f}"


def devices(repeats: int):
    """Needs a GPU, so it runs only when it is named."""
    yield "barcode with", "CPU steps/s", "GPU steps/s", "ratio"
    for lanes, hidden in ((64, 64), (1024, 64), (256, 256), (1024, 256), (1024, 1024)):
        own = {"lanes": lanes, "agent.hidden": hidden}
        runs = (("barcode", own | {"device": device}) for device in ("cpu", "cuda"))
        (cpu, gpu), _ = rates_and_peak(repeats, *runs)
        yield f"{lanes} lanes, {hidden} units", f"{cpu:,.0f}", f"{gpu:,.0f}", f"{gpu / cpu:.1f}x"
