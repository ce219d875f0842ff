"""Put finished studies' tables and figures into the docs.

    epl2rl study ritter && python benchmarks/publish.py runs/ritter

A table replaces what follows its marker, up to `<!-- end -->`. The marker is `<!-- NAME -->` for
all of a study's means, `<!-- NAME | COLUMN -->` for one metric with a column for each task or arm,
and `<!-- NAME | COLUMN | ARM, ARM -->` for some arms alone; COLUMN may also be `all`, `by task`
or `normalised`. An image that the docs show as figures/NAME.PATH.png is copied from the study's
folder, with dots for slashes.
"""

import re
import sys
from pathlib import Path

import pandas as pd
from PIL import Image

import epl2rl

DOCS = Path(__file__).parent.parent / "docs"
MEANS = "mean ± 95% interval"


def table(tables: dict, column: str = "all", arms: str = "") -> pd.DataFrame:
    if column == "normalised":
        return next(frame for title, frame in tables.items() if title.startswith("Repeat visits"))
    if column == "by task":
        return next(frame for title, frame in tables.items() if title.endswith("by task"))
    parts = [
        frame.assign(task=title.partition(MEANS)[0].removesuffix(": "))
        for title, frame in tables.items()
        if MEANS in title
    ]
    means = pd.concat(parts).fillna("")
    if arms:
        if unknown := set(arms.split(", ")) - set(means.arm):
            sys.exit(f"the report has no arm {unknown.pop()}")
        means = means[means.arm.isin(arms.split(", "))]
    if column == "all":
        means = means.set_index("task").reset_index().drop(columns="n")
        return means.loc[:, means.ne("").any()]
    means = means[means[column] != ""].replace({"task": {"": column}})
    wide = means.pivot(index="arm", columns="task", values=column)
    wide = wide.loc[means.arm.unique(), means.task.unique()].fillna("")
    return (wide if len(wide) >= wide.shape[1] else wide.T).reset_index()


def markdown(frame: pd.DataFrame) -> str:
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.values]
    return "".join("| " + " | ".join(str(cell).strip() for cell in row) + " |\n" for row in rows)


def publish(folder: Path) -> None:
    tables, name = epl2rl.report(folder).tables, re.escape(folder.name)
    marked = re.compile(rf"(<!-- {name}((?: \| .*?)?) -->\n).*?(?=<!-- end -->)", re.S)

    def replacement(found: re.Match) -> str:
        return found[1] + markdown(table(tables, *found[2].split(" | ")[1:]))

    pages = [page for page in DOCS.glob("*.md") if marked.search(page.read_text("utf-8"))]
    if not pages:
        sys.exit(f"no page of the docs has a marker for {folder.name}")
    for page in pages:
        text = marked.sub(replacement, page.read_text("utf-8"))
        page.write_text(text, "utf-8")
        for shown in re.findall(rf"figures/({name}\.\S+)\.png", text):
            source = folder.joinpath(*shown.split(".")[1:]).with_suffix(".png")
            small = Image.open(source).convert("RGB").quantize(255)
            small.save(DOCS / "figures" / f"{shown}.png", optimize=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        publish(Path(argument))
