"""Sources of intrinsic reward from a config."""

from numpy.random import Generator

from epl2rl import plugins
from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.build.memory import Arena, build_dictionary, build_memory_policy, core_context
from epl2rl.build.stream import torch_seed
from epl2rl.config import Config
from epl2rl.memory import DND
from epl2rl.nets.cell import EpLSTMCell
from epl2rl.nets.fused import FusedTape
from epl2rl.nets.memory_policy import Route
from epl2rl.nets.network import Network
from epl2rl.nets.recurrent import Recurrent
from epl2rl.nets.seeding import torch_seeded
from epl2rl.nets.tape import Tape
from epl2rl.nets.torch_tape import TorchTape
from epl2rl.rewards.counts import COUNTED_TASKS, Counts, counted_places
from epl2rl.rewards.curiosity import Icm, Rnd
from epl2rl.rewards.features import layouts
from epl2rl.rewards.foresight import Foresight, visits_to_come
from epl2rl.rewards.learned import LearnedReward
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.rewards.reward import (
    CountConfig,
    CuriosityConfig,
    ForesightConfig,
    OwnRewardConfig,
    Reward,
)
from epl2rl.rewards.sure_things import SureThings
from epl2rl.rewards.unit import RewardUnit
from epl2rl.tasks import Spec

EXTRINSIC_START = 1.5  # whose arctan is about 1


def build_unit(config: Config) -> RewardUnit | None:
    """For a recurrent agent, whose task need not say how much it pays."""
    return RewardUnit() if config.bonus_is_relative and not config.agent.restarts else None


def build_reward(
    config: Config, arena: Arena, rng: Generator, actor: ActorCritic | None
) -> Reward | None:
    own, spec, lanes = config.reward, arena.spec, arena.lanes
    match own:
        case ForesightConfig():
            assert actor
            return _foresight(config, own, actor)
        case CountConfig():
            dictionary = _count_dictionary(config, arena) if own.per == "task" else None
            prepare = actor.prepare if actor else None
            return Counts(spec, lanes, scale_of_bonus(config, spec), dictionary, prepare)
        case CuriosityConfig():
            kind = Rnd if own.kind == "rnd" else Icm
            return kind(own, scale_of_bonus(config, spec), spec, lanes, config.agent.restarts, rng)
        case OwnRewardConfig():
            with torch_seeded(torch_seed(config, "reward")):
                return plugins.find(own.kind)(spec, lanes, rng, **own.options)
        case LearnedConfig():
            if own.extrinsic_start is None and config.agent.restarts:
                own = own.model_copy(update={"extrinsic_start": EXTRINSIC_START})
            return LearnedReward(own, config.bonus_scale, spec, lanes, _network(config, own, arena))
    return None


def scale_of_bonus(config: Config, spec: Spec) -> float:
    """Learners that restart play grids, whose payouts are known from the start."""
    if config.bonus_is_relative and config.agent.restarts:
        return config.bonus_scale * max(map(abs, spec.reward_bounds))
    return config.bonus_scale


def _foresight(config: Config, own: ForesightConfig, actor: ActorCritic) -> Foresight | None:
    """None where nothing recurs, or where the return spans the epoch already."""
    spec = actor.spec
    to_come = visits_to_come(config.task.order())
    if not to_come or not config.remembers_visits or spec.trials:
        return None
    sure_things = SureThings(spec) if own.start_up else None
    return Foresight(actor, to_come if own.scale is None else own.scale, sure_things)


def _count_dictionary(config: Config, arena: Arena) -> DND:
    """It knows a task by its cue as the agent's does."""
    matching = config.memory.model_dump(include={"metric", "read_radius", "replace_radius"})
    capacity = min(config.task.order().visits, COUNTED_TASKS)
    memory = type(config.memory)(capacity=capacity, **matching)
    width = counted_places(arena.spec, by_task=True)
    return build_dictionary(config.model_copy(update={"memory": memory}), arena, width)


def _network(config: Config, own: LearnedConfig, arena: Arena) -> Recurrent:
    by_cue = config.task.cue != "absent" and config.memory.write != "step"
    route: Route = "gate" if own.memory and by_cue else "none"
    seen, features = layouts(arena.spec, own.sees_action)
    inputs = seen.width + core_context(config, arena, route, own.hidden)
    reads = config.task.parts if route == "gate" else 0
    with torch_seeded(torch_seed(config, "weights", 0)):
        core = EpLSTMCell(inputs, own.hidden, reads, forget_bias=own.forget_bias)
        network = Network(core, own.hidden, features.outputs).to(config.device)
    tape: Tape
    if config.device == "cpu":
        tape = FusedTape(network, arena.lanes, config.rollout_steps(arena.spec))
    else:
        tape = TorchTape(network, arena.lanes)
    return Recurrent(tape, build_memory_policy(config, arena, route, own.hidden))
