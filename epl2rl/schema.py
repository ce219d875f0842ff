"""What every part's config class and error is made from."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)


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


class InputError(ValueError):
    """Bad input, found before any work. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run could not go on. Its last checkpoint is kept, and the exit status is 1."""


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """An error that suggests the nearest valid name, or else lists them all."""
    names = list(valid)
    close = get_close_matches(name, names, n=1, cutoff=0.7)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
    return InputError(f"unknown {what} {name!r}; {advice}")
