"""The value that follows each step of a rollout, for a recurrent network with value outputs."""

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.nets.recurrent import Recurrent
from epl2rl.tasks import View


class Bootstrap:
    """Where a return is cut by a time limit, what follows is the value had it not been."""

    def __init__(self, recurrent: Recurrent, columns: slice) -> None:
        self._recurrent = recurrent
        self._columns = columns
        self.begin()

    def begin(self) -> None:
        self._cuts: list[tuple[int, Array, Array]] = []

    def cut(self, going_on: Array, where: Array, fresh: Array | None = None) -> None:
        """The step just taken was truncated in the lanes `where` [B]."""
        lanes = where.nonzero()[0]
        if lanes.size:
            values = self._recurrent.peek(going_on, lanes, fresh).outputs[:, self._columns].copy()
            self._cuts.append((len(self._recurrent.tape.frames) - 1, lanes, values))

    def values(self, inputs: Array, after: View, ended: Array) -> tuple[Array, Array]:
        """Each step's values and those that follow, [columns, T, B]. `ended` is the last step's."""
        values = np.ascontiguousarray(
            self._recurrent.tape.outputs[..., self._columns].transpose(2, 0, 1)
        )
        following = np.zeros_like(values)
        following[:, :-1] = values[:, 1:]
        if not ended.all():
            following[:, -1] = self._recurrent.look_ahead(inputs, after)[:, self._columns].T
        for t, lanes, final in self._cuts:
            following[:, t, lanes] = final.T
        return values, following
