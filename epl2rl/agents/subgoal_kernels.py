"""Subgoal discovery in each lane: its records, its evidence and its routes."""

from typing import NamedTuple

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.maths.planning import steps_to

# A lane's knowledge has a row for each cell. Its columns are these, and from LEADS on where each
# action goes (-1 if untried). TRIALS and REWARDS are over the trials that passed the cell and
# reached a goal. TOTALS is not about cells: its first rows are over all trials that reached one.
ENDS, TRIALS, REWARDS, PROBES, TOTALS, LEADS = range(6)
COUNT, SUM, SQUARES = range(3)
UNDECIDED, DIRECT, DONE = -1, -2, -3  # a trial's waypoint, if it is not a cell
MARGIN = np.log(100)  # candidates' evidence is within this of the best
PATIENCE = 8  # probes of each cell


class Trials(NamedTuple):
    """Each lane's episode under way."""

    passed: Array  # [B, cells]
    toll: Array  # [B, cells] the extra cost of entering each, so that a probe avoids its rivals
    waypoint: Array  # [B]


class Rule(NamedTuple):
    threshold: float  # of evidence, above which a subgoal is claimed
    survey: int
    discovers: bool


@kernel
def evidence(cells: Array) -> Array:
    """For each cell, about -log p that trials through it pay so much more only by chance.

    That is (n - 2) / 2 * log of the rewards' squared error about one mean over that about two.
    """
    n, total, squares = cells[COUNT, TOTALS], cells[SUM, TOTALS], cells[SQUARES, TOTALS]
    support = np.zeros(len(cells))
    error = squares - total**2 / max(n, 1)
    for cell in range(len(cells)):
        through = cells[cell, TRIALS]
        if 0 < through < n and error > 1e-6 * squares:
            earned = cells[cell, REWARDS]
            gain = earned / through - (total - earned) / (n - through)
            unexplained = max(1 - gain**2 * through * (n - through) / n / error, 1e-4)
            if gain > 0:
                support[cell] = -(n - 2) / 2 * np.log(unexplained)
    return support


@kernel
def _decide(rule: Rule, cells: Array, toll: Array, luck: float) -> int:
    """The waypoint of a trial, once the map is whole. A probe puts a toll on other candidates."""
    support = evidence(cells)
    best = support.argmax()
    claimed = support[best] > rule.threshold
    candidates = 0
    probed = -1  # the least probed of the cells that want another trial
    for n in range(len(cells)):
        cell = (n + int(luck * len(cells))) % len(cells)  # so that ties fall at random
        if claimed:
            wanted = support[cell] > support[best] - MARGIN
            candidates += wanted
        else:
            mapped = cells[cell, LEADS] >= 0 and not cells[cell, ENDS]
            wanted = mapped and cells[cell, TRIALS] < rule.survey
        toll[cell] = len(cells) if claimed and wanted else 0
        fewest = PATIENCE if probed < 0 else cells[probed, PROBES]
        if wanted and cells[cell, PROBES] < fewest:
            probed = cell
    if probed >= 0 and candidates != 1:
        cells[probed, PROBES] += 1
        toll[probed] = 0
        return probed
    toll[:] = 0
    if not rule.discovers:
        return DONE
    return best if claimed else DIRECT


@kernel
def choose(
    rule: Rule, knowledge: Array, trials: Trials, state: Array, told: Array, luck: Array
) -> Array:
    """`told` is each lane's subgoal, or -1 where it has to find out."""
    action = np.zeros(len(state), np.int64)
    for b, here in enumerate(state):
        cells, toll = knowledge[b], trials.toll[b]
        trials.passed[b, here] = 1
        if trials.waypoint[b] == UNDECIDED:
            toll[:] = 0
            action[b] = _explore(cells, toll, here, luck[b])
            if action[b] >= 0:
                continue
            trials.waypoint[b] = told[b] if told[b] >= 0 else _decide(rule, cells, toll, luck[b])
        waypoint = trials.waypoint[b]
        action[b] = -1
        if waypoint >= 0 and not trials.passed[b, waypoint]:
            action[b] = _toward(cells, np.arange(len(cells)) == waypoint, toll, here)
        if action[b] < 0 and waypoint != DONE:
            action[b] = _toward(cells, cells[:, ENDS] > 0, toll, here)
    return np.maximum(action, 0)


@kernel
def _explore(cells: Array, toll: Array, here: int, luck: float) -> int:
    """An untried action, or one toward a cell that has some; -1 if the map is whole."""
    untried = np.array([row[LEADS:].min() < 0 and not row[ENDS] for row in cells])
    if not untried[here]:
        return _toward(cells, untried, toll, here)
    options = np.flatnonzero(cells[here, LEADS:] < 0)
    return options[int(luck * len(options))]


@kernel
def _toward(cells: Array, targets: Array, toll: Array, here: int) -> int:
    """The first action of the cheapest known way to a target, or -1 if there is none."""
    leads = cells[:, LEADS:]
    cost = steps_to(leads, cells[:, ENDS] > 0, targets, toll)
    cheapest = np.inf
    action = -1
    for a in range(leads.shape[1]):
        to = int(leads[here, a])
        if to >= 0 and to != here and cost[to] + toll[to] < cheapest:
            cheapest = cost[to] + toll[to]
            action = a
    return action


@kernel
def note(
    knowledge: Array,
    trials: Trials,
    state: Array,
    action: Array,
    reward: Array,
    reached: Array,
    terminated: Array,
    episode_end: Array,
) -> None:
    for b in range(len(state)):
        cells = knowledge[b]
        cells[state[b], LEADS + action[b]] = reached[b]
        cells[reached[b], ENDS] = terminated[b]
        if terminated[b]:
            for cell in range(len(cells)):
                cells[cell, TRIALS] += trials.passed[b, cell]
                cells[cell, REWARDS] += trials.passed[b, cell] * reward[b]
            cells[COUNT, TOTALS] += 1
            cells[SUM, TOTALS] += reward[b]
            cells[SQUARES, TOTALS] += np.float64(reward[b]) ** 2
        if episode_end[b]:
            trials.passed[b] = 0
            trials.waypoint[b] = UNDECIDED
