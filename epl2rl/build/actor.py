"""The recurrent agent from a config."""

from inspect import isclass

from numpy.random import Generator
from torch import nn

from epl2rl import plugins
from epl2rl.agents.actor_critic import ActorCritic, Optimiser, heads_of
from epl2rl.agents.actor_critic_config import ActorCriticConfig, Pace
from epl2rl.agents.losses import Loss
from epl2rl.agents.targets import Critic, critics_of
from epl2rl.build.memory import Arena, build_memory_policy, core_context, input_width
from epl2rl.build.network import build_network, hidden_matrices
from epl2rl.build.stream import torch_seed
from epl2rl.config import Config
from epl2rl.nets.adam import Adam
from epl2rl.nets.fused import FusedTape
from epl2rl.nets.muon import Muon
from epl2rl.nets.network import Network
from epl2rl.nets.recurrent import Recurrent
from epl2rl.nets.scales import Scales
from epl2rl.nets.seeding import torch_seeded
from epl2rl.nets.tape import Tape
from epl2rl.nets.torch_adam import TorchAdam
from epl2rl.nets.torch_tape import TorchTape


def build_actor(
    config: Config, arena: Arena, rng: Generator, learns: bool
) -> tuple[ActorCritic, nn.ModuleDict]:
    """The agent, and the modules that hold its weights."""
    own = _own(config)
    critics = _critics(config, arena)
    network = new_network(config, arena)
    memory = build_memory_policy(config, arena, own.route, own.hidden, config.memory.learned_keys)
    modules = nn.ModuleDict({"policy": network})
    if memory.dictionary is not None and memory.dictionary.encoder is not None:
        modules["key_encoder"] = memory.dictionary.encoder
    if memory.module is not None:
        modules["memory"] = memory.module
    with torch_seeded(torch_seed(config, "core", 1)):
        losses = [_loss(name, arena, own.hidden) for name in own.losses]
    if weighted := [loss for loss in losses if isinstance(loss, nn.Module)]:
        modules["losses"] = nn.ModuleList(weighted).to(config.device)
    scales = None
    if own.normalise:
        modules["scales"] = scales = Scales(arena.spec, len(critics), pictures_apart=own.layers)
    modules.train(learns)
    recurrent = Recurrent(_tape(config, arena, network), memory)
    if learns and own.write_gradient and own.route == "gate":
        recurrent.rehearse(input_width(config, arena.spec), steps=own.write_gradient + 1)
    agent = ActorCritic(
        own,
        spec=arena.spec,
        recurrent=recurrent,
        critics=critics,
        learning_rate=_pace(config, arena).learning_rate,
        rng=rng,
        scales=scales,
        optimiser=_optimiser(config, modules, network) if learns else None,
        losses=losses,
    )
    return agent, modules


def new_network(config: Config, arena: Arena, generation: int = 0) -> Network:
    own = _own(config)
    with torch_seeded(torch_seed(config, "weights", 2 + generation)):
        network = build_network(
            own,
            spec=arena.spec,
            heads=heads_of(own, arena.spec, _critics(config, arena)),
            context=core_context(config, arena, own.route, own.hidden),
            reads=config.task.parts if own.route == "gate" else 0,
            epoch_steps=config.epoch_steps(arena.spec),
            fused=own.fused and config.device == "cpu",
        )
    network.resumes = own.resumes and own.core == "eplstm" and config.task.parts == 1
    return network.to(config.device)


def _tape(config: Config, arena: Arena, network: Network) -> Tape:
    own = _own(config)
    if own.fused and own.is_lstm and config.device == "cpu":
        return FusedTape(network, arena.lanes, config.rollout_steps(arena.spec))
    one_pass = own.algorithm == "a2c" and not config.memory.learned_keys
    keeps_graph = one_pass and not hasattr(network.core, "unroll")
    return TorchTape(network, arena.lanes, keeps_graph, seed=torch_seed(config, "core"))


def _optimiser(config: Config, modules: nn.Module, network: Network) -> Optimiser:
    own = _own(config)
    kind = Adam if config.device == "cpu" or config.trains_reward else TorchAdam
    adam = kind(modules.parameters(), own.clip)
    return Muon(hidden_matrices(network), adam) if own.optimiser == "muon" else adam


def _own(config: Config) -> ActorCriticConfig:
    assert isinstance(config.agent, ActorCriticConfig)
    return config.agent


def _pace(config: Config, arena: Arena) -> Pace:
    return _own(config).pace(arena.spec, config.steps or 0)


def _critics(config: Config, arena: Arena) -> list[Critic]:
    return critics_of(_own(config), _pace(config, arena), config.reward.kind)


def _loss(name: str, arena: Arena, hidden: int) -> Loss:
    found = plugins.find(name)
    is_class = isclass(found)
    return found(arena.spec, hidden) if is_class else found
