"""Tune the learners that a learned reward is compared with, on a seed that no study reports.

    python benchmarks/tune.py random-abc extrinsic count icm visit-objective

Coordinate ascent on the mean return, from four starts. Prints arms for a study file.
"""

import json
import sys
from functools import partial

from epl2rl.build import build
from epl2rl.runs.folder import RunFolder
from epl2rl.sources import resolve
from epl2rl.training.threads import threads

SEED = 100
LEARNER = {
    "agent.step_size": [0.01, 0.03, 0.1, 0.3, 1, 2, 4, 10, 30, 100, 1000],
    "agent.critic_step": [0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6],
    "agent.update_every": [1, 2, 4, 8, 16, 50],
    "agent.entropy": [0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.5, 1],
    "agent.discount": [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99],
}
STARTS = [(10, 0.03, 16, 0, 0.7), (2, 0.1, 4, 0.5, 0.7), (2, 0, 1, 0.01, 0.9), (4, 0.1, 50, 0, 0.9)]
BONUS = {"reward.scale": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]}
Q_LEARNER = {
    "agent.step_size": [0.1, 0.3, 0.6, 1],
    "agent.epsilon": [0, 0.01, 0.03, 0.1, 0.2],
    "agent.discount": [0.1, 0.3, 0.5, 0.8, 0.9, 0.97],
    "agent.optimism": [0, 0.1, 0.3, 1, 3],
}
ARMS = {
    "extrinsic": ({}, LEARNER),
    "visit-objective": ({"agent.objective": "visit"}, LEARNER),
    "recall": ({"agent.recall": True}, LEARNER),
    "diagonals": ({"task.diagonals": True}, LEARNER),
    "count": ({"reward.kind": "count"}, BONUS | LEARNER),
    "icm": (
        {"reward.kind": "icm"},
        BONUS | {"reward.learning_rate": [0.001, 0.01, 0.03]} | LEARNER,
    ),
    "q-learner": ({"agent.kind": "tabular"}, Q_LEARNER),
    # After: epl2rl train PRESET --seed 100 --out runs/tuning
    "frozen-q-learner": (
        {"agent.kind": "tabular", "reward.kind": "learned", "reward.load": "runs/tuning"},
        Q_LEARNER,
    ),
}


def score(preset: str, lanes: int, settings: dict, top: float) -> float:
    fixed = {
        "seed": SEED,
        "steps": 0,
        "threads": 1,
        "eval.lanes": lanes,
        "reward.kind": "extrinsic",
    }
    config = resolve(preset, fixed | settings)
    with threads(config):
        loaded = settings.get("reward.load")
        system = build(config, True, loaded and RunFolder(loaded).weights())
        try:
            system.play_out()
        except RuntimeError:  # it diverged
            return -float("inf")
    return float(system.stream.tally.means()["return"])


def ascend(score, start: dict, options: dict) -> tuple[float, dict]:
    """Walk each way along each setting for as long as the score improves, until none does.

    `score(settings, top)` is told the best score so far.
    """
    best, top, before, tried = start, score(start, -float("inf")), None, [start]
    while best != before:
        before = best
        for name, values in options.items():
            at = values.index(best[name])
            for walk in (values[at + 1 :], values[:at][::-1]):
                for value in walk:
                    if (settings := best | {name: value}) in tried:
                        break
                    tried.append(settings)
                    if (result := score(settings, top)) <= top:
                        break
                    best, top = settings, result
    return top, best


def print_arm(name: str, top: float, settings: dict) -> None:
    lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items())
    print(f"[arms.{name}]  # {top:.2f}", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    preset, *arms = sys.argv[1:]
    lanes = {"key-box": 32, "nonstationary-abc": 64}.get(preset, 256)
    starts = [dict(zip(LEARNER, values)) for values in STARTS]
    if preset == "key-box":  # a dozen features are on at once, so steps must be smaller
        starts = [start | {"agent.step_size": 0.3, "agent.critic_step": 0.03} for start in starts]
    for arm in arms:
        own, options = ARMS[arm]
        middle = {name: values[len(values) // 2] for name, values in options.items()}
        tried = [middle | own] if options is Q_LEARNER else [middle | s | own for s in starts]
        found = [ascend(partial(score, preset, lanes), start, options) for start in tried]
        top, best = max(found, key=lambda pair: pair[0])
        if arm == "extrinsic":  # later arms start from its best
            starts = [{name: best[name] for name in LEARNER}]
        print_arm(arm, top, best)
