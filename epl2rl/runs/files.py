"""Files that are either whole or absent, in a folder that one process holds."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, SoftFileLease, Timeout

from epl2rl.schema import InputError, RunError

LEASE_SECONDS = 20.0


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


def is_whole_json(path: Path) -> bool:
    """False too for a file that a copy or a full disk cut short, which is then made again."""
    try:
        return isinstance(read_json(path), dict)
    except InputError:
        return False


def check_ours(folder: Path, marker: str) -> None:
    """The folder must be new, empty, or contain `marker`."""
    if not (folder / marker).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files, and no {marker}; choose another --out")


@contextmanager
def claimed(folder: Path, marker: str) -> Iterator[None]:
    """Hold a folder of ours against other processes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_ours(folder, marker)
        lock = _lock(folder)
    except Timeout:
        raise InputError(f"another process is using {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        yield


def _lock(folder: Path) -> AbstractContextManager[Any]:
    """A filesystem without flock gets a lease, which lapses if its holder dies, on any node."""
    try:
        return FileLock(folder / ".lock", fallback_to_soft=False).acquire(timeout=0)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    lease = SoftFileLease(folder / ".lease", lease_duration=LEASE_SECONDS)
    return lease.acquire(timeout=1.5 * LEASE_SECONDS)
