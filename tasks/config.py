"""Settings that every family of tasks shares: recurrence and cues."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from epl2rl.schema import Section
from epl2rl.tasks.cues import Barcodes, Cues
from epl2rl.tasks.recurrence import Bag, Recurrence, Urn


class TaskConfig(Section):
    parts: ClassVar[int] = 1  # cues shown, read and written on each visit

    kind: str
    """The family of tasks, or your own as module:factory."""
    cue: Literal["shown", "absent"] = "shown"
    """With no cue, the agent has to recognise a task by its observations."""
    cue_noise: NonNegativeFloat = 0.0
    """Deviation of the normal noise added to a cue on each visit."""

    def order(self) -> Recurrence:
        raise NotImplementedError

    def cues(self) -> Cues:
        raise NotImplementedError


class RecurringConfig(TaskConfig):
    recurrence: Literal["bag", "urn", "never"] = "bag"
    """How tasks come back. An epoch has `tasks` x `copies` visits under all three."""
    tasks: PositiveInt = 10
    """Distinct tasks in a bag."""
    copies: PositiveInt = 10
    """Visits to each task of a bag."""
    alpha: PositiveFloat = 1.0
    """In the urn, visit v is new with probability alpha / (alpha + v)."""

    @property
    def most_tasks(self) -> int:
        return self.tasks * (1 if self.recurrence == "bag" else self.copies)

    def order(self) -> Recurrence:
        if self.recurrence == "urn":
            return Urn(self.most_tasks, self.alpha)
        return Bag(self.most_tasks, self.copies if self.recurrence == "bag" else 1)


class BarcodedConfig(RecurringConfig):
    bits: int = Field(10, ge=1, le=62)
    """Width of a barcode."""

    @model_validator(mode="after")
    def _enough_codes(self) -> Self:
        if self.most_tasks > 2**self.bits and not self.cued_by_observation:
            needed = (self.most_tasks - 1).bit_length()
            raise ValueError(f"{self.most_tasks} tasks need task.bits of at least {needed}")
        return self

    @property
    def cued_by_observation(self) -> bool:
        return False

    def cues(self) -> Cues:
        return Barcodes(self.bits, self.cue_noise)


class OwnTaskConfig(BarcodedConfig):
    """Your own `Task`, built as `factory(lanes, rng, **options)` and cued by barcodes."""

    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the factory."""
