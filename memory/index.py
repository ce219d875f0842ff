"""Nearest-neighbour search by FAISS: one call for all lanes, each confined to its own keys."""

import numpy as np
import torch  # noqa: F401  (loaded first, so that FAISS shares its OpenMP threads)

# isort: split
import faiss

from epl2rl.maths.jit import Array, kernel

SPARE = 4  # neighbours found beyond the k that are wanted, to prove those the nearest


class ExactIndex:
    """Keys [lanes, capacity, D], searched in place. A lane's first `sizes[lane]` are in use."""

    def __init__(self, lanes: int, capacity: int, width: int) -> None:
        self.keys = np.zeros((lanes, capacity, width), np.float32)
        self.sizes = np.zeros(lanes, np.int64)

    def search(self, queries: Array, lanes: Array, k: int) -> tuple[Array, Array]:
        """Squared distances and slots [N, k], nearest first; inf and -1 where there is none."""
        count, capacity, _ = self.keys.shape
        if count == 1 and len(queries) > 16 and self.sizes[0] > 0:
            distances, rows = _nearest(queries, self.keys[0, : self.sizes[0]], k)
        else:
            allowed = _rows_in_use(self.sizes, lanes, capacity)
            distances, rows = _nearest_of(queries, self._flat_keys, allowed, k)
        return _slots(distances, rows, capacity)

    @property
    def _flat_keys(self) -> Array:
        """A row is lane * capacity + slot."""
        return self.keys.reshape(-1, self.keys.shape[2])

    def put(self, keys: Array, lanes: Array, slots: Array) -> None:
        self.keys[lanes, slots] = keys

    def rekey(self, keys: Array) -> None:
        """New keys [lanes, N, D] for every lane's first N slots, which cover those in use."""
        self.keys[:, : keys.shape[1]] = keys

    def clear(self, lanes: Array) -> None:
        self.sizes[lanes] = 0

    def rebuild(self) -> None:
        """Catch up after the arrays were changed from outside."""


