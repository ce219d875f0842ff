"""The shipped configs and studies. A file's first line describes it."""

from pathlib import Path

from epl2rl.schema import InputError, unknown

PRESETS = Path(__file__).parent
STUDIES = PRESETS / "studies"
DEFAULT = "treasure"


def describe(shelf: Path) -> dict[str, str]:
    files = sorted(shelf.glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in files}


def locate(source: str | Path, shelf: Path, what: str, folder: Path = Path()) -> Path:
    """The file for a shipped name, or for a path relative to `folder`."""
    names, path = describe(shelf), folder / Path(source).expanduser()
    if source in names:
        return shelf / f"{source}.toml"
    if path.is_file():
        return path.resolve()
    if path.suffix or len(Path(source).parts) > 1:
        raise InputError(f"there is no file {str(path)!r}")
    raise unknown(what, str(source), names)
