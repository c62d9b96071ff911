"""What every store holds, and the checks that need no more than that."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from wring_jax.data import readers, shards
from wring_jax.data.labels import as_ids
from wring_jax.data.tabular.defects import first_bytes
from wring_jax.data.tabular.parquet import parquet_file
from wring_jax.data.vectors import Matrix, as_matrix
from wring_jax.errors import InputError

ARRAY_SUFFIXES = (".npy", ".parquet", ".safetensors", ".npz", ".pt", ".pkl")  # the last three, to be refused
_CHUNK_ROWS = 8192


@dataclass(frozen=True, eq=False, repr=False)
class Embedded:
    """A `Store` less its search and its file, which are built on this."""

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

    def __getitem__(self, rows: Any) -> Self:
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
    return isinstance(source, Embedded | Mapping) or hasattr(source, "shape")


def is_numbered(store: Embedded) -> bool:
    """Whether the ids are only the rows' numbers."""
    return bool(store.ids[-1] == str(len(store) - 1)) and np.array_equal(store.ids, row_numbers(len(store)))


def row_numbers(rows: int) -> np.ndarray:
    """The ids of rows that have none: "0", "1" and so on."""
    return np.arange(rows).astype(f"U{len(str(rows - 1))}")


def check_rows(store: Embedded) -> None:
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
