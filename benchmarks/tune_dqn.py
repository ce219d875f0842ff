"""Tune each arm of the `replay` study alike, on its first maze and a seed that it does not report.

    python benchmarks/tune_dqn.py rnd-fixed plain-recent table-optimistic-prioritised

Coordinate ascent on wasted actions. Each other replay rule starts from fixed replay's best. The
recent window stays at the paper's three episodes. Prints arms for the study's file.
"""

import sys
from functools import cache

import numpy as np
from tune import SEED, ascend, print_arm

from epl2rl.build import build
from epl2rl.sources import resolve
from epl2rl.training.threads import threads

LANES, LIMIT = 24, 20_000  # a lane that is unfinished after LIMIT steps is charged twice as many
# For each setting, where to start and what to try.
DQN = {
    "agent.epsilon": (0.1, [0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5]),
    "agent.replay_size": (1000, [100, 300, 1000, 3000, 10_000]),
    "agent.learning_rate": (0.003, [0.0003, 0.001, 0.003, 0.01, 0.03]),
    "agent.discount": (0.95, [0.8, 0.9, 0.95, 0.98]),
    "agent.target_every": (1, [1, 5, 25]),
    "agent.hidden": (64, [32, 64, 128]),
}
TABLE = {
    "agent.epsilon": (0.03, DQN["agent.epsilon"][1]),
    "agent.learning_rate": (0.001, [0.0001, *DQN["agent.learning_rate"][1]]),
    "agent.hidden": (0, [0]),
}
EXPLORATION = {
    "rnd": {
        "reward.scale": (0.03, [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]),
        "reward.learning_rate": (0.0003, [0.00003, 0.0001, 0.0003, 0.001, 0.003]),
    },
    "plain": {},
    "optimistic": {"agent.optimism": (1, [0.1, 0.3, 1, 2, 4])},
}
RULES = {
    "fixed": {},
    "shrinking": {"agent.replay_final": (100, [30, 100, 300])},
    "recent": {},
    "prioritised": {
        "agent.replay_alpha": (0.6, [0.3, 0.6, 1]),
        "agent.replay_beta": (0.4, [0, 0.4, 1]),
    },
}


def score(settings: dict, top: float) -> float:
    """Minus the mean of wasted actions. It stops early once that cannot beat `top`."""
    config = resolve("curious-dqn", {"seed": SEED, "lanes": LANES, "threads": 1} | settings)
    with threads(config):
        system = build(config)
        stream = system.stream
        for _ in range(LIMIT // system.rollout_steps):
            system.update(system.collect(), 0.0)
            done = stream.tally.sums.get("wasted", np.zeros((LANES, 1)))[:, 0]
            wasted = np.where(stream.epoch, done, stream.totals["wasted"]).mean()
            if stream.finished or -wasted < top:
                return -wasted
    return -np.where(stream.epoch, done, 2 * LIMIT).mean()


@cache
def tuned(family: str, rule: str) -> dict:
    network, _, exploration = family.rpartition("-")
    space = RULES[rule] | EXPLORATION[exploration] | DQN | (TABLE if network == "table" else {})
    start = {key: value for key, (value, _) in space.items()}
    start |= {"reward.kind": "rnd" if exploration == "rnd" else "extrinsic", "agent.rollout": 1}
    start |= {} if rule == "fixed" else tuned(family, "fixed")
    options = {key: values for key, (_, values) in space.items()}
    top, best = ascend(score, start | {"agent.replay": rule}, options)
    print_arm(f"{family}-{rule}", top, best)
    return best


if __name__ == "__main__":
    for arm in sys.argv[1:]:
        tuned(*arm.rsplit("-", 1))
