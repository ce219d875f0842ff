"""Real classes for the class bandit: images in a zip or folders, or an array of embeddings."""

import logging
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, unknown

log = logging.getLogger("epl2rl")
SIDE, MAX_IMAGES = 28, 500_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")
Classes: TypeAlias = dict[PurePosixPath, list[Any]]  # each class's folder, and its image files


class Picture(NamedTuple):
    pixels: Array  # [SIDE, SIDE]
    brightest: float | None  # of an image deeper than bytes; the data's brightest is white


def load_classes(data: str, held_out: tuple[str, ...]) -> tuple[Array, Array]:
    """Training and held-out classes, each [classes, examples, SIDE, SIDE] or [..., width]."""
    path = Path(data)
    try:
        examples, groups = _read(path, _version(path))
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


def is_embedded(data: str | Path) -> bool:
    return Path(data).suffix.lower() == ".npy"


def _version(path: Path) -> int:
    """Changes whenever any of the data does."""
    stats = {file: file.stat() for file in (_walk(path) if path.is_dir() else [path])}
    return hash(tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats.items()))


@lru_cache(1)
def _read(path: Path, version: int) -> tuple[Array, list[str]]:
    return _embedded(path) if is_embedded(path) else _pictures(path)


def _embedded(path: Path) -> tuple[Array, list[str]]:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"it is not one array of numbers, as np.save writes ({error})") from error
    if array.dtype.kind not in "fiub":
        raise ValueError(f"it must hold real numbers; got {array.dtype}")
    if array.ndim != 3 or not array.size:
        raise ValueError(f"it must have shape [classes, examples, width]; got {list(array.shape)}")
    with np.errstate(over="ignore"):
        vectors = np.array(array, np.float32, order="C")
    for which, example in np.argwhere(~np.isfinite(vectors).all(2))[:1]:
        raise ValueError(f"example {example} of class {which} is not finite in single precision")
    if (vectors == vectors[0]).all():
        raise ValueError("all its classes are the same")
    return vectors, [str(n) for n in range(len(vectors))]


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The images in a folder and below it, through links too."""
    real = folder.resolve()
    if real in above:
        raise ValueError(f"{folder} is a link to a folder that contains it")
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if not path.exists():
            raise ValueError(f"{path} is a broken link")
        if path.is_dir():
            yield from _walk(path, (*above, real))
        elif path.suffix.lower() in SUFFIXES:
            yield path


def _images(path: Path) -> Iterator[tuple[PurePosixPath, Any]]:
    if path.is_dir():
        yield from ((PurePosixPath(p.relative_to(path).as_posix()), p) for p in _walk(path))
        return
    archive = zipfile.ZipFile(path)
    for name in map(PurePosixPath, archive.namelist()):
        if name.suffix.lower() in SUFFIXES and not any(part[0] == "." for part in name.parts):
            yield name, zipfile.Path(archive, str(name))


def _classes(path: Path) -> Classes:
    """A class is a folder of images. Images that lie beside such folders belong to none."""
    classes: Classes = defaultdict(list)
    for name, file in sorted(_images(path), key=lambda pair: pair[0]):
        classes[name.parent].append(file)
    below = defaultdict[PurePosixPath, list[PurePosixPath]](list)
    for folder in classes:
        for parent in folder.parents:
            below[parent].append(folder)
    for folder in sorted(classes.keys() & below.keys()):
        if len(below[folder]) == 1:
            raise ValueError(f"both {folder} and {below[folder][0]} hold images; keep one of them")
        log.info("task.data: %s is in no class's folder, and is left out.", classes.pop(folder)[0])
    if len(classes) < 2:
        raise ValueError(f"it needs a folder of images for each class, and has {len(classes)}")
    if sum(map(len, classes.values())) > MAX_IMAGES:
        raise ValueError(f"it has more than the limit of {MAX_IMAGES:,} images")
    return classes


def _pictures(path: Path) -> tuple[Array, list[str]]:
    """A class's group is the first folder in which classes differ."""
    classes = _classes(path)
    smallest = min(classes, key=lambda folder: len(classes[folder]))
    count = len(classes[smallest])
    if count < 2:
        raise ValueError(f"{smallest} has one image, and a class needs 2 or more")
    if 3 * count < (usual := np.median([len(files) for files in classes.values()])):
        raise ValueError(
            f"{smallest} has {count} images where most classes have {usual:.0f}, and every class "
            "would be cut to so few; remove that folder, or add to it"
        )
    if any(len(files) > count for files in classes.values()):
        log.info("task.data: every class is cut to the %d images that %s has.", count, smallest)
    pictures = [_picture(file) for files in classes.values() for file in files[:count]]
    white = max(picture.brightest or 0 for picture in pictures) or 1
    scaled = [own.pixels * (1 if own.brightest is None else 255 / white) for own in pictures]
    # The background becomes 0, like the padding.
    images = np.array([(pixels - np.median(pixels)) / 128 for pixels in scaled])
    images = images.reshape(len(classes), count, SIDE, SIDE)
    for folder, own in zip(classes, images):
        if not own.any():
            raise ValueError(f"the images in {folder} are blank")
    names = [folder.parts for folder in classes]
    depth = next(n for n, parts in enumerate(zip(*names)) if len(set(parts)) > 1)
    return images, [parts[depth] for parts in names]


def _picture(file: Any) -> Picture:
    from PIL import Image, ImageOps

    try:
        with file.open("rb") as stream, Image.open(stream) as image:
            grey = _grey(ImageOps.exif_transpose(image))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file} is not a readable image") from error
    if not np.isfinite(grey).all():
        raise ValueError(f"{file} has values that are not finite")
    small = Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    brightest = None if grey.dtype == np.uint8 else float(np.abs(grey).max())
    return Picture(np.asarray(small, np.float32), brightest)


def _grey(image: Any) -> Array:
    """Bytes, as a viewer would show the image; or floats, if it has more depth."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to 255
        return np.asarray(image, np.float32)
    if not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    ink, opacity = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA"), float), 2, 0)
    paper = 0 if (ink * opacity).sum() > 192 * opacity.sum() else 255  # pale ink needs dark paper
    return np.rint(paper + (ink - paper) * opacity / 255).astype(np.uint8)
