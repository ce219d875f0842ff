"""Nearest-neighbour search by FAISS: one call for all lanes, each confined to its own keys."""

import numpy as np
import torch  # noqa: F401  (loaded first, so that FAISS shares its OpenMP threads)

# isort: split
import faiss

from epl2rl.maths.jit import Array, kernel


class ExactIndex:
    """Keys [lanes, capacity, D], searched in place. A lane's first `sizes[lane]` are in use."""

    def __init__(self, lanes: int, capacity: int, width: int) -> None:
        self.keys = np.zeros((lanes, capacity, width), np.float32)
        self.sizes = np.zeros(lanes, np.int64)

    def search(self, queries: Array, lanes: Array, k: int) -> tuple[Array, Array]:
        """Squared distances and slots [N, k], nearest first; inf and -1 where there is none."""
        count, capacity, width = self.keys.shape
        if count == 1 and len(queries) > 16 and self.sizes[0] > 0:
            _, rows = faiss.knn(queries, self.keys[0, : self.sizes[0]], k)
            # That search expands the square, which loses the zero of an exact match.
            return _slots(np.square(self.keys[0, rows] - queries[:, None]).sum(-1), rows, capacity)
        allowed = _rows_in_use(self.sizes, lanes, capacity)
        distances, rows = np.empty((len(lanes), k), np.float32), np.empty((len(lanes), k), np.int64)
        pointer = faiss.swig_ptr
        faiss.knn_L2sqr_by_idx(
            *(pointer(queries), pointer(self.keys), pointer(allowed)),
            *(width, len(lanes), count * capacity, allowed.shape[1], k),
            *(pointer(distances), pointer(rows), allowed.shape[1]),  # the default stride is wrong
        )
        return _slots(distances, rows, capacity)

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

    Search is exact until some lane has `START` keys. The cells are fitted then, and again
    whenever the largest lane has doubled, so a write costs a constant on average.
    """

    START, PROBES = 4096, 10

    def __init__(self, lanes: int, capacity: int, width: int) -> None:
        super().__init__(lanes, capacity, width)
        self.centres = np.zeros((0, width), np.float32)
        self.fitted_at = np.zeros((), np.int64)
        self.cells = np.full((lanes, capacity), -1, np.int32)

    def search(self, queries: Array, lanes: Array, k: int) -> tuple[Array, Array]:
        if not len(self.centres):
            return super().search(queries, lanes, k)
        gaps, cells = faiss.knn(queries, self.centres, self.PROBES)
        lists = cells + lanes[:, None] * len(self.centres)
        found = self._file.search_preassigned(queries, k, lists, gaps)
        return _slots(*found, self.keys.shape[1])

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
            self._file.is_trained, self._file.nprobe = True, self.PROBES
            self._file.set_direct_map_type(faiss.DirectMap.Hashtable)
            self._add(self._rows())

    def _rows(self) -> Array:
        return np.flatnonzero(np.arange(self.keys.shape[1]) < self.sizes[:, None])

    def _fit(self) -> None:
        self.fitted_at[...] = self.sizes.max()
        rows, count = self._rows(), int(4 * self.fitted_at**0.5)
        sample = rows[
            :: max(1, len(rows) // (128 * count))
        ]  # with fewer, the cells come out uneven
        means = faiss.Kmeans(self.keys.shape[2], count, niter=4, min_points_per_centroid=1)
        means.train(self.keys.reshape(-1, self.keys.shape[2])[sample])
        self.centres = means.centroids
        self.cells[:] = -1
        self.rebuild()

    def _add(self, rows: Array) -> None:
        keys, new = self.keys.reshape(-1, self.keys.shape[2])[rows], self.cells.flat[rows] < 0
        if new.any():
            self.cells.flat[rows[new]] = faiss.knn(keys[new], self.centres, 1)[1][:, 0]
        lists = rows // self.keys.shape[1] * len(self.centres) + self.cells.flat[rows]
        self._file.add_core(len(rows), *map(faiss.swig_ptr, (keys, rows, lists)))

    def _remove(self, rows: Array) -> None:
        self._file.remove_ids(faiss.IDSelectorArray(len(rows), faiss.swig_ptr(rows)))
        self.cells.flat[rows] = -1


@kernel
def _rows_in_use(sizes: Array, lanes: Array, capacity: int) -> Array:
    """Each query's candidates, as rows of the flattened keys. FAISS stops at the first -1."""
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
