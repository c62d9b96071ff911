"""Giving rows their labels, by name or by order."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from wring_jax.data.names import label_key, some
from wring_jax.data.tabular.defects import TEXT, mend_ages
from wring_jax.data.tabular.tables import column_named, read_table
from wring_jax.errors import InputError, warn

Labels: TypeAlias = str | Path | pd.DataFrame | Mapping[str, Any]

ID_COLUMNS = ("file", "filename", "path", "filepath", "image", "imagepath", "imagefile", "imagename", "imageid", "id")

_CHUNK = 50_000


def labels_name(labels: Labels) -> str:
    return str(labels) if isinstance(labels, str | os.PathLike) else "the table of labels"


def read_labels(labels: Labels, rows: int | None = None) -> pd.DataFrame:
    """A table from a path, a DataFrame or a dict of columns. `rows` is as in `read_table`."""
    if isinstance(labels, str | os.PathLike):
        return read_table(os.fspath(labels), rows)
    if isinstance(labels, pd.Series) and labels.name is not None:
        labels = labels.to_frame()
    if isinstance(labels, Mapping):
        try:
            labels = pd.DataFrame({name: _by_position(column) for name, column in labels.items()})
        except (TypeError, ValueError) as error:
            raise InputError(f"The labels are not columns of one length ({error}). Give a label a row.") from None
    if not isinstance(labels, pd.DataFrame):
        raise InputError(
            f"The labels are a {type(labels).__name__}. Give a path, a DataFrame or a dict such as {{'gender': [...]}}."
        )
    frame = labels.rename(columns=str).reset_index(drop=True)
    if frame.columns.has_duplicates:
        raise InputError(f"The labels have two columns called {frame.columns[frame.columns.duplicated()][0]!r}.")
    return mend_ages(frame, "the labels")


def _by_position(column: Any) -> Any:
    if isinstance(column, pd.Series):
        return column.array
    return column if isinstance(column, Sequence | pd.Categorical) else np.asarray(column)


def as_ids(values: Any) -> np.ndarray:
    """An array of text. It is built in pieces, because a Python string a row would take three times the memory."""
    text = pd.Series(values).astype(TEXT).fillna("")
    ids = np.empty(len(text), f"U{max(text.str.len().max(), 1) if len(text) else 1}")
    for start in range(0, len(text), _CHUNK):
        ids[start : start + _CHUNK] = text.iloc[start : start + _CHUNK].to_numpy(object)
    return ids


def _path_key(name: str) -> str:
    return posixpath.normpath(label_key(name).replace("\\", "/"))


class NameIndex:
    """Finds the row of a file from its path, the end of its path, or either without the extension.

    `root` is the folder that `ids` are relative to. Case, accents' encoding and the kind of slash are ignored.
    """

    def __init__(self, ids: Sequence[str], root: str = "") -> None:
        self._ids = ids
        self._exact = {name: row for row, name in enumerate(ids)}
        self._root = _path_key(root)
        self._by_ending: dict[str, list[int]] | None = None

    def find(self, name: str) -> list[int]:
        """The rows that `name` could mean; of copies at several depths, the shallowest."""
        if name in self._exact:
            return [self._exact[name]]
        if self._by_ending is None:
            self._by_ending = defaultdict(list)
            for row, known in enumerate(self._ids):
                ending = posixpath.basename(_path_key(known))
                for form in {ending, posixpath.splitext(ending)[0]}:
                    self._by_ending[form].append(row)
        key = _path_key(name)
        rows = self._by_ending.get(posixpath.basename(key), [])
        if "/" in key:
            folder = "/" + posixpath.dirname(key).lstrip("/")
            rows = [row for row in rows if self._folder(row).endswith(folder)]
        depth = min((self._ids[row].count("/") for row in rows), default=0)
        return [row for row in rows if self._ids[row].count("/") == depth]

    def _folder(self, row: int) -> str:
        return "/" + posixpath.dirname(_path_key(f"{self._root}/{self._ids[row]}"))


def match_rows(table: pd.DataFrame, index: NameIndex, where: str) -> tuple[str, np.ndarray] | None:
    """The column of `table` that names the indexed rows, and the row that each of its cells names (-1 for none).

    None if no column does.
    """
    usual = [column for name in ID_COLUMNS if (column := column_named(table.columns, name)) is not None]
    sample = table.iloc[:: max(1, len(table) // 200)]

    def hits(column: str) -> int:
        names = set(as_ids(sample[column]).tolist()) - {""}
        # Under another heading, bare numbers are more likely ages or classes than the names of 1.jpg and 2.jpg.
        return sum(bool(index.find(name)) for name in names if column in usual or not name.isdigit())

    scores = {column: hits(column) for column in usual}
    if not any(scores.values()):
        scores = {column: hits(column) for column in table.columns}
    column = max(scores, key=scores.__getitem__, default=None)
    if column is None or not (scores[column] or usual):
        return None
    column = column if scores[column] else usual[0]
    names = as_ids(table[column]).tolist()
    found = [index.find(name) if name else [] for name in names]
    if unclear := [name for name, rows in zip(names, found, strict=True) if len(rows) > 1]:
        raise InputError(f"{where}: several images answer to {some(unclear)}. Give each one's folder and extension.")
    rows = np.array([rows[0] if rows else -1 for rows in found], np.int64)
    if (rows < 0).all():
        return None
    if (repeated := pd.Series(rows).duplicated().to_numpy() & (rows >= 0)).any():
        repeats = some([names[row] for row in np.flatnonzero(repeated)])
        raise InputError(f"{where} has more than one row for {repeats}. Keep one row for each image.")
    return column, rows


def labels_in_order(labels: Labels, rows: int, name: str) -> pd.DataFrame:
    """A table that has one row for each of the `rows` rows of `name`."""
    table = read_labels(labels, rows)
    if len(table) != rows:
        raise InputError(
            f"{labels_name(labels)}: {len(table):,} rows of labels for the {rows:,} rows of {name}. "
            f"They go by row order: give a header (it reads as {some(list(table.columns))}), then one row for each."
        )
    return table


def join_labels(ids: np.ndarray, own: pd.DataFrame, labels: Labels, name: str, numbered: bool = False) -> pd.DataFrame:
    """`own` with the columns of `labels` added, or replaced: by id if it has a column of ids, else by row order.

    `numbered` says that `ids` may be mere row numbers, which a table's own ids would match only by accident.
    """
    where, table = labels_name(labels), read_labels(labels)
    id_column = column_named(table.columns, *ID_COLUMNS)
    by_id = not numbered or (id_column is not None and np.array_equal(np.sort(as_ids(table[id_column])), np.sort(ids)))
    if by_id and (matched := match_rows(table, NameIndex(ids.tolist()), where)):
        column, rows = matched
        if (rows < 0).any():
            warn(f"{where}: {(rows < 0).sum():,} rows name nothing in {name}, and are not used.")
        table = table.drop(columns=column).set_axis(rows)[rows >= 0].reindex(range(len(ids)))
    else:
        if id_column is not None and not numbered and len(table) == len(ids):
            warn(f"{where}: its column {id_column!r} names no row of {name}, so the labels go by row order.")
        if len(table) != len(ids):
            table = labels_in_order(labels, len(ids), name)
    kept = [column for column in own.columns if column_named(table.columns, column) is None]
    return pd.concat([own[kept].reset_index(drop=True), table], axis=1)
