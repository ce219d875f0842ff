"""What every part's config class and error is made from."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

S = TypeVar("S", bound="Section")
IN_TOML = {  # pydantic's errors that name Python's types
    "tuple_type": "should be a list, as in [1, 2]",
    "list_type": "should be a list, as in [1, 2]",
    "dict_type": "should be a table, as in { name = value }",
}


class Section(BaseModel):
    """One table of a config file. A field's docstring is its line of help."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        for name, value in given.items() if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise unknown("field", name, cls.model_fields)
            if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                raise InputError(f"{name} takes a value, not true or false")
        return given

    @field_validator("*", mode="wrap")
    @classmethod
    def _numbers_as_typed(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        """Let a flag give a whole number as 1e6, as a file can."""
        try:
            return read(value)
        except ValidationError as error:
            if error.errors()[0]["type"] == "int_parsing" and re.fullmatch(
                r"[\d.]+e\+?\d+", str(value), re.I
            ):
                return read(float(value))
            raise


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """One table laid over another, and each table within it likewise."""
    result = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(key), dict)
        result[key] = merged(under[key], value) if both else value
    return result


def validate(section: type[S], table: dict[str, Any], prefix: tuple[str, ...] = ()) -> S:
    """The section, or an error of one line that names the field."""
    try:
        return section.model_validate(table)
    except ValidationError as error:
        errors = error.errors()
        first = next((e for e in errors if e["type"] != "missing"), errors[0])
        where = ".".join(map(str, (*prefix, *first["loc"])))
        text = IN_TOML.get(first["type"]) or first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "missing"):
            text += f"; got {first['input']!r:.60}"
        raise InputError(f"{where}: {text}" if where else text) from None


class InputError(ValueError):
    """Bad input, found before any work. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run could not go on. Its last checkpoint is kept, and the exit status is 1."""


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """An error that suggests the nearest valid name, or else lists them all."""
    names = list(valid)
    close = [own for own in names if "_" in own and _initials(own) == name]
    close += get_close_matches(name, names, n=1, cutoff=0.7)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
    return InputError(f"unknown {what} {name!r}; {advice}")


def _initials(name: str) -> str:
    """agent.learning_rate gives agent.lr."""
    section, dot, field = name.rpartition(".")
    return section + dot + "".join(word[:1] for word in field.split("_"))
