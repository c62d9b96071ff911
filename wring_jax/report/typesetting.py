"""Tables as Markdown and LaTeX, in which users' text stays text."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

import pandas as pd

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the \\ that ends a row, [ and * would be read as its arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "±": r"$\pm$", "†": r"\dag{}"}
    | {"−": "$-$", "‡": r"\ddag{}"}
)
_MARKDOWN = str.maketrans(
    {character: f"\\{character}" for character in "\\`*_[]|#"}
    # Not every dialect lets a backslash escape these.
    | {character: f"&#{ord(character)};" for character in "&<>$~"}
)


class Table(NamedTuple):
    """Figures for a CSV file, and the same as text for people. The index of `shown` names its rows."""

    data: pd.DataFrame
    shown: pd.DataFrame
    caption: str


def _escaped(text: object, escapes: dict[int, str]) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", str(text)).translate(escapes)


def _rows(table: Table, escapes: dict[int, str]) -> tuple[list[list[str]], str]:
    rows = [
        [*table.shown.index.names, *table.shown.columns],
        *table.shown.reset_index(allow_duplicates=True).to_numpy(),
    ]
    return [[_escaped(text, escapes) for text in row] for row in rows], _escaped(table.caption, escapes)


def as_markdown(table: Table) -> str:
    (header, *body), caption = _rows(table, _MARKDOWN)
    rule = ["---"] * table.shown.index.nlevels + ["--:"] * table.shown.shape[1]
    return "\n".join([caption, "", *(f"| {' | '.join(row)} |" for row in (header, rule, *body)), ""])


def _spanning(headings: Sequence[str], skipped: int) -> list[str]:
    """A row in which equal neighbours share a heading, and the rules under those. It skips the first columns."""
    cells, rules, last = [""] * skipped, "", skipped
    for heading, columns in groupby(headings):
        first, last = last + 1, last + len(list(columns))
        cells.append(rf"\multicolumn{{{last - first + 1}}}{{c}}{{{_escaped(heading, _LATEX)}}}")
        rules += rf"\cmidrule(lr){{{first}-{last}}}"
    return [" & ".join(cells) + r" \\", rules]


def as_latex(table: Table, bold: Collection[tuple[int, int]] = (), headings: Sequence[str] = ()) -> str:
    """A float that needs the booktabs package. `bold` has places in `shown`, and `headings` go above its columns."""
    (rows, caption), names = _rows(table, _LATEX), table.shown.index.nlevels
    for row, column in bold:
        rows[1 + row][names + column] = rf"\textbf{{{rows[1 + row][names + column]}}}"
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    columns = "l" * names + "r" * table.shown.shape[1]
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
    lines = [
        r"\toprule",
        *(_spanning(headings, names) if any(headings) else ()),
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
    ]
    return "\n".join([*opening, *lines, r"\end{tabular}", r"\end{table}", ""])
