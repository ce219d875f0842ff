"""The config's reference, read off its classes."""

from typing import get_args, get_origin, Literal

from epl2rl.config import KINDS, Config, EvalConfig, WandbConfig
from epl2rl.memory import MemoryConfig
from epl2rl.schema import Section
from epl2rl.tasks.world import Thing


def _fields(prefix: str, section: type[Section]) -> list[tuple[str, str, str]]:
    rows = []
    for name, field in section.model_fields.items():
        if field.description and name != "kind":
            default = "required" if field.is_required() else field.get_default(call_default_factory=True)
            shown = "unset" if default is None else str(list(default) if isinstance(default, tuple) else default)
            options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            text = field.description + (f" ({', '.join(options)})" if options else "")
            rows.append((f"--{prefix}{name}", shown.lower() if isinstance(default, bool) else shown, text))
    return rows


def fields_by_section() -> dict[str, list[tuple[str, str, str]]]:
    """Flag, default and meaning of every field, under a title for each section and kind."""
    sections = {"The run": _fields("", Config)}
    for name, classes in KINDS.items():
        for section in dict.fromkeys(classes.values()):
            kinds = " or ".join(kind for kind, other in classes.items() if other is section)
            if rows := _fields(f"{name}.", section):
                sections[f"{name}.kind = {kinds}"] = rows
        if name == "task":
            sections["A grid's objects"] = _fields("task.objects.X.", Thing)
    for name, section in {"memory": MemoryConfig, "eval": EvalConfig, "wandb": WandbConfig}.items():
        sections[name] = _fields(f"{name}.", section)
    return sections
