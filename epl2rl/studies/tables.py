"""Tables as people read them."""

from collections.abc import Sequence
from math import floor, isfinite, log10
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epl2rl.maths.statistics import estimate
from epl2rl.studies.gather import Comparison, references_of
from epl2rl.studies.names import Names
from epl2rl.studies.plan import is_cost


class Precision(NamedTuple):
    """Of a whole column: the digits that its usual half-width supports."""

    digits: int
    millions: bool

    @staticmethod
    def of(rows: Sequence[Any]) -> "Precision":
        """Each row has a mean, a low and a high."""
        size = float(np.median([abs(row.mean) for row in rows]))
        halves = [(row.high - row.low) / 2 for row in rows if row.high > row.low]
        half = float(np.median(halves)) if halves else 0.0
        millions = size >= 5e5
        unit = 1e6 if millions else 1
        size = max(size, half) / unit or 1.0
        supported = 1 - floor(log10(max(half / unit, size / 1000)))
        most = max(3, 2 - floor(log10(size)))
        return Precision(min(max(supported, 0), most, 12), millions)

    def number(self, x: float, sign: str = "") -> str:
        if round(x / 1e6 if self.millions else x, self.digits) == 0:
            sign = ""
        if self.millions:
            return f"{x / 1e6:{sign}z,.{self.digits}f}M"
        return f"{x:{sign}z,.{self.digits}f}"

    def interval(self, row: Any, sign: str = "") -> str:
        half = (row.high - row.low) / 2
        text = self.number(row.mean, sign)
        return f"{text} ± {self.number(half)}" if isfinite(half) else text


def _precisions(frame: pd.DataFrame) -> dict[Any, Precision]:
    return {name: Precision.of(list(rows.itertuples())) for name, rows in frame.groupby("metric")}


def _wide(rows: list[tuple[Any, str, str]], names: list[str]) -> pd.DataFrame:
    """One row per key and one column per name, both in the order given."""
    table: dict[Any, dict[str, str]] = {}
    for key, column, text in rows:
        table.setdefault(key, dict(zip(names, map(str, key))))[column] = text
    return pd.DataFrame(list(table.values())).fillna("")


def means_table(comparison: Comparison, summary: pd.DataFrame) -> pd.DataFrame:
    own, names = summary[summary.task == comparison.task], comparison.names
    counts = own.groupby("arm").n.max()
    precision = _precisions(own)
    cells: list[tuple[Any, Any, Any]] = [
        ((names.arm(str(r.arm)), counts[r.arm]), r.metric, r) for r in own.itertuples()
    ]
    for reference, _ in references_of(list(comparison.arms.values()), names):
        for metric in precision:
            if len(scores := reference.scores(metric)):
                key = f"({reference.name})", len(scores)
                cells.append((key, metric, estimate(scores)))
    rows = [(key, names.metric(m), precision[m].interval(row)) for key, m, row in cells]
    for name, figures in comparison.published.items():
        for metric, x in figures.items():
            rows.append(((f"(published: {name})", ""), names.metric(metric), f"{x:g}"))
    return _wide(rows, ["arm", "n"])


def ranked_table(comparison: Comparison, summary: pd.DataFrame, leading: list[str]) -> pd.DataFrame:
    """The points of any grid, best first by the first of the `leading` metrics that it has."""
    names = comparison.names
    in_grid = [arm for arm, (_, point) in names.places.items() if point]
    own = summary[(summary.task == comparison.task) & summary.arm.isin(in_grid)]
    if own.empty:
        return pd.DataFrame()
    precision = _precisions(own)
    order = [m for m in dict.fromkeys([*leading, *comparison.metrics]) if m in precision]
    first = order[0]
    best_first = own[own.metric == first].sort_values(
        "mean", ascending=is_cost(first), kind="stable"
    )
    rows = []
    for rank, arm in enumerate(best_first.arm, 1):
        named, point = names.places[arm]
        row = {"rank": str(rank)} | ({"arm": names.label(named)} if named else {})
        row |= {names.setting(key, point): str(value) for key, value in point.items()}
        for r in sorted(own[own.arm == arm].itertuples(), key=lambda r: order.index(r.metric)):
            row[names.metric(str(r.metric))] = precision[r.metric].interval(r)
        rows.append(row)
    return pd.DataFrame(rows).fillna("")


def tasks_table(comparisons: Sequence[Comparison], metric: str) -> pd.DataFrame:
    """A row for each task, and then their mean, for the arms and seeds that every task has."""
    scores: dict[str, dict[str, pd.Series]] = {}
    for c in comparisons:
        own = {c.names.arm(name): arm.scores(metric) for name, arm in c.arms.items()}
        published = {f"published: {k}": x[metric] for k, x in c.published.items() if metric in x}
        for column, values in (own | {k: pd.Series([x]) for k, x in published.items()}).items():
            scores.setdefault(column, {})[c.names.label(c.task)] = values
    cells = []
    for column, by_task in scores.items():
        if len(by_task) == len(comparisons):
            by_task["mean of all"] = pd.DataFrame(by_task).dropna().mean(axis=1)
        cells += [(task, column, estimate(x)) for task, x in by_task.items() if len(x)]
    return _by_task(cells)


def normalised_table(normalised: pd.DataFrame, names: dict[Any, Names]) -> pd.DataFrame:
    rows: list[Any] = list(normalised.itertuples())
    return _by_task([(names[r.task].label(r.task), names[r.task].arm(r.arm), r) for r in rows])


def _by_task(cells: list[tuple[str, str, Any]]) -> pd.DataFrame:
    if not cells:
        return pd.DataFrame()
    precision = Precision.of([row for _, _, row in cells])
    rows = [((task,), f" {arm}", precision.interval(row)) for task, arm, row in cells]
    return _wide(rows, ["task"])


def differences_table(comparison: Comparison, differences: pd.DataFrame) -> pd.DataFrame:
    own, names = differences[differences.task == comparison.task], comparison.names
    counts = own.groupby(["arm", "minus"]).n.max()
    precision = _precisions(own)
    rows = []
    for r in list[Any](own.itertuples()):
        text = precision[r.metric].interval(r, "+")
        if isfinite(r.p_holm):
            text += " (p<0.001)" if r.p_holm < 0.001 else f" (p={r.p_holm:.3f})"
        key = names.arm(r.arm), names.arm(r.minus), counts[r.arm, r.minus]
        rows.append((key, names.metric(r.metric), text))
    return _wide(rows, ["arm", "minus", "n"])
