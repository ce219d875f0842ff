"""The dictionary's settings."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from epl2rl.schema import Section


class MemoryConfig(Section):
    """The episodic dictionary, one per lane."""

    capacity: PositiveInt | None = None
    """Entries per lane. Unset: room for every write of an epoch."""
    k: int = Field(1, ge=1, le=1024)
    """Neighbours blended in a read."""
    metric: Literal["cosine", "l2"] = "cosine"
    """Distance between keys: 1 - cosine, or squared Euclidean (the default for gym tasks)."""
    kernel: Literal["inverse", "softmax"] = "inverse"
    """Weight of a neighbour: 1 / (distance + 0.001), or exp(-distance / temperature)."""
    temperature: PositiveFloat = 0.1
    """Scale of the softmax kernel."""
    miss: Literal["zeros", "nearest"] | None = None
    """What a read gives with no key in `read_radius`. Unset: zeros for exact cues only."""
    repeat: Literal["replace", "append"] | None = None
    """What a write does to a key in `replace_radius`. Unset: replace for exact cues only."""
    read_radius: NonNegativeFloat = 1e-5
    """The greatest distance that is a hit, when a miss reads zeros."""
    replace_radius: NonNegativeFloat = 1e-5
    """The greatest distance at which a write replaces an entry."""
    eviction: str = "lru"
    """Which entry leaves a full lane: lru, fifo, or your own as module:factory."""
    index: Literal["exact", "approximate"] = "exact"
    """Exact search, or an inverted-file index for very large memories."""
    stores: Literal["c", "h"] = "c"
    """Which half of the LSTM state is stored."""
    learned_keys: NonNegativeInt = 0
    """Width of keys learned from the cues through the read. 0 uses the cues themselves."""
