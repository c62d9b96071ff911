"""A table's column of text, to be embedded as a gallery."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wring_jax.data.keys import id_column_of
from wring_jax.data.labels import Labels, read_labels
from wring_jax.data.readers import Parts
from wring_jax.data.store import Store, from_parts
from wring_jax.data.tabular.defects import TEXT
from wring_jax.data.tabular.tables import find_column
from wring_jax.data.text.queries import refuse_image_paths
from wring_jax.errors import InputError, file_name, warn

_ID_CHARACTERS = 200


def open_documents(
    source: Any, text_column: str, labels: Labels | None = None, id_column: str | None = None
) -> tuple[Store, list[str]]:
    """The rows that have text, as a store that has no real embeddings yet, and their texts.

    The other columns are the labels. If none holds ids, a row's id is the start of its text.
    """
    is_path = isinstance(source, str | os.PathLike)
    if not (is_path or isinstance(source, pd.DataFrame | Mapping)):
        raise InputError(
            f"A {type(source).__name__} has no column {text_column!r}. Give a table's path or a DataFrame."
        )
    name = str(source) if is_path else "the table of texts"
    table = read_labels(source)
    column = find_column(table, text_column, name)
    if pd.api.types.infer_dtype(table[column]) not in ("string", "categorical") or table.empty:
        raise InputError(f"{name}: {column!r} does not hold text. Choose another `text_column`.")
    texts = table[column].astype(TEXT).str.normalize("NFC").str.replace("\xa0", " ").str.strip().fillna("")
    refuse_image_paths(texts.iloc[:1000].tolist(), f"{name}: {column!r}")
    if id_column_of(table.drop(columns=column)) is None and column != "id":
        table = table.drop(columns="id", errors="ignore").assign(id=texts.str[:_ID_CHARACTERS])
    store = from_parts(Parts(np.ones((len(table), 1), np.float32), table), name, labels, id_column)
    kept = np.flatnonzero(texts != "")
    if not len(kept):
        raise InputError(f"{name}: {column!r} is empty. Choose another `text_column`.")
    if blank := len(table) - len(kept):
        warn(f"{file_name(name)}: {blank:,} rows have no {column!r}, and are left out.")
    kept_labels = store.labels.iloc[kept].reset_index(drop=True)
    store = replace(store, ids=store.ids[kept], embeddings=store.embeddings[kept], labels=kept_labels, kind="text")
    return store, texts.iloc[kept].tolist()
