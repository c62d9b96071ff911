"""Finding the header and the cells of a delimited text file, JSON Lines or a workbook. Each reader gives text.

pandas' readers would merge the rows after a stray quote, round JSON's long ids, and drop a sheet's last empty rows.
"""

import csv
import datetime
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from wring_jax import limits
from wring_jax.data.names import column_key, some
from wring_jax.data.tabular.defects import TEXT, free_text_column
from wring_jax.errors import InputError, file_name, warn

_SAMPLE_CHARACTERS = 1 << 18
_SAMPLE_ROWS = 200
_CHUNK_ROWS = 2048
_NO_SEPARATOR = "\x1f"

# A cell may be a whole document. The module has no setting for one reader alone.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


def decode_text(data: bytes, path: Path) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8 ('CSV UTF-8').") from None
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save the file as UTF-8 ('CSV UTF-8').")
    return text


def text_cells(path: Path) -> pd.DataFrame:
    """Read a file separated by commas, semicolons, tabs or bars."""
    text = _read_text(path)
    sample = text[: text.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    declared = re.match(r'"?sep=([,;|\t])"?\s*?[\r\n]', sample)  # a first line for Excel
    separator = declared[1] if declared else _separator(sample)
    rows = _sample_rows(sample, separator)
    if declared:
        rows[0] = []
    top = _header_row(rows, path)
    return _frame(rows[top], _body(text, separator, top, rows[top], path))


def json_cells(path: Path) -> pd.DataFrame:
    """Read a JSON object a line. An inner object's fields become columns. Lists, such as boxes, are no labels."""
    records = []
    for line, text in enumerate(_lines(_read_text(path)), 1):
        try:
            records += [_flat_record({**json.loads(text)})] if text.strip() else []
        except (TypeError, ValueError, RecursionError):
            raise InputError(f'{path}: line {line} is not a JSON object such as {{"file_name": "a.jpg"}}.') from None
    nested = {name for record in records for name, cell in record.items() if isinstance(cell, list | dict)}
    header = [name for name in dict.fromkeys(name for record in records for name in record) if name not in nested]
    if not header:
        raise InputError(f"{path} is empty. It needs a JSON object on each line.")
    return _frame(header, ([_cell_text(record.get(name)) for name in header] for record in records))


def _flat_record(record: dict[str, object]) -> dict[str, object]:
    inner = {name: cell for name, cell in record.items() if isinstance(cell, dict)}
    return record | {f"{name}.{field}": value for name, cell in inner.items() for field, value in cell.items()}


def _read_text(path: Path) -> str:
    if path.stat().st_size > limits.GALLERY_ROWS:  # a smaller file cannot have too many lines
        with path.open("rb") as file:
            limits.check_rows(sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")) - 1, path)
    return decode_text(path.read_bytes(), path)


def _lines(text: str) -> Iterator[str]:
    # StringIO would hold four bytes a character.
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


def workbook_cells(path: Path) -> pd.DataFrame:
    """Read the fullest visible sheet of an .xlsx file, unless another could be the same table."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs record them wrongly
                    sheets[sheet.title] = [list(map(_cell_text, row)) for row in sheet.iter_rows(values_only=True)]
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from None
    tables = {}
    for title, ragged in sorted(sheets.items(), key=lambda item: -sum(len(_filled(row)) for row in item[1])):
        if any(map(_filled, ragged)):
            width = max(map(len, ragged))
            rows = [row + [""] * (width - len(row)) for row in ragged]
            top = _header_row(rows[:_SAMPLE_ROWS], path)
            tables[title] = _frame(rows[top], rows[top + 1 :])
    if not tables:
        raise InputError(f"{path} is empty. It needs a header row, and rows under it.")
    fullest, *others = tables
    if rivals := [title for title in others if _are_alike(tables[fullest], tables[title])]:
        raise InputError(
            f"{path} has several sheets that could be the table: {some(list(map(repr, [fullest, *rivals])))}. Hide or "
            "delete all but one, or save that one as CSV."
        )
    if others:
        warn(f"{file_name(path)} has several sheets. Reading {fullest!r}, the fullest.")
    return tables[fullest]


def _are_alike(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Whether two sheets could be drafts or parts of one table. Notes and summaries are short, with other headings."""
    ours, theirs = ({column_key(name) for name in table} - {""} for table in (first, second))
    return bool(ours & theirs) and (theirs <= ours or 2 * len(second) >= len(first))


def _cell_text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _sample_rows(sample: str, separator: str) -> list[list[str]]:
    lines = io.StringIO(sample, newline="")
    rows: list[list[str]] = []
    try:
        rows.extend(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _SAMPLE_ROWS))
    except csv.Error:  # a quote that never closes, which the full reading reports with its line
        rows.append([])
    return rows


def _filled(row: list[str]) -> set[int]:
    return {position for position, cell in enumerate(row) if cell.strip()}


def _separator(sample: str) -> str:
    """The separator that splits the first line and most of the others alike, or else just most of the lines."""

    def fit(separator: str) -> tuple[bool, float, int]:
        rows = [row for row in _sample_rows(sample, separator) if _filled(row)]
        width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(1, 0))
        if rows and len(rows[0]) > 1 and all(len(row) <= len(rows[0]) for row in rows):
            # Typed by hand, with empty cells left off the ends of rows. A line that it does not split is no evidence.
            width, count = len(rows[0]), min(count, sum(len(row) > 1 for row in rows))
        return width > 1, count / max(len(rows), 1), width

    best = max(",;\t|", key=fit)
    return best if fit(best)[0] else _NO_SEPARATOR


