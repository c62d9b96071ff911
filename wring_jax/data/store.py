"""The store: embeddings with their ids, labels and model. docs/formats/store.md describes its file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from wring_jax.data import readers, shards
from wring_jax.data.joining import BY_ORDER_AS_ASKED, Rows, asks_for_order, join_labels, named_cells
from wring_jax.data.keys import KeyColumn, id_column_of
from wring_jax.data.labels import Labels, as_ids, read_labels, without_bookkeeping
from wring_jax.data.readers import DESCRIPTION, FORMAT_VERSION, Parts
from wring_jax.data.tabular.defects import TEXT, first_bytes
from wring_jax.data.tabular.parquet import CHECKSUM_KEY, METADATA_KEY, footer_checksum, parquet_file
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.data.vectors import Matrix, as_matrix, refuse_codes
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, refuse_existing

if TYPE_CHECKING:
    from wring_jax.encoders import Model

ARRAY_SUFFIXES = (".npy", ".parquet", ".safetensors", ".npz", ".pt", ".pkl")  # the last three, to be refused
_CHUNK_ROWS = 8192


@dataclass(frozen=True, eq=False, repr=False)
class Store:
    """Embeddings, one row an image or a text.

    `labels` has a row for each embedding. `source` is where the images can be opened again, and `name` is what
    messages call the store. `labels_file` names the table that the labels came from, if they came apart, and
    `matched` says in a sentence how its rows were matched.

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
    matched: str | None = None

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

    def __getitem__(self, rows: Any) -> "Store":
        """The rows of a slice, a mask or a list of positions, with their ids, labels and model."""
        try:
            index = rows if isinstance(rows, slice) else np.atleast_1d(rows)
            ids = self.ids[index]
            if ids.ndim != 1 or not len(ids) or isinstance(rows, tuple):
                raise IndexError("it must choose one or more rows")
        except (IndexError, TypeError) as error:
            raise InputError(
                f"{self.name} cannot be indexed so ({error}). Give a slice, positions, or a mask of {len(self):,} rows."
            ) from None
        labels = self.labels.iloc[index].reset_index(drop=True)
        return replace(self, ids=ids, embeddings=self.embeddings[index], labels=labels, matched=None)

    # Otherwise `__getitem__` would make a store pass for a list of stores.
    __iter__ = None

    def __repr__(self) -> str:
        shape = f"{len(self):,} rows, {self.embeddings.shape[1]} dimensions"
        return f"Store({self.name!r}, {shape}, labels={list(self.labels.columns)}, model={self.model!r})"

    def search(self, queries: Any, k: int = 10, *, model: "Model | None" = None) -> pd.DataFrame:
        """The `k` rows with the highest cosine to each query: `query`, `rank`, `row`, `id`, `score` and the labels.

        Queries are vectors, a store, or text, which `model` or else the store's own embeds. Ranks count from 1, and
        of equal scores the earlier row comes first.

        >>> load_store({"a.jpg": [1.0, 0.0], "b.jpg": [0.6, 0.8]}).search([0.0, 1.0], k=1).round(2)
             query  rank  row     id  score
        0  query 1     1    1  b.jpg    0.8
        """
        from wring_jax.data.search import search

        return search(self, queries, k, model)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the store as Parquet, whole or not at all."""
        from pyarrow import parquet

        path = Path(path)
        refuse_existing([path], overwrite)
        width = self.embeddings.shape[1]
        dtype = np.float16 if self.embeddings.dtype == np.float16 else np.float32
        labels = {_label_name(name): _arrow_column(column) for name, column in self.labels.items()}
        metadata = {"format": "store", "version": FORMAT_VERSION} | {key: getattr(self, key) for key in DESCRIPTION}
        fields = [("id", pa.string()), ("embedding", pa.list_(pa.from_numpy_dtype(dtype), width))]
        fields += [(name, column.type) for name, column in labels.items()]
        schema = pa.schema(fields, {METADATA_KEY: json.dumps(metadata)})
        options = {"use_dictionary": list(labels), "write_page_checksum": True}
        with atomic_write(path) as scratch, parquet.ParquetWriter(scratch, schema, **options) as writer:
            for start in range(0, len(self), _CHUNK_ROWS):
                rows = slice(start, start + _CHUNK_ROWS)
                flat = np.asarray(self.embeddings[rows], dtype).ravel()
                columns = [pa.array(self.ids[rows]), pa.FixedSizeListArray.from_arrays(flat, width)]
                writer.write_table(pa.table(columns + [column[rows] for column in labels.values()], schema=schema))
            writer.add_key_value_metadata({CHECKSUM_KEY: footer_checksum(schema, len(self))})


def _label_name(name: object) -> str:
    return f"{name} (label)" if name in ("id", "embedding") else str(name)


def _arrow_column(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:  # Parquet keeps the order of text alone
        column = column.cat.rename_categories(str)
    try:
        return pa.array(column)
    except (pa.ArrowException, OverflowError):  # text mixed with numbers
        return pa.array(column.astype(TEXT))


def is_embedded(source: Any) -> bool:
    """Whether `source` holds embeddings, for `load_store`, rather than images or text that are yet to be embedded."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if os.path.isdir(path):  # noqa: PTH112  Unlike Path's, it takes a text too long to be a name.
            return shards.holds_shards(path)
        start = first_bytes(path) if os.path.isfile(path) else b""  # noqa: PTH113
        if start.startswith(b"PAR1"):
            with parquet_file(path) as file:
                return bool(readers.parquet_vectors(file))
        return start.startswith(b"\x93NUMPY") or path.suffix.lower() in ARRAY_SUFFIXES
    if isinstance(source, pd.DataFrame):
        return bool(readers.frame_vectors(source))
    if isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 1:
        first = next(iter(source), "")
        return not isinstance(first, str | os.PathLike) and not hasattr(first, "getpixel")
    return isinstance(source, Store | Mapping) or hasattr(source, "shape")


