"""The state of live objects as a tree of arrays and plain values, and back.

An object gives its `state_dict()` if it has one, else the attributes that its `saved` names, else
its public arrays, numbers, generators and modules.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

PLAIN = (bool, int, float, str, type(None))


def _attributes(thing: Any) -> list[str]:
    if hasattr(thing, "saved"):
        return list(thing.saved)
    kinds = (np.ndarray, np.generic, int, float, Generator, Tensor, torch.nn.Module)
    return [name for name, value in vars(thing).items() if isinstance(value, kinds)]


def capture(thing: Any) -> Any:
    if isinstance(thing, Tensor):
        return thing.numpy(force=True).copy()
    if isinstance(thing, np.ndarray):
        return thing.copy()
    if isinstance(thing, np.generic):
        return thing.item()
    if isinstance(thing, PLAIN):
        return thing
    if isinstance(thing, Generator):
        return thing.bit_generator.state
    if hasattr(thing, "state_dict"):
        return capture(thing.state_dict())
    if isinstance(thing, Mapping):
        return {key: capture(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [capture(item) for item in thing]
    return {name: capture(getattr(thing, name)) for name in _attributes(thing)}


def restore(thing: Any, tree: Any) -> Any:
    """Returns `thing`, changed in place, or for values and arrays what should replace it."""
    if isinstance(thing, Tensor):
        thing.data.copy_(torch.from_numpy(tree))
    elif isinstance(thing, (np.ndarray, np.generic, *PLAIN)):
        return tree
    elif isinstance(thing, Generator):
        thing.bit_generator.state = tree
    elif isinstance(thing, torch.nn.Module):
        thing.load_state_dict(_tensors(tree))
    elif hasattr(thing, "load_state_dict"):
        thing.load_state_dict(tree)
    elif isinstance(thing, Mapping):
        return {key: restore(thing.get(key), branch) for key, branch in tree.items()}
    elif isinstance(thing, list | tuple):
        items = [restore(item, branch) for item, branch in zip(thing, tree, strict=True)]
        return getattr(thing, "_make", type(thing))(items)
    else:
        for name, branch in tree.items():
            if name in _attributes(thing) or not hasattr(thing, "saved"):
                setattr(thing, name, restore(getattr(thing, name, None), branch))
    return thing


def _tensors(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _tensors(branch) for key, branch in tree.items()}
    return torch.from_numpy(tree) if isinstance(tree, np.ndarray) else tree
