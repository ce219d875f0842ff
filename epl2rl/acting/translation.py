"""Between a user's environment's own spaces and the agent's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, RunError
from epl2rl.tasks import Task
from epl2rl.tasks.gym_info import MASK, mask_flags
from epl2rl.tasks.gym_task import GymTask


class Translation:
    """Unless the task is Gymnasium's, observations and actions are the `Task`'s own arrays."""

    def __init__(self, task: Task) -> None:
        self._spec = task.spec
        self._own = task.spaces if isinstance(task, GymTask) else None
        self._masked = task.mask is not None

    def rows(self, observations: Any, count: int) -> Sequence[Any]:
        """One observation for each lane, from a list of them or from a vector environment."""
        space = self._own.observations.space if self._own else None
        by_part = isinstance(observations, Mapping)
        if isinstance(observations, tuple) and isinstance(space, spaces.Tuple):
            # A tuple of tuples is a row for each lane, unless the space's own parts are tuples.
            nested = all(isinstance(part, spaces.Tuple | spaces.Text) for part in space)
            by_part = nested or not all(isinstance(row, tuple) for row in observations)
        if space is not None and by_part:
            observations = list(iterate(batch_space(space, count), observations))
        if not hasattr(observations, "__len__") or len(observations) != count:
            raise InputError(f"give an observation for each of the {count} lanes")
        return observations

    def observations(self, rows: Sequence[Any]) -> Array:
        """[N, spec.observation]; or whole inputs, from a built-in task's Gymnasium view."""
        if not len(rows):
            return np.zeros((0, self._spec.observation), np.float32)
        if self._own:
            try:
                return self._own.observations(rows)
            except (ValueError, TypeError, LookupError, RunError) as error:
                space = self._own.observations.space
                raise InputError(f"an observation does not fit {space}: {error}") from error
        spec = self._spec
        vectors = np.array([() if row is None else np.ravel(row) for row in rows], np.float32)
        if (
            vectors.shape[1] not in (spec.observation, spec.inputs)
            or not np.isfinite(vectors).all()
        ):
            raise InputError(
                f"an observation is {spec.observation} finite numbers, or the {spec.inputs} that "
                f"this task's Gymnasium environment gives; got {vectors.shape[1]}"
            )
        return vectors

    def cues(self, rows: Sequence[Any]) -> Array | None:
        """[N, D], where the cue is part of the first observation."""
        return self._own.cues(rows) if self._own and self._own.cue_width else None

    def masks(self, rows: Sequence[Any], given: Any) -> Array | None:
        """[N, sum(choices)]: those that are `given`, or else any in the observations."""
        if given is None and self._masked and len(rows):
            if not (isinstance(rows[0], Mapping) and MASK in rows[0]):
                raise InputError("this agent was trained with masks of actions; pass mask=")
            given = [row[MASK] for row in rows]
        if given is None:
            return None
        flags = np.array([mask_flags(own, sum(self._spec.choices)) for own in given], bool)
        if len(flags) != len(rows) or not flags.any(-1).all():
            raise InputError(f"give a mask that allows some action for each of {len(rows)} lanes")
        return flags

    def actions(self, action: Array) -> Array:
        return np.array(self._own.actions(action)) if self._own else action
