"""A dictionary's contents as arrays to save, which hold only the slots that are in use."""

from typing import Any, TypeAlias

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.memory.eviction import Fifo, oldest_first
from epl2rl.schema import InputError

Owners: TypeAlias = dict[str, Any]  # of the arrays, by the prefix of their keys
# The arrays that are [lanes, capacity, ...], and what an empty slot holds.
BY_SLOT = {"cues": 0, "values": 0, "index.keys": 0, "index.cells": -1}


def _places(owners: Owners) -> dict[str, tuple[Any, str]]:
    return {
        prefix + name: (owner, name)
        for prefix, owner in owners.items()
        for name, value in vars(owner).items()
        if isinstance(value, np.ndarray) and not name.startswith("_")
    }


def _in_use(state: dict[str, Any]) -> Array:
    return np.arange(int(state["capacity"])) < state["index.sizes"][:, None]


def _without_empty_slots(state: dict[str, Any]) -> dict[str, Any]:
    return state | {key: state[key][_in_use(state)] for key in BY_SLOT if key in state}


def saved(owners: Owners, capacity: int) -> dict[str, Any]:
    state = {key: getattr(*place) for key, place in _places(owners).items()}
    if isinstance(eviction := owners["eviction."], Fifo):
        state["order"] = eviction.order(state["index.sizes"])
    return _without_empty_slots(state | {"capacity": capacity})


def load(owners: Owners, state: dict[str, Any]) -> None:
    state = _upgraded(state)
    places, eviction = _places(owners), owners["eviction."]
    if places.keys() - state or ("order" in state) != isinstance(eviction, Fifo):
        raise InputError("that memory was saved with another index or eviction rule")
    in_use = _in_use(state)
    for key in sorted(BY_SLOT.keys() & places.keys()):
        shape = (*in_use.shape, *state[key].shape[1:])
        if shape != getattr(*places[key]).shape:
            raise InputError(f"the saved {key} have another shape: {list(shape)}")
        whole = np.zeros(shape, state[key].dtype)
        if BY_SLOT[key]:  # zeros take no memory until they are written
            whole[:] = BY_SLOT[key]
        whole[in_use] = state[key]
        state[key] = whole
    for key, place in places.items():
        setattr(*place, state[key])
    if isinstance(eviction, Fifo):
        Fifo.wrote(eviction, in_use.nonzero()[0], state["order"])


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A `state_dict` of release 0.2.0 held every slot, and the links between them."""
    if "capacity" in state:
        return state
    if "eviction.newer" in state:
        state["order"] = oldest_first(state["eviction.newer"], state["index.sizes"])
    return _without_empty_slots(state | {"capacity": state["values"].shape[1]})
