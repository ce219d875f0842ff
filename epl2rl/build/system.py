"""Learners, rewards and whole systems from a config."""

from contextlib import ExitStack

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import nn

from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.agent import Agent
from epl2rl.agents.dqn import Dqn, DqnConfig
from epl2rl.agents.learner import Learner, LearnerConfig
from epl2rl.agents.restarting import Restarting
from epl2rl.agents.subgoal import Subgoal, SubgoalConfig
from epl2rl.agents.tabular import Tabular, TabularConfig
from epl2rl.build.actor import build_actor, new_network
from epl2rl.build.memory import Arena, build_dictionary
from epl2rl.build.reward import build_reward, build_unit, scale_of_bonus
from epl2rl.build.stream import Weights, build_stream, class_embeddings, seeds, under
from epl2rl.config import Config
from epl2rl.nets.adam import Adam
from epl2rl.nets.muon import Muon
from epl2rl.rewards.counts import Counts
from epl2rl.rewards.curiosity import Curiosity
from epl2rl.rewards.foresight import Foresight
from epl2rl.rewards.learned import LearnedReward
from epl2rl.rewards.reward import Reward
from epl2rl.runs.state import restore
from epl2rl.schema import InputError
from epl2rl.tasks import Stream, Task
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.gym_pool import GymPool
from epl2rl.training.governor import Governor
from epl2rl.training.meta import Shaping, Teaching
from epl2rl.training.system import Plain, System, Update
from epl2rl.training.threads import thread_count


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
        if isinstance(system.update, Teaching) and config.steps:
            system.untrained = system.weights()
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
    rng = default_rng(seeds(config, "agent", evaluating))
    actor, modules = None, nn.ModuleDict()
    if isinstance(config.agent, ActorCriticConfig):
        actor, modules = build_actor(config, arena, rng, learns=not evaluating)
    reward_rng = default_rng(seeds(config, "reward", evaluating))
    reward = build_reward(config, arena, reward_rng, actor)
    agent = actor or _learner(config, arena, stream.task, reward, rng)
    if isinstance(reward, LearnedReward):
        modules["reward"] = reward.recurrent.network
    update: Update = Plain(agent, reward)
    if evaluating and actor:
        update = Plain(None, None)
        reward = reward if isinstance(reward, LearnedReward | Counts) else None  # else untrained
    elif config.trains_reward and not evaluating:
        assert isinstance(reward, LearnedReward)
        update = _meta_update(config, arena, agent, reward)
    has_workers = isinstance(stream.task, GymPool)  # which need the cores while the agent acts
    free_threads = 0 if config.threads else thread_count(config)
    return System(
        stream=stream,
        agent=agent,
        reward=reward,
        update=update,
        rollout_steps=config.rollout_steps(stream.spec),
        unit=build_unit(config),
        bonus_weight=reward.scale if isinstance(reward, Foresight) else 1.0,
        taught=config.agent.restarts and isinstance(reward, LearnedReward),
        modules=modules,
        acting=Governor(1 if has_workers else free_threads),
        learning=Governor(free_threads),
    )


def _meta_update(config: Config, arena: Arena, agent: Agent, reward: LearnedReward) -> Update:
    if isinstance(agent, Learner):
        return Teaching(agent, reward)
    assert isinstance(agent, ActorCritic) and isinstance(agent.optimiser, Adam | Muon)
    optimiser, recurrent = agent.optimiser, agent.recurrent

    def renew(generation: int) -> None:
        recurrent.network.load_state_dict(new_network(config, arena, generation).state_dict())
        optimiser.reset(np.arange(1))
        recurrent.memory.forget(np.arange(arena.lanes))

    return Shaping(agent, optimiser, reward, renew)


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
        if config.bonus_is_relative:
            agent.bonus_scale = scale_of_bonus(config, spec)
    if own.recall:
        agent.memory = agent.dictionary = build_dictionary(config, arena, agent.knowledge.shape[1])
    return agent
