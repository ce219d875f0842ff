"""Which task each lane visits, and when. Of all this an agent sees only the cue."""

from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence, default_rng

from epl2rl.maths.jit import Array
from epl2rl.tasks.cues import Cues, per_visit
from epl2rl.tasks.recurrence import Recurrence, history
from epl2rl.tasks.task import Task

KEPT = 4  # epochs' plans, since lanes drift a few epochs apart


class Plan(NamedTuple):
    """An epoch's visits, [visits, lanes, ...]."""

    ids: Array
    truth: Array
    cue: Array
    exposure: Array
    lag: Array  # visits since the task was last seen


class Planner:
    """A lane's n-th epoch depends only on `seeds`, so all agents meet the same tasks."""

    def __init__(
        self, task: Task, recurrence: Recurrence, cues: Cues, lanes: int, seeds: SeedSequence
    ) -> None:
        self._task = task
        self._recurrence = recurrence
        self._cues = cues
        self._lanes = lanes
        self._entropy = seeds.generate_state(4).tolist()
        self._recent: dict[int, Plan] = {}

    def __getitem__(self, epoch: int) -> Plan:
        if epoch not in self._recent:
            self._recent[epoch] = self._draw(epoch)
            if len(self._recent) > KEPT:
                del self._recent[next(iter(self._recent))]
        return self._recent[epoch]

    def _draw(self, epoch: int) -> Plan:
        order_rng, pool_rng, cue_rng = (default_rng([*self._entropy, epoch, n]) for n in range(3))
        drawn = np.ascontiguousarray(self._recurrence.draw(order_rng, self._lanes))
        if self._task.distinct:  # a task that has to come again is a repeat, under the same cue
            drawn %= self._task.distinct
        ids = drawn.reshape(*drawn.shape[:2], -1)
        truth = per_visit(self._task.draw(pool_rng, self._lanes, int(ids.max()) + 1), ids)
        sightings, lag = history(ids)
        if drawn.ndim == 2:
            truth = truth[:, :, 0]
            exposure = sightings[..., 0]
        else:  # a task made of parts: how many of them are familiar
            exposure = (sightings > 0).sum(-1)
        return Plan(ids, truth, self._cues.draw(cue_rng, ids), exposure, lag)
