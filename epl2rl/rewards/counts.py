"""The count bonus."""

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.rewards.reward import Reward
from epl2rl.tasks import Spec, Step
from epl2rl.tasks.rollout import Transitions


class Counts(Reward):
    """scale / sqrt(N(s')), where N counts a lane's arrivals in this visit.

    Without discrete states, an observation is counted under a hash of its values, in sevenths.
    """

    saved = ("counts",)

    def __init__(self, spec: Spec, lanes: int, scale: float) -> None:
        self._scale, self._lanes = scale, np.arange(lanes)[:, None]
        self.counts = np.zeros((lanes, spec.states or 1 << 14), np.float32)
        self._hash = np.random.default_rng(0).integers(1 << 14, size=spec.observation) * 1.0
        self._tabular = bool(spec.states)

    def _bucket(self, observation: Array) -> Array:
        return (np.rint(7 * observation) @ self._hash % self.counts.shape[1]).astype(np.int64)

    def score(self, step: Step) -> Array:
        state = step.state if self._tabular else self._bucket(step.inputs[:, : len(self._hash)])
        return _count(self.counts, state, step.before.fresh, self._scale)

    def rescore(self, replayed: Transitions) -> Array:
        state = replayed.state if self._tabular else self._bucket(replayed.after)
        return self._scale / np.sqrt(np.maximum(self.counts[self._lanes, state], 1))


@kernel
def _count(counts: Array, state: Array, fresh: Array, scale: float) -> Array:
    bonus = np.empty(len(state), np.float32)
    for b in range(len(state)):
        if fresh[b]:
            counts[b].fill(0)
        counts[b, state[b]] += 1
        bonus[b] = scale / np.sqrt(counts[b, state[b]])
    return bonus