class ApproximateIndex(ExactIndex):
    """An inverted file with one list per lane and k-means cell; a search probes a few cells.

    Search is exact in a lane of under `START` keys. The cells are fitted when one has that many,
    and again whenever the largest has doubled, so a write costs a constant on average.
    """

    START, PROBES = 4096, 10

    def __init__(self, lanes: int, capacity: int, width: int) -> None:
        super().__init__(lanes, capacity, width)
        self.centres = np.zeros((0, width), np.float32)
        self.fitted_at = np.zeros((), np.int64)
        self.cells = np.full((lanes, capacity), -1, np.int32)

    def search(self, queries: Array, lanes: Array, k: int) -> tuple[Array, Array]:
        large = self.sizes[lanes] >= self.START
        if not large.any():
            return super().search(queries, lanes, k)
        distances = np.empty((len(lanes), k), np.float32)
        slots = np.full((len(lanes), k), -1)
        distances[large], slots[large] = self._probe(queries[large], lanes[large], k)
        short = slots[:, -1] < 0  # a small lane, or its probed cells held too few of its keys
        if short.any():
            distances[short], slots[short] = super().search(queries[short], lanes[short], k)
        return distances, slots

    def _probe(self, queries: Array, lanes: Array, k: int) -> tuple[Array, Array]:
        """A lane with fewer keys than the cells were fitted for needs more of them probed."""
        thinness = np.maximum(self.fitted_at / self.sizes[lanes], 1)
        probes = np.ceil(self.PROBES * thinness**0.5)
        self._file.nprobe = most = int(probes.max())
        gaps, cells = _nearest(queries, self.centres, most)
        lists = cells + lanes[:, None] * len(self.centres)
        lists[np.arange(most) >= probes[:, None]] = -1
        distances, rows = self._file.search_preassigned(queries, k, lists, gaps)
        return _slots(distances, rows, self.keys.shape[1])

    def put(self, keys: Array, lanes: Array, slots: Array) -> None:
        super().put(keys, lanes, slots)
        if self.sizes.max() >= max(self.START, 2 * self.fitted_at):
            self._fit()
        elif len(self.centres):
            rows = np.unique(lanes * self.keys.shape[1] + slots)
            self._remove(rows[self.cells.flat[rows] >= 0])
            self._add(rows)

    def rekey(self, keys: Array) -> None:
        super().rekey(keys)
        self.cells[:] = -1
        self.rebuild()

    def clear(self, lanes: Array) -> None:
        if len(self.centres):
            where, slots = np.nonzero(self.cells[lanes] >= 0)
            self._remove(lanes[where] * self.keys.shape[1] + slots)
        super().clear(lanes)

    def rebuild(self) -> None:
        if len(self.centres):
            width = self.keys.shape[2]
            self._unused = faiss.IndexFlatL2(width)  # lists are chosen here, not by a quantizer
            self._file = faiss.IndexIVFFlat(self._unused, width, len(self.keys) * len(self.centres))
            self._file.is_trained = True
            self._file.set_direct_map_type(faiss.DirectMap.Hashtable)
            self._add(self._rows())

    def _rows(self) -> Array:
        return np.flatnonzero(np.arange(self.keys.shape[1]) < self.sizes[:, None])

    def _fit(self) -> None:
        self.fitted_at[...] = self.sizes.max()
        rows = self._rows()
        count = int(4 * self.fitted_at**0.5)
        stride = max(1, len(rows) // (128 * count))  # with fewer keys, the cells come out uneven
        sample = self._flat_keys[rows[::stride]]
        middle = sample.mean(0)
        means = faiss.Kmeans(self.keys.shape[2], count, niter=4, min_points_per_centroid=1)
        means.train(sample - middle)
        self.centres = means.centroids + middle
        self.cells[:] = -1
        self.rebuild()

    def _add(self, rows: Array) -> None:
        keys = self._flat_keys[rows]
        new = self.cells.flat[rows] < 0
        if new.any():
            self.cells.flat[rows[new]] = _nearest(keys[new], self.centres, 1)[1][:, 0]
        lists = rows // self.keys.shape[1] * len(self.centres) + self.cells.flat[rows]
        self._file.add_core(len(rows), *map(faiss.swig_ptr, (keys, rows, lists)))

    def _remove(self, rows: Array) -> None:
        self._file.remove_ids(faiss.IDSelectorArray(len(rows), faiss.swig_ptr(rows)))
        self.cells.flat[rows] = -1


def _nearest(queries: Array, keys: Array, k: int) -> tuple[Array, Array]:
    """Squared distances and rows of each query's k nearest keys.

    FAISS's fast search expands |q - key|^2, whose rounding grows with |q|^2 and can swamp the
    distances. So it only proposes rows, and queries that it leaves in doubt meet every key.
    """
    rough, proposed = faiss.knn(queries, keys, k + SPARE)
    distances, rows = _nearest_of(queries, keys, proposed, k)
    reach = np.linalg.norm(queries, axis=1) + np.sqrt(distances[:, -1], dtype=float)
    rounding = 8 * np.finfo(np.float32).eps * keys.shape[1] ** 0.5 * reach**2
    doubtful = (proposed[:, -1] >= 0) & (rough[:, -1] - rounding <= distances[:, -1])
    if doubtful.any():
        count = int(doubtful.sum())
        every = np.broadcast_to(np.arange(len(keys)), (count, len(keys)))
        distances[doubtful], rows[doubtful] = _nearest_of(queries[doubtful], keys, every, k)
    return distances, rows


def _nearest_of(queries: Array, keys: Array, allowed: Array, k: int) -> tuple[Array, Array]:
    """As `_nearest`, by exact differences, among each query's `allowed` rows up to the first -1."""
    distances = np.empty((len(queries), k), np.float32)
    rows = np.empty((len(queries), k), np.int64)
    if len(queries):
        faiss.knn_L2sqr_by_idx(
            faiss.swig_ptr(queries),
            faiss.swig_ptr(keys),
            faiss.swig_ptr(allowed[0]),
            keys.shape[1],
            len(queries),
            len(keys),
            allowed.shape[1],
            k,
            faiss.swig_ptr(distances),
            faiss.swig_ptr(rows),
            allowed.strides[0] // allowed.itemsize,  # FAISS's default for this is wrong
        )
    return distances, rows


@kernel
def _rows_in_use(sizes: Array, lanes: Array, capacity: int) -> Array:
    """Each query's candidates, as rows of the flattened keys."""
    longest = 1
    for b in lanes:
        longest = max(longest, sizes[b])
    rows = np.empty((len(lanes), longest), np.int64)
    for n, b in enumerate(lanes):
        for slot in range(longest):
            rows[n, slot] = b * capacity + slot if slot < sizes[b] else -1
    return rows


@kernel
def _slots(distances: Array, rows: Array, capacity: int) -> tuple[Array, Array]:
    for n, j in np.ndindex(rows.shape):
        if rows[n, j] < 0:
            distances[n, j] = np.inf
        else:
            rows[n, j] %= capacity
    return distances, rows
