"""The one rule for giving rows their labels: join on anything that could identify a row, or refuse."""

import re
from contextlib import suppress
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from wring_jax.data.keys import (
    FEW,
    KeyColumn,
    Match,
    find_key,
    id_column_of,
    is_id_name,
    is_index_name,
    is_text_as_bytes,
    key_columns,
)
from wring_jax.data.labels import Labels, as_ids, labels_name, read_labels, without_bookkeeping
from wring_jax.data.names import column_key, label_key, natural_key, some
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.errors import InputError, file_name, warn

BY_ORDER_AS_ASKED = "Labels were matched by row order, as asked."

_ORDER_WORDS = ("none", "order", "roworder")
_IF_IN_ORDER = "if the rows are in the same order, set `id_column` to 'none'"
# Leading zeros, commas between thousands, what stands between a date and its time, and midnight.
_PADDING = re.compile(r"^0+(?=\d+$)|(?<=\d),(?=\d{3}(,|$))|(?<=\d{4}-\d\d-\d\d)[ t](00:00:00$)?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_KEY_NAME = re.compile(r"(?i:(^|[^a-z])(u?u?id|key|sku))$|[a-z](Id|ID)$")
_ROW_NUMBER = re.compile(r"row(number|num|no|id|idx|index)?|embedding(row|idx|index)")


class Rows(NamedTuple):
    """The gallery's rows that are to get labels. `id_name` is None if `ids` are absent or only row numbers."""

    name: str
    labels: pd.DataFrame
    ids: np.ndarray | None
    id_name: str | None = "id"
    root: str = ""


class Joined(NamedTuple):
    """The joined labels, a sentence on how they were matched, and the table's ids if the rows had none."""

    labels: pd.DataFrame
    matched: str
    ids: np.ndarray | None


class _Pairing(NamedTuple):
    table_rows: np.ndarray  # for each row, its row of the table or -1
    keys: list[str]
    how: str


def asks_for_order(id_column: str | None) -> bool:
    return id_column is not None and column_key(id_column) in _ORDER_WORDS


def join_labels(rows: Rows, labels: Labels, id_column: str | None = None) -> Joined:
    """The labels of `rows`, with the columns of `labels` added or replaced.

    `id_column` is "COLUMN", "LABELS_COLUMN=GALLERY_COLUMN", or "none" for row order.
    """
    where, table, count = labels_name(labels), read_labels(labels), len(rows.labels)
    by_order = asks_for_order(id_column) and id_column not in table
    pairing = None if by_order else _pair(rows, table, where, id_column)
    if pairing is None:
        table = table if len(table) == count else _in_order(labels, count, rows.name)
        if id_column is None:
            _warn_unsorted_names(table, where, rows.name)
        why = "they have no column of ids" if _gallery_keys(rows) else f"{file_name(rows.name)} has no ids"
        matched = BY_ORDER_AS_ASKED if by_order else f"Labels were matched by row order, since {why}."
    else:
        labelled = pairing.table_rows >= 0
        if unused := len(table) - np.count_nonzero(np.bincount(pairing.table_rows[labelled])):
            warn(f"{file_name(where)}: {unused:,} rows name nothing in {file_name(rows.name)}, and are not used.")
        table = table.drop(columns=pairing.keys).reindex(pairing.table_rows).reset_index(drop=True)
        matched = f"Labels were matched {pairing.how}: {labelled.sum():,} of {count:,} rows have one."
    ids = None
    if rows.ids is None and (column := column_named(table, id_column or "") or id_column_of(table)) is not None:
        ids, table = as_ids(table[column]), table.drop(columns=column)
    kept = [column for column in rows.labels.columns if column_named(table.columns, column) is None]
    joined = pd.concat([rows.labels[kept].reset_index(drop=True), table], axis=1)
    return Joined(without_bookkeeping(joined), matched, ids)


def _in_order(labels: Labels, rows: int, name: str) -> pd.DataFrame:
    table = read_labels(labels, rows)
    if len(table) != rows:
        raise InputError(
            f"{labels_name(labels)}: {len(table):,} rows of labels for the {rows:,} rows of {name}. "
            f"They go by row order: give a header (it reads as {some(list(table.columns))}), then one row for each."
        )
    return table


def _warn_unsorted_names(table: pd.DataFrame, where: str, other: str) -> None:
    """Warn if the table's file names are not sorted, since files are usually embedded in sorted order."""
    for name, cells in key_columns(table).items():
        if (is_id_name(name) or cells.are_paths) and cells.could_identify and not cells.are_numbers:
            names = cells.text.dropna().tolist()
            if not any(all(a <= b for a, b in pairwise(map(key, names))) for key in (str, natural_key)):
                warn(
                    f"{file_name(where)} is not sorted by {name!r}, and there are no ids in {file_name(other)}, so "
                    "rows are matched in order. If the embeddings are in another order, the results are wrong. "
                    "Set `id_column` to 'none' to confirm the order."
                )
                return


def _gallery_keys(rows: Rows) -> dict[str, KeyColumn]:
    """The gallery's columns, with its ids, that a table could be joined on."""
    others = {name: cells for name, cells in key_columns(rows.labels).items() if _is_key(name, cells)}
    return others if rows.id_name is None else others | {rows.id_name: KeyColumn(rows.ids, rows.root)}


def _is_key(name: str, cells: KeyColumn) -> bool:
    return is_id_name(name) or is_index_name(name) or cells.could_identify


def _pair(rows: Rows, table: pd.DataFrame, where: str, id_column: str | None) -> _Pairing | None:
    """Find each gallery row's row of the table. Returns None if they go by row order."""
    columns, targets, count = key_columns(table), _gallery_keys(rows), len(rows.labels)
    if id_column is not None:
        columns, targets = _named_key(rows, table, where, id_column, columns, targets)
    match = find_key(columns, targets, where, trusted=id_column is not None)
    if match and match.repeats_in_step:  # another shared column may tell the repeats apart
        with_key = rows._replace(labels=rows.labels.assign(**{match.column: match.known.text.array}))
        if pairing := _on_shared_columns(with_key, table):
            return pairing
        _refuse_repeats(match.column, table, where)
    if match:
        return _on_key(match, rows, where, trusted=id_column is not None)
    if id_column is None:
        if pairing := _on_shared_columns(rows, table):
            return pairing
        _refuse_faulty_shared_keys(rows, table, where)

    numberings = {name: cells for name, cells in columns.items() if _holds_row_numbers(name, cells, rows, id_column)}
    if targets and not (id_column and numberings):
        for name, cells in columns.items():
            in_order = cells.ascending and (is_index_name(name) or cells.counts(count))
            harmless = in_order or name in numberings or (bool(numberings) and is_index_name(name))
            if id_column or is_id_name(name) or (_is_key(name, cells) and not harmless):
                _refuse_unmatched(name, cells, rows, targets, where)
    for name, cells in numberings.items():
        return _on_row_numbers(name, cells, count, where, trusted=id_column is not None)
    if id_column is None:
        _refuse_reordered(rows, table, where)
        _refuse_shuffled(columns, count, where, rows.name)
        _refuse_shuffled(
            {name: cells for name, cells in targets.items() if is_index_name(name)}, count, rows.name, where
        )
    return None


def _named_key(
    rows: Rows,
    table: pd.DataFrame,
    where: str,
    id_column: str,
    columns: dict[str, KeyColumn],
    targets: dict[str, KeyColumn],
) -> tuple[dict[str, KeyColumn], dict[str, KeyColumn]]:
    """Narrow the table's and the gallery's candidate keys to those that `id_column` names."""
    table_key, equals, gallery_key = (
        (id_column, "", "") if id_column in table else map(str.strip, id_column.partition("="))
    )
    gallery_columns = [*targets, *rows.labels.columns]
    target = column_named(gallery_columns, gallery_key or table_key)
    if equals and target is None:
        target = find_column(pd.DataFrame(columns=list(dict.fromkeys(gallery_columns))), gallery_key, rows.name)
    if target is not None:
        targets = {target: targets.get(target) or named_cells(rows.labels, target, rows.name)}
    if equals or target is None or column_named(table, table_key) is not None:
        column = find_column(table, table_key, where)
        columns = {column: named_cells(table, column, where)}
    elif not columns:
        find_column(table, table_key, where)
    return columns, targets


def named_cells(table: pd.DataFrame, column: str, where: str) -> KeyColumn:
    """A column that the user has called the ids."""
    if (cells := KeyColumn.of(table[column])) is None:
        raise InputError(
            f"{where}: {column!r} cannot hold ids, which are text or whole numbers. Choose another column."
        )
    return cells


def _on_key(match: Match, rows: Rows, where: str, trusted: bool) -> _Pairing:
    known, count = match.known, len(match.known)
    shifted = match.by_number and len(match.cells) == count > match.coverage and known.counts(count)
    if shifted and not trusted and match.cells.distinct:
        raise InputError(
            f"{where}: its {match.column!r} and the {match.target!r} of {rows.name} number as many rows, but not "
            f"alike. Does one count from 1? Mend it, or set `id_column` to {match.column!r} to join them as they are."
        )
    if match.coverage < min(len(match.cells), count):
        _refuse_rounded(match.column, match.cells, where)
        _refuse_rounded(match.target, known, rows.name)
    if match.cells.text.equals(known.text):
        table_rows = np.arange(count)
    else:
        match.check(where, f"rows of {rows.name}")
        table_rows = match.table_rows
    other = "" if column_key(match.column) == column_key(match.target) else f" and the gallery's {match.target!r}"
    return _Pairing(table_rows, [match.column], f"on {match.column!r}{other}{match.ignored}")


def _shared_columns(rows: Rows, table: pd.DataFrame) -> dict[str, str]:
    """Map the table's name of each shared column to the gallery's. Empty if the table adds no column."""
    shared = {
        name: gallery_name for name in table if (gallery_name := column_named(rows.labels.columns, name)) is not None
    }
    return {} if len(shared) == len(table.columns) else shared


def _on_shared_columns(rows: Rows, table: pd.DataFrame) -> _Pairing | None:
    """Join on all shared columns together, such as video and frame, if they pick one row of the table."""
    shared = {
        name: gallery_name for name, gallery_name in _shared_columns(rows, table).items() if not is_index_name(name)
    }
    if not shared:
        return None
    codes = [_common_codes(table[name], rows.labels[gallery_name]) for name, gallery_name in shared.items()]
    table_keys, gallery_keys = (pd.MultiIndex.from_arrays(side) for side in zip(*codes, strict=True))
    if table_keys.is_unique:
        table_rows = table_keys.get_indexer(gallery_keys)
        if (table_rows >= 0).all() or np.isin(np.arange(len(table)), table_rows).all():
            return _Pairing(table_rows, list(shared), f"on {' and '.join(map(repr, shared))}")
    return None


def _refuse_faulty_shared_keys(rows: Rows, table: pd.DataFrame, where: str) -> None:
    """Refuse a column of both sides that is meant as a key and cannot be joined on, lest row order take its place."""
    for name, gallery_name in _shared_columns(rows, table).items():
        sides = [cells for side in (table[name], rows.labels[gallery_name]) if (cells := KeyColumn.of(side))]
        if len(sides) < 2 or is_index_name(name):
            continue
        _refuse_rounded(name, sides[0], where)
        _refuse_rounded(gallery_name, sides[1], rows.name)
        table_codes, gallery_codes = _common_codes(table[name], rows.labels[gallery_name])
        values, named_as_key = max(len(cells.names) for cells in sides), bool(_KEY_NAME.search(name))
        if np.array_equal(table_codes, gallery_codes):
            # Two tables that were each sorted by the column agree in it, whatever their order within a value.
            is_grouped = np.count_nonzero(np.diff(table_codes)) < values
            if named_as_key or (is_grouped and values > FEW):
                _refuse_repeats(name, table, where)
        elif named_as_key or values > max(FEW, len(table) / 20):
            cause = "its ids repeat" if table[name].dropna().duplicated().any() else "its ids are not the same"
            raise InputError(
                f"{where} shares the column {name!r} with {rows.name}, but cannot be joined on it: {cause}. Give "
                f"each row one id, the same on both sides; or, {_IF_IN_ORDER}."
            )


def _refuse_rounded(name: str, cells: KeyColumn, where: str) -> None:
    if cells.are_rounded:
        raise InputError(
            f"{where}: the ids in {name!r} ({cells.sample.iloc[0]}, ...) were rounded through floats, and have lost "
            f"their last digits. Export them again as text; or, {_IF_IN_ORDER}."
        )


def _refuse_repeats(name: str, table: pd.DataFrame, where: str) -> None:
    """Refuse rows that have one id and different labels, since only their order could tell them apart."""
    repeats = table[table[name].duplicated(keep=False) & table[name].notna()]
    columns = [column for column in table if column == name or not is_index_name(column)]
    ids = repeats[columns].astype(str).drop_duplicates()[name]
    if unclear := ids[ids.duplicated()].unique().tolist():
        raise InputError(
            f"{where} has more than one row for {some(unclear)}: the ids in {name!r} repeat, with different labels. "
            f"Give each row an id of its own; or, {_IF_IN_ORDER}."
        )


def _refuse_reordered(rows: Rows, table: pd.DataFrame, where: str) -> None:
    """Refuse a table that has one of the gallery's columns in another order."""
    indexes = [name for name in table if is_index_name(name) and not KeyColumn(table[name]).ascending]
    pairs = [*_shared_columns(rows, table).items(), *product(indexes, rows.labels.columns)]
    if len(table) == len(rows.labels) and len(rows.labels.columns):  # dates or times, say, under another heading
        sizes = (_distinct_counts(side).items() for side in (table, rows.labels))
        alike = [(name, gallery_name) for (name, size), (gallery_name, same) in product(*sizes) if size == same]
        pairs += [(name, gallery_name) for name, gallery_name in alike if column_key(name) != column_key(gallery_name)]
    if len(table) <= FEW and len(table.columns) > 1:  # too few rows for a key to stand out by its values
        sides = (key_columns(side).items() for side in (table, rows.labels))
        texts = [[name for name, cells in side if not cells.are_numbers] for side in sides]
        pairs += product(texts[0], texts[1])
    for name, gallery_name in pairs if len(table) == len(rows.labels) else []:
        table_codes, gallery_codes = _common_codes(table[name], rows.labels[gallery_name])
        if not np.array_equal(table_codes, gallery_codes) and np.array_equal(
            np.sort(table_codes), np.sort(gallery_codes)
        ):
            raise InputError(
                f"{where} has the column {gallery_name!r} of {rows.name} in another order, and no key to join on. "
                f"Give both a column of ids; or, {_IF_IN_ORDER}."
            )


def _distinct_counts(table: pd.DataFrame) -> dict[str, int]:
    """Count the distinct values of each column that has too many to equal another by accident."""
    sizes = {}
    for name, column in table.items():
        with suppress(TypeError):  # lists
            sizes[name] = column.nunique()
    return {name: size for name, size in sizes.items() if size > FEW and not is_index_name(name)}


def _common_codes(first: pd.Series, second: pd.Series) -> list[np.ndarray]:
    """The same number for cells that are the same but for case, spacing, leading zeros or how a file stores them."""
    codes, cells = pd.factorize(pd.concat([first.astype(object), second.astype(object)]).map(_text, na_action="ignore"))
    spellings = np.array([_PADDING.sub("", label_key(cell)) for cell in cells], object)
    codes = np.append(pd.factorize(spellings)[0], -1)[codes]
    return np.split(codes, [len(first)])


def _text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode() if is_text_as_bytes(cell) else cell.hex()
    text = str(cell)
    return text.replace("-", "") if _UUID.fullmatch(text) else text


def _holds_row_numbers(name: str, cells: KeyColumn, rows: Rows, id_column: str | None) -> bool:
    """Whether the column is known to give each row's place in the gallery."""
    numbers, count = cells.numbers, len(rows.labels)
    if numbers is None or numbers.min() < 0 or numbers.max() > count or np.ptp(numbers) >= count:
        return False
    if id_column is not None or _ROW_NUMBER.fullmatch(column_key(name)):
        return True
    # A store shows its row numbers as its ids, so a table may quote them.
    return rows.ids is not None and rows.id_name is None and is_id_name(name) and cells.counts(count) and 0 in numbers


def _on_row_numbers(name: str, cells: KeyColumn, count: int, where: str, trusted: bool) -> _Pairing:
    numbers = np.asarray(cells.numbers, np.int64)
    first = int(numbers.max() == count)
    if not (first or numbers.min() == 0 or trusted):
        raise InputError(
            f"{where}: {name!r} could count from 0 or from 1. Count from 0, and set `id_column` to {name!r}."
        )
    table_rows = np.full(count, -1)
    table_rows[numbers - first] = np.arange(len(numbers))
    return _Pairing(table_rows, [name], f"on the row numbers in {name!r}, counted from {first}")


def _refuse_unmatched(name: str, cells: KeyColumn, rows: Rows, targets: dict[str, KeyColumn], where: str) -> None:
    _refuse_rounded(name, cells, where)
    for target, known in targets.items():
        _refuse_rounded(target, known, rows.name)
    examples = some([f"{target!r} ({some(known.sample.tolist()[:1])}, ...)" for target, known in targets.items()], 3)
    raise InputError(
        f"{where}: its column {name!r} ({cells.sample.iloc[0][:80]}, ...) could identify rows, but does not clearly "
        f"match {examples} of {rows.name}. Spell them alike, or name the key with `id_column`; or, {_IF_IN_ORDER}."
    )


def _refuse_shuffled(columns: dict[str, KeyColumn], count: int, where: str, other: str) -> None:
    """Refuse shuffled row numbers, which do not tell whether the other side was made before the shuffle."""
    for name, cells in columns.items():
        if _is_key(name, cells) and cells.counts(count) and not cells.ascending:
            raise InputError(
                f"{where}: {name!r} holds row numbers out of order. If they are the rows of {other}, sort by them or "
                f"set `id_column` to {name!r}; or, {_IF_IN_ORDER}."
            )
