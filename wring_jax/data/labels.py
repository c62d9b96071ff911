"""A table of labels, from a file or from Python."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from wring_jax.data.keys import KeyColumn, is_index_name, is_text_as_bytes
from wring_jax.data.tabular.defects import TEXT, mend_ages
from wring_jax.data.tabular.public_labels import is_celeba_list, read_celeba_attributes, with_known_names
from wring_jax.data.tabular.tables import read_table
from wring_jax.errors import InputError

Labels: TypeAlias = str | Path | pd.DataFrame | pd.Series | Mapping[str, Any]

_CHUNK = 50_000


def labels_name(labels: Labels) -> str:
    return str(labels) if isinstance(labels, str | os.PathLike) else "the table of labels"


def read_labels(labels: Labels, rows: int | None = None) -> pd.DataFrame:
    """A table from a path, a DataFrame, a Series or a dict of columns. An index becomes a column.

    `rows` is as in `read_table`.
    """
    if isinstance(labels, str | os.PathLike):
        path = Path(labels)
        return with_known_names(read_celeba_attributes(path) if is_celeba_list(path) else read_table(path, rows))
    if isinstance(labels, pd.Series) and labels.name is not None:
        labels = labels.to_frame()
    if isinstance(labels, Mapping):
        labels = _from_columns(labels)
    if not isinstance(labels, pd.DataFrame):
        raise InputError(
            f"The labels are a {type(labels).__name__}. Give a path, a DataFrame or a dict such as {{'gender': [...]}}."
        )
    frame = labels.rename(columns=str)
    if frame.columns.has_duplicates:
        raise InputError(f"The labels have two columns called {frame.columns[frame.columns.duplicated()][0]!r}.")
    return with_known_names(mend_ages(_unnested(_with_index(frame)), "the labels"))


def _from_columns(mapping: Mapping[str, Any]) -> pd.DataFrame:
    columns = {name: pd.Series(cells) if isinstance(cells, Mapping) else cells for name, cells in mapping.items()}
    indexes = [cells.index for cells in columns.values() if isinstance(cells, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError("The labels are Series with different indexes. Align them in one DataFrame, and give that.")
    try:
        return pd.DataFrame({name: _values(cells) for name, cells in columns.items()}, indexes[0] if indexes else None)
    except (TypeError, ValueError) as error:
        raise InputError(f"The labels are not columns of one length ({error}). Give a label a row.") from None


def _values(column: Any) -> Any:
    if isinstance(column, pd.Series):
        return column.array
    return column if isinstance(column, Sequence | pd.Categorical) else np.asarray(column)


def _unnested(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace each column of dicts by a column for each plain field, such as metadata.gender."""
    for name in frame.columns[frame.dtypes == object]:  # noqa: E721  It compares each column's type.
        if isinstance(next(iter(frame[name].dropna()), None), Mapping):
            records = [cell if isinstance(cell, Mapping) else {} for cell in frame[name]]
            fields = pd.DataFrame(records, frame.index, dtype=object).add_prefix(f"{name}.")
            plain = [field for field in fields if fields[field].map(pd.api.types.is_scalar).all()]
            frame = frame.drop(columns=name).assign(**fields[plain])
    return frame


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    index, frame = frame.index, frame.reset_index(drop=True)
    if index.name is None and index.equals(frame.index):
        return frame
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        if name is None or (str(name) in frame and not values.equals(pd.Index(frame[str(name)]))):
            name = next(name for name in ("index", f"index ({len(frame.columns)})") if name not in frame)
        frame[str(name)] = values
    return frame


def without_bookkeeping(table: pd.DataFrame) -> pd.DataFrame:
    """The table less what is no label: an unnamed index of numbers, and bytes that are not text."""

    def is_label(name: str, column: pd.Series) -> bool:
        if is_index_name(name) and (cells := KeyColumn.of(column)) and cells.are_numbers:
            return not cells.distinct
        if column.dtype != object:
            return True
        return all(is_text_as_bytes(cell) for cell in column if isinstance(cell, bytes))

    return table[[name for name, column in table.items() if is_label(str(name), column)]]


def as_ids(values: Any) -> np.ndarray:
    """An array of text. It is built in pieces, because a Python string a row would take three times the memory."""
    text = pd.Series(values).astype(TEXT).fillna("")
    ids = np.empty(len(text), f"U{max(text.str.len().max(), 1) if len(text) else 1}")
    for start in range(0, len(text), _CHUNK):
        ids[start : start + _CHUNK] = text.iloc[start : start + _CHUNK].to_numpy(object)
    return ids
