"""What the collector asks of a source of intrinsic reward."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from epl2rl.maths.jit import Array
from epl2rl.schema import Section
from epl2rl.tasks import Step
from epl2rl.tasks.rollout import Rollout


class RewardConfig(Section):
    kind: str
    """extrinsic, foresight, count, rnd, icm, learned, or your own as module:factory."""


class ExtrinsicConfig(RewardConfig):
    """The task's own reward, and nothing else."""

    kind: Literal["extrinsic"] = "extrinsic"


class ForesightConfig(RewardConfig):
    """At a visit's end, the learned worth of what it leaves in memory."""

    kind: Literal["foresight"] = "foresight"
    scale: NonNegativeFloat | None = None
    """The later visits that a memory is paid for. Unset: as many as the recurrence gives on
    average, up to 5."""
    start_up: bool = True
    """At first, withhold the part of the reward that is the same in every task."""


class BonusConfig(RewardConfig):
    scale: NonNegativeFloat | None = None
    """Weight of the intrinsic reward. Unset: a tenth of 1 - agent.discount, or 0.0005 if that is
    unset too, so that it adds up to little beside one payout."""
    relative: bool = True
    """Measure `scale` in the size of the task's payouts, rather than in its raw units."""


class CountConfig(BonusConfig):
    """scale / sqrt(arrivals at the next state, or with no observation, uses of the action)."""

    kind: Literal["count"] = "count"
    per: Literal["visit", "task"] = "visit"
    """Count afresh on each visit, or go on from the last visit with the same cue."""


class CuriosityConfig(BonusConfig):
    """Random network distillation, or the intrinsic curiosity module."""

    kind: Literal["rnd", "icm"] = "rnd"
    hidden: int = Field(32, ge=1, le=4096)
    """Width of the networks."""
    learning_rate: PositiveFloat = 0.001
    """Adam's step size."""


class OwnRewardConfig(RewardConfig):
    """Your own source, built as `factory(spec, lanes, rng, **options)`."""

    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the factory."""


class Reward(ABC):
    """Array, number and generator attributes are checkpointed, unless `saved` names a subset."""

    def begin(self) -> None:
        """A rollout starts."""

    @abstractmethod
    def score(self, step: Step) -> Array:
        """The intrinsic reward of every lane's step, [B] float32."""

    def learn(self, rollout: Rollout) -> None:
        """The rollout is over."""
