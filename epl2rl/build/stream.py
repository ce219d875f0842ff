"""Tasks and streams from a config."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import torch
from numpy.random import Generator, SeedSequence, default_rng

from epl2rl import plugins
from epl2rl.config import Config
from epl2rl.maths.jit import Array
from epl2rl.nets.pretrain import embed
from epl2rl.schema import InputError
from epl2rl.tasks import Stream, Task
from epl2rl.tasks.bandits import (
    Bandit,
    BanditConfig,
    ClassesConfig,
    CompositionalBandit,
    CompositionalConfig,
)
from epl2rl.tasks.choice import ChoiceConfig, ContextualChoice
from epl2rl.tasks.classes import load_classes
from epl2rl.tasks.config import OwnTaskConfig, TaskConfig
from epl2rl.tasks.cues import Cues, Examples, FromTask
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.gym_task import GymConfig, GymTask
from epl2rl.tasks.two_step import TwoStep, TwoStepConfig
from epl2rl.tasks.world import GridConfig

Weights: TypeAlias = dict[str, Array]
PURPOSES = ("tasks", "noise", "agent", "reward", "weights", "analysis", "classes")


def seeds(config: Config, purpose: str, held_out: bool = False) -> SeedSequence:
    return SeedSequence(config.seed, spawn_key=(PURPOSES.index(purpose), held_out))


@contextmanager
def torch_seeded(config: Config, purpose: str, part: int = 0) -> Iterator[None]:
    """Give torch a random stream of its own for a while, and leave the user's untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(seeds(config, purpose).generate_state(part + 1)[-1])
        )
        yield


def build_task(config: TaskConfig, lanes: int, rng: Generator) -> Task:
    match config:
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
            return GymTask(config, partial(_make_env, config), lanes, rng)
    assert isinstance(config, OwnTaskConfig)
    return plugins.find(config.kind)(lanes, rng, **config.options)


def _make_env(config: GymConfig) -> Any:
    import gymnasium as gym

    name = config.env
    if ":" in name:
        factory, registered = plugins.find(name, or_else=False), name.partition(":")[2]
        if factory and registered not in gym.registry:
            return factory(**config.options)
        name = registered
    return gym.make(name, disable_env_checker=True, **config.options)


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
        with torch_seeded(config, "classes"):
            parts = embed(*parts, task.pretraining)
    return {"classes.seen": parts[0], "classes.held_out": parts[1]}


def build_cues(config: Config, task: Task, held_out: bool, weights: Weights) -> Cues:
    if "classes.seen" in weights:
        return Examples(weights["classes.held_out" if held_out else "classes.seen"])
    if task.spec.cue:
        return FromTask(task.spec.cue, exact=not config.task.cue_noise)
    return config.task.cues()


def build_stream(config: Config, held_out: bool = False, weights: Weights | None = None) -> Stream:
    lanes, epochs = (
        (config.eval.lanes, config.eval.epochs) if held_out else (config.lanes, config.epochs)
    )
    task = build_task(config.task, lanes, default_rng(seeds(config, "noise", held_out)))
    cues = build_cues(
        config, task, held_out, class_embeddings(config) if weights is None else weights
    )
    unbroken = getattr(config.agent, "core", None) == "lstm-persistent"
    order, tasks = config.task.order(), seeds(config, "tasks", held_out)
    return Stream(task, order, cues, lanes, tasks, unbroken=unbroken, epochs=epochs)
