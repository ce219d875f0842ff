"""Cues as users give them: vectors, or names."""

import hashlib
from typing import Any

import numpy as np
from numpy.random import default_rng

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError


class Names:
    """Gives each name a barcode of its own, like those of training."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.codes: dict[str, Array] = {}
        self._taken: set[bytes] = set()

    def vectors(self, cue: Any, parts: int) -> Array:
        """[parts, width], from a name or a vector, or from one of either for each part."""
        if isinstance(cue, tuple | list) and len(cue) == parts > 1:
            return np.concatenate([self.vectors(part, 1) for part in cue])
        cue = _plain(cue)
        is_vector = hasattr(cue, "shape") or isinstance(cue, list)
        if isinstance(cue, tuple) and len(cue) == parts * self.width:
            is_vector = all(isinstance(x, int | float | np.number) for x in cue)
        if not is_vector:
            if parts > 1:
                raise InputError(f"this task has {parts} cues, so give a list of as many")
            return self._code(repr(cue))[None]
        vector = np.asarray(cue)
        numbers = vector.dtype.kind in "fiub" and np.isfinite(vector).all()
        if not numbers or vector.size != parts * self.width:
            raise InputError(
                f"a cue is a name, or {parts * self.width} finite numbers; got {cue!r:.60}"
            )
        return vector.astype(np.float32).reshape(parts, self.width)

    def load(self, codes: dict[str, Array]) -> None:
        self.codes = codes
        self._taken = {code.tobytes() for code in codes.values()}

    def _code(self, name: str) -> Array:
        if name not in self.codes:
            rng = default_rng(list(hashlib.sha256(name.encode()).digest()))
            tries = rng.choice(np.array([-1, 1], np.float32), (32, self.width))
            code = next((code for code in tries if code.tobytes() not in self._taken), None)
            if (
                code is None
            ):  # the barcodes are running out; any vector of about their length will do
                code = rng.standard_normal(self.width, np.float32)
            self.codes[name] = code.copy()
            self._taken.add(code.tobytes())
        return self.codes[name]


def _plain(name: Any) -> Any:
    """With Python's numbers and text in place of NumPy's, which print differently."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    return name.item() if isinstance(name, np.generic | np.ndarray) and not name.ndim else name
