"""Learners that start anew on every visit, unless they recall the task."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.random import Generator

from epl2rl.agents.agent import Agent, AgentConfig
from epl2rl.maths.jit import Array
from epl2rl.memory import DND
from epl2rl.nets.memory_policy import Memory
from epl2rl.tasks import Step, View


class RecallingConfig(AgentConfig):
    recall: bool = False
    """Store what was learned under the task's cue, and reinstate it when the task returns."""


class Restarting(Agent):
    """Each lane is a learner. What it could keep is `knowledge`, one row per lane."""

    saved: tuple[str, ...] = ("rng", "knowledge", "dictionary", "reported", "first")
    knowledge: Array
    dictionary: DND | None = None
    memory: Memory | None = None  # the dictionary, or a lesion around it

    def __init__(self, lanes: int, rng: Generator) -> None:
        self.rng = rng
        self.reported, self.first = np.zeros(lanes, bool), dict[str, Array]()

    @abstractmethod
    def restart(self, lanes: Array) -> None:
        """Make these lanes new learners."""

    @abstractmethod
    def choose(self, view: View) -> Array: ...

    @abstractmethod
    def update(self, step: Step, signal: Array, view: View) -> None: ...

    def report(self, lanes: Array) -> dict[str, Array]:
        """These lanes' findings, as a visit ends."""
        return {}

    def act(self, view: View) -> Array:
        lanes = view.starting
        if lanes.size:
            self.restart(lanes)
            if self.memory is not None:
                value, found = self.memory.recall(view.cue[lanes, 0], lanes)
                hit = found.slots[:, 0] >= 0
                self.knowledge[lanes[hit]] = value[hit]
        return self.choose(view)

    def observe(self, step: Step, signal: Array, view: View) -> None:
        self.update(step, signal, view)
        lanes = step.ending
        if not lanes.size:
            return
        if self.memory is not None:
            self.memory.store(step.before.cue[lanes, 0], self.knowledge[lanes].astype("f4"), lanes)
            if step.epoch_ending.size:
                self.memory.clear(step.epoch_ending)
        new = lanes[~self.reported[lanes]]
        if new.size:
            self.reported[new] = True
            for name, rows in self.report(new).items():
                blank = np.zeros((len(self.reported), *rows.shape[1:]), rows.dtype)
                self.first.setdefault(name, blank)[new] = rows

    def findings(self) -> dict[str, Any]:
        return self.first if self.reported.all() else {}
