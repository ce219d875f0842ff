"""Tasks and streams from a config."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TypeAlias

import numpy as np
from numpy.random import Generator, SeedSequence, default_rng

from epl2rl import plugins
from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.build.environments import gym_maker, shared_out
from epl2rl.config import Config
from epl2rl.maths.jit import Array
from epl2rl.nets.pretrain import embed
from epl2rl.nets.seeding import torch_seeded
from epl2rl.schema import InputError
from epl2rl.tasks import Stream, Task
from epl2rl.tasks.bandits import (
    Bandit,
    BanditConfig,
    BarcodeConfig,
    BernoulliConfig,
    ClassesConfig,
    CompositionalBandit,
    CompositionalConfig,
    SureArmBandit,
    UniformBandit,
)
from epl2rl.tasks.choice import ChoiceConfig, ContextualChoice
from epl2rl.tasks.classes import load_classes
from epl2rl.tasks.config import OwnTaskConfig, TaskConfig
from epl2rl.tasks.cues import Cues, Examples, FromTask, NoCues
from epl2rl.tasks.dark import DarkRoom, DarkRoomConfig, KeyToDoor, KeyToDoorConfig
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.gym_config import GymConfig
from epl2rl.tasks.point_robot import PointRobot, PointRobotConfig
from epl2rl.tasks.two_step import TwoStep, TwoStepConfig
from epl2rl.tasks.uncued import Glimpse, GlimpseConfig, TMaze, TMazeConfig
from epl2rl.tasks.world import GridConfig
from epl2rl.training.system import ENVIRONMENT
from epl2rl.training.threads import usable_cores

Weights: TypeAlias = dict[str, Array]
PURPOSES = ("tasks", "noise", "agent", "reward", "weights", "analysis", "classes", "core")
USUAL_EPISODE = 100  # steps
OWN_CUES = 32  # of a task's own, drawn to see how far apart they lie


def seeds(config: Config, purpose: str, evaluating: bool = False) -> SeedSequence:
    return SeedSequence(config.seed, spawn_key=(PURPOSES.index(purpose), evaluating))


def torch_seed(config: Config, purpose: str, part: int = 0) -> int:
    return int(seeds(config, purpose).generate_state(part + 1)[-1])


def under(prefix: str, weights: Mapping[str, Array]) -> Weights:
    """The weights whose names start so, without that start."""
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def build_task(config: TaskConfig, lanes: int, rng: Generator) -> Task:
    match config:
        case BernoulliConfig():
            return UniformBandit(config.arms, config.pulls, lanes, rng)
        case DarkRoomConfig():
            return DarkRoom(config, lanes, rng)
        case KeyToDoorConfig():
            return KeyToDoor(config, lanes, rng)
        case PointRobotConfig():
            return PointRobot(config, lanes)
        case GlimpseConfig():
            return Glimpse(config, lanes, rng)
        case TMazeConfig():
            return TMaze(config, lanes)
        case BarcodeConfig() if config.sure:
            return SureArmBandit(config, lanes, rng)
        case BanditConfig():
            return Bandit(config.arms, config.pulls, lanes, rng)
        case CompositionalConfig():
            return CompositionalBandit(2, config.pulls, lanes, rng)
        case ChoiceConfig():
            return ContextualChoice(config, lanes, rng)
        case TwoStepConfig():
            return TwoStep(config, lanes, rng)
        case GridConfig():
            return Grid(config, lanes, rng)
        case GymConfig():
            return gym_maker(config)(lanes, rng)
    assert isinstance(config, OwnTaskConfig)
    task = plugins.find(config.kind)(lanes, rng, **config.options)
    if not isinstance(task, Task):
        raise InputError(f"task.kind: {config.kind} must return an epl2rl.tasks.Task")
    return task


def real_classes(config: ClassesConfig) -> tuple[Array, Array]:
    parts = load_classes(str(config.data), config.held_out)
    if min(map(len, parts)) < config.most_tasks:
        counts = " and ".join(str(len(part)) for part in parts)
        raise InputError(
            f"task.data has {counts} classes to train on and hold out; "
            f"an epoch needs {config.most_tasks}"
        )
    return parts


def class_embeddings(config: Config) -> Weights:
    """Real classes' cues. They are kept with the weights, so a run folder needs no data to open."""
    task = config.task
    if not isinstance(task, ClassesConfig) or not task.data:
        return {}
    parts = real_classes(task)
    if parts[0].ndim == 4:
        with torch_seeded(torch_seed(config, "classes")):
            parts = embed(*parts, task.pretraining)
    return {"classes.seen": parts[0], "classes.held_out": parts[1]}


def build_cues(config: Config, task: Task, evaluating: bool, weights: Weights) -> Cues:
    if config.task.cue == "absent":
        return NoCues()
    if "classes.seen" in weights:
        embeddings = weights["classes.held_out" if evaluating else "classes.seen"]
        if len(embeddings) < (needed := getattr(config.task, "most_tasks", 0)):
            raise InputError(f"there are {len(embeddings)} classes, and an epoch needs {needed}")
        return Examples(embeddings)
    if not task.spec.cue:
        return config.task.cues()
    noise = config.task.cue_noise
    sample = _own_cues(task) if noise else np.zeros((1, task.spec.cue), np.float32)
    return FromTask(task.spec.cue, noise, sample)


def _own_cues(task: Task) -> Array:
    lane, cues = np.arange(1), []
    for n, truth in enumerate(task.draw(default_rng(0), 1, OWN_CUES)[0]):
        task.begin(lane, truth[None], np.array([[n]]))
        task.reset(lane)
        cues.append(np.array(task.cue(lane), np.float32))
    return np.concatenate(cues)


def keeps_bytes(config: Config) -> bool:
    """Images can stay bytes where the agent's encoder is all that reads them."""
    agent, memory = config.agent, config.memory
    if not isinstance(agent, ActorCriticConfig) or not agent.layers:
        return False
    other_readers = (
        config.reward.kind != "extrinsic",
        config.task.cue == "absent",
        memory.write not in ("visit", "episode"),
        agent.losses,
        agent.prediction_weight,
    )
    return not any(other_readers)


def build_stream(
    config: Config, evaluating: bool = False, weights: Weights | None = None, render: bool = False
) -> Stream:
    lanes, epochs, patience = config.lanes, config.epochs, None
    if evaluating:
        config = config.for_evaluation()
        lanes, epochs, patience = config.eval.lanes, config.eval.epochs, config.eval_patience
    weights = class_embeddings(config) if weights is None else weights
    rng = default_rng(seeds(config, "noise", evaluating))
    if isinstance(config.task, GymConfig):
        steps = config.steps or 0
        if evaluating:
            visits = lanes * config.eval.epochs * config.task.order().visits
            steps = visits * config.task.episodes * USUAL_EPISODE
        make = gym_maker(config.task, render, packs=keeps_bytes(config))
        task = shared_out(make, lanes, rng, usable_cores(config), steps)
    else:
        task = build_task(config.task, lanes, rng)
    with ExitStack() as on_failure:
        on_failure.callback(task.close)
        task.adopt(under(ENVIRONMENT, weights), frozen=evaluating)
        stream = Stream(
            task,
            recurrence=config.task.order(),
            cues=build_cues(config, task, evaluating, weights),
            lanes=lanes,
            seeds=seeds(config, "tasks", evaluating),
            unbroken=config.spans_epoch,
            epochs=epochs,
            patience=patience,
        )
        on_failure.pop_all()
    return stream
