"""The count bonus."""

from collections.abc import Callable

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.memory import DND
from epl2rl.rewards.places import BUCKETS, Places
from epl2rl.rewards.reward import Reward
from epl2rl.tasks import Spec, Step
from epl2rl.tasks.rollout import Transitions

COUNTED_TASKS = 256  # in a lane, whose counts are kept
STORED_BUCKETS = 1 << 10  # where each task keeps its own


def counted_places(spec: Spec, by_task: bool) -> int:
    return spec.states or (STORED_BUCKETS if by_task else BUCKETS)


class Counts(Reward):
    """scale / sqrt(N), where N counts a lane's arrivals at the next state in this visit, and with a
    `dictionary` in its earlier visits under the same cue too.

    A state is the task's own, or else a hash of the observation, or with none of the action.
    """

    saved = ("counts", "dictionary")

    def __init__(
        self,
        spec: Spec,
        lanes: int,
        scale: float,
        dictionary: DND | None = None,
        prepare: Callable[[Array], Array] | None = None,
        sees_action: bool = True,
    ) -> None:
        size = counted_places(spec, by_task=dictionary is not None)
        self.counts = np.zeros((lanes, size), np.float32)
        self.dictionary = dictionary
        self._hash = None
        if not spec.states:
            columns = spec.observation or (spec.actions if sees_action else 0)
            self._hash = Places(columns, size, prepare)
        self._scale = scale

    def score(self, step: Step) -> Array:
        before, dictionary = step.before, self.dictionary
        if (starting := before.starting).size:
            if dictionary is None:
                self.counts[before.fresh] = 0
            else:
                self.counts[starting] = dictionary.recall(before.cue[starting, 0], starting)[0]
        places = self._hash(step.inputs) if self._hash else step.state
        bonus = _count(self.counts, places, self._scale)
        if dictionary is not None and (ending := step.ending).size:
            dictionary.store(before.cue[ending, 0], self.counts[ending], ending)
            if step.epoch_ending.size:
                dictionary.clear(step.epoch_ending)
        return bonus

    def rescore(self, replayed: Transitions) -> Array:
        places = replayed.state
        if self._hash:
            learners, count, width = replayed.after.shape
            places = self._hash(replayed.after.reshape(-1, width)).reshape(learners, count)
        assert places is not None
        return self._scale / np.sqrt(np.maximum(np.take_along_axis(self.counts, places, 1), 1))


@kernel
def _count(counts: Array, places: Array, scale: float) -> Array:
    bonus = np.empty(len(places), np.float32)
    for b, place in enumerate(places):
        counts[b, place] += 1
        bonus[b] = scale / np.sqrt(counts[b, place])
    return bonus
