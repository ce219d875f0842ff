"""Dictionaries, and the policies by which networks use them, from a config."""

from typing import Any, NamedTuple

from torch import nn

from epl2rl import plugins
from epl2rl.build.stream import torch_seed
from epl2rl.config import Config
from epl2rl.memory import DND
from epl2rl.memory.radii import radii
from epl2rl.nets.memory_policy import MemoryPolicy, Route, WriteRule, after_episodes, context_width
from epl2rl.nets.recognising import Recognising
from epl2rl.nets.scales import scaled_width
from epl2rl.nets.seeding import torch_seeded
from epl2rl.nets.step_attention import StepAttention
from epl2rl.nets.task_keys import TaskKeys
from epl2rl.nets.within_visit import WithinVisit
from epl2rl.tasks import Spec
from epl2rl.tasks.cues import Cues

WRITE_RULES: dict[str, WriteRule | None] = {"visit": None, "episode": after_episodes}
STEPS_KEPT = 512


class Arena(NamedTuple):
    """All that an agent's parts need to know of where it will play."""

    spec: Spec
    cues: Cues
    lanes: int


def build_dictionary(config: Config, arena: Arena, width: int, learned_keys: int = 0) -> DND:
    own = config.memory
    settings: dict[str, Any] = own.model_dump() | {"learned_keys": learned_keys}
    settings["capacity"] = own.capacity or config.writes_in_an_epoch(arena.spec.episodes)
    settings["rule"] = plugins.find(own.eviction) if ":" in own.eviction else None
    if config.task.cue == "absent":  # its keys are made, and its reads blended, by `Recognising`
        settings.update(learned_keys=0, miss="nearest")
        return DND(arena.lanes, own.learned_keys, width, **settings)
    clean = None if learned_keys else arena.cues.clean()
    if clean is not None:
        usual = radii(clean, arena.cues.noise, cosine=own.metric == "cosine")
        for name, radius in (("read_radius", usual.read), ("replace_radius", usual.replace)):
            if settings[name] is None:
                settings[name] = radius
    settings["miss"] = own.miss or ("nearest" if settings["read_radius"] is None else "zeros")
    settings["repeat"] = own.repeat or (
        "append" if settings["replace_radius"] is None else "replace"
    )
    encoder = None
    if learned_keys:
        with torch_seeded(torch_seed(config, "weights", 1)):
            encoder = nn.Linear(arena.cues.width, learned_keys, bias=False).to(config.device)
    return DND(arena.lanes, arena.cues.width, width, encoder=encoder, **settings)


def core_context(config: Config, arena: Arena, route: Route, hidden: int) -> int:
    return context_width(route, config.task.parts, arena.cues.width, hidden)


def build_memory_policy(
    config: Config, arena: Arena, route: Route, hidden: int, learned_keys: int = 0
) -> MemoryPolicy:
    own, spec = config.memory, arena.spec
    cue_shape = arena.lanes, config.task.parts, arena.cues.width
    if route not in ("gate", "input"):
        return MemoryPolicy(None, route, cue_shape, hidden)
    seeded = torch_seeded(torch_seed(config, "weights", 1))
    if own.write == "step":
        with seeded:
            attention = StepAttention(input_width(config, spec), own.learned_keys, hidden)
        attention.features.fused = config.device == "cpu"
        return WithinVisit(attention.to(config.device), arena.lanes, steps_kept(config, spec))
    dictionary = build_dictionary(config, arena, hidden, learned_keys)
    rule = (
        plugins.find(own.write)(spec, arena.lanes) if ":" in own.write else WRITE_RULES[own.write]
    )
    if config.task.cue == "absent":
        with seeded:
            keys = TaskKeys(spec.observation, own.learned_keys)
        return Recognising(dictionary, keys.to(config.device), own.read == "step", rule)
    return MemoryPolicy(dictionary, route, cue_shape, hidden, rule, every_step=own.read == "step")


def input_width(config: Config, spec: Spec) -> int:
    """Of what a recurrent agent's network is given."""
    return scaled_width(spec) if getattr(config.agent, "normalise", False) else spec.inputs


def steps_kept(config: Config, spec: Spec) -> int:
    """By a memory that is written at every step."""
    return config.memory.capacity or spec.longest_visit or STEPS_KEPT
