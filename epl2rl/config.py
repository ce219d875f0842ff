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

from epl2rl.agents.actor_critic_config import FOR_LONG_RUNS, ActorCriticConfig
from epl2rl.agents.agent import AgentConfig
from epl2rl.kinds import KINDS, OWN
from epl2rl.memory import MemoryConfig
from epl2rl.memory.config import usual_memory
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.rewards.reward import (
    BonusConfig,
    ExtrinsicConfig,
    RewardConfig,
)
from epl2rl.schema import InputError, Section, merged, unknown, validate
from epl2rl.tasks import Spec
from epl2rl.tasks.bandits import BarcodeConfig
from epl2rl.tasks.config import TaskConfig
from epl2rl.tasks.gym_task import GymConfig

HARMLESS = 0.1  # payouts, that a bonus of 1 on every step adds up to by default
LONGEST_HORIZON = 1000  # steps over which it does so, however slight the discount
LANES_FROM = {20_000_000: 64, 80_000_000: 128}  # steps
UNKNOWN_EPOCH, LONGEST_ROLLOUT = 512, 2048  # steps
LEAST_PATIENCE = 20_000  # steps of an epoch that evaluation always allows each lane


class EvalConfig(Section):
    """The final evaluation, on tasks drawn afresh, with the weights frozen."""

    lanes: int = Field(1024, ge=1, le=65_536)
    """Lanes."""
    epochs: PositiveInt = 1
    """Epochs in each lane."""
    steps: PositiveInt | None = None
    """Gymnasium: after this many steps, each lane plays only as many visits as any has finished.
    Unset: for each epoch, the steps that a lane trained for, or 20,000 if that is more."""
    task: dict[str, Any] = Field(default_factory=dict)
    """Fields of the task that differ in evaluation, such as `variants` for a test split."""


