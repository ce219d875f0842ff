"""Foresight's way of getting started: for a while, what pays alike in every task is not paid."""

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.rewards.places import Places
from epl2rl.tasks import Spec
from epl2rl.tasks.rollout import Rollout

PLACES = 1 << 18  # one that shares a number with a sure one is shunned, so that must be rare
SAMPLES = 1024  # of a place's rewards. Later ones would be those of an agent that knows the task


class SureThings:
    """The mean reward of each place, over all tasks and lanes, as the agent first found it.

    Less that mean, no place is better than another until the task is known. So a sure reward does
    not end the search before the agent has learned what a search and a memory are worth.
    """

    saved = ("sums", "counts", "mean", "deviation")

    def __init__(self, spec: Spec) -> None:
        """A place is an action and the observation that follows it."""
        self._width = spec.observation + spec.actions
        self._places = Places(self._width, PLACES)
        self.sums = np.zeros(self._places.size)
        self.counts = np.zeros(self._places.size, np.int16)
        # Those of the first rollout, since a place must keep its number.
        self.mean, self.deviation = np.zeros((2, self._width))

    def usual_rewards(self, rollout: Rollout) -> Array:
        """[T, B], once this rollout's own have been taken in."""
        reward = rollout["reward"]
        rows = rollout["inputs"].reshape(reward.size, -1)[:, : self._width]
        if not self.counts.any():
            self.mean = rows.mean(0, float)
            self.deviation = np.where(np.ptp(rows, 0) > 0, rows.std(0, float), 1)
        places = self._places(((rows - self.mean) / self.deviation).astype(np.float32))
        _take_in(self.sums, self.counts, places, reward.ravel())
        return (self.sums[places] / self.counts[places]).astype(np.float32).reshape(reward.shape)


@kernel
def _take_in(sums: Array, counts: Array, places: Array, rewards: Array) -> None:
    for n, place in enumerate(places):
        if counts[place] < SAMPLES:
            sums[place] += rewards[n]
            counts[place] += 1
