"""Real classes for the class bandit: images in a zip or folders, or an array of embeddings."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, unknown

SIDE, MAX_IMAGES = 28, 500_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")


@lru_cache(1)
def load_classes(data: str, held_out: tuple[str, ...]) -> tuple[Array, Array]:
    """Training and held-out classes, each [classes, examples, SIDE, SIDE] or [..., width]."""
    path = Path(data)
    try:
        examples, groups = _embedded(path) if path.suffix == ".npy" else _pictures(path)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"task.data: cannot use {path}: {getattr(error, 'strerror', None) or error}"
        ) from error
    names = list(dict.fromkeys(groups))
    for name in held_out:
        if name not in names:
            raise unknown("group in task.held_out", name, names[:50])
    kept = np.isin(groups, held_out or names[-max(1, round(len(names) / 5)) :])
    return examples[~kept], examples[kept]


def _embedded(path: Path) -> tuple[Array, list[str]]:
    array = np.load(path, allow_pickle=False).astype(np.float32)
    if array.ndim != 3 or not array.size or not np.isfinite(array).all():
        raise ValueError(
            f"it must be finite, of shape [classes, examples, width]; got {list(array.shape)}"
        )
    return array, [str(n) for n in range(len(array))]


def _files(path: Path) -> Iterator[tuple[PurePosixPath, Any]]:
    if path.is_dir():
        yield from ((PurePosixPath(p.relative_to(path).as_posix()), p) for p in path.rglob("*"))
    else:
        archive = zipfile.ZipFile(path)
        yield from (
            (PurePosixPath(name), zipfile.Path(archive, name)) for name in archive.namelist()
        )


def _pictures(path: Path) -> tuple[Array, list[str]]:
    """A class is a folder of images. Its group is the first folder in which classes differ."""
    classes = defaultdict[tuple[str, ...], list[Any]](list)
    for name, file in sorted(_files(path), key=lambda pair: pair[0]):
        if name.suffix.lower() in SUFFIXES and not any(part[0] == "." for part in name.parts):
            classes[name.parts[:-1]].append(file)
    sizes = [len(files) for files in classes.values()]
    if len(sizes) < 2 or min(sizes) < 2 or sum(sizes) > MAX_IMAGES:
        raise ValueError(
            f"it needs a folder of 2 or more images per class, and at most {MAX_IMAGES:,} in all"
        )
    depth = next((n for n, parts in enumerate(zip(*classes)) if len(set(parts)) > 1), 0)
    images = np.array(
        [[_picture(file) for file in files[: min(sizes)]] for files in classes.values()]
    )
    return images, ["/".join(parts[depth : depth + 1]) for parts in classes]


def _picture(file: Any) -> Array:
    from PIL import Image

    try:
        with file.open("rb") as stream, Image.open(stream) as image:
            grey = np.asarray(
                image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR), np.float32
            )
    except OSError as error:
        raise ValueError(f"{file} is not a readable image") from error
    return (grey - np.median(grey)) / 128  # so that the background is 0, like the padding
