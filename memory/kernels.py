"""The dictionary's bookkeeping on small arrays, where NumPy's overhead would dominate."""

import numpy as np

from epl2rl.maths.jit import Array, kernel


@kernel
def gather(table: Array, lanes: Array, slots: Array) -> Array:
    """table[lanes, slots] as [N, K, width], with zeros where the slot is -1."""
    rows = np.zeros((slots.shape[0], slots.shape[1], table.shape[2]), table.dtype)
    for n, j in np.ndindex(slots.shape):
        if slots[n, j] >= 0:
            source = table[lanes[n], slots[n, j]]
            for i in range(len(source)):
                rows[n, j, i] = source[i]
    return rows


@kernel
def scatter(table: Array, lanes: Array, slots: Array, rows: Array) -> None:
    for n in range(len(lanes)):
        target = table[lanes[n], slots[n]]
        for i in range(len(target)):
            target[i] = rows[n, i]


@kernel
def on_sphere(cues: Array) -> Array:
    """Scale rows to length sqrt(1/2), where squared distance equals 1 - cosine."""
    keys = np.empty_like(cues)
    for n in range(len(cues)):
        total = 1e-30
        for i in range(cues.shape[1]):
            total += np.float64(cues[n, i]) ** 2
        scale = np.sqrt(0.5 / total)
        for i in range(cues.shape[1]):
            keys[n, i] = cues[n, i] * scale
    return keys


@kernel
def match(distances: Array, slots: Array, radius: float, cosine: bool) -> tuple[Array, Array]:
    """Drop neighbours beyond `radius`, and return the nearest one's distance and strength."""
    nearest, strength = np.empty(len(slots), np.float32), np.zeros(len(slots), np.float32)
    for n in range(len(slots)):
        nearest[n] = distances[n, 0]
        if slots[n, 0] >= 0:
            strength[n] = 1 - nearest[n] if cosine else 1 / (1 + nearest[n])
        for j in range(slots.shape[1]):
            if distances[n, j] > radius:
                slots[n, j] = -1
    return nearest, strength


@kernel
def repeats(lanes: Array, count: int) -> bool:
    seen = np.zeros(count, np.bool_)
    for b in lanes:
        if seen[b]:
            return True
        seen[b] = True
    return False


@kernel
def take_free_slots(sizes: Array, lanes: Array, slots: Array, capacity: int) -> bool:
    """Give rows with no slot the next free one in their lane. True if some lane had none."""
    full = False
    for n, b in enumerate(lanes):
        if slots[n] < 0 and sizes[b] < capacity:
            slots[n] = sizes[b]
            sizes[b] += 1
        full |= slots[n] < 0
    return full
