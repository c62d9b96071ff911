"""Tables as people save them: CSV, TSV, JSON Lines, .xlsx and Parquet."""

import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from wring_jax.data.names import column_key
from wring_jax.data.tabular.cells import json_cells, text_cells, workbook_cells
from wring_jax.data.tabular.defects import first_bytes, mend_ages
from wring_jax.data.tabular.parquet import flat_columns, is_parquet, parquet_file
from wring_jax.errors import InputError, choices, file_name, warn

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")

_COLOUR = ("colour", "color", "basecolour", "basecolor")
_FORMULA = re.compile(r"[\t\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def read_table(path: str | Path, rows: int | None = None) -> pd.DataFrame:
    """Read a table. Cells of text files and workbooks are trimmed text, or missing; Parquet keeps its types.

    Empty rows are dropped, unless the caller expects `rows` rows and they make up that number.
    """
    path = Path(path)
    start = first_bytes(path)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or password-protected Excel workbook. Save it as .xlsx or CSV.")
    if start.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed. Unpack it with gunzip.")
    if path.suffix.lower() == ".json" and re.match(rb"\s*(\[\s*)?[{[]", start):
        raise InputError(f"{path} is JSON. Save it as CSV, or as .jsonl with an object on each line.")
    if is_parquet(path):
        with parquet_file(path) as file:
            frame = flat_columns(file)
    elif start.startswith(b"PK\x03\x04") or path.suffix.lower() == ".xlsx":
        frame = _tidy(workbook_cells(path), path, rows)
    elif path.suffix.lower() in (".jsonl", ".ndjson"):
        frame = _tidy(json_cells(path), path, rows)
    else:
        frame = _tidy(text_cells(path), path, rows)
    pa.default_memory_pool().release_unused()
    return mend_ages(frame, str(path))


def _tidy(cells: pd.DataFrame, path: Path, rows: int | None) -> pd.DataFrame:
    """Trim the cells, and drop the rows and the unnamed columns that are empty."""
    columns = {}
    for position, (heading, column) in enumerate(cells.items(), 1):
        name, column = " ".join(str(heading).split()), column.str.strip()
        if name in columns:
            raise InputError(f"{path} has two columns called {name!r}. Give it a header with a name for each.")
        if name or (column != "").any():
            columns[name or f"column {position}"] = column.mask(column == "")
    table = pd.DataFrame(columns)
    keep = table.notna().any(axis=1)
    if rows is not None and (kept := keep.sum()) < rows <= len(table) and not keep.iloc[rows:].any():
        warn(f"{file_name(path)}: its empty rows make up the {rows:,} needed, so {rows - kept:,} count as unlabelled.")
        return table.iloc[:rows]
    return table[keep].reset_index(drop=True)


def column_named(columns: Iterable[Any], *names: str) -> Any | None:
    """The column that has the first of `names` to occur, whatever its case and spacing."""
    by_key = {column_key(column): column for column in reversed(list(columns))}
    return next((by_key[key] for key in map(column_key, names) if key in by_key), None)


def find_column(frame: pd.DataFrame, name: str, where: str) -> str:
    """The column that `name` means, whatever its case and spacing. `where` names the table in messages.

    >>> find_column(pd.DataFrame(columns=["id", "baseColour"]), "Color", "styles.csv")
    'baseColour'
    """
    if name in frame.columns:
        return name
    key = column_key(name)
    spellings = [(column, column_key(column)) for column in frame.columns]
    fields = [(column, spelling.rpartition(".")[2]) for column, spelling in spellings]  # gender, of metadata.gender
    for candidates, wanted in product((spellings, fields), (key, *(_COLOUR if key in _COLOUR else ()))):
        matches = [column for column, spelling in candidates if spelling == wanted]
        if len(matches) > 1:
            raise InputError(f"{where}: {name!r} could be {' or '.join(map(repr, matches))}. Spell it exactly.")
        if matches:
            return matches[0]
    remedy = choices(name, map(str, frame.columns))
    unlabelled = f"pass `labels`, or let the model guess with `pseudo_label` {name}=GROUP,GROUP."
    if frame.columns.empty:
        remedy = f"It has no labels: {unlabelled}"
    elif list(frame.columns) == ["folder"]:
        remedy = f"It has no table of labels, only the names of its subfolders in 'folder': {unlabelled}"
    raise InputError(f"{where} has no column {name!r}. {remedy}")


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write UTF-8 CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    safe.to_csv(path, index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", "\n")  # a bare carriage return goes unquoted, and would start a row
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
