"""Embeddings as other tools write them. Each reader finds the vectors, and keeps the other columns as labels."""

import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from wring_jax import limits
from wring_jax.data.names import column_key, some
from wring_jax.data.tabular.parquet import METADATA_KEY, flat_columns, image_column, is_parquet, parquet_file
from wring_jax.data.tabular.tables import column_named
from wring_jax.data.vectors import (
    SPARK_VECTORS,
    Matrix,
    as_matrix,
    check_width,
    column_blocks,
    column_width,
    from_tensor,
    is_spark_vector,
    open_npy,
    row_blocks,
)
from wring_jax.errors import InputError, choices
from wring_jax.files import atomic_write, cache_folder, check_version, file_digest

FORMAT_VERSION = 1
IN_MEMORY_BYTES = 200_000_000
DESCRIPTION = ("model", "revision", "kind", "source")

_USUAL_NAMES = ("embedding", "embeddings", "vector", "imageembedding", "textembedding", "emb")
_LIKELY_NAME = re.compile(r"embed|emb(s|$)|^emb|vec(tor)?s?$|feat(ure)?s?$")
_MODEL_KEYS = ("input_ids", "pooler_output")
_BOX_WIDTH = 10  # a box or five landmarks


class Parts(NamedTuple):
    """What a reader returns. `description` is a store's metadata, and None for another tool's file."""

    embeddings: Matrix
    labels: pd.DataFrame
    description: dict[str, Any] | None = None


class LazyFile(NamedTuple):
    """A file of known size whose vectors are read on demand. `column` says which, if it has several."""

    path: Path
    column: str
    shape: tuple[int, ...]
    blocks: Callable[[], Iterable[Matrix]]
    labels: Callable[[], pd.DataFrame] = pd.DataFrame
    description: dict[str, Any] | None = None


class _ListColumn(NamedTuple):
    """A column that has numbers in each row."""

    width: int
    floats: bool


def _likely_vectors(columns: Mapping[str, _ListColumn]) -> list[str]:
    """The columns that look like embeddings, and not like boxes or token ids."""
    return [
        name
        for name, lists in columns.items()
        if _LIKELY_NAME.search(column_key(name)) or (lists.floats and lists.width > _BOX_WIDTH)
    ]


def _vector_candidates(columns: Mapping[str, _ListColumn]) -> list[str]:
    return _likely_vectors(columns) or [name for name, lists in columns.items() if lists.floats]


def choose_vectors(candidates: list[str], every: Iterable[Any], wanted: str | None, where: str) -> str:
    """The column called `wanted`, or else the only one of `candidates`."""
    every = list(every)
    if wanted is not None:
        if (column := wanted if wanted in every else column_named(every, wanted)) is None:
            raise InputError(f"{where} has no column {wanted!r}. {choices(wanted, map(str, candidates or every))}")
        return column
    if len(candidates) > 1:
        raise InputError(
            f"{where} has several columns of vectors: {some(list(map(repr, candidates)), 20)}. Name the gallery's with "
            "`embedding_column`. For queries, keep only one."
        )
    if (column := candidates[0] if candidates else column_named(every, *_USUAL_NAMES)) is None:
        raise InputError(
            f"{where} has no column 'embedding', or other vectors, only {some(list(map(str, every)), 20)}. Add it."
        )
    if column == "pooler_output":
        raise InputError(
            f"{where} has only a pooler_output, which from a bare text or vision model comes before the projection. "
            "If get_text_features or get_image_features gave it, pass that array itself. Otherwise embed with those."
        )
    return column


def _lists(value: Any) -> _ListColumn | None:
    """Describe a column of lists from one cell. Returns None if the cell is not a list of numbers."""
    if not (isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1) or not len(value):
        return None
    first = np.asarray(from_tensor(value[0]))
    is_number = first.ndim == 0 and (first.dtype.kind in "iu" or "float" in first.dtype.name)
    return _ListColumn(len(value), "float" in first.dtype.name) if is_number else None


def frame_vectors(frame: pd.DataFrame) -> list[str]:
    """The columns of a DataFrame that may be its embeddings."""
    cells = {name: next(iter(column.iloc[:100].dropna()), None) for name, column in frame.items()}
    names = _vector_candidates({name: lists for name, cell in cells.items() if (lists := _lists(cell))})
    return names or _unreadable_vectors(cells)


