"""The store: embeddings with their ids, labels and model. docs/formats/store.md describes its file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from wring_jax.data import readers, shards
from wring_jax.data.embedded import Embedded, check_rows, is_embedded, is_numbered, row_numbers
from wring_jax.data.joining import BY_ORDER_AS_ASKED, Rows, asks_for_order, join_labels, named_cells
from wring_jax.data.keys import KeyColumn, id_column_of
from wring_jax.data.labels import Labels, as_ids, read_labels, without_bookkeeping
from wring_jax.data.readers import DESCRIPTION, FORMAT_VERSION, Parts
from wring_jax.data.tabular.defects import TEXT
from wring_jax.data.tabular.parquet import CHECKSUM_KEY, METADATA_KEY, footer_checksum
from wring_jax.data.tabular.tables import column_named, find_column
from wring_jax.data.text.queries import named_queries, one_or_many
from wring_jax.data.vectors import as_matrix, refuse_codes
from wring_jax.encoders import Model
from wring_jax.files import atomic_write, refuse_existing

_CHUNK_ROWS = 8192


@dataclass(frozen=True, eq=False, repr=False)
class Store(Embedded):
    """Embeddings, one row an image or a text.

    `ids` and `labels` have a row for each of the `embeddings`, which `model` made. `source` is where the images can be
    opened again, and `name` is what messages call the store. `labels_file` names the table that the labels came from,
    if they came apart, and `matched` says in a sentence how its rows were matched.

    >>> load_store([[1.0, 0.0], [0.0, 1.0]], labels={"gender": ["female", "male"]})
    Store('the embeddings', 2 rows, 2 dimensions, labels=['gender'], model=None)
    """

    def __repr__(self) -> str:
        shape = f"{len(self):,} rows, {self.embeddings.shape[1]} dimensions"
        return f"Store({self.name!r}, {shape}, labels={list(self.labels.columns)}, model={self.model!r})"

    def search(self, queries: Any, k: int = 10, *, model: Model | None = None) -> pd.DataFrame:
        """The `k` rows with the highest cosine to each query: `query`, `rank`, `row`, `id`, `score` and the labels.

        Queries are vectors, a store, or text, which `model` or else the store's own embeds. Ranks count from 1, and
        of equal scores the earlier row comes first.

        >>> load_store({"a.jpg": [1.0, 0.0], "b.jpg": [0.6, 0.8]}).search([0.0, 1.0], k=1).round(2)
             query  rank  row     id  score
        0  query 1     1    1  b.jpg    0.8
        """
        from wring_jax.data.search import check_depth, results

        check_depth("k", k, self)
        return results(self, searchable(self, queries, model), k)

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
    (['x', 'y'], "Labels were matched on 'file' and the gallery's 'id': 2 of 2 rows were found.")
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


def searchable(store: Store, queries: Any, model: Model | None) -> Embedded:
    """`queries` in any form, as embeddings that can be scored against `store`."""
    from wring_jax.data import models, search  # they import the encoders, which take a while

    queries = one_or_many(queries)
    asked = named_queries(load_store(queries)) if is_embedded(queries) else search.embed_texts(store, queries, model)
    check_rows(asked)
    models.check_comparable(store, asked)
    return asked
