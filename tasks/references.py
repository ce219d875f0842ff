"""Policies to compare with. The bandit ones are told which task it is, and keep counts for each."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator

from epl2rl.maths.jit import Array
from epl2rl.tasks.bandits import Bandit, CompositionalBandit, SureArmBandit, UniformBandit
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.grid_references import grid_references
from epl2rl.tasks.stream import Stream
from epl2rl.tasks.tally import Tally
from epl2rl.tasks.task import Spec, Task

GITTINS_DISCOUNT, GITTINS_PULLS = 0.9, 100
Index = Callable[[Array, Array, Generator], Array]  # of each arm, from its wins and losses


def ucb(wins: Array, losses: Array, rng: Generator) -> Array:
    """UCB1: the mean plus sqrt(2 ln n / pulls), with untried arms first."""
    pulls = wins + losses + 1e-9
    return wins / pulls + np.sqrt(2 * np.log(np.maximum(pulls.sum(1, keepdims=True), 2)) / pulls)


def thompson(wins: Array, losses: Array, rng: Generator) -> Array:
    return rng.beta(1 + wins, 1 + losses)


def gittins(wins: Array, losses: Array, rng: Generator) -> Array:
    """The index under a uniform prior; past the table it is as good as the posterior mean."""
    listed = wins + losses < GITTINS_PULLS
    index = gittins_table()[wins * listed, losses * listed]
    return np.where(listed, index, (1 + wins) / (2 + wins + losses))


def posterior(wins: Array, losses: Array, rng: Generator) -> Array:
    """Greedy on the exact posterior: each win multiplies an arm's odds of being good by 9."""
    return wins - losses


def sure_arm(wins: Array, losses: Array, rng: Generator) -> Array:
    return np.broadcast_to(np.arange(wins.shape[1]) == 0, wins.shape)


def risky_posterior(wins: Array, losses: Array, rng: Generator) -> Array:
    """Greedy on the posterior, among all arms but the sure one."""
    return np.where(sure_arm(wins, losses, rng), -np.inf, posterior(wins, losses, rng))


@cache
def gittins_table() -> Array:
    """[wins, losses]: the sure reward a step at which one would just give the arm up."""
    sure, depth = np.linspace(0, 1, 1001)[:, None], GITTINS_PULLS + 50
    table, gain = np.zeros((GITTINS_PULLS, GITTINS_PULLS)), np.zeros((len(sure), depth + 2))
    for pulls in range(depth, -1, -1):
        wins = np.arange(pulls + 1)
        p = (1 + wins) / (2 + pulls)
        gain = p - sure + GITTINS_DISCOUNT * (p * gain[:, 1:] + (1 - p) * gain[:, :-1])
        if pulls < GITTINS_PULLS:
            table[wins, pulls - wins] = sure[(gain > 0).sum(0), 0]
        gain = np.maximum(gain, 0)
    return table


INDICES: dict[str, Index] = {
    "ucb": ucb,
    "thompson": thompson,
    "gittins": gittins,
    "posterior": posterior,
}
BESIDE_A_SURE_ARM: dict[str, Index] = {"sure-arm": sure_arm, "far-sighted": risky_posterior}


def random_actions(spec: Spec, lanes: int, rng: Generator, mask: Array | None = None) -> Array:
    if spec.controls:
        return rng.uniform(-1, 1, (lanes, spec.controls)).astype(np.float32)
    if mask is None:
        action = (rng.random((lanes, len(spec.choices))) * spec.choices).astype(int)
    else:
        parts = np.split(rng.random(mask.shape) + mask, np.cumsum(spec.choices)[:-1], 1)
        action = np.column_stack([part.argmax(1) for part in parts])
    return action[:, 0] if len(spec.choices) == 1 else action


def references_for(task: Task) -> list[str]:
    if isinstance(task, Grid):
        return ["random", *grid_references(task)]
    if isinstance(task, SureArmBandit):
        return ["random", *BESIDE_A_SURE_ARM]
    if isinstance(task, UniformBandit):  # that posterior is not theirs
        return ["random", *(name for name in INDICES if name != "posterior")]
    return ["random", *INDICES] if isinstance(task, Bandit) else ["random"]


def play_reference(
    name: str, stream: Stream, rng: Generator, report: Callable[[Stream], object] | None = None
) -> Tally:
    """Play a stream to the end of its scored epochs."""
    spec, lanes = stream.spec, np.arange(stream.lanes)
    if name == "random":
        while not stream.finished:
            stream.step(random_actions(spec, len(lanes), rng, stream.view.mask))
            if report:
                report(stream)
        return stream.tally
    if isinstance(stream.task, Grid):
        grid_references(stream.task)[name](stream, stream.task)
        return stream.tally
    arms = np.arange(spec.choices[0])
    per_cue = isinstance(stream.task, CompositionalBandit)
    counts = np.zeros((2, len(lanes), 2 * len(stream.plan.ids), len(arms)), np.int32)
    while not stream.finished:  # all lanes of a bandit begin and end their visits together
        place = np.s_[:, lanes[:, None], stream.current(stream.plan.ids), 0 if per_cue else arms]
        record = counts[place].copy()
        for _ in range(spec.steps):
            index = (INDICES | BESIDE_A_SURE_ARM)[name](record[1], record[0], rng)
            action = (index + 1e-7 * rng.random(index.shape)).argmax(1)
            step = stream.step(action)
            record[step.reward.astype(int), lanes, action] += 1
        counts[place] = record
        counts[:, step.epoch_ending] = 0
    return stream.tally
