"""A run's whole config, assembled from each part's own class."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from epl2rl.agents.actor_critic import CORES, ActorCriticConfig
from epl2rl.agents.agent import AgentConfig
from epl2rl.agents.dqn import DqnConfig
from epl2rl.agents.learner import LearnerConfig
from epl2rl.agents.subgoal import SubgoalConfig
from epl2rl.agents.tabular import TabularConfig
from epl2rl.memory import MemoryConfig
from epl2rl.rewards.learned import LearnedConfig
from epl2rl.rewards.reward import (
    CountConfig,
    CuriosityConfig,
    ExtrinsicConfig,
    OwnRewardConfig,
    RewardConfig,
)
from epl2rl.schema import InputError, Section, unknown
from epl2rl.tasks.bandits import BarcodeConfig, ClassesConfig, CompositionalConfig
from epl2rl.tasks.choice import ChoiceConfig
from epl2rl.tasks.config import OwnTaskConfig, TaskConfig
from epl2rl.tasks.gym_task import GymConfig
from epl2rl.tasks.two_step import TwoStepConfig
from epl2rl.tasks.world import GridConfig

OWN = "module:factory"
# The class of each section, by its `kind`. The first is the default.
KINDS: dict[str, dict[str, type[Section]]] = {
    "task": {
        "barcode": BarcodeConfig,
        "classes": ClassesConfig,
        "compositional": CompositionalConfig,
        "contextual-choice": ChoiceConfig,
        "two-step": TwoStepConfig,
        "grid": GridConfig,
        "gym": GymConfig,
        OWN: OwnTaskConfig,
    },
    "agent": {
        "recurrent": ActorCriticConfig,
        "actor-critic": LearnerConfig,
        "tabular": TabularConfig,
        "dqn": DqnConfig,
        "subgoal": SubgoalConfig,
    },
    "reward": {
        "extrinsic": ExtrinsicConfig,
        "count": CountConfig,
        "rnd": CuriosityConfig,
        "icm": CuriosityConfig,
        "learned": LearnedConfig,
        OWN: OwnRewardConfig,
    },
}


class EvalConfig(Section):
    """The final evaluation, on held-out tasks with the weights frozen."""

    lanes: int = Field(1024, ge=1, le=65_536)
    """Lanes."""
    epochs: PositiveInt = 1
    """Epochs in each lane."""


class WandbConfig(Section):
    """Weights & Biases. metrics.jsonl is the record either way."""

    mode: Literal["disabled", "offline", "online"] = "disabled"
    """Nothing leaves the machine unless this is online."""
    project: str = "epl2rl"
    """Project."""
    entity: str | None = None
    """User or team."""
    group: str | None = None
    """Group. A study sets it to the arm."""
    name: str | None = None
    """Name. Unset: the run folder's."""
    tags: tuple[str, ...] = ()
    """Tags, beside the kinds of task, agent and reward."""
    timeout: PositiveFloat = 60.0
    """Seconds to wait for wandb when the run is over."""


class Config(Section):
    """A run."""

    seed: NonNegativeInt = 0
    """Seeds the tasks, noise, actions, initial weights and evaluation, each separately."""
    steps: int | None = Field(None, ge=0, le=10**13)
    """Environment steps to train for, over all lanes. Unset: 6,400,000, unless `epochs` is set."""
    epochs: PositiveInt | None = None
    """Instead of `steps`, for learners that restart: epochs in each lane, which are the result."""
    lanes: int = Field(64, ge=1, le=65_536)
    """Streams in the batch, each with its own memory."""
    threads: int | None = Field(None, ge=1, le=1024)
    """CPU threads. Unset: the cores available, up to 4."""
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")
    """cpu or cuda, for recurrent networks."""
    log_steps: PositiveInt | None = None
    """Environment steps between rows of metrics. Unset: about a hundredth of the run."""
    checkpoint_seconds: NonNegativeFloat = 30.0
    """Seconds between checkpoints."""
    task: SerializeAsAny[TaskConfig] = Field(default_factory=BarcodeConfig)
    agent: SerializeAsAny[AgentConfig] = Field(default_factory=ActorCriticConfig)
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    reward: SerializeAsAny[RewardConfig] = Field(default_factory=ExtrinsicConfig)
    eval: EvalConfig = Field(default_factory=EvalConfig)
    wandb: WandbConfig = Field(default_factory=WandbConfig)

    @model_validator(mode="before")
    @classmethod
    def _defaults_that_depend(cls, given: Any) -> Any:
        task, memory = given.get("task"), given.get("memory", {})
        if isinstance(task, dict) and isinstance(memory, dict) and task.get("kind") == "gym":
            given = given | {"memory": {"metric": "l2"} | memory}  # cues may differ only in length
        unset = given.get("steps") is None and given.get("epochs") is None
        return given | {"steps": 6_400_000} if unset else given

    @field_validator("task", "agent", "reward", mode="before")
    @classmethod
    def _by_kind(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            raise InputError(f"is a table; did you mean {info.field_name}.kind?")
        classes = KINDS[str(info.field_name)]
        kind = str(given.get("kind", next(iter(classes))))
        if (OWN if ":" in kind else kind) not in classes:
            raise unknown("kind", kind, classes)
        return classes[OWN if ":" in kind else kind].model_validate(given)

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            raise InputError("set one of steps and epochs")
        if self.epochs and not self.independent:
            raise InputError("epochs is for learners that share nothing; set steps instead")
        return self

    @property
    def trains_reward(self) -> bool:
        return isinstance(self.reward, LearnedConfig) and not self.reward.load

    @property
    def independent(self) -> bool:
        """Whether lanes share no trained weights, so that each is a replicate."""
        return self.agent.restarts and not self.trains_reward

    @property
    def has_memory(self) -> bool:
        """Whether the agent, or the reward that teaches it, has a dictionary."""
        if isinstance(self.agent, ActorCriticConfig):
            return CORES.get(self.agent.core, "gate") in ("gate", "input")
        return getattr(self.agent, "recall", False) or getattr(self.reward, "memory", False)
