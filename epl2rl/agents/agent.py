"""What the collector asks of an agent."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from epl2rl.maths.jit import Array
from epl2rl.schema import Section
from epl2rl.tasks import Spec, Step, View
from epl2rl.tasks.rollout import Rollout


class AgentConfig(Section):
    # Whether each lane is a learner of its own, which starts anew on every visit.
    restarts: ClassVar[bool] = True

    kind: str
    """The kind of agent."""

    def rollout_steps(self, spec: Spec) -> int:
        return 64

    def floats_per_lane(self, spec: Spec, entries: int) -> int:
        """Roughly what a learner that restarts takes, with a dictionary of so many entries."""
        width = spec.actions + 1 + getattr(self, "hidden", 0)
        copies = 4 + entries * getattr(self, "recall", False)
        return (
            copies * max(spec.states, spec.observation) * width
            + 8 * self.rollout_steps(spec) * width
        )


class Agent(ABC):
    def begin(self) -> None:
        """A rollout starts."""

    @abstractmethod
    def act(self, view: View) -> Array:
        """An action for every lane."""

    def remember(self, step: Step) -> None:
        """Write to memory, before the step is given its intrinsic reward."""

    @abstractmethod
    def observe(self, step: Step, signal: Array, view: View) -> None:
        """What came of it: the step, the reward to train on, and the next view."""

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """The rollout is over, with this fraction of the run done. Returns figures to log."""
        return {}

    def findings(self) -> dict[str, Any]:
        """What each lane held at the end of its first visit, for analysis."""
        return {}
