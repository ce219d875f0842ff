"""Agents, rewards and whole systems from a config."""

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import nn

from epl2rl import plugins
from epl2rl.agents.actor_critic import CORES, ActorCritic, ActorCriticConfig
from epl2rl.agents.agent import Agent
from epl2rl.agents.dqn import Dqn, DqnConfig
from epl2rl.agents.learner import Learner, LearnerConfig
from epl2rl.agents.restarting import Restarting
from epl2rl.agents.subgoal import Subgoal, SubgoalConfig
from epl2rl.agents.tabular import Tabular, TabularConfig
from epl2rl.build.stream import Weights, build_stream, class_embeddings, seeds, torch_seeded
from epl2rl.config import Config
from epl2rl.memory import DND
from epl2rl.nets.cell import EpLSTMCell
from epl2rl.nets.encoders import ObservationEncoder
from epl2rl.nets.network import Network
from epl2rl.nets.recurrent import Recurrent, Route, context_width
from epl2rl.rewards.counts import Counts
from epl2rl.rewards.curiosity import Curiosity, Icm, Rnd
from epl2rl.rewards.learned import LearnedConfig, LearnedReward
from epl2rl.rewards.reward import CountConfig, CuriosityConfig, OwnRewardConfig, Reward
from epl2rl.runs.state import restore
from epl2rl.schema import InputError
from epl2rl.tasks import Stream
from epl2rl.tasks.grid import Grid
from epl2rl.training.meta import Shaping, Teaching
from epl2rl.training.system import Plain, System, Update


def build(config: Config, held_out: bool = False, trained: Weights | None = None) -> System:
    """A system, new or with `trained` weights. If `held_out`, it is frozen and evaluated."""
    classes = class_embeddings(config) if trained is None else trained
    stream = build_stream(config, held_out, classes)
    steps = config.agent.rollout_steps(stream.spec)
    reward = _reward(config, stream, steps, default_rng(seeds(config, "reward", held_out)))
    agent = _agent(config, stream, reward, default_rng(seeds(config, "agent", held_out)))
    weights = nn.ModuleDict()
    if isinstance(agent, ActorCritic):
        weights["policy"] = agent.recurrent.network
        if agent.recurrent.dictionary and agent.recurrent.dictionary.encoder:
            weights["key_encoder"] = agent.recurrent.dictionary.encoder
    if isinstance(reward, LearnedReward):
        weights["reward"] = reward.recurrent.network
    if "classes.seen" in classes:
        weights["classes"] = store = nn.Module()
        store.register_buffer("seen", torch.tensor(classes["classes.seen"]))
        store.register_buffer("held_out", torch.tensor(classes["classes.held_out"]))
    if trained is not None:
        try:
            restore(weights, trained)
        except RuntimeError as error:
            raise InputError(
                "the checkpoint's weights do not fit config.toml; was it edited?"
            ) from error
    taught = config.agent.restarts and isinstance(reward, LearnedReward)
    update: Update = Plain(agent, reward)
    if held_out and not config.agent.restarts:
        update = Plain(None, None)
        reward = reward if isinstance(reward, LearnedReward | Counts) else None  # else untrained
    elif config.trains_reward and not held_out:
        assert isinstance(reward, LearnedReward)
        update = _meta_update(config, stream, agent, reward)
    return System(stream, agent, reward, update, steps, taught, weights)


def _meta_update(config: Config, stream: Stream, agent: Agent, reward: LearnedReward) -> Update:
    if isinstance(agent, Learner):
        return Teaching(agent, reward)
    assert isinstance(agent, ActorCritic)

    def renew(generation: int) -> None:
        fresh = _policy(config, agent.config, stream, generation)
        agent.recurrent.network.load_state_dict(fresh.state_dict())
        agent.optimiser.reset(np.arange(1))
        if agent.recurrent.memory is not None:
            agent.recurrent.memory.clear(np.arange(stream.lanes))

    return Shaping(agent, reward, renew)


