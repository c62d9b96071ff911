"""The store: embeddings with their ids, labels and model. docs/formats/store.md describes its file."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from wring_jax.data.labels import ID_COLUMNS, Labels, as_ids, join_labels, labels_in_order, read_labels
from wring_jax.data.names import some
from wring_jax.data.tabular.defects import TEXT, first_bytes
from wring_jax.data.tabular.tables import column_named, flat_columns, parquet_file
from wring_jax.data.vectors import Matrix, as_matrix, open_npy, read_vectors
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, check_version, refuse_existing

FORMAT_VERSION = 1

_METADATA_KEY = b"wring_jax"
_DESCRIPTION = ("model", "revision", "kind", "source")
_EMBEDDING_COLUMNS = ("embedding", "embeddings", "vector", "imageembedding", "textembedding", "emb")
_CHUNK_ROWS = 8192


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    """Embeddings, one row an image or a text.

    `labels` has a row for each embedding. `source` is where the images can be opened again, and `name` is what
    messages call the store. `labels_file` names the table that the labels came from, if they came apart.

    >>> load_store([[1.0, 0.0], [0.0, 1.0]], labels={"gender": ["female", "male"]})
    Store('the embeddings', 2 rows, 2 dimensions, labels=['gender'], model=None)
    """

    ids: np.ndarray
    embeddings: Matrix
    labels: pd.DataFrame
    model: str | None = None
    revision: str | None = None
    kind: Literal["images", "text"] | None = None
    source: str | None = None
    name: str = "the store"
    labels_file: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "embeddings", as_matrix(self.embeddings, self.name))
        if not (isinstance(self.ids, np.ndarray) and self.ids.dtype.kind == "U"):
            object.__setattr__(self, "ids", as_ids(self.ids))
        if self.labels.columns.empty:
            object.__setattr__(self, "labels", pd.DataFrame(index=range(len(self))))
        if not len(self) == len(self.ids) == len(self.labels):
            raise InputError(
                f"{self.name} has {len(self):,} embeddings, {len(self.ids):,} ids and {len(self.labels):,} rows of "
                "labels. Give one of each for every row."
            )

    @property
    def labels_where(self) -> str:
        """What messages call the labels."""
        return self.labels_file or self.name

    def __len__(self) -> int:
        return len(self.embeddings)

    def __repr__(self) -> str:
        shape = f"{len(self):,} rows, {self.embeddings.shape[1]} dimensions"
        return f"Store({self.name!r}, {shape}, labels={list(self.labels.columns)}, model={self.model!r})"

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the store as Parquet, whole or not at all."""
        from pyarrow import parquet

        path = Path(path)
        refuse_existing([path], overwrite)
        width = self.embeddings.shape[1]
        dtype = np.float16 if self.embeddings.dtype == np.float16 else np.float32
        labels = {_label_name(name): _arrow_column(column) for name, column in self.labels.items()}
        metadata = {"format": "store", "version": FORMAT_VERSION} | {key: getattr(self, key) for key in _DESCRIPTION}
        fields = [("id", pa.string()), ("embedding", pa.list_(pa.from_numpy_dtype(dtype), width))]
        fields += [(name, column.type) for name, column in labels.items()]
        schema = pa.schema(fields, {_METADATA_KEY: json.dumps(metadata)})
        with (
            atomic_write(path) as scratch,
            parquet.ParquetWriter(scratch, schema, use_dictionary=list(labels)) as writer,
        ):
            for start in range(0, len(self), _CHUNK_ROWS):
                rows = slice(start, start + _CHUNK_ROWS)
                flat = np.asarray(self.embeddings[rows], dtype).ravel()
                columns = [pa.array(self.ids[rows]), pa.FixedSizeListArray.from_arrays(flat, width)]
                writer.write_table(pa.table([*columns, *(column[rows] for column in labels.values())], schema=schema))


def _label_name(name: object) -> str:
    return f"{name} (label)" if name in ("id", "embedding") else str(name)


def _arrow_column(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column)
    except (pa.ArrowException, OverflowError):  # text mixed with numbers
        return pa.array(column.astype(TEXT))


