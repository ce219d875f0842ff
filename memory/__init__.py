"""What an agent can keep: a differentiable neural dictionary, and replay buffers."""

from epl2rl.memory.config import MemoryConfig
from epl2rl.memory.dictionary import DND, Neighbours, Read
from epl2rl.memory.eviction import Eviction

__all__ = ["DND", "Eviction", "MemoryConfig", "Neighbours", "Read"]