class WandbConfig(Section):
    """Weights & Biases. metrics.jsonl is the record either way."""

    mode: Literal["disabled", "offline", "online"] = "disabled"
    """Nothing leaves the machine unless this is online."""
    project: str | None = None
    """Project. Unset: WANDB_PROJECT, or else epl2rl."""
    entity: str | None = None
    """User or team."""
    group: str | None = None
    """Group. A study sets it to the arm."""
    name: str | None = None
    """Name. Unset: WANDB_NAME, or else the run folder's."""
    tags: tuple[str, ...] = ()
    """Tags, beside WANDB_TAGS and the kinds of task, agent and reward."""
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
    init: str | None = None
    """A run folder whose weights and statistics to start from."""
    lanes: int = Field(32, ge=1, le=65_536)
    """Streams in the batch, each with its own memory. For a recurrent agent it is 64 in a run of
    20M steps or more, and 128 from 80M."""
    threads: int | None = Field(None, ge=1, le=1024)
    """CPU threads. Unset: up to 4 of the cores available, and fewer while that is faster."""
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
        if isinstance(task, dict) and isinstance(memory, dict):
            given = given | {"memory": usual_memory(task, memory) | memory}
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

    @model_validator(mode="after")
    def _wider_when_long(self) -> Self:
        """Wide batches are faster and less noisy, and a long run still has updates enough."""
        if "lanes" not in self.model_fields_set and not self.agent.restarts:
            wider = [lanes for steps, lanes in LANES_FROM.items() if (self.steps or 0) >= steps]
            vars(self)["lanes"] = max([self.lanes, *wider])
        return self

    @model_validator(mode="after")
    def _typed_evaluation_task(self) -> Self:
        """Flags give text, which only the task's own class can read."""
        if self.eval.task.get("kind", self.task.kind) != self.task.kind:
            raise InputError("eval.task.kind cannot differ from task.kind")
        if self.eval.task:
            typed = self.for_evaluation().task.model_dump(mode="json", exclude_none=True)
            if unset := self.eval.task.keys() - typed.keys():
                raise InputError(f"eval.task.{unset.pop()} needs a value")
            self.eval.task.update({name: typed[name] for name in self.eval.task})
        return self

    def for_evaluation(self) -> Self:
        """With `eval.task` laid over the task, and no need to hold an epoch for learning."""
        changes: dict[str, Any] = {}
        if self.spans_epoch:
            changes["agent"] = self.agent.model_copy(update={"whole_epochs": False})
        if self.eval.task:
            table = merged(self.task.model_dump(), self.eval.task)
            changes["task"] = validate(type(self.task), table, ("eval", "task"))
        return self.model_copy(update=changes) if changes else self

    @property
    def spans_epoch(self) -> bool:
        return isinstance(self.agent, ActorCriticConfig) and self.agent.spans_epoch

    def epoch_steps(self, spec: Spec) -> int:
        """At most; or a guess, where episodes have no known limit."""
        return self.task.order().visits * spec.longest_visit or UNKNOWN_EPOCH

    def rollout_steps(self, spec: Spec) -> int:
        agent = self.agent
        if isinstance(agent, ActorCriticConfig) and agent.spans_epoch and agent.whole_epochs:
            return agent.rollout or min(self.epoch_steps(spec), LONGEST_ROLLOUT)
        return agent.rollout_steps(spec)

    @property
    def evaluated_on(self) -> str:
        """Tasks are called held-out only if training could not have met them."""
        trained, evaluated = (
            getattr(c.task, "variants", ()) for c in (self, self.for_evaluation())
        )
        unmet = "{} that this run did not train on" if self.init else "held-out {}"
        if getattr(self.task, "data", None):
            return unmet.format("classes")
        if trained and evaluated:
            met = sum(variant in trained for variant in evaluated)
            if 0 < met < len(evaluated):
                return "training and other variants"
            return "the training variants" if met else unmet.format("variants")
        return "changed tasks" if self.eval.task else "freshly drawn tasks"

    @property
    def eval_patience(self) -> int | None:
        if not isinstance(self.task, GymConfig):  # a visit's length is known, and was chosen
            return None
        trained = (self.steps or 0) // self.lanes
        return self.eval.steps or self.eval.epochs * max(trained, LEAST_PATIENCE)

    def writes_in_an_epoch(self, episodes: int) -> int:
        """In one lane, if a rule of the user's own writes at most once in an episode."""
        each_visit = 1 if self.memory.write == "visit" else max(episodes, 1)
        return self.task.order().visits * self.task.parts * each_visit

    @property
    def uses_cue(self) -> bool:
        return self.remembers_visits or getattr(self.agent, "route", None) == "cue"

    @property
    def remembers_visits(self) -> bool:
        return self.has_memory and self.memory.write != "step"

    @property
    def reward_source(self) -> str | None:
        """The run whose learned reward this one loads."""
        return getattr(self.reward, "load", None)

    def with_reward_from(self, source: str) -> "Config":
        return self.model_copy(update={"reward": self.reward.model_copy(update={"load": source})})

    @property
    def trains_reward(self) -> bool:
        return isinstance(self.reward, LearnedConfig) and not self.reward.load

    @property
    def bonus_scale(self) -> float:
        """`reward.scale`, or what stands for it where it is unset."""
        assert isinstance(self.reward, BonusConfig)
        if self.reward.scale is not None:
            return self.reward.scale
        if isinstance(self.reward, LearnedConfig) and (self.agent.restarts or self.reward.load):
            return 1.0
        discount = getattr(self.agent, "discount", 0.9)
        if discount is None:  # it depends on the task; this is the longest sight
            discount = FOR_LONG_RUNS.discount
        return HARMLESS * max(1 - discount, 1 / LONGEST_HORIZON)

    @property
    def bonus_is_relative(self) -> bool:
        """A reward that teaches stands alone, and has nothing to be relative to."""
        teaches = isinstance(self.reward, LearnedConfig) and self.agent.restarts
        return getattr(self.reward, "relative", False) and not teaches

    @property
    def independent(self) -> bool:
        """Whether lanes share no trained weights, so that each is a replicate."""
        return self.agent.restarts and not self.trains_reward

    @property
    def has_memory(self) -> bool:
        """Whether the agent, or the reward that teaches it, has a dictionary."""
        if isinstance(self.agent, ActorCriticConfig):
            return self.agent.route in ("gate", "input")
        return getattr(self.agent, "recall", False) or getattr(self.reward, "memory", False)
