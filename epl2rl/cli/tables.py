"""Tables for the terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    import pandas as pd

    from epl2rl.studies.report import Report

MOST_EXPOSURES = 10


def print_rows(
    title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], align: Any = "left"
) -> None:
    columns = (
        Column(name, justify=align if n else "left", overflow="fold")
        for n, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_header=bool(header), show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160
    )
    console.print(title)
    console.print(table)
    console.print()


def print_frame(title: str, frame: "pd.DataFrame") -> None:
    print_rows(title, list(frame.columns), frame.itertuples(index=False))


def _number(x: float) -> str:
    """Rewards come in any units."""
    return f"{x:.2g}" if 0 < abs(x) < 0.005 else f"{x:.2f}"


def print_scores(columns: dict[str, dict[str, Any]]) -> None:
    """Regret by exposure, or return where the optimum is unknown, with a column per policy."""
    first = next(iter(columns.values()))
    name = "regret" if "regret" in first else "return"
    curves = zip(*(scores[f"{name}_by_exposure"][:MOST_EXPOSURES] for scores in columns.values()))
    rows = [[n, *(_number(x) for x in row)] for n, row in enumerate(curves)]
    for row, visits in zip(rows, first.get("visits_by_exposure", ())):
        row.append(f"{visits:,.0f}")
    means = {"all": name, "first return": "return_first", "repeat return": "return_repeat"}
    if name != "return":
        means["mean return"] = "return"
    means |= {"first success": "success_first", "repeat success": "success_repeat"}
    for title, key in means.items():
        if key in first:
            rows.append([title, *(_number(scores.get(key, 0)) for scores in columns.values())])
    over = "over independent learners" if "per_lane" in first else "in evaluation"
    if "evaluated_on" in first:
        over = f"on {first['evaluated_on']}"
    header = ["exposure", *columns, "visits"]
    print_rows(f"{name.capitalize()} per visit {over}", header, rows, "right")


def print_report(report: "Report") -> None:
    for title, frame in report.tables.items():
        print_frame(title, frame)
    print(f"Report: {report.page}")
