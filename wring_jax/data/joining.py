"""The one rule for giving rows their labels. One key joins, none means row order, and anything else is refused."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from wring_jax.data import keys
from wring_jax.data.keys import FEW, KeyColumn, common_codes, is_id_name, is_index_name, key_columns
from wring_jax.data.labels import Labels, as_ids, labels_name, read_labels, without_bookkeeping
from wring_jax.data.names import column_key, natural_key, some
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.errors import InputError, file_name, warn

BY_ORDER_AS_ASKED = "Labels were matched by row order, as asked."

_ORDER_WORDS = ("none", "order", "roworder")
_IF_IN_ORDER = "if the rows are in the same order, set `id_column` to 'none'"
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


class _Key(NamedTuple):
    """Numbers that are equal for a row of the table and the gallery's rows that it names. A negative one names none."""

    columns: list[str]
    how: str
    of_table: Int[np.ndarray, " table"]
    of_gallery: Int[np.ndarray, " rows"]


def asks_for_order(id_column: str | None) -> bool:
    return id_column is not None and column_key(id_column) in _ORDER_WORDS


def join_labels(rows: Rows, labels: Labels, id_column: str | None = None) -> Joined:
    """The labels of `rows`, with the columns of `labels` added or replaced.

    `id_column` is "COLUMN", "LABELS_COLUMN=GALLERY_COLUMN", or "none" for row order.
    """
    where, table, count = labels_name(labels), read_labels(labels), len(rows.labels)
    if asks_for_order(id_column) and id_column not in table:
        table, matched = _in_order(labels, table, rows), BY_ORDER_AS_ASKED
    elif key := (sides := _Sides(rows, table, where, id_column)).key():
        table, found = _merge(key, table, where, rows.name)
        matched = f"Labels were matched {key.how}: {found:,} of {count:,} rows were found."
    else:
        table = _in_order(labels, table, rows)
        if id_column is None and isinstance(labels, str | os.PathLike):
            _refuse_unsorted_names(sides.columns, where, rows.name)
        why = "they have no column of ids" if sides.targets else f"{file_name(rows.name)} has no ids"
        matched = f"Labels were matched by row order, since {why}."
    ids = None
    if rows.ids is None and (column := column_named(table, id_column or "") or keys.id_column_of(table)) is not None:
        ids, table = as_ids(table[column]), table.drop(columns=column)
    kept = [column for column in rows.labels.columns if column_named(table.columns, column) is None]
    joined = pd.concat([rows.labels[kept].reset_index(drop=True), table], axis=1)
    return Joined(without_bookkeeping(joined), matched, ids)


def _merge(key: _Key, table: pd.DataFrame, where: str, gallery: str) -> tuple[pd.DataFrame, int]:
    """The table's row for each of the gallery's, and how many have one."""
    if repeated := _conflicts(table, key.columns[0], key.of_table):
        raise InputError(
            f"{where} has more than one row for {some(repeated)}, with different labels. Keep one row for each; or, "
            f"{_IF_IN_ORDER}."
        )
    if unused := np.count_nonzero((key.of_table < 0) | ~np.isin(key.of_table, key.of_gallery)):
        warn(f"{file_name(where)}: {unused:,} rows name nothing in {file_name(gallery)}, and are not used.")
    named = pd.DataFrame({"key": key.of_table, "row": table.index})[key.of_table >= 0].drop_duplicates("key")
    rows = pd.DataFrame({"key": key.of_gallery}).merge(named, "left", validate="many_to_one")["row"]
    return table.drop(columns=key.columns).reindex(rows).reset_index(drop=True), rows.count()


def _conflicts(table: pd.DataFrame, column: str, codes: np.ndarray) -> list[str]:
    """The cells of `column` that have one code and different labels, which only their order could tell apart."""
    repeats = pd.Index(codes).duplicated(keep=False) & (codes >= 0)
    labels = table.loc[repeats, [name for name in table if name == column or not is_index_name(name)]].astype(str)
    distinct = labels.assign(**{column: codes[repeats]}).drop_duplicates()[column]
    return table.loc[distinct.index[distinct.duplicated()], column].astype(str).unique().tolist()


