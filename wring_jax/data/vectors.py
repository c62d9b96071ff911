"""Embeddings from elsewhere, as a (rows, dim) array of floats."""

from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from wring_jax import limits
from wring_jax.data.tabular.defects import first_bytes
from wring_jax.errors import InputError
from wring_jax.files import atomic_write, cache_folder, file_digest

Matrix = Float[np.ndarray, "rows dim"]

IN_MEMORY_BYTES = 200_000_000
_BATCH_ROWS = 2048


def as_matrix(values: Any, name: str) -> Matrix:
    """Arrays of 16, 32 or 64-bit floats pass untouched, so that a memory map is not read. A vector is one row."""
    try:
        if isinstance(values, list | tuple):
            values = [_from_tensor(row) for row in values]
        array = np.asanyarray(_from_tensor(values))
        if array.dtype not in (np.float16, np.float32, np.float64):
            if array.dtype.kind in "USOcMm" or array.dtype.names:
                raise TypeError(f"it holds {array.dtype}")
            array = array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not rows of real numbers, all of one length ({error}). Check the data.") from None
    matrix = array[None] if array.ndim == 1 else array
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{name} has shape {array.shape}. Give embeddings as (rows, dimensions), with a row or more.")
    _check_width(matrix.shape[1], name)
    return matrix


def _from_tensor(values: Any) -> Any:
    return values.detach().cpu().float().numpy() if hasattr(values, "detach") else values


def _check_width(width: int, name: str) -> None:
    limits.check(width, limits.DIMENSIONS, f"dimensions in {name}", "Is the array transposed?")


def open_npy(path: Path) -> Matrix:
    if not first_bytes(path).startswith(b"\x93NUMPY"):
        raise InputError(f"{path} is not a .npy array (pickles and .npz are not read). Write it with numpy.save.")
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(
            f"{path} is cut short or is not an array of numbers ({error}). Save a float array with numpy.save."
        ) from None
    return as_matrix(array, str(path))


def read_vectors(file: Any, column: str, path: Path) -> Matrix:
    """A column of lists in an open Parquet file. A large one is unpacked into the cache once, and memory-mapped."""
    rows = file.metadata.num_rows
    if not rows:
        raise InputError(f"{path} has no rows. Give a file with an embedding in each row.")
    width = _batch_matrix(next(file.iter_batches(1, columns=[column])).column(0), None, 0, path).shape[1]
    _check_width(width, str(path))

    def batches() -> Any:
        done = 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False):
            yield done, _batch_matrix(batch.column(0), width, done, path)
            done += len(batch)
        if done != rows:
            raise InputError(f"{path} is damaged: it has {done:,} of its {rows:,} rows. Copy or make it again.")

    if rows * width * 4 <= IN_MEMORY_BYTES:
        matrix = np.empty((rows, width), np.float32)
        for start, block in batches():
            matrix[start : start + len(block)] = block
        return matrix
    unpacked = cache_folder("stores") / f"{file_digest(path)}.npy"
    if not unpacked.exists():
        # Written as a stream: a full disk is then an error, where under a memory map it kills the process.
        with atomic_write(unpacked) as scratch, scratch.open("wb") as out:
            np.lib.format.write_array_header_1_0(out, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
            for _, block in batches():
                out.write(block.astype("<f4", copy=False).data)
    return open_npy(unpacked)


def _batch_matrix(lists: pa.Array, width: int | None, start: int, path: Path) -> Matrix:
    lists = getattr(lists, "storage", lists)  # Arrow's tensor type wraps a list
    inner = getattr(lists.type, "value_type", pa.null())
    if pa.types.is_dictionary(lists.type) or not (pa.types.is_floating(inner) or pa.types.is_integer(inner)):
        raise InputError(f"{path}: its embeddings are of type {lists.type}. Store each as a list of numbers.")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = width or int(lengths[0])
    if (wrong := np.flatnonzero((lengths != width) | (lengths == 0))).size:
        found = f"{lengths[wrong[0]]} numbers, and the first has {width}" if lengths[wrong[0]] else "no embedding"
        raise InputError(f"{path}: row {start + wrong[0]} (from 0) has {found}. Remove it or embed it again.")
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