def load_store(
    source: Any, labels: Labels | None = None, *, id_column: str | None = None, embedding_column: str | None = None
) -> Store:
    """Open embeddings. A .npy is memory-mapped and not read, so values are not checked here: see `check_rows`.

    Args:
        source: A store, a .npy, a .safetensors, a Parquet file or DataFrame with a column of vectors, a folder of
            shards, an array, a tensor, a dict of named vectors or a transformers output.
        labels: A path, a DataFrame, a Series or a dict of columns. If it has anything that could identify a row, it is
            joined on that or refused. Otherwise it goes by row order. The store's `matched` says which.
        id_column: The key, as "COLUMN" or "LABELS_COLUMN=GALLERY_COLUMN", or "none" for row order.
        embedding_column: The column of vectors, where there are several.

    >>> store = load_store({"a.jpg": [1.0, 0.0], "b.jpg": [0.0, 1.0]}, {"file": ["b.jpg", "a.jpg"], "side": ["y", "x"]})
    >>> store.labels["side"].tolist(), store.matched
    (['x', 'y'], "Labels were matched on 'file' and the gallery's 'id': 2 of 2 rows have one.")
    """
    if isinstance(source, Store):
        readers.refuse_column(None if embedding_column == "embedding" else embedding_column, source.name)
        refuse_codes(source.embeddings, source.name)
        return _labelled(source, _rows_of(source), labels, id_column)
    name = str(source) if isinstance(source, str | os.PathLike) else "the embeddings"
    if isinstance(source, str | os.PathLike):
        parts = (shards.from_folder if Path(source).is_dir() else readers.from_file)(Path(source), embedding_column)
    elif isinstance(source, pd.DataFrame):
        parts = readers.from_frame(source, embedding_column, name := "the DataFrame")
    elif isinstance(source, Mapping):
        parts = readers.from_mapping(source, embedding_column)
    else:
        readers.refuse_column(embedding_column, "an array")
        index = source.index if isinstance(source, pd.Series) else None
        parts = Parts(
            as_matrix(source if index is None else list(source), "The embedding array"), pd.DataFrame(index=index)
        )
    refuse_codes(parts.embeddings, name)
    return from_parts(parts, name, labels, id_column)


def from_parts(parts: Parts, name: str, labels: Labels | None, id_column: str | None) -> Store:
    """A store whose ids are the column that `id_column` names, or the one that looks like ids, or row numbers."""
    table = read_labels(parts.labels).reindex(range(len(parts.embeddings)))
    if labels is None and id_column is not None and not asks_for_order(id_column):
        column: str | None = find_column(table, id_column, name)
        named_cells(table, str(column), name)
    else:
        column = id_column_of(table, "id")
    text = column_named([name for name in table if KeyColumn.of(table[name])], "query", "text")
    ids = row_numbers(len(table)) if column is None and text is None else as_ids(table[column or text])
    table = table if column is None else table.drop(columns=column)
    store = Store(ids, parts.embeddings, without_bookkeeping(table), name=name, **parts.description or {})
    if parts.description is not None:
        rows = _rows_of(store)
    else:
        rows = Rows(name, table, None if column is None and text is None else ids, column or text)
    return _labelled(store, rows, labels, id_column)


def _rows_of(store: Store) -> Rows:
    root = store.source if store.source and Path(store.source).is_absolute() else ""
    return Rows(store.name, store.labels, store.ids, None if is_numbered(store) else "id", root)


def _labelled(store: Store, rows: Rows, labels: Labels | None, id_column: str | None) -> Store:
    if labels is None:
        return replace(store, matched=BY_ORDER_AS_ASKED) if asks_for_order(id_column) else store
    joined = join_labels(rows, labels, id_column)
    ids = store.ids if joined.ids is None else joined.ids
    file = str(labels) if isinstance(labels, str | os.PathLike) else None
    return replace(store, ids=ids, labels=joined.labels, labels_file=file, matched=joined.matched)


def is_numbered(store: Store) -> bool:
    """Whether the ids are only the rows' numbers."""
    return bool(store.ids[-1] == str(len(store) - 1)) and np.array_equal(store.ids, row_numbers(len(store)))


def row_numbers(rows: int) -> np.ndarray:
    """The ids of rows that have none: "0", "1" and so on."""
    return np.arange(rows).astype(f"U{len(str(rows - 1))}")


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