def _unreadable_vectors(cells_or_types: Mapping[Any, Any]) -> list[str]:
    """Columns that are meant as embeddings and are no lists of numbers. Reading one tells the user why."""
    usual = column_named(cells_or_types, *_USUAL_NAMES)
    return [name for name, content in cells_or_types.items() if name == usual or is_spark_vector(content)][:1]


def parquet_vectors(file: Any) -> list[str]:
    """The columns of an open Parquet file that may be its embeddings."""
    schema, columns = file.schema_arrow, {}
    if METADATA_KEY in (schema.metadata or {}) and "embedding" in schema.names:
        return ["embedding"]
    for field in schema:
        kind = getattr(field.type, "storage_type", field.type)
        inner = kind.value_type if "list" in str(kind) and hasattr(kind, "value_field") else pa.null()
        if pa.types.is_floating(inner) or pa.types.is_integer(inner):
            first = next(file.iter_batches(1, columns=[field.name]), None)
            cell = None if first is None else first.column(0)[0].as_py()
            columns[field.name] = _ListColumn(len(cell or ()), pa.types.is_floating(inner))
    names = _likely_vectors(columns) if image_column(schema) else _vector_candidates(columns)
    return names or _unreadable_vectors({field.name: field.type for field in schema})


def from_frame(frame: pd.DataFrame, wanted: str | None, name: str) -> Parts:
    limits.check_rows(len(frame), name)
    candidates = frame_vectors(frame)
    column = choose_vectors(candidates, frame.columns, wanted, name)
    if any(map(is_spark_vector, frame[column].iloc[:1])):
        raise InputError(f"{name}: {SPARK_VECTORS}")
    return Parts(as_matrix(list(frame[column]), name), frame.drop(columns=list({column, *candidates})))


def from_mapping(mapping: Mapping[Any, Any], wanted: str | None) -> Parts:
    """A dict of named vectors, a dict of columns, or a transformers output."""
    name = f"the {type(mapping).__name__}"
    arrays = {str(key): from_tensor(value) for key, value in mapping.items()}
    sized = {key: value for key, value in arrays.items() if isinstance(value, list | tuple) or np.ndim(value)}
    firsts: dict[str, Any] = {key: next(iter(value), None) for key, value in sized.items()}
    matrices = {key: lists for key, first in firsts.items() if (lists := _lists(first))}
    vectors = {key: firsts[key] if key in matrices and len(value) == 1 else value for key, value in sized.items()}
    # A model's output for one text also has one row under each name.
    of_a_model = matrices and any(_LIKELY_NAME.search(column_key(key)) or key in _MODEL_KEYS for key in arrays)
    if wanted is None and arrays and not of_a_model and all(_lists(vectors.get(key)) for key in arrays):
        return Parts(as_matrix(list(vectors.values()), name), pd.DataFrame({"id": list(vectors)}))
    if not matrices:
        raise InputError(
            f"A {type(mapping).__name__} with the keys {some(list(arrays))} holds no rows of numbers. Give embeddings, "
            "or give texts as a list."
        )
    column = choose_vectors(_vector_candidates(matrices), arrays, wanted, name)
    embeddings = as_matrix(arrays[column], name)
    labels = {key: value for key, value in sized.items() if len(value) == len(embeddings) and not np.ndim(firsts[key])}
    return Parts(embeddings, pd.DataFrame({key: np.asarray(value) for key, value in labels.items()}))


def from_file(path: Path, wanted: str | None) -> Parts:
    if not is_parquet(path) and path.suffix.lower() != ".safetensors":
        refuse_column(wanted, str(path))
        return Parts(open_npy(path), pd.DataFrame())
    file = open_lazily(path, wanted)
    return Parts(joined([file], str(path)), file.labels(), file.description)


