"""Learners, rewards and whole systems from a config."""

from contextlib import ExitStack

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import nn

from epl2rl import plugins
from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.agent import Agent
from epl2rl.agents.dqn import Dqn, DqnConfig
from epl2rl.agents.learner import Learner, LearnerConfig
from epl2rl.agents.restarting import Restarting
from epl2rl.agents.subgoal import Subgoal, SubgoalConfig
from epl2rl.agents.tabular import Tabular, TabularConfig
from epl2rl.build.actor import build_actor, new_network
from epl2rl.build.memory import Arena, build_dictionary, build_memory_policy, core_context
from epl2rl.build.stream import Weights, build_stream, class_embeddings, seeds, torch_seed, under
from epl2rl.config import Config
from epl2rl.nets.adam import Adam
from epl2rl.nets.cell import EpLSTMCell
from epl2rl.nets.fused import FusedTape
from epl2rl.nets.memory_policy import Route
from epl2rl.nets.network import Network
from epl2rl.nets.recurrent import Recurrent
from epl2rl.nets.seeding import torch_seeded
from epl2rl.nets.tape import Tape
from epl2rl.nets.torch_tape import TorchTape
from epl2rl.rewards.counts import Counts
from epl2rl.rewards.curiosity import Curiosity, Icm, Rnd
from epl2rl.rewards.features import layouts
from epl2rl.rewards.learned import LearnedReward
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.rewards.reward import CountConfig, CuriosityConfig, OwnRewardConfig, Reward
from epl2rl.runs.state import restore
from epl2rl.schema import InputError
from epl2rl.tasks import Stream, Task
from epl2rl.tasks.grid import Grid
from epl2rl.training.meta import Shaping, Teaching
from epl2rl.training.system import Plain, System, Update


class Misfit(InputError):
    """Weights that were trained with another network, or on a task with other spaces."""


def build(
    config: Config, evaluating: bool = False, weights: Weights | None = None, render: bool = False
) -> System:
    """A system whose modules start from any `weights` of theirs. If `evaluating`, it is frozen."""
    weights = dict(weights or {})
    if "classes.seen" not in weights:
        weights |= class_embeddings(config)
    stream = build_stream(config, evaluating, weights, render)
    with ExitStack() as on_failure:
        on_failure.callback(stream.task.close)
        system = _system(config.for_evaluation() if evaluating else config, stream, evaluating)
        if classes := under("classes.", weights):
            system.modules["classes"] = store = nn.Module()
            for name, embeddings in classes.items():
                store.register_buffer(name, torch.tensor(embeddings))
        load_weights(system.modules, weights)
        on_failure.pop_all()
    return system


def load_weights(modules: nn.ModuleDict, weights: Weights) -> None:
    for name, module in modules.items():
        if given := under(f"{name}.", weights):
            own = module.state_dict()
            for key in sorted(own.keys() | given.keys()):
                there, here = ([*np.shape(w[key])] if key in w else "absent" for w in (given, own))
                if there != here:
                    raise Misfit(f"{name}.{key} is {there} in the checkpoint and {here} here")
            restore(module, given)


def _system(config: Config, stream: Stream, evaluating: bool) -> System:
    arena = Arena(stream.spec, stream.cues, stream.lanes)
    steps = config.agent.rollout_steps(stream.spec)
    reward = _reward(config, arena, steps, default_rng(seeds(config, "reward", evaluating)))
    rng = default_rng(seeds(config, "agent", evaluating))
    agent: Agent
    if isinstance(config.agent, ActorCriticConfig):
        agent, modules = build_actor(config, arena, rng, learns=not evaluating)
    else:
        agent, modules = _learner(config, arena, stream.task, reward, rng), nn.ModuleDict()
    if isinstance(reward, LearnedReward):
        modules["reward"] = reward.recurrent.network
    taught = config.agent.restarts and isinstance(reward, LearnedReward)
    update: Update = Plain(agent, reward)
    if evaluating and not config.agent.restarts:
        update = Plain(None, None)
        reward = reward if isinstance(reward, LearnedReward | Counts) else None  # else untrained
    elif config.trains_reward and not evaluating:
        assert isinstance(reward, LearnedReward)
        update = _meta_update(config, arena, agent, reward)
    return System(stream, agent, reward, update, steps, taught, modules)


def _meta_update(config: Config, arena: Arena, agent: Agent, reward: LearnedReward) -> Update:
    if isinstance(agent, Learner):
        return Teaching(agent, reward)
    assert isinstance(agent, ActorCritic) and isinstance(agent.optimiser, Adam)
    adam, recurrent = agent.optimiser, agent.recurrent

    def renew(generation: int) -> None:
        recurrent.network.load_state_dict(new_network(config, arena, generation).state_dict())
        adam.reset(np.arange(1))
        recurrent.memory.forget(np.arange(arena.lanes))

    return Shaping(agent, adam, reward, renew)


def _learner(
    config: Config, arena: Arena, task: Task, reward: Reward | None, rng: Generator
) -> Restarting:
    own, spec, lanes = config.agent, arena.spec, arena.lanes
    agent: Restarting
    if isinstance(own, LearnerConfig):
        agent = Learner(own, spec, lanes, rng)
    elif isinstance(own, DqnConfig):
        if isinstance(reward, Curiosity):
            reward.deferred = True
        rescore = reward.rescore if isinstance(reward, Counts | Curiosity) else None
        agent = Dqn(own, spec, lanes, rng, rescore)
    elif isinstance(own, SubgoalConfig):
        assert isinstance(task, Grid)
        agent = Subgoal(own, spec, lanes, rng, task.key_cells if own.use == "told" else None)
    else:
        assert isinstance(own, TabularConfig)
        agent = Tabular(own, spec, lanes, rng)
    if own.recall:
        agent.memory = agent.dictionary = build_dictionary(config, arena, agent.knowledge.shape[1])
    return agent


def _reward(config: Config, arena: Arena, steps: int, rng: Generator) -> Reward | None:
    own, spec, lanes = config.reward, arena.spec, arena.lanes
    match own:
        case CountConfig():
            return Counts(spec, lanes, own.scale)
        case CuriosityConfig():
            kind = Rnd if own.kind == "rnd" else Icm
            return kind(own, spec, lanes, config.agent.restarts, rng)
        case OwnRewardConfig():
            with torch_seeded(torch_seed(config, "reward")):
                return plugins.find(own.kind)(spec, lanes, rng, **own.options)
        case LearnedConfig():
            return LearnedReward(own, spec, lanes, _reward_network(config, own, arena, steps))
    return None


def _reward_network(config: Config, own: LearnedConfig, arena: Arena, steps: int) -> Recurrent:
    route: Route = "gate" if own.memory else "none"
    seen, features = layouts(arena.spec, own.sees_action)
    inputs = seen.width + core_context(config, arena, route, own.hidden)
    reads = config.task.parts if own.memory else 0
    with torch_seeded(torch_seed(config, "weights", 0)):
        core = EpLSTMCell(inputs, own.hidden, reads, forget_bias=own.forget_bias)
        network = Network(core, own.hidden, features.outputs).to(config.device)
    tape: Tape
    if config.device == "cpu":
        tape = FusedTape(network, arena.lanes, steps)
    else:
        tape = TorchTape(network, arena.lanes)
    return Recurrent(tape, build_memory_policy(config, arena, route, own.hidden))
