"""The differentiable neural dictionary of Pritzel et al. (2017), batched over lanes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from epl2rl.maths.jit import Array
from epl2rl.memory import contents, kernels
from epl2rl.memory.blend import Entries, weighted_mean
from epl2rl.memory.config import MemoryConfig
from epl2rl.memory.eviction import RULES, Eviction
from epl2rl.memory.index import ApproximateIndex, ExactIndex
from epl2rl.memory.radii import EXACT
from epl2rl.schema import InputError, RunError, unknown


class Neighbours(NamedTuple):
    slots: Array  # [N, K], nearest first; -1 where missing or out of range
    distance: Array  # [N] to the nearest key, even on a miss; inf in an empty lane
    strength: Array  # [N] the cosine, or 1 / (1 + distance); 0 in an empty lane


class Read(NamedTuple):
    value: Tensor  # [N, V]; zeros on a miss
    hit: Tensor  # [N]
    strength: Tensor  # [N]


class DND(nn.Module):
    """One isolated key-value memory per lane. Row n of a call belongs to `lanes[n]`.

    `lanes` defaults to one row per lane, or with a single lane to any number of rows. Keyword
    settings are those of `MemoryConfig`. With an `encoder`, keys are its outputs: a read sends
    gradients to it through the query and the neighbours, and `refresh` re-encodes stored cues.
    Contents are detached and stay in host memory; a read is on its query's device.
    """

    def __init__(
        self,
        lanes: int,
        key_width: int,
        value_width: int,
        capacity: int,
        *,
        encoder: nn.Module | None = None,
        rule: Callable[[int, int], Eviction] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if min(lanes, key_width, value_width) < 1:
            raise InputError("lanes, key_width and value_width must each be at least 1")
        self.config = config = MemoryConfig(capacity=capacity, **settings)
        if rule is None and config.eviction not in RULES:
            raise unknown("memory.eviction", config.eviction, RULES)
        if config.learned_keys and encoder is None:
            raise InputError("to learn keys, pass an encoder, such as torch.nn.Linear")
        self.encoder = encoder
        self.capacity = capacity
        self.key_width = key_width
        self.eviction = (rule or RULES[config.eviction])(lanes, capacity)
        self.values = np.zeros((lanes, capacity, value_width), np.float32)
        self.cues = np.zeros((lanes, capacity, key_width), np.float32)
        self._all = np.arange(lanes)
        self._cosine = config.metric == "cosine"
        self._replace_radius = EXACT if config.replace_radius is None else config.replace_radius
        self._read_radius = EXACT if config.read_radius is None else config.read_radius
        if config.miss == "nearest":
            self._read_radius = np.inf
        self._weights = list(self.parameters())
        index = ExactIndex if config.index == "exact" else ApproximateIndex
        self.index = index(lanes, capacity, self.keys(self.cues[0, :1]).shape[1])

    def forward(self, query: Tensor | Array, lanes: Any = None) -> Read:
        """Blend each query's nearest entries; differentiable in the query for k > 1."""
        cues, lanes = self._checked(query, lanes)
        found = self.search(cues, lanes)
        if not isinstance(query, Tensor) or not query.is_floating_point():
            query = self.as_query(cues)
        value = self.blend(query, self.entries(lanes, found.slots))
        hit = torch.as_tensor(found.slots[:, 0] >= 0, device=value.device)
        return Read(value, hit, torch.as_tensor(found.strength).to(value))

    read = forward

    def write(self, key: Tensor | Array, value: Tensor | Array, lanes: Any = None) -> Array:
        """Store one value per key, and return the slots. Replacements come before new entries."""
        cues, lanes = self._checked(key, lanes)
        values = _host(value)
        if values.shape != (len(cues), self.values.shape[2]) or not _finite(values):
            wanted = [len(cues), self.values.shape[2]]
            raise InputError(f"values must be finite, of shape {wanted}; got {list(values.shape)}")
        return self.store(cues, values, lanes)

    def clear(self, lanes: Any = None) -> None:
        self.index.clear(self._all if lanes is None else np.unique(self._all[np.asarray(lanes)]))

    def refresh(self) -> None:
        """Re-encode every stored cue. Call it after each update of the encoder."""
        cues = self.cues[:, : self.sizes.max()]
        keys = self.keys(cues.reshape(-1, self.key_width))
        self.index.rekey(keys.reshape(*cues.shape[:2], keys.shape[1]))

    @property
    def sizes(self) -> Array:
        """Entries in each lane."""
        return self.index.sizes

    # The steps of a read and a write, on arrays that are already checked.

    def search(self, cues: Array, lanes: Array, touch: bool = True) -> Neighbours:
        distances, slots = self.index.search(self.keys(cues), lanes, self.config.k)
        nearest, strength = kernels.match(distances, slots, self._read_radius, self._cosine)
        if touch:
            rows, columns = np.nonzero(slots >= 0)
            self.eviction.read(lanes[rows], slots[rows, columns])
        return Neighbours(slots, distance=nearest, strength=strength)

    def recall(self, cues: Array, lanes: Array, touch: bool = True) -> tuple[Array, Neighbours]:
        """A read without gradients."""
        found = self.search(cues, lanes, touch)
        return self.fetch(cues, lanes, found.slots), found

    def fetch(self, cues: Array, lanes: Array, slots: Array) -> Array:
        if slots.shape[1] == 1:  # one neighbour has all the weight
            return kernels.gather(self.values, lanes, slots)[:, 0]
        with torch.no_grad():
            return _host(self.blend(self.as_query(cues), self.entries(lanes, slots)))

    def as_query(self, cues: Array) -> Tensor:
        query = torch.from_numpy(cues)
        return query.to(self._weights[0]) if self._weights else query

    def entries(self, lanes: Array, slots: Array) -> Entries:
        """Copies of what is in `slots` [N, K]."""
        return Entries(
            cues=kernels.gather(self.cues, lanes, slots),
            values=kernels.gather(self.values, lanes, slots),
            present=slots >= 0,
        )

    def blend(self, query: Tensor, entries: Entries) -> Tensor:
        cues = torch.cat([query[:, None], torch.as_tensor(entries.cues).to(query)], 1)
        keys = cues if self.encoder is None else self.encoder(cues)
        return weighted_mean(keys, entries, self.config).to(query.dtype)

    def store(self, cues: Array, values: Array, lanes: Array) -> Array:
        keys = self.keys(cues)
        if self.config.repeat == "append":
            slots = np.full(len(lanes), -1)
        elif (last := self._last_of_equals(keys, lanes)) is not None:
            standing, place = np.unique(last, return_inverse=True)
            return self.store(cues[standing], values[standing], lanes[standing])[place]
        else:
            distances, nearest = self.index.search(keys, lanes, 1)
            kernels.match(distances, nearest, self._replace_radius, self._cosine)
            slots = nearest.ravel()
        self._find_room(lanes, slots)
        kernels.scatter(self.cues, lanes, slots, cues)
        kernels.scatter(self.values, lanes, slots, values)
        self.index.put(keys, lanes, slots)
        return slots

    def _last_of_equals(self, keys: Array, lanes: Array) -> Array | None:
        """For each row, the last one with the same lane and key; None if all are different."""
        if not kernels.repeats(lanes, len(self._all)):
            return None
        rows = np.column_stack([lanes.astype(np.float32), keys + 0])  # adding 0 turns -0 into 0
        as_bytes = rows.view(f"V{rows.strides[0]}").ravel()
        _, from_the_end, group = np.unique(as_bytes[::-1], return_index=True, return_inverse=True)
        if len(from_the_end) == len(lanes):
            return None
        return (len(lanes) - 1 - from_the_end)[group[::-1]]

    def _find_room(self, lanes: Array, slots: Array) -> None:
        """Fill in each slot that is -1 with a free one, or else an evicted one."""
        if not kernels.take_free_slots(self.sizes, lanes, slots, self.capacity):
            self.eviction.wrote(lanes, slots)
            return
        full = slots < 0
        self.eviction.wrote(lanes[~full], slots[~full])
        slots[full] = self.eviction.victims(lanes[full])
        if not 0 <= slots.min() <= slots.max() < self.capacity:
            raise RunError(f"an eviction rule must give slots below {self.capacity}")
        self.eviction.wrote(lanes[full], slots[full])

    def keys(self, cues: Array) -> Array:
        if self.encoder is not None:
            with torch.no_grad():
                cues = _host(self.encoder(self.as_query(cues)))
        return kernels.on_sphere(cues) if self._cosine else cues

    def _checked(self, key: Tensor | Array, lanes: Any) -> tuple[Array, Array]:
        cues = _host(key)
        count = len(self._all)
        if cues.ndim != 2 or cues.shape[1] != self.key_width:
            raise InputError(f"keys must have width {self.key_width}; got shape {list(cues.shape)}")
        if not _finite(cues):
            raise InputError("keys must be finite; got NaN or infinity")
        if lanes is None:
            lanes = self._all if count > 1 else np.zeros(len(cues), np.int64)
        lanes = np.asarray(lanes.cpu() if isinstance(lanes, Tensor) else lanes)
        if lanes.shape != (len(cues),) or (lanes.size and lanes.dtype.kind not in "iu"):
            raise InputError(f"{len(cues)} keys need as many integer lane numbers in `lanes`")
        if lanes.size and not 0 <= lanes.min() <= lanes.max() < count:
            raise InputError(f"lane numbers must be from 0 to {count - 1}")
        return cues, lanes.astype(np.int64)

    def get_extra_state(self) -> dict[str, Tensor]:
        state = contents.saved(self._owners(), self.capacity) | {"cosine": self._cosine}
        return {key: torch.tensor(value) for key, value in state.items()}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        if state["cosine"] != self._cosine:
            raise InputError("that memory was saved with another metric")
        arrays = {key: value.cpu().numpy().copy() for key, value in state.items()}
        contents.load(self._owners(), arrays)
        self.index.rebuild()

    def _owners(self) -> contents.Owners:
        return {"": self, "index.": self.index, "eviction.": self.eviction}


def _host(data: Tensor | Array) -> Array:
    if isinstance(data, Tensor):
        data = data.detach().float().cpu().numpy()
    return np.ascontiguousarray(data, np.float32)


def _finite(data: Array) -> bool:
    return bool(np.isfinite(data).all())
