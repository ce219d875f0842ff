"""The ranges in a study's `[tune]` table, as Optuna's distributions."""

from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from epl2rl.config import Config
from epl2rl.idle import idle_fields, reason_for
from epl2rl.schema import InputError, Section, validate
from epl2rl.sources import Table, flat, resolve

Space = dict[str, BaseDistribution]


class Span(Section):
    low: float
    high: float
    log: bool = False


def ranges_in(table: Table, prefix: str = "") -> Table:
    """Each list or span, by its dotted field."""
    found: Table = {}
    for key, value in table.items():
        if isinstance(value, dict) and not value.keys() & {"low", "high", "min", "max"}:
            found |= ranges_in(value, f"{prefix}{key}.")
        else:
            found[prefix + key] = value
    return found


def space_for(config: Config, ranges: Table) -> Space:
    """Without the fields that the config lacks, or that do nothing wherever the others are."""
    fields = flat(config.model_dump())
    space, ends = {}, {}
    for field, given in ranges.items():
        if field.partition(".")[0] in ("seed", "task", "eval", "steps", "epochs"):
            raise InputError(f"{field} is not a setting to tune: it changes the test or the budget")
        if field in fields:
            space[field], ends[field] = _distribution(config, field, given)
    moved = [resolve(config, {field: x}) for field, own in ends.items() for x in own]

    def matters(field: str, beside: Config) -> bool:
        tried = (resolve(beside, {field: x}) for x in ends[field])
        return not any(reason_for(field, idle_fields(own)) for own in tried)

    return {k: x for k, x in space.items() if any(matters(k, own) for own in (config, *moved))}


def _distribution(config: Config, field: str, given: Any) -> tuple[BaseDistribution, list[Any]]:
    """And the values by which to check it."""
    if isinstance(given, list) and given and all(isinstance(x, str | int | float) for x in given):
        return CategoricalDistribution(given), given
    if not isinstance(given, dict):
        raise InputError(f"{field} needs a list of choices, or {{ low = ..., high = ... }}")
    span = validate(Span, given, (field,))
    if span.low >= span.high or (span.log and span.low <= 0):
        raise InputError(f"{field}: low must be below high, and with log above 0")
    if _is_whole(resolve(config, {field: given["low"]}), field):
        whole = int(span.low), int(span.high)
        return IntDistribution(*whole, log=span.log), [span.low, span.high]
    return FloatDistribution(span.low, span.high, log=span.log), [span.low, span.high]


def _is_whole(config: Config, field: str) -> bool:
    """By the type that the config gives the field."""
    value: Any = config.model_dump()
    for name in field.split("."):
        value = value[name]
    return isinstance(value, int)