def is_embedded(source: Any) -> bool:
    """Whether `source` holds embeddings, for `load_store`, rather than images or text that are yet to be embedded."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_file() and first_bytes(path).startswith(b"PAR1"):
            with parquet_file(path) as file:
                return column_named(file.schema_arrow.names, *_EMBEDDING_COLUMNS) is not None
        if path.suffix.lower() == ".npy" or (path.is_file() and first_bytes(path).startswith(b"\x93NUMPY")):
            return True
        return path.suffix.lower() in (".parquet", ".npz", ".pt", ".pkl") and not path.is_dir()  # refused there
    if isinstance(source, pd.DataFrame):
        return column_named(source.columns, *_EMBEDDING_COLUMNS) is not None
    if isinstance(source, list | tuple | np.ndarray | pd.Series) and getattr(source, "ndim", None) != 0:
        return len(source) > 0 and not isinstance(next(iter(source)), str)
    return isinstance(source, Store) or hasattr(source, "shape")


def load_store(source: Any, labels: Labels | None = None) -> Store:
    """Open embeddings: a store, a .npy, a Parquet file or DataFrame with an embedding column, an array or a tensor.

    `labels` is a path, a DataFrame or a dict of columns. Its rows go by id where both sides have ids, and otherwise
    by order. A .npy is memory-mapped and not read, so values are not checked here: see `check_rows`.
    """
    if isinstance(source, Store):
        return source if labels is None else _with_labels(source, labels)
    if isinstance(source, pd.DataFrame):
        name = "the DataFrame"
        column = _embedding_column(source.columns, name)
        return _from_parts(as_matrix(list(source[column]), name), source.drop(columns=column), labels, name)
    if not isinstance(source, str | os.PathLike):
        source = list(source) if isinstance(source, pd.Series) else source
        return _from_parts(as_matrix(source, "The embedding array"), pd.DataFrame(), labels, "the embeddings")
    path = Path(source)
    if first_bytes(path).startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        return _from_parquet(path, labels)
    return _from_parts(open_npy(path), pd.DataFrame(), labels, str(path))


def _embedding_column(columns: Any, name: str) -> str:
    if (column := column_named(columns, *_EMBEDDING_COLUMNS)) is None:
        raise InputError(
            f"{name} has no column 'embedding', only {some(list(map(str, columns)), 20)}. Rename or add it."
        )
    return column


def _from_parquet(path: Path, labels: Labels | None) -> Store:
    with parquet_file(path) as file:
        schema = file.schema_arrow
        description = _read_description(schema.metadata or {}, path)
        column = _embedding_column(schema.names, str(path))
        embeddings = read_vectors(file, column, path)
        own = flat_columns(file)
    return replace(_from_parts(embeddings, own, labels, str(path)), **description)


def _read_description(metadata: dict[bytes, bytes], path: Path) -> dict[str, Any]:
    if _METADATA_KEY not in metadata:
        return {}
    try:
        record = dict(json.loads(metadata[_METADATA_KEY]))
    except (TypeError, ValueError):
        record = {}
    check_version(path, "store", record.get("version"), FORMAT_VERSION)
    return {key: record[key] for key in _DESCRIPTION if isinstance(record.get(key), str)}


def _from_parts(embeddings: Matrix, own: pd.DataFrame, labels: Labels | None, name: str) -> Store:
    rows = len(embeddings)
    own = read_labels(own)
    column, labels_file = column_named(own.columns, "id", *ID_COLUMNS), None
    if labels is not None and own.columns.empty:
        own, labels_file, labels = labels_in_order(labels, rows, name), _file_of(labels), None
        column = column_named(own.columns, *ID_COLUMNS)
    if column is not None:
        ids, own = as_ids(own[column]), own.drop(columns=column)
    elif (text := column_named(own.columns, "query", "text")) is not None:
        ids = as_ids(own[text])
    else:
        ids = row_numbers(rows)
    store = Store(ids, embeddings, own, name=name, labels_file=labels_file)
    return store if labels is None else _with_labels(store, labels)


def _with_labels(store: Store, labels: Labels) -> Store:
    numbered = np.array_equal(store.ids, row_numbers(len(store)))
    joined = join_labels(store.ids, store.labels, labels, store.name, numbered)
    return replace(store, labels=joined, labels_file=_file_of(labels))


def _file_of(labels: Labels) -> str | None:
    return str(labels) if isinstance(labels, str | os.PathLike) else None


def row_numbers(rows: int) -> np.ndarray:
    """The ids of rows that have none: "0", "1" and so on. Made digit by digit, which is far faster than formatting."""
    width = len(str(rows - 1))
    digits = np.zeros((rows, width), np.uint32)
    for length in range(1, width + 1):
        start, stop = 10 ** (length - 1) * (length > 1), min(10**length, rows)
        numbers = np.arange(start, stop, dtype=np.uint32)
        for place in range(length):
            digits[start:stop, place] = numbers // 10 ** (length - 1 - place) % 10 + ord("0")
    return digits.view(f"U{width}").ravel()


def check_rows(store: Store) -> None:
    """Refuse a store that has a row with NaN, infinity or nothing but zeros, since such a row has no direction."""
    not_finite, zero = [], []
    for start in range(0, len(store), _CHUNK_ROWS):
        with np.errstate(over="ignore"):
            block = np.asarray(store.embeddings[start : start + _CHUNK_ROWS], np.float32)
        not_finite.append(start + np.flatnonzero(~np.isfinite(block).all(axis=1)))
        zero.append(start + np.flatnonzero(~block.any(axis=1)))
    for rows, fault in ((np.concatenate(not_finite), "NaN or infinity"), (np.concatenate(zero), "only zeros")):
        if rows.size:
            named = [str(row) if store.ids[row] == str(row) else f"{row} ({store.ids[row]})" for row in rows[:5]]
            raise InputError(
                f"{store.name}: {fault} in {rows.size:,} of {len(store):,} rows, first in row {', '.join(named)}, "
                "counting from 0. Remove those rows or embed them again."
            )
