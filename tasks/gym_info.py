"""What is read from a Gymnasium environment besides its observations: masks, and measures.

Measures go to the tally alone, and no agent sees them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError
from epl2rl.tasks.gym_config import GymConfig

MASK = "action_mask"


def mask_flags(given: Any, width: int) -> Array:
    """From one array of flags, or one for each part of the action."""
    nested = isinstance(given, tuple | list) and len(given) and np.ndim(given[0])
    flags = np.concatenate(given) if nested else np.ravel(given)
    if len(flags) != width:
        raise InputError(f"its mask of actions needs {width} flags; got {len(flags)}")
    return flags


class Masks:
    """`flags` is [B, sum(choices)], or None if the first reset showed no mask."""

    def __init__(self, envs: Sequence[Any], choices: tuple[int, ...]) -> None:
        self._envs = envs
        self._width = sum(choices)
        self._methods: list[Callable[[], Any]] = []
        self._looked = not choices
        self.flags: Array | None = None

    def begin(self, lane: int, observation: Any, info: Mapping[str, Any]) -> None:
        if not self._looked:
            self._looked = True
            shown = MASK in info or (isinstance(observation, Mapping) and MASK in observation)
            has = getattr(self._envs[lane], "has_wrapper_attr", None)
            if has and has("action_masks"):
                self._methods = [env.get_wrapper_attr("action_masks") for env in self._envs]
            if shown or self._methods:
                self.flags = np.ones((len(self._envs), self._width), bool)
        self.read(lane, observation, info)

    def read(self, lane: int, observation: Any, info: Mapping[str, Any]) -> None:
        if self.flags is None:
            return
        if isinstance(observation, Mapping) and MASK in observation:
            given = observation[MASK]
        elif MASK in info:
            given = info[MASK]
        elif self._methods:
            given = self._methods[lane]()
        else:
            raise InputError(f"its info has {MASK!r} on some steps and not on others")
        self.flags[lane] = mask_flags(given, self._width)


class InfoMeasures:
    """`success` is the share of a visit's episodes in which info["success"] was ever true, or which
    ended with info["is_success"]."""

    def __init__(
        self, config: GymConfig, lanes: int, optimum: Callable[[Any], float] | None
    ) -> None:
        self._config = config
        self._optimum = optimum
        self._owed = np.zeros(lanes)  # the optimum, until the episode's first step
        self._succeeded = np.zeros(lanes, bool)
        self.met: set[str] = set()  # the measures that any info has had
        self.keys: set[str] = set()  # of the first lane's infos

    def begin(self, lane: int, env: Any, info: Mapping[str, Any]) -> None:
        self._succeeded[lane] = False
        optimum = self._config.optimum
        if self._optimum is not None:
            self._owed[lane] = _number(self._optimum(env), "task.optimum")
        elif isinstance(optimum, str):
            if optimum not in info:
                raise InputError(f"the info of its reset has no {optimum!r} for task.optimum")
            self._owed[lane] = _number(info[optimum], f"info[{optimum!r}]")
        elif optimum is not None:
            self._owed[lane] = optimum

    def step(
        self, infos: Sequence[Mapping[str, Any]], reward: Array, over: Array
    ) -> dict[str, Array]:
        measures = {}
        if self._config.optimum is not None:
            measures["regret"] = self._owed - reward
            self._owed[:] = 0
        if any(infos):
            for lane, info in enumerate(infos):
                if "success" in info or "is_success" in info:
                    self.met.add("success")
                    at_the_end = over[lane] and info.get("is_success")
                    self._succeeded[lane] |= bool(info.get("success") or at_the_end)
            for name in self._config.measures:
                self.keys.update(map(str, infos[0]))
                if any(name in info for info in infos):
                    self.met.add(name)
                    values = [_number(info.get(name, 0), f"info[{name!r}]") for info in infos]
                    measures[name] = np.array(values)
        if "success" in self.met:
            measures["success"] = (self._succeeded & over) / self._config.episodes
        return measures

    def state_dict(self) -> dict[str, Any]:
        return {"_owed": self._owed, "_succeeded": self._succeeded, "met": sorted(self.met)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.met = set(self.met)


def _number(value: Any, what: str) -> float:
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise InputError(f"{what} must be one finite number; got {value!r:.60}")
    return number
