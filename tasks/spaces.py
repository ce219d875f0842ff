"""Gymnasium spaces as flat arrays: observations in, actions out."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, RunError
from epl2rl.tasks.gym_config import GymConfig

WORDS, MAX_WIDTH = 32, 1_000_000  # buckets for a text's words; floats in an observation


class Spaces:
    """An environment's observations, actions and any cue within its observations."""

    def __init__(self, env: Any, config: GymConfig) -> None:
        space = env.observation_space
        self.observations = Observations(space)
        self.actions = Actions(env.action_space)
        self._key = key = config.cue_key
        if key is not None and not (isinstance(space, spaces.Dict) and key in space.spaces):
            raise InputError(f"its observation has no key {key!r} for task.cue_key")
        self._cues = self.observations if key is None else Observations(space[key])
        self.cue_width = self._cues.width if config.cued_by_observation else 0

    def cues(self, first: Sequence[Any]) -> Array:
        """The cues in visits' first observations."""
        return self._cues(first if self._key is None else [seen[self._key] for seen in first])


class Observations:
    """Discrete parts become one-hots, byte images [0, 1], and text a bag of hashed words."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.width = 0
        self.images: list[tuple[int, tuple[int, ...]]] = []
        self._leaves: list[tuple[tuple[Any, ...], Callable[[list[Any]], Array]]] = []
        self._add(space, ())
        if self.width > MAX_WIDTH:
            raise InputError(
                f"an observation has {self.width:,} values; the limit is {MAX_WIDTH:,}"
            )

    def _add(self, space: Any, path: tuple[Any, ...]) -> None:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
            for key, part in parts:
                self._add(part, (*path, key))
            return
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = _options(space)
            width, encode = int(sizes.sum()), _one_hots(sizes, np.ravel(space.start).astype(int))
        elif isinstance(space, spaces.Box | spaces.MultiBinary):
            width, encode = int(np.prod(space.shape)), self._numbers(space)
        elif isinstance(space, spaces.Text) or type(space).__name__ == "MissionSpace":
            width, encode = WORDS, _words
        else:
            raise InputError(f"the observation space {type(space).__name__} is not supported")
        self._leaves.append((path, encode))
        self.width += width

    def _numbers(self, space: Any) -> Callable[[list[Any]], Array]:
        shape, is_bytes = space.shape, space.dtype == np.uint8
        scale = np.maximum(space.high, 1).astype(np.float32) if is_bytes else np.float32(1)
        first = len(shape) == 3 and shape[0] <= 4 < shape[2]  # channels first
        picture = (*shape[1:], shape[0]) if first else (*shape, 1)[:3]
        if (len(shape) == 3 or (len(shape) == 2 and is_bytes)) and min(picture[:2]) > 4:
            self.images.append((self.width, picture))

        def encode(values: list[Any]) -> Array:
            rows = np.array(values, np.float32).reshape(len(values), *shape) / scale
            return (np.moveaxis(rows, 1, -1) if first else rows).reshape(len(values), -1)

        return encode

    def __call__(self, observations: Sequence[Any]) -> Array:
        parts = []
        for path, encode in self._leaves:
            values = list(observations)
            for key in path:
                values = [value[key] for value in values]
            parts.append(encode(values))
        rows = np.ascontiguousarray(np.concatenate(parts, 1))
        if not np.isfinite(rows).all():
            raise RunError("it gave an observation that is NaN or infinite")
        return rows


def _options(space: Any) -> Array:
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)


def _one_hots(sizes: Array, starts: Array) -> Callable[[list[Any]], Array]:
    edges, width = np.cumsum(sizes) - sizes, sizes.sum()

    def encode(values: list[Any]) -> Array:
        index = np.array(values).reshape(len(values), -1) - starts
        if not ((index >= 0) & (index < sizes)).all():
            raise ValueError("an observation is outside its space")
        rows = np.zeros((len(values), width), np.float32)
        rows[np.arange(len(values))[:, None], index.astype(int) + edges] = 1
        return rows

    return encode


def _words(texts: list[str]) -> Array:
    rows = np.zeros((len(texts), WORDS), np.float32)
    for row, text in zip(rows, texts):
        row[[zlib.crc32(word.encode()) % WORDS for word in text.split()]] = 1
    return rows


class Actions:
    """Continuous actions are clipped to [-1, 1] and stretched to the bounds, if there are two."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.choices: tuple[int, ...] = ()
        self.controls = 0
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.choices = tuple(_options(space).tolist())
        elif isinstance(space, spaces.MultiBinary):
            self.choices = (2,) * int(np.prod(space.shape))
        elif isinstance(space, spaces.Box):
            self.controls = int(np.prod(space.shape))
        else:
            raise InputError(f"the action space {type(space).__name__} is not supported")

    def __call__(self, action: Array) -> Sequence[Any]:
        space = self.space
        action = action.reshape(len(action), *space.shape)
        if isinstance(space, spaces.Discrete):
            return (action + space.start).tolist()
        if not self.controls:
            return list((action + getattr(space, "start", 0)).astype(space.dtype))
        bounded = space.bounded_below & space.bounded_above
        low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
        action = np.where(bounded, low + (action + 1) / 2 * (high - low), action)
        action = action if space.dtype.kind == "f" else np.rint(action)
        return list(action.clip(space.low, space.high).astype(space.dtype))
