"""Files that are either whole or absent, and the checkpoint's format."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock, Timeout

from epl2rl.schema import InputError, RunError

FORMAT = 1


@contextmanager
def replacing(path: Path, keep_as: Path | None = None) -> Iterator[IO[bytes]]:
    """Write beside `path`, then take its place. The old file may be kept under another name."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            path.replace(keep_as)
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}; earlier files are kept") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def to_json(data: Any, indent: int | None = None) -> str:
    return json.dumps(data, indent=indent, default=lambda array: array.tolist())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


@contextmanager
def claimed(folder: Path, marker: str) -> Iterator[None]:
    """Hold a folder against other processes. It must be new, empty, or contain `marker`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / marker).exists() and any(p.name[0] != "." for p in folder.iterdir()):
            raise InputError(f"{folder} holds other files, and no {marker}; choose another --out")
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is using {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        yield


def write_checkpoint(file: IO[bytes], tree: dict[str, Any]) -> None:
    """An .npz of numbered arrays, and a JSON tree that points to them. Nothing is pickled."""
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
