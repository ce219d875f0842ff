"""Refuse, before any work, parts that cannot work together and sizes that cannot fit."""

import psutil
import torch
from numpy.random import default_rng

from epl2rl import plugins
from epl2rl.agents.actor_critic import CORES, ActorCriticConfig
from epl2rl.agents.learner import LearnerConfig
from epl2rl.build.stream import build_cues, build_task, real_classes
from epl2rl.config import Config
from epl2rl.memory.eviction import RULES
from epl2rl.rewards.learned import LearnedConfig
from epl2rl.rewards.reward import RewardConfig
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError, unknown
from epl2rl.sources import imports_in, to_toml
from epl2rl.tasks import Spec, Task
from epl2rl.tasks.bandits import ClassesConfig

# What a loaded reward must share with the run that trained it.
REWARD_SHAPE = ("scale", "hidden", "memory", "history", "sees_action", "novelty")


def check(config: Config, trained: bool = False) -> None:
    """With `trained` there is a checkpoint, which holds any reward that was loaded."""
    to_toml(config)
    for name in imports_in(config.model_dump()):
        plugins.find(name, or_else=True if name == getattr(config.task, "env", None) else None)
    if ":" not in config.memory.eviction and config.memory.eviction not in RULES:
        raise unknown("memory.eviction", config.memory.eviction, RULES)
    if (
        config.device != "cpu"
        and (torch.device(config.device).index or 0) >= torch.cuda.device_count()
    ):
        raise InputError(f"device: torch finds no GPU for {config.device}; use --device cpu")
    task = build_task(config.task, 1, default_rng(0))
    if not isinstance(task, Task):
        raise InputError(f"task.kind: {config.task.kind} must return an epl2rl.tasks.Task")
    task.close()
    _check_agent(config, task.spec)
    _check_reward(config, task.spec)
    if isinstance(config.reward, LearnedConfig) and config.reward.load and not trained:
        _check_loaded(config.reward, task.spec)
    if isinstance(config.task, ClassesConfig) and config.task.data and not trained:
        real_classes(config.task)
    needed, available = _bytes(config, task), psutil.virtual_memory().total
    if needed > available:
        raise InputError(
            f"this run needs about {needed / 1e9:,.0f} GB of {available / 1e9:.0f}; "
            "lower lanes, eval.lanes, agent.hidden, agent.rollout, memory.capacity or the visits"
        )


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
        if config.memory.learned_keys or config.device != "cpu":
            raise InputError("memory.learned_keys and device are for agent.kind recurrent")
        return
    if ":" not in agent.core and agent.core not in CORES:
        raise unknown("agent.core", agent.core, CORES)
    if config.memory.learned_keys and CORES.get(agent.core, "gate") == "input":
        raise InputError("memory.learned_keys trains through the gate; use agent.core eplstm")
    if config.memory.learned_keys and config.memory.k < 2:
        raise InputError("memory.learned_keys needs memory.k of 2 or more; one has no gradient")
    if agent.algorithm == "ppo" and agent.ppo_minibatches > config.lanes:
        raise InputError("agent.ppo_minibatches cannot be more than lanes")
    if agent.encoder and not spec.observation:
        raise InputError("agent.encoder: this task has no observation to encode")
    if agent.generations > 1 and not config.trains_reward:
        raise InputError("agent.generations needs reward.kind learned, which outlives them")


def _check_reward(config: Config, spec: Spec) -> None:
    agent, reward = config.agent, config.reward
    if reward.kind in ("count", "rnd", "icm") and not spec.observation:
        raise InputError(f"reward.kind {reward.kind} needs observations, and this task has none")
    if not isinstance(reward, LearnedConfig):
        return
    if reward.memory and not reward.history:
        raise InputError("a reward without history has nothing to store; set reward.memory false")
    if reward.load:
        return
    if isinstance(agent, ActorCriticConfig):
        if agent.algorithm != "a2c" or config.memory.learned_keys:
            raise InputError("shaping differentiates one plain step; use a2c without learned keys")
    elif not isinstance(agent, LearnerConfig):
        raise InputError(
            f"a reward cannot be learned through agent.kind {agent.kind}, whose updates have no "
            "gradient; train it with actor-critic, then pass that run as reward.load"
        )
    elif agent.recall:
        raise InputError("a reward is learned by teaching fresh learners; set agent.recall false")
    elif agent.rollout <= agent.update_every:
        raise InputError("agent.rollout must exceed agent.update_every, or no update is judged")


def _check_loaded(reward: LearnedConfig, spec: Spec) -> None:
    source = RunFolder(str(reward.load))
    trained = source.config().reward
    if not isinstance(trained, LearnedConfig) or not source.finished:
        raise InputError(f"reward.load: {source.path} is not a finished run with a learned reward")
    check_same_reward(reward, trained)
    if source.weights()["reward.head"].shape[1] != reward.outputs(spec):
        raise InputError("reward.load: that reward was trained on other observations or actions")


def check_same_reward(reward: RewardConfig, trained: RewardConfig) -> None:
    differing = [name for name in REWARD_SHAPE if getattr(trained, name) != getattr(reward, name)]
    if differing:
        flags = " ".join(f"--reward.{name}={getattr(trained, name)}" for name in differing)
        raise InputError(f"reward.load: that reward needs {flags}")


def _bytes(config: Config, task: Task) -> float:
    """A rough estimate of the largest arrays: tapes, weights, dictionaries and the epoch's plan."""
    spec, agent, parts = task.spec, config.agent, config.task.parts
    visits, steps = config.task.order().visits, agent.rollout_steps(spec)
    cue, truth = build_cues(config, task, False, {}).width, task.draw(default_rng(0), 1, 1).size
    entries = config.memory.capacity or visits * parts
    own = sum(
        getattr(value, "nbytes", 0)
        for value in vars(task).values()
        if hasattr(value, "shape") and value.shape[:1] == (1,)
    )
    per_lane = own / 4 + 4 * visits * parts * (cue + 2 * truth + 6) + 3 * steps * spec.inputs
    shared = 0.0
    networks = [config.reward.hidden] if isinstance(config.reward, LearnedConfig) else []
    if isinstance(agent, ActorCriticConfig):
        networks.append(agent.hidden)
    else:
        per_lane += agent.floats_per_lane(spec, entries)
    for hidden in networks:
        per_lane += steps * (10 * hidden + 5 * spec.inputs) + entries * (hidden + 2 * cue)
        shared += 14 * (spec.inputs + hidden) * 5 * hidden
    lanes = max(config.lanes, config.eval.lanes if config.epochs is None else 0)
    return 4 * (shared + lanes * per_lane)
