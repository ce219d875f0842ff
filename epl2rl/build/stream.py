"""Tasks and streams from a config."""

from numpy.random import Generator, SeedSequence, default_rng

from epl2rl import plugins
from epl2rl.config import Config
from epl2rl.tasks import Stream, Task
from epl2rl.tasks.bandits import Bandit, BanditConfig, CompositionalBandit, CompositionalConfig
from epl2rl.tasks.config import OwnTaskConfig, TaskConfig
from epl2rl.tasks.cues import Cues
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.trials import ChoiceConfig, ContextualChoice, TwoStep, TwoStepConfig
from epl2rl.tasks.world import GridConfig

PURPOSES = ("tasks", "noise", "agent", "reward", "weights", "analysis")


def seeds(config: Config, purpose: str, held_out: bool = False) -> SeedSequence:
    return SeedSequence(config.seed, spawn_key=(PURPOSES.index(purpose), held_out))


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
    assert isinstance(config, OwnTaskConfig)
    return plugins.find(config.kind)(lanes, rng, **config.options)


def build_cues(config: Config, task: Task, held_out: bool) -> Cues:
    return config.task.cues()


def build_stream(config: Config, held_out: bool = False) -> Stream:
    lanes, epochs = (config.eval.lanes, config.eval.epochs) if held_out else (config.lanes, config.epochs)
    task = build_task(config.task, lanes, default_rng(seeds(config, "noise", held_out)))
    cues, order = build_cues(config, task, held_out), config.task.order()
    unbroken = getattr(config.agent, "core", None) == "lstm-persistent"
    return Stream(
        task, order, cues, lanes, seeds(config, "tasks", held_out), unbroken=unbroken, epochs=epochs
    )
