"""The dictionary's settings."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from epl2rl.schema import Section


class MemoryConfig(Section):
    """The episodic dictionary, one per lane."""

    capacity: PositiveInt | None = None
    """Entries per lane. Unset: room for every write of an epoch; or writing at every step, for a
    visit, or 512 steps if its length is not fixed."""
    k: int = Field(1, ge=1, le=1024)
    """Neighbours blended in a read."""
    metric: Literal["cosine", "l2"] = "cosine"
    """Distance between keys: 1 - cosine, or squared Euclidean (the default for gym tasks)."""
    kernel: Literal["inverse", "softmax"] = "inverse"
    """Weight of a neighbour: 1 / (distance + 0.001), or exp(-distance / temperature)."""
    temperature: PositiveFloat = 0.1
    """Scale of the softmax kernel."""
    miss: Literal["zeros", "nearest"] | None = None
    """What a read gives with no key in `read_radius`. Unset: zeros, unless keys are learned or
    cues are examples of a class."""
    repeat: Literal["replace", "append"] | None = None
    """What a write does to a key in `replace_radius`. Unset: replace, with the same exceptions."""
    read_radius: NonNegativeFloat | None = None
    """The greatest distance that is a hit. Unset: as far as the cues' noise reaches."""
    replace_radius: NonNegativeFloat | None = None
    """The greatest distance at which a write replaces an entry. Unset: the same, but short of
    other tasks' cues."""
    eviction: str = "lru"
    """Which entry leaves a full lane: lru, fifo, or your own as module:factory."""
    index: Literal["exact", "approximate"] = "exact"
    """Exact search, or an inverted-file index for very large memories."""
    stores: Literal["c", "h"] = "c"
    """Which half of the LSTM state is stored."""
    read: Literal["visit", "step"] = "visit"
    """When to read: as a visit begins, or at every step (the default with no cue)."""
    write: str = "visit"
    """When to write: at the end of each visit or episode, or by your own module:factory. With
    step, memory is of this visit's steps instead, and is read at each."""
    learned_keys: int = Field(0, ge=0, le=8192)
    """Width of keys learned from the cues through the read. 0 uses the cues themselves.
    With no cue, or writing at every step, they are learned from the inputs, and it is 32."""


def usual_memory(task: dict[str, Any], memory: dict[str, Any]) -> dict[str, Any]:
    """The defaults that follow from the kind of cue, and from when memory is written."""
    if memory.get("write") == "step":
        return {"read": "step", "learned_keys": 32}
    if task.get("cue") == "absent":
        return {
            "read": "step",
            "learned_keys": 32,
            "k": 4,
            "kernel": "softmax",
            "temperature": 0.07,
            "replace_radius": 0.2,
        }
    return {"metric": "l2"} if task.get("kind") == "gym" else {}  # cues may differ only in length