def _dictionary(config: Config, stream: Stream, width: int, learned_keys: int = 0) -> DND:
    settings, exact = config.memory.model_dump(), stream.cues.exact and not learned_keys
    settings["learned_keys"] = learned_keys
    settings["capacity"] = settings["capacity"] or stream.recurrence.visits * config.task.parts
    settings["miss"] = settings["miss"] or ("zeros" if exact else "nearest")
    settings["repeat"] = settings["repeat"] or ("replace" if exact else "append")
    rule = plugins.find(config.memory.eviction) if ":" in config.memory.eviction else None
    encoder = None
    if learned_keys:
        with torch_seeded(config, "weights", 1):
            encoder = nn.Linear(stream.cues.width, learned_keys, bias=False).to(config.device)
    return DND(stream.lanes, stream.cues.width, width, encoder=encoder, rule=rule, **settings)


def _context(stream: Stream, route: Route, hidden: int) -> int:
    return context_width(route, stream.view.cue.shape[1], stream.cues.width, hidden)


def _policy(
    config: Config, agent: ActorCriticConfig, stream: Stream, generation: int = 0
) -> Network:
    spec, route = stream.spec, CORES.get(agent.core, "gate")
    features = agent.encoder or 64 * bool(spec.images)
    inputs = spec.inputs + (features - spec.observation if features else 0)
    inputs += _context(stream, route, agent.hidden)
    reads = config.task.parts * (route == "gate")
    with torch_seeded(config, "weights", 2 + generation):
        if agent.core in CORES:
            core = EpLSTMCell(inputs, agent.hidden, reads, agent.gate, agent.forget_bias)
        else:
            core = plugins.find(agent.core)(inputs, agent.hidden, reads)
        encoder = ObservationEncoder(spec, features) if features else None
        network = Network(core, agent.hidden, agent.outputs(spec, _critics(config)), encoder)
    return network.to(config.device)


def _critics(config: Config) -> int:
    return 1 + (config.reward.kind != "extrinsic")


def _agent(config: Config, stream: Stream, reward: Reward | None, rng: Generator) -> Agent:
    own, spec, lanes = config.agent, stream.spec, stream.lanes
    if isinstance(own, ActorCriticConfig):
        route, dictionary = CORES.get(own.core, "gate"), None
        if route in ("gate", "input"):
            dictionary = _dictionary(config, stream, own.hidden, config.memory.learned_keys)
        fused = own.fused and own.core in CORES and config.device == "cpu"
        shape, steps = stream.view.cue.shape, own.rollout_steps(spec)
        recurrent = Recurrent(_policy(config, own, stream), dictionary, route, shape, steps, fused)
        return ActorCritic(own, spec, recurrent, _critics(config), rng)
    agent: Restarting
    if isinstance(own, LearnerConfig):
        agent = Learner(own, spec, lanes, rng)
    elif isinstance(own, DqnConfig):
        if isinstance(reward, Curiosity):
            reward.deferred = True
        rescore = reward.rescore if isinstance(reward, Counts | Curiosity) else None
        agent = Dqn(own, spec, lanes, rng, rescore)
    elif isinstance(own, SubgoalConfig):
        assert isinstance(stream.task, Grid)
        agent = Subgoal(own, spec, lanes, rng, stream.task.key_cells if own.use == "told" else None)
    else:
        assert isinstance(own, TabularConfig)
        agent = Tabular(own, spec, lanes, rng)
    if own.recall:
        agent.memory = agent.dictionary = _dictionary(config, stream, agent.knowledge.shape[1])
    return agent


def _reward(config: Config, stream: Stream, steps: int, rng: Generator) -> Reward | None:
    own, spec, lanes = config.reward, stream.spec, stream.lanes
    match own:
        case CountConfig():
            return Counts(spec, lanes, own.scale)
        case CuriosityConfig():
            kind = Rnd if own.kind == "rnd" else Icm
            return kind(own, spec, lanes, config.agent.restarts, rng)
        case OwnRewardConfig():
            return plugins.find(own.kind)(spec, lanes, rng, **own.options)
        case LearnedConfig():
            route: Route = "gate" if own.memory else "none"
            inputs = own.inputs(spec) + _context(stream, route, own.hidden)
            with torch_seeded(config, "weights", 0):
                reads = config.task.parts * own.memory
                core = EpLSTMCell(inputs, own.hidden, reads, forget_bias=own.forget_bias)
                network = Network(core, own.hidden, own.outputs(spec)).to(config.device)
            dictionary = _dictionary(config, stream, own.hidden) if own.memory else None
            shape, fused = stream.view.cue.shape, config.device == "cpu"
            recurrent = Recurrent(network, dictionary, route, shape, steps, fused)
            return LearnedReward(own, spec, lanes, recurrent)
    return None
