"""Dynamic programming on a deterministic world.

`leads` [S, A] is where each action goes. Entering a state `pays` [S], and perhaps `ends` [S].
"""

import numpy as np

from epl2rl.maths.jit import Array, kernel


def value_iteration(leads: Array, pays: Array, ends: Array, discount: float) -> Array:
    """The optimal Q [S, A], for a discount below 1."""
    q = np.zeros(leads.shape)
    while True:
        backed_up = (pays + discount * ~ends * q.max(1))[leads]
        if np.allclose(backed_up, q, rtol=1e-15, atol=0):
            return backed_up
        q = backed_up


def policy_evaluation(
    leads: Array, pays: Array, ends: Array, policy: Array, discount: float
) -> Array:
    """V [S] of a policy [S, A] of probabilities: the solution of V = r + discount * P V."""
    states = len(leads)
    flow = np.zeros((states, states))
    np.add.at(flow, (np.arange(states)[:, None], leads), policy * ~ends[leads])
    return np.linalg.solve(np.eye(states) - discount * flow, (policy * pays[leads]).sum(1))


@kernel
def best_return(
    leads: Array, pays: Array, ends: Array, starts: Array, steps: int, restarts: bool
) -> tuple[float, int]:
    """The best expected undiscounted return in `steps` steps, and the fewest steps that earn it.

    Play begins at one of `starts` at random, and with `restarts` does so again after each end.
    """
    value, entered = np.zeros(len(leads)), np.zeros(len(leads))
    at_start, needed = 0.0, 0
    for step in range(1, steps + 1):
        for s in range(len(leads)):
            entered[s] = pays[s] + (at_start * restarts if ends[s] else value[s])
        changed = False
        for s in range(len(leads)):
            best = -np.inf
            for a in range(leads.shape[1]):
                best = max(best, entered[leads[s, a]])
            changed |= best != value[s]
            value[s] = best
        if not changed:
            break
        total = 0.0
        for s in starts:
            total += value[s]
        if total / len(starts) != at_start:
            at_start, needed = total / len(starts), step
    return at_start, needed


@kernel
def steps_to(leads: Array, ends: Array, targets: Array, toll: Array) -> Array:
    """The least cost from each state to a target, not by way of an end; inf if there is no way.

    A step costs 1 plus the `toll` of the state entered. Moves of -1 are unknown, and not taken.
    """
    cost, changed = np.where(targets, 0.0, np.inf), True
    while changed:
        changed = False
        for s in range(len(leads)):
            for a in range(0 if ends[s] else leads.shape[1]):
                to = int(leads[s, a])
                if to >= 0 and cost[to] + toll[to] + 1 < cost[s]:
                    cost[s], changed = cost[to] + toll[to] + 1, True
    return cost
