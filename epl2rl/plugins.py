"""Users' own parts, named in a config as module:name."""

import dis
import hashlib
import importlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from epl2rl.schema import InputError

_given: dict[str, Any] = {}  # passed from Python, so usable even if they cannot be imported
_definitions: dict[str, str] = {}  # a digest of each, as it was when it was given


def name_of(factory: Any) -> str:
    """A name for this definition alone: one that is run again unchanged gets the same name, and
    an edited one, or another closure from the same line, gets another."""
    if not hasattr(factory, "__qualname__"):
        raise InputError("pass a class or function, not a partial; its arguments go in `options`")
    name = f"{factory.__module__}:{factory.__qualname__}"
    parts = _describe(factory, factory.__module__, [])
    definition = hashlib.sha256(repr(list(parts)).encode()).hexdigest()
    while _definitions.setdefault(name, definition) != definition and _given[name] != factory:
        name += "'"
    _given[name] = factory
    return name


def _describe(thing: Any, module: str, seen: list[Any]) -> Iterator[Any]:
    """What a definition is made of, following the names that it uses within its own module."""
    inner: list[Any] = []
    if isinstance(thing, type | FunctionType):
        yield thing.__qualname__
        if thing.__module__ != module:
            yield id(thing)
        elif not any(thing is other for other in seen):
            seen.append(thing)
            inner = _class_parts(thing) if isinstance(thing, type) else _function_parts(thing)
    elif isinstance(thing, CodeType):
        yield thing.co_code, thing.co_names
        inner = list(thing.co_consts)
    elif isinstance(thing, staticmethod | classmethod):
        inner = [thing.__func__]
    elif isinstance(thing, property):
        inner = [thing.fget, thing.fset]
    elif isinstance(thing, ModuleType):
        yield thing.__name__
    else:
        try:
            yield hashlib.sha256(pickle.dumps(thing)).digest()
        except Exception:  # any object can refuse in its own way; then it equals only itself
            yield id(thing)
    for part in inner:
        yield from _describe(part, module, seen)


def _class_parts(kind: type) -> list[Any]:
    bookkeeping = ("__dict__", "__weakref__", "__firstlineno__", "_abc_impl", "__dataclass_")
    own = {name: value for name, value in vars(kind).items() if not name.startswith(bookkeeping)}
    return [*kind.__bases__, *own, *own.values()]


def _function_parts(function: FunctionType) -> list[Any]:
    codes = [function.__code__]
    for code in codes:  # grows as it goes
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    named = [
        function.__globals__.get(instruction.argval)
        for code in codes
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    ]
    enclosed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            enclosed.append(cell.cell_contents)
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *enclosed, *named]


def given(names: Iterable[str]) -> dict[str, Any]:
    """Those of these parts that were passed from Python, for another process."""
    return {name: _given[name] for name in names if name in _given}


def give(parts: dict[str, Any]) -> None:
    _given.update(parts)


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
