"""Tables as people read them, and as CSV and LaTeX in which users' names stay text."""

from collections.abc import Sequence
from math import floor, isfinite, log10
from typing import Any

import pandas as pd

from epl2rl.maths.statistics import estimate
from epl2rl.studies.gather import Comparison, references_of

LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
)


def interval(row: Any, sign: str = "") -> str:
    """Mean ± half-width, to the digits that the half-width supports."""
    half = (row.high - row.low) / 2
    size = max(abs(row.mean), half if isfinite(half) else 0)
    scale, suffix = (1e6, "M") if size >= 5e5 else (1, "")
    spread = max(half if isfinite(half) else 0, size / 1000, 1e-9) / scale
    digits = min(3, max(0, 1 - floor(log10(spread))))
    text = f"{row.mean / scale:{sign}z,.{digits}f}{suffix}"
    return f"{text} ± {half / scale:,.{digits}f}{suffix}" if isfinite(half) else text


def _wide(rows: list[tuple[Any, str, str]], names: list[str]) -> pd.DataFrame:
    """One row per key and one column per name, both in the order given."""
    table: dict[Any, dict[str, str]] = {}
    for key, column, text in rows:
        table.setdefault(key, dict(zip(names, map(str, key))))[column] = text
    return pd.DataFrame(list(table.values())).fillna("")


def means_table(comparison: Comparison, summary: pd.DataFrame) -> pd.DataFrame:
    own = summary[summary.task == comparison.task]
    counts = own.groupby("arm").n.max()
    rows = [((r.arm, counts[r.arm]), r.metric, interval(r)) for r in own.itertuples()]
    for reference, _ in references_of(list(comparison.arms.values())):
        for metric in comparison.metrics:
            if len(scores := reference.scores(metric)):
                key = f"({reference.name})", len(scores)
                rows.append((key, metric, interval(estimate(scores))))
    for name, figures in comparison.published.items():
        rows += [((f"(published: {name})", ""), metric, f"{x:g}") for metric, x in figures.items()]
    return _wide(rows, ["arm", "n"])


def tasks_table(comparisons: Sequence[Comparison], metric: str) -> pd.DataFrame:
    """A row for each task, and then their mean, for the arms and seeds that every task has."""
    scores: dict[str, dict[str, pd.Series]] = {}
    for c in comparisons:
        own = {name: arm.scores(metric) for name, arm in c.arms.items()}
        published = {f"published: {k}": x[metric] for k, x in c.published.items() if metric in x}
        for column, values in (own | {k: pd.Series([x]) for k, x in published.items()}).items():
            scores.setdefault(column, {})[c.task] = values
    rows = []
    for column, by_task in scores.items():
        if len(by_task) == len(comparisons):
            by_task["mean of all"] = pd.DataFrame(by_task).dropna().mean(axis=1)
        rows += [
            ((task,), f" {column}", interval(estimate(x))) for task, x in by_task.items() if len(x)
        ]
    return _wide(rows, ["task"])


def differences_table(task: str, differences: pd.DataFrame) -> pd.DataFrame:
    own, rows = differences[differences.task == task], []
    counts = own.groupby(["arm", "minus"]).n.max()
    for r in own.itertuples():
        p = " (p<0.001)" if r.p_holm < 0.001 else f" (p={r.p_holm:.3f})" * isfinite(r.p_holm)
        rows.append(((r.arm, r.minus, counts[r.arm, r.minus]), r.metric, interval(r, "+") + p))
    return _wide(rows, ["arm", "minus", "n"])


def normalised_table(normalised: pd.DataFrame) -> pd.DataFrame:
    return _wide([((r.task,), f" {r.arm}", interval(r)) for r in normalised.itertuples()], ["task"])


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith((*"=+-@\t\r",)) else cell

    return frame.map(inert).to_csv(index=False)


def to_latex(title: str, frame: pd.DataFrame) -> str:
    """Needs the booktabs package."""

    def line(cells: Any) -> str:
        return " & ".join(str(cell).translate(LATEX) for cell in cells) + r" \\"

    lines = [r"\begin{table}", r"\centering", rf"\caption{{{title.translate(LATEX)}}}"]
    lines += [rf"\begin{{tabular}}{{{'l' * len(frame.columns)}}}", r"\toprule", line(frame.columns)]
    lines += [r"\midrule", *map(line, frame.itertuples(index=False)), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])
