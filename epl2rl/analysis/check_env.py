"""Whether a Gymnasium environment suits recurring tasks: `epl2rl check`."""

from collections.abc import Mapping
from contextlib import closing
from time import perf_counter
from typing import Any

import numpy as np
from numpy.random import default_rng

from epl2rl.build.stream import build_task
from epl2rl.sources import resolve
from epl2rl.tasks.gym_task import GymTask
from epl2rl.tasks.references import random_actions

SEEDS, STEPS = 32, 200


def check_env(env: str, overrides: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Findings by topic. Each seed's first episode is played with the same random actions."""
    config = resolve("gym", {"task.env": env, **(overrides or {})}).task
    task = build_task(config, 1, default_rng(0))
    assert isinstance(task, GymTask)
    count, lane = len(task.config.variants) or SEEDS, np.arange(1)

    def play(which: int, noise: int) -> tuple[bytes, ...]:
        task.rng, chooser = default_rng(noise), default_rng(0)
        task.begin(lane, np.array([which]), lane)
        seen = [task.reset(lane).tobytes()]
        while len(seen) <= STEPS:
            outcome = task.step(random_actions(task.spec, 1, chooser))
            seen.append(outcome.observation.tobytes() + outcome.reward.tobytes())
            if np.any(outcome.terminated) or np.any(outcome.truncated):
                break
        return tuple(seen)

    with closing(task):
        started = perf_counter()
        episodes = [play(n, 0) for n in range(count)]
        speed = sum(len(episode) - 1 for episode in episodes) / (perf_counter() - started)
        repeatable = episodes == [play(n, 0) for n in range(count)]
        noisy = episodes != [play(n, 1) for n in range(count)]
    starts = len({episode[0] for episode in episodes})
    what = "variants" if task.config.variants else "seeds"
    distinct = f"{len(set(episodes))} distinct from {count} {what}, with the noise held fixed"
    if not repeatable:
        distinct = "cannot be counted, as a seed does not fix what happens"
    elif len(set(episodes)) == 1:
        distinct += ": nothing to remember; if it draws tasks later, set task.fresh_noise false"
    return {
        "observations": f"{task.envs[0].observation_space}, as {task.spec.observation} inputs",
        "actions": str(task.envs[0].action_space),
        "deterministic": "yes, so runs resume exactly"
        if repeatable
        else "no, so runs will not resume exactly",
        "speed": f"{speed:,.0f} steps a second in one lane",
        "tasks": distinct,
        "noise": "fresh on each visit" if noisy else "none: a visit to a task replays it exactly",
        "cue": f"{starts} distinct first observations"
        + (", so keep the barcode" * (starts < len(set(episodes)))),
    }
