"""Tables as CSV and LaTeX, in which users' names stay text."""

import re
import unicodedata
from typing import Any

import pandas as pd

GREEK = {  # as TeX spells their names
    letter: "$\\{}$".format(unicodedata.name(letter).split()[-1].lower().replace("mda", "mbda"))
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\N{MINUS SIGN}": "$-$"}
    | {"≤": r"$\le$", "≥": r"$\ge$", "Δ": r"$\Delta$"}
    | GREEK
)
ONE_COLUMN = 40  # letters, past which a table spans both columns of a page that has two
NUMBER = re.compile(r"[-+]?[\d.,]+M?( ± .*| \(p.*)?|")


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith((*"=+-@\t\r",)) else cell

    return frame.map(inert).to_csv(index=False)


def to_latex(title: str, frame: pd.DataFrame) -> str:
    """Needs the booktabs package."""
    sides = "".join("r" if all(map(NUMBER.fullmatch, frame[name])) else "l" for name in frame)
    letters = sum(max(len(str(cell)) for cell in frame[name]) + 2 for name in frame)
    table = "table*" if letters > ONE_COLUMN else "table"
    lines = [
        rf"\begin{{{table}}}[htbp]",
        r"\centering\small",
        rf"\caption{{{_text(_capital(title))}}}",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        " & ".join(_header(name, side) for name, side in zip(frame, sides)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_text, row)) + r" \\" for row in frame.itertuples(index=False)),
        r"\bottomrule",
        r"\end{tabular}",
        rf"\end{{{table}}}",
    ]
    return "\n".join([*lines, ""])


def _capital(text: str) -> str:
    """Unless it starts with a name that has a case of its own, as epL2RL does."""
    word = text.partition(" ")[0].rstrip(",:")
    is_plain = len(word) > 1 and word.isascii() and word.isalpha() and word.islower()
    return text[0].upper() + text[1:] if is_plain else text


def _header(name: Any, side: str) -> str:
    """What follows a comma goes on a second line, so that the table fits a page."""
    first, comma, rest = _capital(str(name)).strip().partition(", ")
    if not comma:
        return _text(first)
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{_text(first)},\\{_text(rest)}\end{{tabular}}"


def _text(cell: Any) -> str:
    text = str(cell)
    if NUMBER.fullmatch(text):
        text = text.replace("-", "\N{MINUS SIGN}")
    return text.translate(LATEX)
