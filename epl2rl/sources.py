"""Where a config comes from: defaults, then a preset or file, then overrides."""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import tomli_w

from epl2rl import plugins
from epl2rl.config import Config
from epl2rl.idle import idle_fields, reason_for, refusal
from epl2rl.kinds import KINDS
from epl2rl.memory.config import usual_memory
from epl2rl.migrations import FORMAT, upgrade_config, written_by_a_run
from epl2rl.presets import PRESETS, locate
from epl2rl.schema import InputError, merged, validate

Table: TypeAlias = dict[str, Any]
MAX_BYTES = 1_000_000
IMPORTING = (
    "task.kind",
    "task.env",
    "task.optimum",
    "eval.task.env",
    "eval.task.optimum",
    "agent.core",
    "agent.losses",
    "memory.eviction",
    "memory.write",
    "reward.kind",
)
RUN_FILES = (".lock", "metrics.jsonl", "checkpoint.npz", "result.json")
PATHS = (("task", "data"), ("reward", "load"), (None, "init"))
# These may differ when a run is continued, since they do not define it.
INCIDENTAL = ("threads", "device", "checkpoint_seconds", "task.workers", "wandb.")


def read_toml(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is over the limit of {MAX_BYTES:,} bytes")
        text = path.read_text("utf-8-sig")
        if not text.strip():
            raise InputError("is empty")
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        quoted = text.split("\n")[int(line[1]) - 1] if line else text.strip().split("\n")[-1]
        raise InputError(f"{path}: {error}: {quoted[:200]!r}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def nested(overrides: Mapping[str, Any], folder: Path = Path()) -> Table:
    """Expand dotted keys, name any factories, and anchor relative paths at `folder`."""

    def expand(given: Mapping[str, Any], table: Table) -> Table:
        for key, value in given.items():
            first, _, rest = key.partition(".")
            if rest or isinstance(value, Mapping):
                if not isinstance(table.setdefault(first, {}), dict):
                    raise InputError(f"{first} is given both a value and fields")
                expand({rest: value} if rest else value, table[first])
            elif first == "losses" and (isinstance(value, list | tuple | str) or callable(value)):
                listed = value if isinstance(value, list | tuple) else [value]
                table[first] = [plugins.name_of(x) if callable(x) else x for x in listed]
            else:
                table[first] = plugins.name_of(value) if callable(value) else value
        return table

    table = expand(overrides, {})
    for section, name in PATHS:
        holder = table if section is None else table.get(section)
        value = holder.get(name) if isinstance(holder, dict) else None
        if holder and isinstance(value, str | os.PathLike) and not str(value).startswith("@"):
            holder[name] = str((folder / Path(value).expanduser()).resolve())
    return table


def layer(under: Table, over: Table, whole: bool = True) -> Table:
    """Apply overrides. A section whose kind changes starts anew, as its fields are others.

    Unless `under` is a `whole` config, a section of it with no kind suits any.
    """
    under = dict(under)
    for name, classes in KINDS.items():
        old, new = under.get(name), over.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            kind = old.get("kind", next(iter(classes)) if whole else new.get("kind"))
            if new.get("kind", kind) != kind:
                del under[name]
    if "steps" in over or "epochs" in over:
        under = {key: value for key, value in under.items() if key not in ("steps", "epochs")}
    if whole and isinstance(memory := under.get("memory"), dict):
        before, after = _usual(under), _usual(merged(under, over))
        if ("read" in before or "read" in after) and before != after:  # another kind of memory
            under["memory"] = {k: x for k, x in memory.items() if k not in before | after}
    return merged(under, over)


def _usual(table: Table) -> Table:
    task, memory = (table.get(name) for name in ("task", "memory"))
    return usual_memory(*(part if isinstance(part, dict) else {} for part in (task, memory)))


def load(
    source: str | Path, trusted: bool, folder: Path = Path(), within: tuple[Path, ...] = ()
) -> Table:
    """A preset or file, laid over the one that its `base` names.

    If either is a run folder's config, it may name modules only if it is `trusted`.
    """
    path = locate(source, PRESETS, "preset", folder)
    if path in within:
        raise InputError(f"{path} is its own base")
    table = nested(upgrade_config(read_toml(path)), path.parent)
    if path.name == "config.toml" and any(path.with_name(name).exists() for name in RUN_FILES):
        plugins.check_trust(imports_in(table), trusted)
    base = table.pop("base", None)
    return (
        table
        if base is None
        else layer(load(str(base), trusted, path.parent, (*within, path)), table)
    )


def resolve(
    source: str | Path | Config, overrides: Mapping[str, Any] | None = None, trusted: bool = False
) -> Config:
    if isinstance(source, Config):
        table = source.model_dump(exclude_none=True)
    else:
        table = load(source, trusted)
    return validate(Config, layer(table, nested(overrides or {})))


def check_effect(config: Config, source: str | Path | Config, overrides: Mapping[str, Any]) -> None:
    """Refuse an override that does nothing, or a field of the user's own file that does nothing
    either with the overrides or without them."""
    idle = idle_fields(config)
    for field in flat(nested(overrides)):
        if reason := reason_for(field, idle):
            raise refusal(field, reason)
    if not isinstance(source, Config):
        _check_file(locate(source, PRESETS, "preset"), idle)


def _check_file(path: Path, idle: Mapping[str, str]) -> None:
    """And its bases, as far as a preset or a run's config, which hold every field."""
    table = read_toml(path)
    if path.parent == PRESETS or written_by_a_run(table):
        return
    alone = idle
    with suppress(InputError):  # it may need the overrides to be whole
        alone = idle_fields(resolve(path, trusted=True))
    for field in flat(nested(table)):
        if (reason := reason_for(field, idle)) and reason_for(field, alone):
            raise refusal(field, reason)
    if "base" in table:
        base = locate(str(table["base"]), PRESETS, "preset", path.parent)
        if PRESETS not in base.parents:
            _check_file(base, idle)


def to_toml(config: Config, folder: Path | None = None) -> str:
    """A reward from the same study as `folder` is named relative to it, so both can move."""
    table: Table = {"format": FORMAT} | config.model_dump(exclude_none=True)
    if folder and (source := table["reward"].get("load")) and Path(source).name == folder.name:
        table["reward"]["load"] = os.path.relpath(source, folder.resolve())
    try:
        return tomli_w.dumps(table, multiline_strings=True)
    except TypeError as error:
        raise InputError(f"options and variants must be values that TOML has: {error}") from error


def imports_in(table: Table) -> list[str]:
    """The module:name references that building a config would import."""
    fields = flat(table)
    values = [fields.get(name) for name in IMPORTING]
    names = [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]
    return [str(name) for name in names if ":" in str(name)]


def flat(table: Table, prefix: str = "") -> Table:
    """The opposite of `nested`."""
    result: Table = {}
    for key, value in table.items():
        result |= (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return result


def differences(stored: Config, wanted: Config) -> dict[str, str]:
    """A phrase for each field that differs."""
    old, new = (flat(config.model_dump(mode="json")) for config in (stored, wanted))
    return {
        key: f"{key} is {old.get(key)!r:.40} there and {new.get(key)!r:.40} here"
        for key in old | new
        if old.get(key) != new.get(key) and not key.startswith(INCIDENTAL)
    }
