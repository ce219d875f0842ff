"""Users' own parts, named in a config as module:name."""

import importlib
import sys
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from epl2rl.schema import InputError

_given: dict[str, Any] = {}  # passed from Python, so usable even if they cannot be imported


def name_of(factory: Any) -> str:
    """A name for this object alone: another closure or lambda from the same line gets another."""
    if not hasattr(factory, "__qualname__"):
        raise InputError("pass a class or function, not a partial; its arguments go in `options`")
    name = f"{factory.__module__}:{factory.__qualname__}"
    while _given.setdefault(name, factory) != factory:
        name += "'"
    return name


def check_trust(names: Iterable[str], trusted: bool) -> None:
    for name in names:
        if not trusted and name not in _given:
            raise InputError(f"this config imports {name!r}; pass --trust-code to allow that")


def find(name: str, or_else: Any = None) -> Any:
    """Import from the environment or the working directory. `or_else` replaces a missing name."""
    if name in _given:
        return _given[name]
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found: Any = importlib.import_module(module)
    except Exception as error:
        raise InputError(f"cannot import {module!r} for {name!r}: {error!r}") from error
    found = reduce(lambda owner, part: getattr(owner, part, None), attribute.split("."), found)
    if found is None and or_else is None:
        raise InputError(f"module {module!r} has no {attribute!r}")
    return or_else if found is None else found
