"""How a Gymnasium environment is made into recurring tasks."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from epl2rl.tasks.config import BarcodedConfig


class GymConfig(BarcodedConfig):
    """A Gymnasium environment, whose task is fixed by the seed or the options of its reset."""

    kind: Literal["gym"] = "gym"
    env: str
    """A registered id, module:id, or module:factory."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the environment."""
    variants: tuple[dict[str, Any], ...] = ()
    """Reset options, one of which is a task. Unset: a task is a seed."""
    fresh_noise: bool = True
    """Reseed the environment after a seeded reset. Turn off if it draws its task later."""
    cue: Literal["barcode", "observation"] = "barcode"
    """Cue a task by a barcode, or by its first observation."""
    cue_key: str | None = None
    """Cue a task by this key of its first observation instead."""
    episodes: int = Field(1, ge=1, le=10**6)
    """Episodes in a visit."""
    episode_steps: PositiveInt = 10_000
    """A time limit, beside any of the environment's own."""
    truncation_ends: bool = False
    """Take a truncation for the natural end, with no value still to come."""
    reward_scale: PositiveFloat = 1.0
    """The agent sees and learns from rewards times this. Scores are not scaled."""

    @property
    def cued_by_observation(self) -> bool:
        return self.cue == "observation" or self.cue_key is not None
