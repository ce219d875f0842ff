"""Put finished studies' tables and figures into docs/results.md.

    epl2rl study ritter && python benchmarks/publish.py runs/ritter

The tables replace what follows the marker `<!-- NAME -->`, up to `<!-- end -->`. An image that the
docs show as figures/NAME.PATH.png is copied from the report or a run, with dots for slashes.
"""

import re
import sys
from pathlib import Path

from PIL import Image

import epl2rl

DOCS = Path(__file__).parent.parent / "docs"


def markdown(tables: dict) -> str:
    parts = []
    overview = {title: frame for title, frame in tables.items() if title.endswith("by task")}
    for title, frame in (overview or tables).items():
        rows = [frame.columns, ["---"] * frame.shape[1], *frame.values]
        lines = ("| " + " | ".join(str(cell).strip() for cell in row) + " |" for row in rows)
        table = "\n".join(lines)
        folded = f"<details><summary>{title}</summary>\n\n{table}\n\n</details>"
        parts.append(folded if "differences" in title else f"{title}:\n\n{table}")
    return "\n\n".join(parts)


for folder in map(Path, sys.argv[1:]):
    text, name = (DOCS / "results.md").read_text("utf-8"), folder.name
    before, marker, rest = text.partition(f"<!-- {name} -->\n")
    if not marker:
        sys.exit(f"docs/results.md has no marker for {name}")
    after = rest[rest.index("<!-- end -->") :]
    text = f"{before}{marker}{markdown(epl2rl.report(folder).tables)}\n{after}"
    (DOCS / "results.md").write_text(text, "utf-8")
    for shown in re.findall(rf"figures/({name}\.\S+)\.png", text):
        source = folder.joinpath(*shown.split(".")[1:]).with_suffix(".png")
        Image.open(source).convert("RGB").quantize(255).save(
            DOCS / "figures" / f"{shown}.png", optimize=True
        )
