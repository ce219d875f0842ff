"""Bernoulli bandits whose arms pay with probability 0.9 or 0.1, or any."""

from typing import ClassVar, Literal, Self

import numpy as np
from numpy.random import Generator
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from epl2rl.maths.jit import Array, kernel
from epl2rl.tasks.config import BarcodedConfig, RecurringConfig, TaskConfig
from epl2rl.tasks.cues import Barcodes, Cues, Prototypes
from epl2rl.tasks.recurrence import Pairings, Recurrence
from epl2rl.tasks.task import Outcome, Spec, Task

GOOD, BAD = 0.9, 0.1


class BanditConfig(TaskConfig):
    arms: int = Field(10, ge=2, le=10_000)
    """Arms."""
    pulls: PositiveInt = 10
    """Pulls in a visit."""


class BarcodeConfig(BanditConfig, BarcodedConfig):
    """Bandits cued by a barcode."""

    kind: Literal["barcode"] = "barcode"
    sure: float = Field(0.0, ge=0, le=1)
    """If above 0, the first arm always pays this, and is never the good one."""


class BernoulliConfig(BanditConfig, BarcodedConfig):
    """The bandits of Duan et al. (2016): each arm's chance is uniform on [0, 1]."""

    kind: Literal["bernoulli"] = "bernoulli"
    pulls: PositiveInt = 100
    """Pulls in a visit."""


class ClassesConfig(BanditConfig, RecurringConfig):
    """Bandits cued by a new example of a class on each visit."""

    kind: Literal["classes"] = "classes"
    cue_noise: NonNegativeFloat = 0.3
    """Deviation of a generated example around its class."""
    signal: int = Field(16, ge=1, le=10_000)
    """Dimensions that tell generated classes apart."""
    nuisance: int = Field(16, ge=0, le=10_000)
    """Dimensions of generated examples that hold only noise."""
    nuisance_scale: PositiveFloat = 1.5
    """Deviation of that noise."""
    data: str | None = None
    """Real classes instead: Omniglot's zip or folder, a folder per class, or a .npy file."""
    held_out: tuple[str, ...] = ()
    """Top folders (alphabets) kept for evaluation. Unset: the last fifth."""
    pretraining: NonNegativeInt = 1500
    """Updates of the image encoder, on training classes only."""

    def cues(self) -> Cues:
        width = self.signal + self.nuisance
        return Prototypes(width, self.cue_noise, self.nuisance, self.nuisance_scale)


class CompositionalConfig(TaskConfig):
    """Two arms, each with its own cue. Cues recur, but never in the same pairing."""

    parts: ClassVar[int] = 2

    kind: Literal["compositional"] = "compositional"
    pool: int = Field(5, ge=2, le=100)
    """Cues that each arm can show."""
    pulls: PositiveInt = 10
    """Pulls in a visit."""
    bits: int = Field(10, ge=1, le=62)
    """Width of a barcode."""

    @model_validator(mode="after")
    def _enough_codes(self) -> Self:
        if 2 * self.pool > 2**self.bits:
            raise ValueError(f"{2 * self.pool} cues need more than {self.bits} task.bits")
        return self

    def order(self) -> Recurrence:
        return Pairings(self.pool)

    def cues(self) -> Cues:
        return Barcodes(self.bits, self.cue_noise)


class Bandit(Task):
    """One good arm. Tasks have different ones where there are enough arms to go round."""

    saved: tuple[str, ...] = ("rng", "odds", "best")

    def __init__(self, arms: int, pulls: int, lanes: int, rng: Generator) -> None:
        self.spec, self.rng = Spec(observation=0, choices=(arms,), steps=pulls), rng
        self.odds, self.best = np.zeros((lanes, arms)), np.zeros(lanes)
        self._nothing = np.zeros((lanes, 0), np.float32)

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return self._one_good(rng, lanes, tasks, arms=self.odds.shape[1])

    @staticmethod
    def _one_good(rng: Generator, lanes: int, tasks: int, arms: int) -> Array:
        if tasks <= arms:
            good = rng.random((lanes, arms)).argsort(1)[:, :tasks]
        else:
            good = rng.integers(arms, size=(lanes, tasks))
        return np.where(good[..., None] == np.arange(arms), GOOD, BAD)

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        _set_odds(self.odds, self.best, lanes, truth)

    def reset(self, lanes: Array) -> Array:
        return self._nothing[: len(lanes)]

    def step(self, action: Array) -> Outcome:
        reward, regret = _pull(self.odds, self.best, action, self.rng.random(len(action)))
        return Outcome(self._nothing, reward, None, None, {"regret": regret})


class SureArmBandit(Bandit):
    """The first arm pays its odds every time."""

    def __init__(self, config: BarcodeConfig, lanes: int, rng: Generator) -> None:
        super().__init__(config.arms, config.pulls, lanes, rng)
        self.sure = config.sure

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        risky = self._one_good(rng, lanes, tasks, arms=self.odds.shape[1] - 1)
        return np.insert(risky, 0, self.sure, axis=2)

    def step(self, action: Array) -> Outcome:
        outcome = super().step(action)
        outcome.reward[action == 0] = self.sure
        return outcome


class UniformBandit(Bandit):
    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return rng.random((lanes, tasks, self.odds.shape[1]))


class CompositionalBandit(Bandit):
    """Each cue is good or bad on its own, and lends its odds to the arm that shows it."""

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return rng.choice([GOOD, BAD], (lanes, tasks))


@kernel
def _set_odds(odds: Array, best: Array, lanes: Array, truth: Array) -> None:
    for n, b in enumerate(lanes):
        best[b] = 0
        for arm in range(odds.shape[1]):
            odds[b, arm] = truth[n, arm]
            best[b] = max(best[b], truth[n, arm])


@kernel
def _pull(odds: Array, best: Array, action: Array, luck: Array) -> tuple[Array, Array]:
    """Rewards, and exact expected regret."""
    reward, regret = np.empty(len(action), np.float32), np.empty(len(action))
    for b, arm in enumerate(action):
        reward[b], regret[b] = luck[b] < odds[b, arm], best[b] - odds[b, arm]
    return reward, regret
