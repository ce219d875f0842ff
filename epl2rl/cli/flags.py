"""Config fields as flags, in the forms that people and wandb's sweep agent write them."""

import tomllib
from ast import literal_eval
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

from epl2rl.schema import InputError


def parse_value(text: str) -> Any:
    """Lists, tables, booleans and None. The rest stays text, for the field's own type to read."""
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    if text.startswith(("[", "{")):
        with suppress(ValueError):
            return tomllib.loads(f"value = {text}")["value"]
        with suppress(ValueError, SyntaxError):
            return literal_eval(text)
    return text


def parse_flags(words: Sequence[str], own: Container[str]) -> tuple[list[str], dict[str, Any]]:
    """Take out each `--field=value` or `--field value` that is not one of the command's `own`."""
    rest, overrides, left = [], {}, list(words)
    while left:
        word = left.pop(0)
        flag, equals, text = word.partition("=")
        if not flag.startswith("--") or flag in own:
            rest.append(word)
            continue
        if not equals:
            if not left or left[0].startswith("--"):
                raise InputError(f"{flag} needs a value, or is no option of this command")
            text = left.pop(0)
        name, value = flag[2:].replace("-", "_"), parse_value(text)
        if ".options." in name:  # these have no declared type
            with suppress(ValueError, SyntaxError):
                value = literal_eval(text)
        overrides[name] = value
    return rest, overrides