def _header_row(rows: list[list[str]], path: Path) -> int:
    """The first row that spans the table: titles and notes above it fill fewer columns."""
    filled = {index: cells for index, row in enumerate(rows) if (cells := _filled(row))}
    if not filled:
        raise InputError(f"{path} is empty. It needs a header row, and rows under it.")
    if max(map(max, filled.values())) == 0:
        return _single_header({index: rows[index][0].strip() for index in filled})
    uses = Counter(position for cells in filled.values() for position in cells)
    usual = {position for position, count in uses.items() if 2 * count > len(filled)}
    first = min(uses)  # may have no name, as when pandas saves its index
    sizes = list(map(len, filled.values()))
    for place, (index, cells) in enumerate(filled.items()):
        if usual <= cells | {first} and 2 * len(cells | {first}) > max(sizes[place : place + 6]):
            return index
    return min(filled)


def _single_header(cells: dict[int, str]) -> int:
    """Find a lone column's header. A first line of several words, with an empty line under it, is a title."""
    first, *others = [index for index, cell in cells.items() if not cell.startswith("# ")] or [min(cells)]
    under_gap = next((index for index in others[:5] if index - 1 not in cells), None)
    if " " in cells[first] and under_gap is not None and list(cells.values()).count(cells[under_gap]) == 1:
        return under_gap
    return first


def _without_spaces_after_quotes(text: str, separator: str) -> Iterator[str]:
    """The lines, less any spaces that follow a cell's closing quote, which the strict reader would refuse."""
    padding = re.compile(rf'"([^\S\r\n{separator}]+(?=[{separator}\r\n]|$))?')
    quotes = 0

    def trimmed(quote: re.Match[str]) -> str:
        nonlocal quotes
        quotes += 1
        return quote[0] if quotes % 2 else '"'

    return (padding.sub(trimmed, line) if '"' in line else line for line in _lines(text))


def _body(text: str, separator: str, top: int, header: list[str], path: Path) -> Iterator[list[str]]:
    """The rows under the header, each as wide as it."""
    lines = _without_spaces_after_quotes(text, separator) if re.search(r'"[^\S\r\n]', text) else _lines(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width, free_text, line = len(header), free_text_column(header), 0
    try:
        for _ in islice(reader, top + 1):
            line = reader.line_num
        for row in reader:
            if len(row) == width > 1:
                yield row
            elif row != ["```"] and (width == 1 or len(row) > 1 or _filled(row)):
                while len(row) > width and not row[-1].strip():
                    row.pop()
                if len(row) > width and free_text is not None:
                    end = free_text + len(row) - width + 1
                    row[free_text:end] = [f"{separator} ".join(row[free_text:end])]
                if len(row) > width:
                    raise InputError(
                        f"{path}: line {line + 1} has {len(row)} cells, and the header has {width}. "
                        f"Put quotes around a cell that holds {separator!r}."
                    )
                yield row + [""] * (width - len(row))
            line = reader.line_num
    except csv.Error as error:
        raise InputError(
            f'{path}: the row that starts on line {line + 1} cannot be read ({error}). Check that each " is closed.'
        ) from None


def _frame(header: list[str], rows: Iterable[list[str]]) -> pd.DataFrame:
    """Rows are packed a few at a time, since a Python string a cell takes far more memory."""
    rows, chunks = iter(rows), [pd.DataFrame(columns=range(len(header)), dtype=TEXT)]
    while batch := list(islice(rows, _CHUNK_ROWS)):
        chunks.append(pd.DataFrame(batch, dtype=TEXT))
    return pd.concat(chunks, ignore_index=True).set_axis(header, axis=1)
