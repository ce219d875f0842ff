"""Refuse, before any work, parts that cannot work together."""

from contextlib import closing

from numpy.random import default_rng

from epl2rl import plugins
from epl2rl.agents.actor_critic_config import CORES, ActorCriticConfig
from epl2rl.agents.learner import LearnerConfig
from epl2rl.build.borrowed import borrowed_weights
from epl2rl.build.environment_checks import check_environment
from epl2rl.build.memory import WRITE_RULES
from epl2rl.build.sizes import bytes_needed, check_machine
from epl2rl.build.stream import build_task, real_classes
from epl2rl.build.system import Misfit, build
from epl2rl.config import Config
from epl2rl.memory.eviction import RULES
from epl2rl.nets.transformer import HEADS
from epl2rl.rewards.features import layouts
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError, unknown
from epl2rl.sources import imports_in, to_toml
from epl2rl.tasks import Spec
from epl2rl.tasks.bandits import ClassesConfig
from epl2rl.tasks.gym_config import GymConfig
from epl2rl.tasks.gym_task import GymTask

# What a loaded reward must share with the run that trained it.
REWARD_SHAPE = {"hidden", "memory", "history", "sees_action", "novelty"}
# What the tasks that a run is evaluated on must share with those that it is trained on.
SPACES = ("observation", "choices", "controls", "images", "cue", "states")
CUE_SHAPE = ("data", "held_out", "pretraining", "signal", "nuisance", "bits", "width")


def check(config: Config, trained: bool = False, here: bool = True) -> float:
    """Returns roughly the bytes that the run needs.

    With `trained` there is a checkpoint, which holds all that was borrowed from other runs. Unless
    it is to run `here`, this machine's memory and GPUs do not matter.
    """
    to_toml(config)
    _check_names(config)
    evaluated = config.for_evaluation()
    spec, needed = _check_task(config, config.lanes, trained)
    if config.steps is not None:
        # Playing an environment is slow, and need not be done twice for the same one.
        eval_spec, eval_needed = _check_task(
            evaluated, config.eval.lanes, trained or not config.eval.task
        )
        _check_same_spaces(config, spec, eval_spec)
        needed = max(needed, eval_needed)
    if here:
        check_machine(config, needed)
    _check_agent(config, spec)
    _check_memory(config, spec, trained)
    _check_reward(config, spec)
    if not trained:
        _check_sources(config, spec)
    return needed


def check_evaluation_opens(config: Config) -> None:
    """An environment may allow fewer copies than evaluation needs, long after training began."""
    task = config.for_evaluation().task
    if isinstance(task, GymConfig) and config.eval.lanes > config.lanes:
        try:
            build_task(task, config.eval.lanes, default_rng(0)).close()
        except InputError as error:
            raise InputError(f"eval.lanes needs {config.eval.lanes} copies of {error}") from error


def _check_names(config: Config) -> None:
    environments = [getattr(own.task, "env", None) for own in (config, config.for_evaluation())]
    for name in imports_in(config.model_dump()):
        plugins.find(name, or_else=True if name in environments else None)
    for field, built_in in (("eviction", RULES), ("write", [*WRITE_RULES, "step"])):
        name = getattr(config.memory, field)
        if ":" not in name and name not in built_in:
            raise unknown(f"memory.{field}", name, built_in)
    for name in getattr(config.agent, "losses", ()):
        if ":" not in name:
            raise InputError(f"agent.losses: name each as module:name; got {name!r}")


def _check_task(config: Config, lanes: int, played: bool) -> tuple[Spec, float]:
    """Two lanes show whether an environment can be opened twice."""
    few = min(lanes, 2)
    with closing(build_task(config.task, few, default_rng(0))) as task:
        needed = bytes_needed(config, task, few, lanes)
    if isinstance(task, GymTask) and not played:
        with closing(build_task(config.task, 1, default_rng(0))) as alone:
            assert isinstance(alone, GymTask)
            check_environment(config, alone)
    return task.spec, needed


def _check_same_spaces(config: Config, trained: Spec, evaluated: Spec) -> None:
    for name in SPACES:
        if (one := getattr(trained, name)) != (other := getattr(evaluated, name)):
            raise InputError(
                f"eval.task must keep the agent's spaces: {name} goes from {one} to {other}"
            )
    if (config.task.cue == "absent") != (config.for_evaluation().task.cue == "absent"):
        raise InputError("eval.task.cue cannot come or go: the keys were part of training")
    for name in CUE_SHAPE:
        if getattr(config.task, name, None) != getattr(config.for_evaluation().task, name, None):
            free = name == "bits" and getattr(config.agent, "route", None) != "cue"
            if not free or config.memory.learned_keys:
                raise InputError(f"eval.task.{name} cannot change: the cues were part of training")


def _check_sources(config: Config, spec: Spec) -> None:
    """The files and runs that a new run starts from."""
    if isinstance(config.reward, LearnedConfig) and config.reward.load:
        _check_loaded(config, config.reward, spec)
    weights = borrowed_weights(config) if config.init else {}
    if isinstance(config.task, ClassesConfig) and config.task.data:
        if "classes.seen" not in weights:
            real_classes(config.task)
        if config.eval.task:
            evaluated = config.for_evaluation().task
            assert isinstance(evaluated, ClassesConfig)
            real_classes(evaluated)
    if config.init:
        small = config.model_copy(update={"lanes": 1, "device": "cpu"})
        try:
            build(small, weights=weights).stream.task.close()
        except Misfit as error:
            hint = "; an intrinsic reward adds a critic" if "policy.head" in str(error) else ""
            raise InputError(f"init: {config.init} has another network: {error}{hint}") from None


