"""Foresight's way of getting started: for a while, what pays alike in every task is not paid."""

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.rewards.places import Places
from epl2rl.tasks.rollout import Rollout

SAMPLES = 1024  # of a place's rewards. Later ones would be those of an agent that knows the task


class SureThings:
    """The mean reward of each place, over all tasks and lanes, as the agent first found it.

    Less that mean, no place is better than another until the task is known. So a sure reward does
    not end the search before the agent has learned what a search and a memory are worth.
    """

    saved = ("sums", "counts")

    def __init__(self, places: Places) -> None:
        self._places = places
        self.sums = np.zeros(places.size)
        self.counts = np.zeros(places.size, np.int64)

    def usual_rewards(self, rollout: Rollout) -> Array:
        """[T, B], once this rollout's own have been taken in."""
        reward = rollout["reward"]
        places = self._places(rollout["inputs"].reshape(reward.size, -1))
        _take_in(self.sums, self.counts, places, reward.ravel())
        return (self.sums[places] / self.counts[places]).astype(np.float32).reshape(reward.shape)


@kernel
def _take_in(sums: Array, counts: Array, places: Array, rewards: Array) -> None:
    for n, place in enumerate(places):
        if counts[place] < SAMPLES:
            sums[place] += rewards[n]
            counts[place] += 1
