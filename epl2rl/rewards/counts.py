"""The count bonus."""

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.rewards.reward import Reward
from epl2rl.tasks import Spec, Step


class Counts(Reward):
    """scale / sqrt(N(s')), where N counts a lane's arrivals in this visit.

    Without discrete states, an observation is counted under a random hash of its rounded values.
    """

    saved = ("counts",)
    BUCKETS = 1 << 14

    def __init__(self, spec: Spec, lanes: int, scale: float) -> None:
        self._scale, self._tabular = scale, bool(spec.states)
        self._hash = np.random.default_rng(0).integers(self.BUCKETS, size=spec.observation)
        self.counts = np.zeros((lanes, spec.states or self.BUCKETS), np.float32)

    def score(self, step: Step) -> Array:
        state = step.state
        if state is None or not self._tabular:
            rounded = np.rint(7 * step.inputs[:, : len(self._hash)]).astype(np.int64)
            state = rounded @ self._hash % self.BUCKETS
        return _count(self.counts, state, step.before.fresh, self._scale)


@kernel
def _count(counts: Array, state: Array, fresh: Array, scale: float) -> Array:
    bonus = np.empty(len(state), np.float32)
    for b in range(len(state)):
        if fresh[b]:
            counts[b].fill(0)
        counts[b, state[b]] += 1
        bonus[b] = scale / np.sqrt(counts[b, state[b]])
    return bonus
