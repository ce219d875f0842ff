"""Gymnasium spaces as flat arrays: observations in, actions out."""

import zlib
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, RunError
from epl2rl.tasks.gym_config import GymConfig
from epl2rl.tasks.task import SMALL_IMAGE

WORDS, MAX_WIDTH = 32, 1_000_000  # buckets for a text's words; floats in an observation
WIDE = 2e4  # bounds this far apart stand for none


class Spaces:
    """An environment's observations, actions and any cue within its observations."""

    def __init__(self, env: Any, config: GymConfig, packs: bool = False) -> None:
        space = env.observation_space
        self.observations = Observations(space, config.stacked_frames, packs)
        self.actions = Actions(env.action_space, config.open_bounds)
        self._key = key = config.cue_key
        if key is not None and not (isinstance(space, spaces.Dict) and key in space.spaces):
            raise InputError(f"its observation has no key {key!r} for task.cue_key")
        self._cues = Observations(space if key is None else space[key], config.stacked_frames)
        self.cue_width = self._cues.width if config.cued_by_observation else 0

    def cues(self, first: Sequence[Any]) -> Array:
        """The cues in visits' first observations."""
        return self._cues(first if self._key is None else [seen[self._key] for seen in first])


class Observations:
    """Discrete parts become one-hots, byte images [0, 1], and text a bag of hashed words.

    If it `packs`, a large byte image stays as it is, and its columns are not numbers.
    """

    def __init__(
        self, space: spaces.Space[Any], stacked_frames: bool = True, packs: bool = False
    ) -> None:
        self.space = space
        self._stacked_frames = stacked_frames
        self._packs = packs
        self.packed: list[int] = []
        self.one_hots: list[tuple[int, int]] = []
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
            width, encode = self._numbers(space)
        elif isinstance(space, spaces.Text) or type(space).__name__ == "MissionSpace":
            width, encode = WORDS, _words
        else:
            raise InputError(f"the observation space {type(space).__name__} is not supported")
        if not isinstance(space, spaces.Box):
            self.one_hots.append((self.width, self.width + width))
        self._leaves.append((path, encode))
        self.width += width

    def _numbers(self, space: Any) -> tuple[int, Callable[[list[Any]], Array]]:
        shape, is_bytes = space.shape, space.dtype == np.uint8
        size = prod(shape)
        scale = np.maximum(space.high, 1).astype(np.float32) if is_bytes else None
        axes = _picture_axes(shape, is_bytes, self._stacked_frames)
        if axes is not None:
            height, width = (shape[axis] for axis in axes)
            self.images.append((self.width, (height, width, size // (height * width))))

        def in_order(rows: Array) -> Array:
            if axes is not None:
                rows = np.moveaxis(rows, [axis + 1 for axis in axes], [1, 2])
            return rows.reshape(len(rows), size)

        def as_floats(values: list[Any]) -> Array:
            rows = np.array(values, np.float32).reshape(len(values), *shape)
            if not np.isfinite(rows).all():
                raise RunError("it gave an observation that is NaN or infinite")
            if scale is not None:
                rows /= scale
            return in_order(rows)

        def as_bytes(values: list[Any]) -> Array:
            rows = np.zeros((len(values), -(-size // 4)), np.float32)
            rows.view(np.uint8)[:, :size] = in_order(np.array(values).reshape(-1, *shape))
            return rows

        if self._packs and axes and size > SMALL_IMAGE and np.all(scale == 255):
            self.packed.append(self.width)
            return -(-size // 4), as_bytes
        return size, as_floats

    def __call__(self, observations: Sequence[Any]) -> Array:
        parts = []
        for path, encode in self._leaves:
            values = list(observations)
            for key in path:
                values = [value[key] for value in values]
            parts.append(encode(values))
        return np.ascontiguousarray(np.concatenate(parts, 1) if len(parts) > 1 else parts[0])


def _picture_axes(shape: tuple[int, ...], is_bytes: bool, stacked: bool) -> tuple[int, int] | None:
    """Of an image's height and width; its other axes are channels and frames."""
    if len(shape) == 2 and is_bytes:
        first = 0
    elif len(shape) == 3 and not stacked:
        first = 1 if shape[0] <= 4 < shape[2] else 0
    elif len(shape) in (3, 4) and stacked:  # the two neighbours whose shorter side is the longest
        first = max(range(len(shape) - 1), key=lambda n: min(shape[n : n + 2]))
    else:
        return None
    return (first, first + 1) if min(shape[first : first + 2]) > 4 else None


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
    """A control of -1 to 1 is stretched to its bounds. With `open_bounds`, one that lacks a bound
    is sinh of itself, or beside a bound that is near 0 or past it, exp of itself away from that."""

    def __init__(self, space: Any, open_bounds: bool = True) -> None:
        self.space = space
        self.choices: tuple[int, ...] = ()
        self.controls = 0
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self.choices = tuple(_options(space).tolist())
        elif isinstance(space, spaces.MultiBinary):
            self.choices = (2,) * prod(space.shape)
        elif isinstance(space, spaces.Box):
            self.controls = prod(space.shape)
            self._low, self._high = space.low.astype(float), space.high.astype(float)
            self._bounded = space.bounded_below & space.bounded_above
            if open_bounds:
                self._bounded &= self._high / 2 - self._low / 2 < WIDE / 2
            self._opens = open_bounds and not self._bounded.all()
            low = np.where(self._bounded, self._low, -1.0)
            high = np.where(self._bounded, self._high, 1.0)
            self._middle, self._reach = low / 2 + high / 2, high / 2 - low / 2
        else:
            raise InputError(f"the action space {type(space).__name__} is not supported")

    def __call__(self, action: Array) -> Sequence[Any]:
        space = self.space
        action = action.reshape(len(action), *space.shape)
        if isinstance(space, spaces.Discrete):
            return (action + space.start).tolist()
        if not self.controls:
            return list((action + getattr(space, "start", 0)).astype(space.dtype))
        value = self._middle + self._reach * action
        if self._opens:
            value = np.where(self._bounded, value, self._open(action.clip(-40, 40)))
        value = value if space.dtype.kind == "f" else np.rint(value)
        return list(value.clip(self._low, self._high).astype(space.dtype))

    def _open(self, action: Array) -> Array:
        value = np.sinh(action)
        for bound, away in ((self._low, 1), (self._high, -1)):
            near = away * bound > -1
            edge = np.where(near, bound, 0)
            value = np.where(near, edge + away * np.exp(away * action), value)
        return value
