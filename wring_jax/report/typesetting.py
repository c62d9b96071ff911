"""Tables as Markdown and LaTeX, in which users' text stays text."""

import re
from typing import NamedTuple

import pandas as pd

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the \\ that ends a row, [ and * would be read as its arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "±": r"$\pm$", "†": r"\dag{}"}
    | {"−": "$-$"}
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


def _rows(table: Table, escapes: dict[int, str]) -> tuple[list[list[str]], str]:
    def escaped(text: object) -> str:
        return re.sub(r"[\s\x00-\x1f]+", " ", str(text)).translate(escapes)

    rows = [
        [*table.shown.index.names, *table.shown.columns],
        *table.shown.reset_index(allow_duplicates=True).to_numpy(),
    ]
    return [list(map(escaped, row)) for row in rows], escaped(table.caption)


def as_markdown(table: Table) -> str:
    (header, *body), caption = _rows(table, _MARKDOWN)
    rule = ["---"] * table.shown.index.nlevels + ["--:"] * table.shown.shape[1]
    return "\n".join([caption, "", *(f"| {' | '.join(row)} |" for row in (header, rule, *body)), ""])


def as_latex(table: Table) -> str:
    """A float that needs the booktabs package."""
    rows, caption = _rows(table, _LATEX)
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    columns = "l" * table.shown.index.nlevels + "r" * table.shown.shape[1]
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
    lines = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*opening, *lines, r"\end{tabular}", r"\end{table}", ""])
