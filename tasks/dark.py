"""Dark Room and Dark Key-to-Door (Laskin et al. 2022): squares in which nothing can be seen."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, PositiveInt

from epl2rl.maths.jit import Array
from epl2rl.tasks.config import BarcodedConfig
from epl2rl.tasks.task import Outcome, Spec, Task

MOVES = np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)])  # stay, up, right, down, left
SCALE = 24  # pixels to a cell
AGENT, KEY, GOAL = (50, 100, 220), (230, 190, 40), (60, 170, 80)


class DarkConfig(BarcodedConfig):
    side: int = Field(9, ge=2, le=1000)
    """Cells along each wall."""
    episodes: int = Field(2, ge=1, le=10**6)
    """Episodes in a visit."""


class DarkRoomConfig(DarkConfig):
    """From the centre, each step on a hidden goal pays 1."""

    kind: Literal["dark-room"] = "dark-room"
    episode_steps: PositiveInt = 20
    """Steps in an episode."""


class KeyToDoorConfig(DarkConfig):
    """From anywhere, a hidden key pays 1, and then a hidden door pays 1 and ends the episode."""

    kind: Literal["key-to-door"] = "key-to-door"
    episode_steps: PositiveInt = 50
    """An episode's time limit."""


class Dark(Task):
    """The agent sees its row and column. A task is where each of `PLACES` things is hidden."""

    PLACES: int

    def __init__(
        self, config: DarkRoomConfig | KeyToDoorConfig, lanes: int, rng: Generator
    ) -> None:
        self.spec = Spec(
            observation=2,
            choices=(len(MOVES),),
            episodes=config.episodes,
            episode_steps=config.episode_steps,
        )
        self.rng = rng
        self._side = config.side
        self.places = np.zeros((lanes, self.PLACES, 2), np.int64)
        self.at = np.zeros((lanes, 2), np.int64)
        self.owed = np.zeros(lanes)  # the episode's optimum, until its first step

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return rng.integers(self._side, size=(lanes, tasks, self.PLACES, 2))

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self.places[lanes] = truth

    def _move(self, action: Array) -> Array:
        """Returns which of its places each lane is then on, [B, PLACES]."""
        self.at = np.clip(self.at + MOVES[action], 0, self._side - 1)
        return (self.at[:, None] == self.places).all(2)

    def _outcome(self, paid: Array, terminated: Array | None = None) -> Outcome:
        regret = self.owed - paid
        self.owed[:] = 0
        return Outcome(self.at.astype(np.float32), paid, terminated, measures={"regret": regret})

    def render(self, lane: int) -> Array:
        colours = np.full((self._side, self._side, 3), 245, np.uint8)
        shown = zip((self.at[lane], *self.places[lane, ::-1]), (AGENT, GOAL, KEY))
        for (row, column), colour in reversed(list(shown)):
            colours[row, column] = colour
        return colours.repeat(SCALE, 0).repeat(SCALE, 1)


def _steps(start: Array, end: Array) -> Array:
    """To be on a cell after a step takes one, even from that cell."""
    return np.maximum(np.abs(end - start).sum(-1), 1)


class DarkRoom(Dark):
    PLACES = 1

    def reset(self, lanes: Array) -> Array:
        self.at[lanes] = self._side // 2
        arrival = _steps(self.at[lanes], self.places[lanes, 0])
        self.owed[lanes] = np.maximum(self.spec.episode_steps + 1 - arrival, 0)
        return self.at[lanes].astype(np.float32)

    def step(self, action: Array) -> Outcome:
        return self._outcome(self._move(action)[:, 0])


class KeyToDoor(Dark):
    """The agent is not shown whether it has the key, and must remember its reward."""

    PLACES = 2

    def __init__(self, config: KeyToDoorConfig, lanes: int, rng: Generator) -> None:
        super().__init__(config, lanes, rng)
        self.has_key = np.zeros(lanes, bool)

    def reset(self, lanes: Array) -> Array:
        self.at[lanes] = self.rng.integers(self._side, size=(len(lanes), 2))
        self.has_key[lanes] = False
        key, door = self.places[lanes].swapaxes(0, 1)
        to_key = _steps(self.at[lanes], key)
        arrivals = np.array([to_key, to_key + _steps(key, door)])
        self.owed[lanes] = (arrivals <= self.spec.episode_steps).sum(0)
        return self.at[lanes].astype(np.float32)

    def step(self, action: Array) -> Outcome:
        on_key, on_door = self._move(action).T
        opened = self.has_key & on_door
        found = on_key & ~self.has_key
        self.has_key |= found
        return self._outcome(found | opened, terminated=opened)