def _in_order(labels: Labels, table: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    if len(table) != (count := len(rows.labels)) and len(table := read_labels(labels, count)) != count:
        raise InputError(
            f"{labels_name(labels)}: {len(table):,} rows of labels for the {count:,} rows of {rows.name}. "
            f"They go by row order: give a header (it reads as {some(list(table.columns))}), then one row for each."
        )
    return table


def _refuse_unsorted_names(columns: dict[str, KeyColumn], where: str, gallery: str) -> None:
    """Files are usually embedded in sorted order, and a table that was saved apart may have been reordered since."""
    for name, cells in columns.items():
        are_names = (is_id_name(name) or cells.are_paths) and cells.could_identify and not cells.are_numbers
        if are_names and not any(cells.names.map(key).is_monotonic_increasing for key in (str, natural_key)):
            raise InputError(
                f"{where} is not sorted by {name!r}, and {gallery} has no ids to join on. Sort it as the rows were "
                f"embedded; and then, {_IF_IN_ORDER}."
            )


def _is_key(name: str, cells: KeyColumn) -> bool:
    return is_id_name(name) or is_index_name(name) or cells.could_identify


def named_cells(table: pd.DataFrame, column: str, where: str) -> KeyColumn:
    """A column that the user has called the ids."""
    if (cells := KeyColumn.of(table[column])) is None:
        raise InputError(f"{where}: {column!r} cannot hold ids, which are text or whole numbers. Choose another.")
    return cells


class _Sides:
    """A gallery and a table. `columns` are the table's candidate keys, and `targets` the gallery's."""

    def __init__(self, rows: Rows, table: pd.DataFrame, where: str, id_column: str | None) -> None:
        self.rows, self.table, self.where, self.count = rows, table, where, len(rows.labels)
        self.columns, self.is_named = key_columns(table), id_column is not None
        self.targets = {name: cells for name, cells in key_columns(rows.labels).items() if _is_key(name, cells)}
        if rows.id_name is not None:
            self.targets[rows.id_name] = KeyColumn(rows.ids, rows.root)
        shared = {name: ours for name in table if (ours := column_named(rows.labels.columns, name)) is not None}
        # A table that adds no column replaces those that it has.
        self.shared = {} if len(shared) == len(table.columns) else shared
        if id_column is not None:
            self._narrow_to(id_column)

    def _narrow_to(self, id_column: str) -> None:
        rows, table = self.rows, self.table
        column, equals, target = (id_column, "", "") if id_column in table else map(str.strip, id_column.partition("="))
        names = list(dict.fromkeys([*self.targets, *rows.labels.columns]))
        found = find_column(pd.DataFrame(columns=names), target, rows.name) if equals else column_named(names, column)
        if found is not None:
            self.targets = {found: self.targets.get(found) or named_cells(rows.labels, found, rows.name)}
        if equals or found is None or not self.columns or column_named(table, column) is not None:
            column = find_column(table, column, self.where)
            self.columns = {column: named_cells(table, column, self.where)}

    def key(self) -> _Key | None:
        """The key that joins the two, or None if nothing speaks against row order."""
        if key := self._one_column() or (not self.is_named and self._together({})):
            return key
        numbered = [name for name, cells in self.columns.items() if self._holds_row_numbers(name, cells)]
        if doubt := next(self._doubts(numbered), None):
            shared = {name: cells for name in self.shared if (cells := KeyColumn.of(self.table[name]))}
            raise self._refusal(_rounding(self.columns | shared, self.targets) or doubt)
        return self._row_numbers(numbered[0]) if numbered else None

    def _refusal(self, doubt: str) -> InputError:
        return InputError(
            f"{self.where} cannot be joined to {self.rows.name}: {doubt}. Give both one column of ids, or name the key "
            f"with `id_column`; or, {_IF_IN_ORDER}."
        )

    def _one_column(self) -> _Key | None:
        if (match := keys.find_key(self.columns, self.targets, self.where, self.is_named)) is None:
            return None
        column, cells, target, known = match[:4]
        if not match.is_whole:
            if doubt := _rounding({column: cells}, {target: known}):
                raise self._refusal(doubt)
            if not self.is_named and len(cells) == self.count and known.counts(self.count) and cells.distinct:
                raise self._refusal(f"its {column!r} and {target!r} number the rows differently, perhaps from 0 and 1")
        match.refuse_unclear(self.where, f"rows of {self.rows.name}")
        codes = [match.positions, known.codes]
        if _conflicts(self.table, column, match.positions) and (key := self._together({column: codes})):
            return key
        other = "" if column_key(column) == column_key(target) else f" and the gallery's {target!r}"
        return _Key([column], f"on {column!r}{other}{match.ignored}", *codes)

    def _together(self, codes: dict[str, list[np.ndarray]]) -> _Key | None:
        """All shared columns, such as video and frame, with any in `codes`, if they pick one row of the table."""
        names = (name for name in self.shared if not is_index_name(name))
        codes = {name: common_codes(self.table[name], self.rows.labels[self.shared[name]]) for name in names} | codes
        if not codes:
            return None
        both = pd.DataFrame({name: np.concatenate(sides) for name, sides in codes.items()})
        theirs, ours = np.split(both.groupby(list(codes)).ngroup().to_numpy(), [len(self.table)])
        if pd.Index(theirs).is_unique and (np.isin(ours, theirs).all() or np.isin(theirs, ours).all()):
            return _Key(list(codes), f"on {' and '.join(map(repr, codes))}", theirs, ours)
        return None

    def _holds_row_numbers(self, name: str, cells: KeyColumn) -> bool:
        """Whether the column is known to give each row's place in the gallery."""
        numbers, count = cells.numbers, self.count
        if numbers is None or numbers.min() < 0 or numbers.max() > count or np.ptp(numbers) >= count:
            return False
        # A store shows its row numbers as its ids, so a table may quote them.
        is_quoted = self.rows.ids is not None and self.rows.id_name is None and is_id_name(name) and 0 in numbers
        return self.is_named or bool(_ROW_NUMBER.fullmatch(column_key(name))) or (is_quoted and cells.counts(count))

    def _row_numbers(self, name: str) -> _Key:
        numbers = np.asarray(self.columns[name].numbers, np.int64)
        first = int(numbers.max() == self.count)
        if not (first or numbers.min() == 0 or self.is_named):
            raise self._refusal(f"{name!r} could count from 0 or from 1. Named as the key, it counts from 0")
        how = f"on the row numbers in {name!r}, counted from {first}"
        return _Key([name], how, numbers - first, np.arange(self.count))

    def _doubts(self, numbered: list[str]) -> Iterator[str]:
        """What speaks against going by the rows' order or, if some columns are `numbered`, by those."""
        examples = some([f"{name!r} ({known.sample.iloc[0][:80]}, ...)" for name, known in self.targets.items()], 3)
        for name, cells in self.columns.items() if self.targets else ():
            counts_rows = cells.ascending and (is_index_name(name) or cells.counts(self.count))
            is_harmless = counts_rows or (numbered and is_index_name(name)) or not _is_key(name, cells)
            if name not in numbered and (self.is_named or is_id_name(name) or not is_harmless):
                yield f"its column {name!r} ({cells.sample.iloc[0][:80]}, ...) does not clearly match {examples}"
        if numbered or self.is_named:
            return
        indexes = ((name, cells) for name, cells in self.targets.items() if is_index_name(name))
        for name, cells in (*self.columns.items(), *indexes):
            if _is_key(name, cells) and cells.counts(self.count) and not cells.ascending:
                yield f"{name!r} holds row numbers out of order, and either side could have been made first"
        sizes = (_distinct_counts(side).items() for side in (self.table, self.rows.labels))
        for (name, size), (ours, our_size) in product(*sizes):
            # Two columns with few values can hold the same ones by accident.
            is_telling = size == our_size and (size > FEW or size == self.count > 2 or is_index_name(name))
            if self.shared.get(name) == ours or (is_telling and column_key(name) != column_key(ours)):
                yield from self._doubts_of_pair(name, ours, max(size, our_size))

    def _doubts_of_pair(self, name: str, ours: str, size: int) -> Iterator[str]:
        sides = self.table[name], self.rows.labels[ours]
        first, second = common_codes(*sides)
        # Its heading or its many values say whether a shared column is meant as a key.
        could_be_key = self.shared.get(name) == ours and not is_index_name(name) and all(map(KeyColumn.of, sides))
        if np.array_equal(first, second):
            # Two tables that were each sorted by the column agree in it, whatever their order within a value.
            is_sorted = size > FEW and np.count_nonzero(np.diff(first)) < size
            if could_be_key and (_KEY_NAME.search(name) or is_sorted) and _conflicts(self.table, name, first):
                yield f"the ids in {name!r} repeat, with different labels"
        elif could_be_key and (_KEY_NAME.search(name) or size > max(FEW, len(first) / 20)):
            yield f"the ids in {name!r} {'are not the same' if sides[0].dropna().is_unique else 'repeat'}"
        elif np.array_equal(np.sort(first), np.sort(second)):
            yield f"it has the column {ours!r} in another order"


def _rounding(*sides: dict[str, KeyColumn]) -> str | None:
    for side in sides:
        for name, cells in side.items():
            if cells.are_rounded:
                return f"the ids in {name!r} ({cells.sample.iloc[0]}, ...) were rounded through floats, and lost digits"
    return None


def _distinct_counts(table: pd.DataFrame) -> dict[str, int]:
    """Count each column's distinct values, but for an index that only counts upwards."""
    sizes = {}
    for name, column in table.items():
        with suppress(TypeError):  # lists
            if not (is_index_name(name) and KeyColumn(column).ascending):
                sizes[name] = column.nunique()
    return sizes
