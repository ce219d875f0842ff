"""How a Gymnasium environment is made into recurring tasks."""

from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from epl2rl.schema import InputError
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
    keep: tuple[str, ...] = ()
    """Attributes of the environment that are the task, such as its goal. They are taken from a
    seeded reset and put back after a fresh one, so that the start differs on each visit."""
    seed_option: str | None = None
    """Give the task's seed as this option of `reset`, whose own seed is then fresh each time."""
    cue: Literal["barcode", "observation", "absent"] = "barcode"  # type: ignore[assignment]
    """Cue a task by a barcode, by its first observation, or not at all."""
    cue_key: str | None = None
    """Cue a task by this key of its first observation instead."""
    episodes: int = Field(1, ge=1, le=10**6)
    """Episodes in a visit."""
    episode_steps: PositiveInt = 10_000
    """A time limit, beside any of the environment's own."""
    truncation_ends: bool = True
    """Take a truncation for the natural end, with no value still to come."""
    masks: bool = True
    """Obey any `action_mask` in the observation or in `info`, or an `action_masks()` method."""
    measures: tuple[str, ...] = ()
    """Numeric keys of `info` to sum over each visit. Success is measured without being named."""
    optimum: float | str | None = None
    """An episode's best expected return, for regret: a number, a key of the `info` of `reset`,
    or module:function of the environment just after it."""
    stacked_frames: bool = True
    """Take an image's short leading axes for frames. If not, only up to 4 channels come first."""
    open_bounds: bool = True
    """Give actions with one bound, none, or bounds 20,000 apart a scale that grows from 1. If
    not, they are stretched to any two bounds and otherwise clipped."""
    workers: int | None = Field(None, ge=0, le=1024)
    """Processes that step the environments; results do not depend on it. Unset: as many as pay,
    within `threads`, which is none for a quick environment."""
    reward_scale: PositiveFloat = 1.0
    """The agent sees and learns from rewards times this. Scores are not scaled."""

    @field_validator("optimum", mode="before")
    @classmethod
    def _number_as_typed(cls, given: Any) -> Any:
        with suppress(TypeError, ValueError):
            return float(given)
        return given

    @model_validator(mode="after")
    def _one_kind_of_task(self) -> Self:
        if sum(map(bool, (self.variants, self.keep, self.seed_option))) > 1:
            raise InputError("set only one of variants, keep and seed_option")
        if self.cue == "absent" and self.cue_key is not None:
            raise InputError("cue_key gives a cue; leave it out if the cue is absent")
        if self.keep and isinstance(self.optimum, str) and ":" not in self.optimum:
            raise InputError(
                "optimum: with keep, the reset's info is another task's; give module:function"
            )
        if taken := {"return", "regret", "success", "visits"} & set(self.measures):
            raise InputError(f"measures: {taken.pop()!r} is the name of one of our own")
        return self

    @property
    def cued_by_observation(self) -> bool:
        return self.cue == "observation" or self.cue_key is not None