def joined(files: list[LazyFile], name: str) -> Matrix:
    """The files' vectors as one matrix. A large one is written into the cache once, and memory-mapped."""
    rows, width = sum(file.shape[0] for file in files), files[0].shape[1] if files else 0
    limits.check_rows(rows, name)
    check_width(width, name)
    if not rows * width:
        raise InputError(f"{name} has no rows. Give a file with an embedding in each row.")

    def write(out: IO[bytes]) -> None:
        size = sum(out.write(np.ascontiguousarray(block, "<f4").data) for file in files for block in file.blocks())
        if size != 4 * rows * width:
            raise InputError(f"{name} is damaged: it does not have its {rows:,} rows. Copy or make it again.")

    if 4 * rows * width <= IN_MEMORY_BYTES:
        write(memory := io.BytesIO())
        return np.frombuffer(memory.getbuffer(), "<f4").reshape(rows, width)
    content = " ".join(f"{file_digest(file.path)} {file.column}" for file in files)
    unpacked = cache_folder("stores") / f"{hashlib.sha256(content.encode()).hexdigest()}.npy"
    if not unpacked.exists():
        # Written as a stream: a full disk is then an error, where under a memory map it kills the process.
        with atomic_write(unpacked) as scratch, scratch.open("wb") as out:
            np.lib.format.write_array_header_1_0(out, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
            write(out)
    return open_npy(unpacked)


def refuse_column(wanted: str | None, where: str) -> None:
    if wanted is not None:
        raise InputError(f"There are no columns to choose {wanted!r} from in {where}. Leave out `embedding_column`.")


def open_lazily(path: Path, wanted: str | None) -> LazyFile:
    if is_parquet(path):
        return _open_parquet(path, wanted)
    if path.suffix.lower() == ".safetensors":
        return _open_safetensors(path, wanted)
    shape = open_npy(path).shape
    return LazyFile(path, "", shape, lambda: row_blocks(open_npy(path), shape[0]))


def _open_parquet(path: Path, wanted: str | None) -> LazyFile:
    with parquet_file(path) as file:
        description = _read_description(file.schema_arrow.metadata or {}, path)
        column = choose_vectors(parquet_vectors(file), file.schema_arrow.names, wanted, str(path))
        rows, width = file.metadata.num_rows, column_width(file, column, path)

    def blocks() -> Iterator[Matrix]:
        with parquet_file(path) as file:
            yield from column_blocks(file, column, width, path)

    def labels() -> pd.DataFrame:
        with parquet_file(path) as file:
            return flat_columns(file)

    return LazyFile(path, column, (rows, width), blocks, labels, description)


def _read_description(metadata: dict[bytes, bytes], path: Path) -> dict[str, Any] | None:
    if METADATA_KEY not in metadata:
        return None
    try:
        record = dict(json.loads(metadata[METADATA_KEY]))
    except (TypeError, ValueError):
        record = {}
    check_version(path, "store", record.get("version"), FORMAT_VERSION)
    return {key: record[key] for key in DESCRIPTION if isinstance(record.get(key), str)}


@contextmanager
def _safetensors_file(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "np") as file:
            yield file
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two for types that NumPy lacks
        raise InputError(f"{path} is not a readable .safetensors file ({error}). Copy or make it again.") from None


def _open_safetensors(path: Path, wanted: str | None) -> LazyFile:
    """Open one matrix, with tensors of one number a row as labels; or else a file of named vectors."""
    with _safetensors_file(path) as file:
        tensors = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118  It is no dict.
        shapes = {name: tuple(tensor.get_shape()) for name, tensor in tensors.items()}
        flat = {name: file.get_tensor(name) for name, shape in shapes.items() if len(shape) == 1}
        floats = {name: "F" in tensors[name].get_dtype() for name, shape in shapes.items() if len(shape) == 2}
    if not floats:
        parts = from_mapping(flat, wanted)
        return LazyFile(path, "", parts.embeddings.shape, lambda: [parts.embeddings], lambda: parts.labels)
    matrices = {name: _ListColumn(shapes[name][1], floats[name]) for name in floats}
    column = choose_vectors(_vector_candidates(matrices), matrices, wanted, str(path))
    labels = pd.DataFrame({name: cells.tolist() for name, cells in flat.items() if len(cells) == shapes[column][0]})

    def blocks() -> Iterator[Matrix]:
        with _safetensors_file(path) as file:
            yield from row_blocks(file.get_slice(column), shapes[column][0])

    return LazyFile(path, column, shapes[column], blocks, lambda: labels)
