"""Dictionaries, and the policies by which networks use them, from a config."""

from typing import NamedTuple

from torch import nn

from epl2rl import plugins
from epl2rl.build.stream import torch_seed
from epl2rl.config import Config
from epl2rl.memory import DND
from epl2rl.memory.radii import radii
from epl2rl.nets.memory_policy import MemoryPolicy, Route, WriteRule, after_episodes, context_width
from epl2rl.nets.seeding import torch_seeded
from epl2rl.tasks import Spec
from epl2rl.tasks.cues import Cues

WRITE_RULES: dict[str, WriteRule | None] = {"visit": None, "episode": after_episodes}


class Arena(NamedTuple):
    """All that an agent's parts need to know of where it will play."""

    spec: Spec
    cues: Cues
    lanes: int


def build_dictionary(config: Config, arena: Arena, width: int, learned_keys: int = 0) -> DND:
    own = config.memory
    settings = own.model_dump() | {"learned_keys": learned_keys}
    settings["capacity"] = own.capacity or config.writes_in_an_epoch(arena.spec.episodes)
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
    rule = plugins.find(own.eviction) if ":" in own.eviction else None
    encoder = None
    if learned_keys:
        with torch_seeded(torch_seed(config, "weights", 1)):
            encoder = nn.Linear(arena.cues.width, learned_keys, bias=False).to(config.device)
    return DND(arena.lanes, arena.cues.width, width, encoder=encoder, rule=rule, **settings)


def core_context(config: Config, arena: Arena, route: Route, hidden: int) -> int:
    return context_width(route, config.task.parts, arena.cues.width, hidden)


def build_memory_policy(
    config: Config, arena: Arena, route: Route, hidden: int, learned_keys: int = 0
) -> MemoryPolicy:
    dictionary = rule = None
    if route in ("gate", "input"):
        dictionary = build_dictionary(config, arena, hidden, learned_keys)
        name = config.memory.write
        rule = plugins.find(name)(arena.spec, arena.lanes) if ":" in name else WRITE_RULES[name]
    cue_shape = arena.lanes, config.task.parts, arena.cues.width
    return MemoryPolicy(dictionary, route, cue_shape, hidden, rule)
