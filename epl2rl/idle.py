"""Fields that would do nothing in a given config. One that the user has set is refused."""

from collections.abc import Iterator, Mapping
from typing import Any

from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.dqn import DqnConfig
from epl2rl.agents.subgoal import SubgoalConfig
from epl2rl.config import Config
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.rewards.reward import ForesightConfig
from epl2rl.schema import InputError
from epl2rl.tasks.bandits import ClassesConfig
from epl2rl.tasks.classes import is_embedded
from epl2rl.tasks.config import BarcodedConfig, RecurringConfig, TaskConfig
from epl2rl.tasks.gym_config import GymConfig
from epl2rl.tasks.world import GridConfig

Rule = tuple[str, str]  # the names of fields, between spaces, and why they do nothing
TRAINING_A_REWARD = (
    "learning_rate objective discount lam value_weight prediction_weight entropy clip outliers "
    "every forget_bias extrinsic_start"
)


def idle_fields(config: Config) -> dict[str, str]:
    """Why each does nothing. A field that asks for nothing, as its default does, is left out."""
    evaluated = config.for_evaluation().task
    sections: dict[str, tuple[Any, Iterator[Rule]]] = {
        "task": (config.task, _task(config.task)),
        "agent": (config.agent, _agent(config)),
        "memory": (config.memory, _memory(config)),
        "reward": (config.reward, _reward(config)),
        "eval": (config.eval, _eval(config)),
        "eval.task": (evaluated, _task(evaluated)),
    }
    idle = {}
    for prefix, (section, rules) in sections.items():
        for names, reason in rules:
            for name in names.split():
                default = type(section).model_fields[name].get_default(call_default_factory=True)
                if name == "kind" or getattr(section, name) != (
                    0 if name == "cue_noise" else default
                ):
                    idle[f"{prefix}.{name}"] = reason
    # Evaluation takes over the task's fields, and may have a use for one.
    return {
        field: reason
        for field, reason in idle.items()
        if not field.startswith("task.") or f"eval.{field}" in idle
    }


def reason_for(field: str, idle: Mapping[str, str]) -> str | None:
    """`field` may lie within an idle one, as eval.task.copies does in eval.task."""
    return next((why for name, why in idle.items() if f"{field}.".startswith(f"{name}.")), None)


def refusal(field: str, reason: str) -> InputError:
    return InputError(f"{field} does nothing {reason}; leave it out")


def _task(task: TaskConfig) -> Iterator[Rule]:
    if task.cue == "absent":
        yield "cue_noise bits" if isinstance(task, BarcodedConfig) else "cue_noise", "with no cue"
    if isinstance(task, RecurringConfig) and task.recurrence != "urn":
        yield "alpha", "unless task.recurrence is urn"
    if isinstance(task, ClassesConfig) and task.data:
        yield "cue_noise signal nuisance nuisance_scale", "with task.data, whose examples are real"
        if is_embedded(task.data):
            yield "pretraining", "with embeddings, which need no encoder"
    elif isinstance(task, ClassesConfig):
        yield "held_out pretraining", "without task.data"
        if not task.nuisance:
            yield "nuisance_scale", "without task.nuisance"
    if isinstance(task, GymConfig) and task.cued_by_observation:
        yield "bits", "where the cue is an observation"
    if isinstance(task, GymConfig) and (task.variants or task.keep or task.seed_option):
        yield "fresh_noise", "with task.variants, keep or seed_option, whose noise is always fresh"
    if isinstance(task, GridConfig) and not task.swap:
        yield "swap_every", "without task.swap"


def _agent(config: Config) -> Iterator[Rule]:
    agent = config.agent
    if isinstance(agent, ActorCriticConfig):
        if agent.core != "eplstm":
            yield "gate", f"with agent.core {agent.core}; it is eplstm's"
        if agent.core != "eplstm" or config.task.parts > 1:
            yield "resumes", "unless agent.core is eplstm, and a task has one cue"
        if agent.route != "gate":
            yield "write_gradient", "unless memory reaches the core by its gate"
        if not agent.spans_epoch:
            yield "whole_epochs", "unless agent.core is lstm-persistent or transformer"
        if not agent.is_lstm:
            yield "forget_bias", f"with agent.core {agent.core}; it is for the built-in LSTMs"
        if agent.algorithm != "ppo":
            yield "ppo_epochs ppo_minibatches ppo_clip", "unless agent.algorithm is ppo"
        if not agent.layers:
            yield "relevance", "without agent.layers"
        if agent.near_weight == 0:
            yield "near_discount", "without agent.near_weight"
        if not agent.prediction_weight:
            yield "predict_blind", "without agent.prediction_weight"
    if isinstance(agent, DqnConfig):
        own = {"shrinking": "final", "recent": "episodes", "prioritised": "alpha replay_beta"}
        for replay, names in own.items():
            if agent.replay != replay:
                yield f"replay_{names}", f"unless agent.replay is {replay}"
    if isinstance(agent, SubgoalConfig) and agent.use != "ignore":
        yield "step_size epsilon optimism", "unless agent.use is ignore, which follows Q-learning"


def _memory(config: Config) -> Iterator[Rule]:
    memory = config.memory
    if not config.has_memory and not getattr(config.reward, "memory", False):
        yield " ".join(type(memory).model_fields), "in a run with no memory"
        return
    if memory.write == "step":
        others = type(memory).model_fields.keys() - {"write", "read", "capacity", "learned_keys"}
        yield " ".join(others), "where memory.write is step, which keeps no dictionary"
        return
    if config.task.cue == "absent":
        yield "read_radius miss", "with no cue, where the agent learns what is a match"
    if config.agent.restarts and not getattr(config.reward, "memory", False):
        yield "stores write read", "for a learner that recalls its own weights"
    if not memory.capacity and ":" not in memory.write:
        yield "eviction", "without memory.capacity, as every entry then fits"
    if memory.k == 1:
        yield "kernel temperature", "unless memory.k is 2 or more"
    if memory.kernel != "softmax":
        yield "temperature", "unless memory.kernel is softmax"
    if memory.miss == "nearest":
        yield "read_radius", "where memory.miss is nearest"
    if memory.repeat == "append":
        yield "replace_radius", "where memory.repeat is append"


def _reward(config: Config) -> Iterator[Rule]:
    if isinstance(config.reward, ForesightConfig) and not config.remembers_visits:
        yield (
            "kind scale start_up",
            "in a run with no memory of visits, whose worth foresight would pay",
        )
    if not isinstance(config.reward, LearnedConfig):
        return
    if config.agent.restarts:
        yield "relative", "in teaching, where it is the only reward"
    if config.reward.load:
        yield TRAINING_A_REWARD, "with reward.load, which is frozen"
    elif config.agent.restarts:
        yield "every", "in teaching; it is for shaping"
    else:
        yield "entropy outliers", "in shaping; it is for teaching"


def _eval(config: Config) -> Iterator[Rule]:
    if config.epochs:
        yield "lanes epochs steps task", "with epochs, where the run's own lanes are the result"
    if not isinstance(config.task, GymConfig):
        yield "steps", "unless the task is a Gymnasium environment"
