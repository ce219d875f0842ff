"""What a Gymnasium environment's wrappers keep from one episode to the next: running statistics."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from epl2rl.maths.jit import Array

PER_EPISODE = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class WrapperState:
    """The numbers in an environment's wrappers that have changed since it was made."""

    def __init__(self, env: Any) -> None:
        self._wrappers: list[Any] = []
        while isinstance(env, gym.Wrapper):
            if not isinstance(env, PER_EPISODE):
                self._wrappers.insert(0, env)
            env = env.env
        self._at_first = {key: deepcopy(holder[name]) for key, holder, name in self._places()}

    def get(self) -> dict[str, Array]:
        return {
            key: np.array(holder[name])
            for key, holder, name in self._places()
            if key in self._at_first
            and holder[name] is not None
            and not np.array_equal(holder[name], self._at_first[key])
        }

    def set(self, changed: Mapping[str, Array]) -> None:
        """All that is not in `changed` goes back to how it was at first."""
        for key, holder, name in self._places():
            if key in changed:
                value = np.array(changed[key])
                is_array = isinstance(self._at_first.get(key), np.ndarray)
                holder[name] = value if value.ndim or is_array else value.item()
            elif key in self._at_first:
                holder[name] = deepcopy(self._at_first[key])

    def freeze(self) -> None:
        """Stop the updates of Gymnasium's own normalisers."""
        for wrapper in self._wrappers:
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False

    def _places(self) -> Iterator[tuple[str, dict[Any, Any], Any]]:
        for depth, wrapper in enumerate(self._wrappers):
            yield from _numbers_in(vars(wrapper), f"{depth}.{type(wrapper).__name__}", levels=2)


def _numbers_in(
    holder: dict[Any, Any], path: str, levels: int
) -> Iterator[tuple[str, dict[Any, Any], Any]]:
    """Also within dicts, and within objects that hold arrays, such as a running mean."""
    for name, value in holder.items():
        is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiu"
        if is_array or value is None or type(value) in (int, float):
            yield f"{path}.{name}", holder, name
        elif levels and not isinstance(value, gym.Env | gym.Space) and name != "_saved_kwargs":
            inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            if inner is value or any(isinstance(x, np.ndarray | float) for x in inner.values()):
                yield from _numbers_in(inner, f"{path}.{name}", levels - 1)
