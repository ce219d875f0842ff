"""Replay buffers, one per lane, that differ in which transitions may still be drawn."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveInt

from epl2rl.maths.jit import Array, kernel
from epl2rl.schema import Section


class ReplayConfig(Section):
    replay: Literal["fixed", "shrinking", "recent", "prioritised"] = "fixed"
    """What is replayed: the whole buffer, a window that shrinks with each episode, the latest
    `replay_episodes` x the last episode's length, or the whole buffer by TD error."""
    replay_size: PositiveInt = 5000
    """Transitions in each lane's buffer."""
    replay_final: PositiveInt = 100
    """The shrinking window's size in the last episode, if that is below `replay_size`."""
    replay_episodes: float = Field(3, gt=0)
    """The recent window, in lengths of the last episode."""
    replay_alpha: NonNegativeFloat = 0.6
    """Prioritised: the exponent of the TD error."""
    replay_beta: NonNegativeFloat = 0.4
    """Prioritised: the exponent of the importance weights."""


class Sample(NamedTuple):
    fields: dict[str, Array]  # each [B, N, ...]
    slots: Array  # [B, N]
    weights: Array  # [B, N] importance weights


class Replay:
    """Rings of transitions. `replays[lane, e]` counts the draws of episode e's transitions."""

    saved = ("fields", "count", "window", "episode", "length", "tree", "highest", "replays")

    def __init__(self, config: ReplayConfig, lanes: int, episodes: int) -> None:
        self.config, self._lanes = config, np.arange(lanes)
        self.fields: dict[str, Array] = {}
        self.count, self.window, self.episode, self.length = np.zeros((4, lanes), np.int64)
        self._prioritised = config.replay == "prioritised"
        leaves = 1 << (config.replay_size - 1).bit_length()
        self.tree = np.zeros((lanes, 2 * leaves * self._prioritised))  # each node sums its two
        self.highest, self.replays = np.ones(lanes), np.zeros((lanes, max(episodes, 1)))
        self.clear(self._lanes)

    def clear(self, lanes: Array) -> None:
        for array in (self.count, self.episode, self.length, self.tree, self.replays):
            array[lanes] = 0
        self.window[lanes], self.highest[lanes] = self.config.replay_size, 1

    def add(self, episode_end: Array, **fields: Array) -> None:
        """One transition for every lane."""
        config = self.config
        slots = self.count % self.config.replay_size
        last = self.replays.shape[1] - 1
        for name, rows in (fields | {"episode": np.minimum(self.episode, last)}).items():
            if name not in self.fields:
                shape = len(rows), config.replay_size, *rows.shape[1:]
                self.fields[name] = np.zeros(shape, rows.dtype)
            self.fields[name][self._lanes, slots] = rows
        if self._prioritised:
            _set(self.tree, slots[:, None], self.highest[:, None])
        self.count += 1
        self.length += 1
        if episode_end.any():
            self.episode += episode_end
            wanted: Array | float
            if config.replay == "shrinking":
                wanted = np.interp(
                    self.episode, [0, last], [config.replay_size, config.replay_final]
                )
            else:
                wanted = (
                    config.replay_episodes * self.length if config.replay == "recent" else np.inf
                )
            self.window = np.where(
                episode_end, np.clip(np.rint(wanted), 1, config.replay_size), self.window
            ).astype(int)
            self.length[episode_end] = 0

    def sample(self, size: int, rng: Generator) -> Sample:
        """`size` draws for each lane, with replacement. No lane may be empty."""
        luck, lanes = rng.random((len(self.count), size)), self._lanes[:, None]
        if self._prioritised:
            slots = _find(self.tree, luck)
            weights = self.tree[lanes, self.tree.shape[1] // 2 + slots] ** -self.config.replay_beta
            weights /= weights.max(1, keepdims=True)
        else:
            age = (luck * np.minimum(self.count, self.window)[:, None]).astype(int)
            slots, weights = (self.count[:, None] - 1 - age) % self.config.replay_size, luck * 0 + 1
        rows = slots + self.config.replay_size * lanes
        fields = {k: v.reshape(-1, *v.shape[2:]).take(rows, 0) for k, v in self.fields.items()}
        np.add.at(
            self.replays.reshape(-1),
            (fields["episode"] + self.replays.shape[1] * lanes).ravel(),
            1.0,
        )
        return Sample(fields, slots, weights.astype(np.float32))

    def prioritise(self, slots: Array, errors: Array) -> None:
        if self._prioritised:
            priorities = (np.abs(errors, dtype=float) + 1e-4) ** self.config.replay_alpha
            self.highest = np.maximum(self.highest, priorities.max(1))
            _set(self.tree, slots, priorities)


@kernel
def _set(tree: Array, slots: Array, priorities: Array) -> None:
    for b, n in np.ndindex(slots.shape):
        node = tree.shape[1] // 2 + slots[b, n]
        tree[b, node] = priorities[b, n]
        while node > 1:
            node //= 2
            tree[b, node] = tree[b, 2 * node] + tree[b, 2 * node + 1]


@kernel
def _find(tree: Array, luck: Array) -> Array:
    slots, leaves = np.empty(luck.shape, np.int64), tree.shape[1] // 2
    for b, n in np.ndindex(luck.shape):
        node, left = 1, luck[b, n] * tree[b, 1]
        while node < leaves:
            node *= 2
            if left >= tree[b, node] and tree[b, node + 1] > 0:
                left -= tree[b, node]
                node += 1
        slots[b, n] = node - leaves
    return slots
