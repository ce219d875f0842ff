"""The checkpoint's format: an .npz of numbered arrays, and a JSON tree that points to them."""

import json
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from epl2rl.migrations import FORMAT
from epl2rl.schema import InputError, RunError


def write_checkpoint(file: IO[bytes], tree: dict[str, Any]) -> None:
    """Nothing is pickled."""
    arrays: dict[str, Any] = {}

    def point(array: np.ndarray) -> dict[str, str]:
        arrays[name := str(len(arrays))] = array
        return {"$array": name}

    text = json.dumps({"format": FORMAT, **tree}, default=point)
    np.savez(file, tree=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            tree = json.loads(
                arrays["tree"].tobytes(),
                object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node,
            )
    except Exception as error:  # a damaged archive can fail in zipfile, in NumPy or in JSON
        cause = (
            "is not a whole checkpoint"
            if isinstance(error, zipfile.BadZipFile)
            else "is unreadable"
        )
        raise RunError(f"{path} {cause}: {error}") from error
    if tree["format"] > FORMAT:
        raise InputError(f"{path} has format {tree['format']}; upgrade epl2rl to open it")
    return tree
