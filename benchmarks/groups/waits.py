"""What users mostly run: the default learner, their own environments, and a shared machine."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from statistics import median

from groups.timing import apart, gigabytes, in_turn
from groups.training import script, train

STANDARD = "epl2rl.tasks.standard:"
DARK_ROOM = {"task.env": STANDARD + "DarkRoom", "task.episodes": 2}
CHEETAH = {"task.env": STANDARD + "CheetahDirection"}
PICTURES = {"task.env": "groups.environments:Pictures", "agent.hidden": 256, "agent.encoder": 512}


@contextmanager
def a_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _row(repeats, work, against, theirs, ours):
    theirs, ours = in_turn(repeats, theirs, ours)
    return work, against, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.2f}x"


def learner(repeats: int):
    def run(preset, *overrides, seconds=3.0):
        return partial(train, preset, {k: x for own in overrides for k, x in own.items()}, seconds)

    row = partial(_row, repeats)
    yield "work", "against", "its steps/s", "our steps/s", "ratio"
    yield row(
        "Dark Room in Gymnasium", "JAX", partial(script, "jax_dark_room.py"), run("gym", DARK_ROOM)
    )
    alone, shared = (run("gym", CHEETAH, {"task.workers": n}, seconds=6) for n in (0, None))
    yield row("HalfCheetah", "no workers", alone, shared)
    once = run("glimpse", {"task.cue": "shown"})
    yield row("glimpse, reading at every step", "a barcode, read once", once, run("glimpse"))
    once, always = run("dark-room"), run("dark-room", {"memory.read": "step"})
    yield row("Dark Room, reading at every step", "reading once", once, always)
    with a_busy_process():
        for preset in ("barcode", "dark-room"):
            one = run(preset, {"threads": 1}, seconds=6)
            yield row(f"{preset}, beside a busy process", "one thread", one, run(preset, seconds=6))


def _with_peak(function, *arguments):
    return function(*arguments), gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def images(repeats: int):
    """Both have the convolutions of Mnih et al., 512 features and one LSTM of 256 units."""
    from baselines import others

    from epl2rl.sources import resolve

    yield "84x84x3 images", "steps/s", "peak memory"
    runs = {
        "RecurrentPPO": (others.sb3_pictures, resolve("gym", PICTURES).model_dump()),
        "epl2rl": (train, "gym", PICTURES),
        "epl2rl, default widths": (train, "gym", {"task.env": PICTURES["task.env"]}),
    }
    for name, call in runs.items():
        rates, peaks = zip(*(apart(_with_peak, *call) for _ in range(repeats)))
        yield name, f"{median(rates):,.0f}", max(peaks)
