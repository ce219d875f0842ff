"""The parts that people call from their own code."""

import tempfile
from functools import partial

from groups.timing import in_turn, timed
from groups.training import train
from groups.waits import DARK_ROOM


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


def corners(repeats: int):
    """The default learner on Dark Room in Gymnasium, beside its evaluation."""
    import epl2rl
    from epl2rl.tasks.standard import DarkRoom

    def play_alone(agent, env):
        action = agent.begin(env.reset(seed=0)[0], "a task")
        for _ in range(19):
            action = agent.step(*env.step(action)[:2])
        agent.end(*env.step(action)[:2])

    def row(name, call, count, steps):
        call()
        (seconds,) = in_turn(repeats, partial(timed, call, count))
        return name, f"{steps / seconds:,.0f}"

    yield "Dark Room in Gymnasium", "steps/s"
    for name, log_steps in (("training", None), ("training, diagnostics of every rollout", 1)):
        (rate,) = in_turn(repeats, partial(train, "gym", DARK_ROOM | {"log_steps": log_steps}))
        yield name, f"{rate:,.0f}"
    with tempfile.TemporaryDirectory() as folder:
        run = epl2rl.train("gym", DARK_ROOM, steps=10**4, out=folder, progress=False)
        yield row("evaluation, 32 lanes", partial(run.evaluate, lanes=32), 2, 32 * 640)
        yield row("a trace, 32 lanes", partial(run.record, lanes=32), 2, 32 * 640)
        yield row("evaluation, one lane", partial(run.evaluate, lanes=1, epochs=8), 1, 8 * 640)
        yield row("run.agent(), one lane", partial(play_alone, run.agent(), DarkRoom()), 200, 20)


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
