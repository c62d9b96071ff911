"""Finding the header and the cells of a delimited text file or a workbook."""

import csv
import datetime
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from wring_jax.data.tabular.defects import free_text_column
from wring_jax.errors import InputError, warn

Cells = tuple[list[str], list[pa.ChunkedArray]]  # the header, and a column of text under each name

_SAMPLE_BYTES = 1 << 18
_SAMPLE_ROWS = 200
_NO_SEPARATOR = "\x1f"


def decode_text(data: bytes, path: Path) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8 ('CSV UTF-8').") from None
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save the file as UTF-8 ('CSV UTF-8').")
    return text


def text_cells(path: Path) -> Cells:
    """Read a file separated by commas, semicolons, tabs or bars."""
    data = path.read_bytes()
    sample = decode_text(data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None], path)
    declared = re.match(r'"?sep=([,;|\t])"?\s*?[\r\n]', sample)  # a first line for Excel
    separator = declared[1] if declared else _separator(sample)
    rows = _sample_rows(sample, separator)
    if declared:
        rows[0] = []
    top = _header_row(rows, path)
    header = rows[top]
    # Arrow skips lines, and `top` counts rows.
    wrapped = any("\n" in cell or "\r" in cell for row in rows[: top + 1] for cell in row)
    columns = None if wrapped else _fast_columns(data, separator, top, header)
    return header, columns or _checked_columns(data, separator, top, header, path)


def workbook_cells(path: Path) -> Cells:
    """Read the fullest visible sheet of an .xlsx file."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs record them wrongly
                    sheets[sheet.title] = [list(map(_cell_text, row)) for row in sheet.iter_rows(values_only=True)]
        sizes = {title: sum(bool(cell) for row in rows for cell in row) for title, rows in sheets.items()}
        title = max(sizes, key=sizes.__getitem__)
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from None
    if sum(map(bool, sizes.values())) > 1:
        warn(f"{path} has several sheets. Reading {title!r}, the fullest.")
    width = max(map(len, sheets[title]), default=0)
    rows = [row + [""] * (width - len(row)) for row in sheets[title]]
    top = _header_row(rows[:_SAMPLE_ROWS], path)
    return rows[top], _columns(rows[top + 1 :], width)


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
            width = len(rows[0])  # typed by hand, with empty cells left off the ends of rows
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
    """With one column, a title shows only by its several words, the empty line under it, and a name used once."""
    first, *others = [index for index, cell in cells.items() if not cell.startswith("# ")] or [min(cells)]
    under_gap = next((index for index in others[:5] if index - 1 not in cells), None)
    if " " in cells[first] and under_gap is not None and list(cells.values()).count(cells[under_gap]) == 1:
        return under_gap
    return first


def _fast_columns(data: bytes, separator: str, top: int, header: list[str]) -> list[pa.ChunkedArray] | None:
    """The columns of a regular file, or None if it needs reading line by line."""
    quoted = b'"' in data
    if b"\0" in data or (quoted and f'{separator} "'.encode() in data):
        return None
    names = [str(position) for position in range(len(header))]
    try:
        columns = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(skip_rows=top + 1, column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=len(names) > 1),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ).columns
    except pa.ArrowInvalid:
        return None
    # Arrow lets a stray quote swallow the lines after it.
    if quoted and any(pc.any(pc.match_substring_regex(column, '[\r\n"]')).as_py() for column in columns):
        return None
    return columns


def _without_spaces_after_quotes(text: str) -> Iterator[str]:
    """The lines, less any spaces that follow a closing quote at the end, which the strict reader would refuse."""
    quotes = 0
    for line in io.StringIO(text, newline=""):
        quotes += line.count('"')
        yield line if quotes % 2 else re.sub(r'"[ \t]+(?=[\r\n]*$)', '"', line)


def _checked_columns(data: bytes, separator: str, top: int, header: list[str], path: Path) -> list[pa.ChunkedArray]:
    lines = _without_spaces_after_quotes(decode_text(data, path))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width, free_text = len(header), free_text_column(header)
    rows, line = [], 1
    try:
        for index, row in enumerate(reader):
            while len(row) > width and not row[-1].strip():
                row.pop()
            if index > top and row != ["```"] and (width == 1 or len(row) > 1 or _filled(row)):
                if len(row) > width and free_text is not None:
                    end = free_text + len(row) - width + 1
                    row[free_text:end] = [f"{separator} ".join(row[free_text:end])]
                if len(row) > width:
                    raise InputError(
                        f"{path}: line {line} has {len(row)} cells, and the header has {width}. "
                        f"Put quotes around a cell that holds {separator!r}."
                    )
                rows.append(row + [""] * (width - len(row)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{path}: the row that starts on line {line} cannot be read ({error}). Check that each " is closed.'
        ) from None
    return _columns(rows, width)


def _columns(rows: list[list[str]], width: int) -> list[pa.ChunkedArray]:
    return [pa.chunked_array([[row[position] for row in rows]], pa.large_string()) for position in range(width)]
