"""The recurrent agent from a config."""

from inspect import isclass

from numpy.random import Generator
from torch import nn

from epl2rl import plugins
from epl2rl.agents.actor_critic import ActorCritic, Optimiser, heads_of
from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.losses import Heads, Loss
from epl2rl.build.memory import Arena, build_memory_policy, core_context
from epl2rl.build.stream import torch_seed
from epl2rl.config import Config
from epl2rl.nets.adam import Adam
from epl2rl.nets.cell import EpLSTMCell
from epl2rl.nets.cores import Gru
from epl2rl.nets.encoders import ObservationEncoder
from epl2rl.nets.fused import FusedTape
from epl2rl.nets.network import Network
from epl2rl.nets.recurrent import Recurrent
from epl2rl.nets.seeding import torch_seeded
from epl2rl.nets.tape import Tape
from epl2rl.nets.torch_adam import TorchAdam
from epl2rl.nets.torch_tape import TorchTape

IMAGE_FEATURES = 64


def build_actor(
    config: Config, arena: Arena, rng: Generator, learns: bool
) -> tuple[ActorCritic, nn.ModuleDict]:
    """The agent, and the modules that hold its weights."""
    own = _own(config)
    network = build_network(config, arena)
    memory = build_memory_policy(config, arena, own.route, own.hidden, config.memory.learned_keys)
    modules = nn.ModuleDict({"policy": network})
    if memory.dictionary is not None and memory.dictionary.encoder is not None:
        modules["key_encoder"] = memory.dictionary.encoder
    with torch_seeded(torch_seed(config, "core", 1)):
        losses = [_loss(name, arena, own.hidden) for name in own.losses]
    if weighted := [loss for loss in losses if isinstance(loss, nn.Module)]:
        modules["losses"] = nn.ModuleList(weighted).to(config.device)
    modules.train(learns)

    tape: Tape
    if own.fused and own.is_lstm and config.device == "cpu":
        tape = FusedTape(network, arena.lanes, own.rollout_steps(arena.spec))
    else:
        one_pass = own.algorithm == "a2c" and not config.memory.learned_keys
        keeps_graph = one_pass and not hasattr(network.core, "unroll")
        tape = TorchTape(network, arena.lanes, keeps_graph, seed=torch_seed(config, "core"))
    optimiser: Optimiser | None = None
    if learns and (config.device == "cpu" or config.trains_reward):
        optimiser = Adam(modules.parameters(), own.clip)
    elif learns:
        optimiser = TorchAdam(modules.parameters(), own.clip)
    heads = _heads(config, arena)
    agent = ActorCritic(own, arena.spec, Recurrent(tape, memory), heads, rng, optimiser, losses)
    return agent, modules


def build_network(config: Config, arena: Arena, generation: int = 0) -> Network:
    own, spec = _own(config), arena.spec
    features = own.encoder or (IMAGE_FEATURES if spec.images else 0)
    inputs = spec.inputs + core_context(config, arena, own.route, own.hidden)
    if features:
        inputs += features - spec.observation
    reads = config.task.parts if own.route == "gate" else 0
    with torch_seeded(torch_seed(config, "weights", 2 + generation)):
        core: nn.Module
        if own.is_lstm:
            core = EpLSTMCell(inputs, own.hidden, reads, own.gate, own.forget_bias)
        elif own.core == "gru":
            core = Gru(inputs, own.hidden)
        else:
            core = plugins.find(own.core)(inputs, own.hidden, reads)
        encoder = ObservationEncoder(spec, features) if features else None
        network = Network(core, own.hidden, _heads(config, arena).prediction.stop, encoder)
    return network.to(config.device)


def _own(config: Config) -> ActorCriticConfig:
    assert isinstance(config.agent, ActorCriticConfig)
    return config.agent


def _heads(config: Config, arena: Arena) -> Heads:
    return heads_of(_own(config), arena.spec, critics=1 if config.reward.kind == "extrinsic" else 2)


def _loss(name: str, arena: Arena, hidden: int) -> Loss:
    found = plugins.find(name)
    is_class = isclass(found)
    return found(arena.spec, hidden) if is_class else found
