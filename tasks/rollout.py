"""A stretch of the stream, as learners see it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.tasks.stream import Step, View


class Transitions(NamedTuple):
    """Observations, actions as inputs, and next observations, each [learners, N, width]."""

    before: Array
    action: Array
    after: Array
    state: Array | None = None  # [learners, N] reached, where there are discrete states


@dataclass
class Rollout:
    steps: list[Step]
    signals: list[Array]  # what the agent trains on: extrinsic reward, a bonus, or their sum
    after: View
    bonus_weight: float = 1.0  # by which the signals hold the bonus
    progress: float = 0.0  # the share of the run that is done
    withheld: Array | float = 0.0  # of the extrinsic reward, from a recurrent agent's critics
    _stacked: dict[str, Array] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        """A field of `Step` as one [T, B, ...] array."""
        if name not in self._stacked:
            self._stacked[name] = np.array([getattr(step, name) for step in self.steps])
        return self._stacked[name]

    @property
    def seen(self) -> Array:
        """The inputs on which each action was chosen."""
        return np.array([step.before.inputs for step in self.steps])

    @property
    def masks(self) -> Array:
        return np.array([step.before.mask for step in self.steps])

    @property
    def bonus(self) -> Array:
        return (np.array(self.signals) - self["reward"]) / np.float32(self.bonus_weight or 1)
