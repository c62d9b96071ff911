"""Embeddings from elsewhere, as a (rows, dim) array of floats."""

from collections.abc import Iterator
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

Matrix = Float[np.ndarray, "rows dim"]

SPARK_VECTORS = "its embeddings are of Spark's vector type. Convert them with pyspark.ml.functions.vector_to_array."

_BATCH_ROWS = 2048
_SMALL_INTEGER = 8
_DECODING = {  # by the bytes of a number
    1: "packed bits by 2.0 * numpy.unpackbits(rows, axis=1) - 1, once they are uint8",
    2: "the bits of bfloat16 by rows.view(ml_dtypes.bfloat16)",
}


def as_matrix(values: Any, name: str) -> Matrix:
    """Arrays of 16, 32 or 64-bit floats pass untouched, so that a memory map is not read. A vector is one row."""
    shape: Any = (len(values), 1) if isinstance(values, list | tuple) else getattr(values, "shape", ())
    if len(shape) > 1:
        limits.check_rows(shape[0], name)
    try:
        if isinstance(values, list | tuple):
            values = [from_tensor(row) for row in values]
        array = np.asanyarray(from_tensor(values))
        if array.dtype not in (np.float16, np.float32, np.float64):
            if array.dtype.kind in "US":
                raise TypeError("it holds text, which must first be parsed into numbers")
            if array.dtype.kind in "OcMm" or array.dtype.names:
                raise TypeError(f"it holds {array.dtype}")
            array = array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not rows of real numbers, all of one length ({error}). Check the data.") from None
    matrix = array[None] if array.ndim == 1 else array
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{name} has shape {array.shape}. Give embeddings as (rows, dimensions), with a row or more.")
    check_width(matrix.shape[1], name)
    return matrix


def refuse_codes(embeddings: Matrix, name: str) -> None:
    """Refuse whole numbers, which are usually codes. It goes by the values, so a cast to floats hides nothing."""
    sample = np.asarray(embeddings[:64], np.float64)
    if not ((np.abs(sample) <= 2.0**64).all() and (sample == np.round(sample)).all()):
        return
    low, high = int(sample.min()), int(sample.max())
    # Narrow or constant rows are examples typed by hand. Others of 0 and 1 are bits, whose signs are meant.
    is_example = sample.shape[1] < 8 or low == high
    if max(-low, high) <= _SMALL_INTEGER and (is_example or abs(sample.mean()) <= sample.std() / 2):
        return
    types = [np.iinfo(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8")]
    dtype = next((each.dtype for each in types if each.min <= low and high <= each.max), np.dtype("i8"))
    decoding = _DECODING.get(dtype.itemsize, "packed bits by numpy.unpackbits")
    raise InputError(
        f"{name}: the numbers are integers ({dtype}, from {low} to {high}), and so may be codes. Decode them first: "
        f"quantised codes by offset + scale * rows, and {decoding}. If they are the embeddings times one scale, "
        "divide each row by its length."
    )


def from_tensor(values: Any) -> Any:
    return values.detach().cpu().float().numpy() if hasattr(values, "detach") else values


def check_width(width: int, name: str) -> None:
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


def row_blocks(matrix: Any, rows: int) -> Iterator[Matrix]:
    return (matrix[start : min(start + _BATCH_ROWS, rows)] for start in range(0, rows, _BATCH_ROWS))


def is_spark_vector(cell_or_type: Any) -> bool:
    """Whether a dict, or an Arrow type, has the fields in which Spark stores a vector."""
    fields = cell_or_type.names if isinstance(cell_or_type, pa.StructType) else cell_or_type
    return isinstance(cell_or_type, pa.StructType | dict) and set(fields) == {"type", "size", "indices", "values"}


def column_width(file: Any, column: str, path: Path) -> int:
    """The length of the first list in a column of an open Parquet file, or 0 if the file has no rows."""
    first = next(file.iter_batches(1, columns=[column]), None)
    return 0 if first is None else _batch_matrix(first.column(0), None, 0, path).shape[1]


def column_blocks(file: Any, column: str, width: int, path: Path) -> Iterator[Matrix]:
    done = 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False):
        yield _batch_matrix(batch.column(0), width, done, path)
        done += len(batch)


def _batch_matrix(lists: pa.Array, width: int | None, start: int, path: Path) -> Matrix:
    lists = getattr(lists, "storage", lists)  # Arrow's tensor type wraps a list
    if is_spark_vector(lists.type):
        raise InputError(f"{path}: {SPARK_VECTORS}")
    inner = getattr(lists.type, "value_type", pa.null())
    if pa.types.is_dictionary(lists.type) or not (pa.types.is_floating(inner) or pa.types.is_integer(inner)):
        raise InputError(f"{path}: its embeddings are of type {lists.type}. Store each as a list of numbers.")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = width or int(lengths[0])
    if (wrong := np.flatnonzero((lengths != width) | (lengths == 0))).size:
        fault = f"{lengths[wrong[0]]} numbers, and the first has {width}" if lengths[wrong[0]] else "no embedding"
        raise InputError(f"{path}: row {start + wrong[0]} (from 0) has {fault}. Remove it or embed it again.")
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
