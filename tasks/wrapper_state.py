"""What a Gymnasium environment's wrappers keep from one episode to the next: running statistics."""

from collections import Counter
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError

PER_EPISODE = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class WrapperState:
    """The numbers in an environment's wrappers that have changed since it was made.

    A wrapper is known by its class and its place among those of that class, so that its numbers
    also fit an environment that has other wrappers too.
    """

    def __init__(self, env: Any) -> None:
        self._wrappers: dict[str, Any] = {}
        met = Counter[str]()
        while isinstance(env, gym.Wrapper):
            if not isinstance(env, PER_EPISODE):
                kind = type(env).__name__
                self._wrappers[f"{kind}{met[kind]}"] = env
                met[kind] += 1
            env = env.env
        self._at_first = {key: deepcopy(holder[name]) for key, holder, name in self._places()}

    def get(self) -> dict[str, Array]:
        return {
            key: np.array(holder[name])
            for key, holder, name in self._places()
            if holder[name] is not None
            and not np.array_equal(holder[name], self._at_first.get(key))  # type: ignore[arg-type]
        }

    def set(self, changed: Mapping[str, Array]) -> None:
        """All that is not in `changed` goes back to how it was at first."""
        for key in changed:  # an attribute that a wrapper only makes when it is first used
            path, _, name = key.partition(".")
            if path in self._wrappers and "." not in name:
                vars(self._wrappers[path]).setdefault(name, None)
        for key, holder, name in list(self._places()):
            if key in changed:
                value = np.array(changed[key])
                is_array = isinstance(self._at_first.get(key), np.ndarray)
                holder[name] = value if value.ndim or is_array else value.item()
            elif key in self._at_first:
                holder[name] = deepcopy(self._at_first[key])
            elif key.count(".") == 1:
                del holder[name]

    def adopt(self, trained: Mapping[str, Array], frozen: bool) -> None:
        """If `frozen`, Gymnasium's own normalisers stop updating what they are given here."""
        self.set(trained)
        for key in trained if frozen else ():
            wrapper = self._wrappers.get(key.partition(".")[0])
            if wrapper is None and key.endswith(".obs_rms.mean"):
                raise InputError("this environment lacks the NormalizeObservation of training")
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False  # type: ignore[union-attr]

    def _places(self) -> Iterator[tuple[str, dict[Any, Any], Any]]:
        for path, wrapper in self._wrappers.items():
            yield from _numbers_in(vars(wrapper), path, levels=2)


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
