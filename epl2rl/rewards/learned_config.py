"""The learned reward's settings."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from epl2rl.rewards.reward import BonusConfig


class LearnedConfig(BonusConfig):
    """A recurrent reward network. It shapes a recurrent agent, and teaches one that restarts."""

    kind: Literal["learned"] = "learned"
    scale: PositiveFloat | None = None
    """The reward is scale x arctan of the network's output. Unset: 1 if it teaches or is loaded,
    and in shaping as for a bonus."""
    hidden: int = Field(64, ge=1, le=8192)
    """Units in the reward network."""
    memory: bool = True
    """Give it a dictionary, so that it recalls a returning task."""
    history: bool = True
    """Let it see the visit so far, rather than one transition."""
    sees_action: bool = False
    """Show it actions. Without them it transfers to learners with other controls."""
    novelty: bool = False
    """Show it the count bonus of each transition."""
    forget_bias: float = 3.0
    """Initial bias of its forget gate."""
    extrinsic_start: float | None = None
    """Start as arctan of this times the extrinsic reward; with 0, near nothing. Unset: 1.5 if it
    teaches, and 0 if it shapes."""
    load: str | None = None
    """A run folder whose trained reward to use, frozen."""
    learning_rate: PositiveFloat = 0.006
    """Adam's step size, decayed to zero over the second half of the run."""
    objective: Literal["visit", "episode"] = "visit"
    """Where the extrinsic return that trains it stops."""
    discount: float = Field(0.99, ge=0, le=1)
    """Discount of that return."""
    lam: float = Field(0.8, ge=0, le=1)
    """Lambda of that return."""
    value_weight: NonNegativeFloat = 0.1
    """Weight of the visit value function's squared error."""
    prediction_weight: NonNegativeFloat = 10.0
    """Weight of the loss for predicting the extrinsic reward."""
    entropy: NonNegativeFloat = 0.01
    """Teaching: weight of the learner's entropy in the outer objective, decayed to zero."""
    clip: PositiveFloat = 1.0
    """Largest gradient norm."""
    outliers: NonNegativeFloat = 2.0
    """Teaching: cap each lane's meta-gradient at this multiple of the mean size. 0 is no cap."""
    every: int = Field(4, ge=2)
    """Shaping: the agent's updates for each one of the reward's."""