def _check_agent(config: Config, spec: Spec) -> None:
    agent = config.agent
    if not isinstance(agent, ActorCriticConfig):
        if config.task.kind != "grid":
            raise InputError(f"agent.kind {agent.kind} needs a grid world; use recurrent")
        if not spec.states and not getattr(agent, "hidden", 0):
            raise InputError(
                "a table cannot follow objects that move; use an agent with hidden units"
            )
        if agent.kind == "subgoal" and (config.reward.kind != "extrinsic" or spec.states < 3):
            raise InputError("agent.kind subgoal needs reward.kind extrinsic, and 3 or more cells")
        if getattr(agent, "replay", "") == "shrinking" and spec.episodes < 2:
            raise InputError("agent.replay shrinking needs a visit of task.episodes")
        if getattr(agent, "recall", False) and config.memory.k > 1:
            raise InputError("agent.recall reinstates one entry; leave memory.k at 1")
        if config.task.cue == "absent" or config.memory.write == "step":
            raise InputError("task.cue absent and memory.write step are for agent.kind recurrent")
        if config.memory.learned_keys or config.device != "cpu":
            raise InputError("memory.learned_keys and device are for agent.kind recurrent")
        return
    if ":" not in agent.core and agent.core not in CORES:
        raise unknown("agent.core", agent.core, CORES)
    if agent.core == "transformer" and agent.hidden % HEADS:
        raise InputError(f"agent.hidden must be a multiple of the transformer's {HEADS} heads")
    if agent.encoder and not agent.layers and not spec.observation:
        raise InputError("agent.encoder: this task has no observation to encode")
    if agent.generations > 1 and not config.trains_reward:
        raise InputError("agent.generations needs reward.kind learned, which outlives them")


def _check_memory(config: Config, spec: Spec, trained: bool) -> None:
    agent, memory = config.agent, config.memory
    by_step, uncued = memory.write == "step", config.task.cue == "absent"
    if uncued and getattr(config.reward, "per", None) == "task":
        raise InputError("reward.per task counts under a cue, and task.cue is absent")
    if not config.has_memory or not isinstance(agent, ActorCriticConfig):
        return
    if memory.learned_keys and agent.route == "input":
        raise InputError("learned keys train through the gate; use agent.core eplstm")
    if (by_step or uncued) and not memory.learned_keys:
        raise InputError("with no cue to read by, memory.learned_keys must be above 0")
    if agent.write_gradient and not trained and not _reads_one_cell(config):
        raise InputError("agent.write_gradient needs a visit to read one stored c, under its cue")
    if by_step:
        if memory.read != "step" or config.task.parts > 1:
            raise InputError("memory.write step needs memory.read step, and one cue to a task")
    elif uncued:
        if not spec.observation:
            raise InputError("task.cue is absent, and this task shows nothing to know it by")
        if (memory.metric, memory.kernel) != ("cosine", "softmax"):
            raise InputError("with no cue, memory.metric is cosine and memory.kernel softmax")
    elif memory.learned_keys and memory.k < 2:
        raise InputError("memory.learned_keys needs memory.k of 2 or more; one has no gradient")


def _reads_one_cell(config: Config) -> bool:
    memory = config.memory
    plain = memory.k == 1 and memory.stores == "c" and memory.read == "visit"
    return plain and config.task.parts == 1 and not memory.learned_keys


def _check_reward(config: Config, spec: Spec) -> None:
    agent, reward = config.agent, config.reward
    if reward.kind in ("rnd", "icm") and not spec.observation:
        raise InputError(f"reward.kind {reward.kind} needs observations, and this task has none")
    if reward.kind == "foresight" and agent.restarts:
        raise InputError("reward.kind foresight prices a stored cell; use agent.kind recurrent")
    if getattr(reward, "per", None) == "task" and config.task.parts > 1:
        raise InputError("reward.per task needs one cue to a task; these never come back whole")
    if not isinstance(reward, LearnedConfig):
        return
    if reward.memory and not reward.history:
        raise InputError("a reward without history has nothing to store; set reward.memory false")
    if reward.load:
        return
    if isinstance(agent, ActorCriticConfig):
        return
    if not isinstance(agent, LearnerConfig):
        raise InputError(
            f"a reward cannot be learned through agent.kind {agent.kind}, whose updates have no "
            "gradient; train it with actor-critic, then pass that run as reward.load"
        )
    if agent.recall:
        raise InputError("a reward is learned by teaching fresh learners; set agent.recall false")
    if agent.rollout <= agent.update_every:
        raise InputError("agent.rollout must exceed agent.update_every, or no update is judged")


def _check_loaded(config: Config, reward: LearnedConfig, spec: Spec) -> None:
    source = RunFolder(str(reward.load))
    trained = source.config()
    if not isinstance(trained.reward, LearnedConfig) or not source.finished:
        raise InputError(f"reward.load: {source.path} is not a finished run with a learned reward")
    check_same_reward(config, trained)
    if source.weights()["reward.head"].shape[1] != layouts(spec, reward.sees_action)[1].outputs:
        raise InputError("reward.load: that reward was trained on other observations or actions")


def check_same_reward(config: Config, trained: Config) -> None:
    given, needed = (
        own.reward.model_dump(include=REWARD_SHAPE) | {"scale": round(own.bonus_scale, 12)}
        for own in (config, trained)
    )
    if flags := [f"--reward.{name}={x}" for name, x in needed.items() if x != given[name]]:
        raise InputError(f"reward.load: that reward needs {' '.join(flags)}")
