"""Parquet files: opening them, their plain columns, and the checksum that ours carry."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from wring_jax import limits
from wring_jax.data.names import column_key
from wring_jax.data.tabular.defects import FAIRFACE_AGES, TEXT, first_bytes
from wring_jax.errors import InputError

METADATA_KEY = b"wring_jax"
CHECKSUM_KEY = b"wring_jax.footer"

_IMAGE_NAME = re.compile(r"jpe?g|png|webp|(image|img)(bytes|data)?")
_LABEL_BYTES = 256  # binary cells that are longer on average are images or sound
# The order of the Hub's FairFace, for files that have lost their metadata. Its authors' classifier uses another.
_FAIRFACE_CLASSES = {
    "age": FAIRFACE_AGES,
    "gender": ("Male", "Female"),
    "race": ("East Asian", "Indian", "Black", "White", "Middle Eastern", "Latino_Hispanic", "Southeast Asian"),
}


def is_parquet(path: Path) -> bool:
    return first_bytes(path).startswith(b"PAR1") or path.suffix.lower() == ".parquet"


@contextmanager
def parquet_file(path: Path) -> Iterator[Any]:
    """An open `pyarrow.parquet.ParquetFile`, whose faults become InputError."""
    from pyarrow import parquet

    first_bytes(path)
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True) as file:
            limits.check_rows(file.metadata.num_rows, path)
            _check_footer(file, path)
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        raise InputError(
            f"{path} is damaged, or is not a whole Parquet file ({error}). Copy or make it again."
        ) from None


def image_column(schema: pa.Schema) -> str | None:
    """The first column of images: records with the field `bytes`, as on the Hub, or bare bytes, as img2dataset's."""
    for field in schema:
        if pa.types.is_struct(field.type):
            if "bytes" in field.type.names:
                return field.name
        elif field.type in (pa.binary(), pa.large_binary()) and _IMAGE_NAME.fullmatch(column_key(field.name)):
            return field.name
    return None


def flat_columns(file: Any) -> pd.DataFrame:
    """The columns that hold one value a row: not images, nor embeddings. The Hub's class numbers become names."""
    schema, rows = file.schema_arrow, file.metadata.num_rows
    frame = _as_frame(file.read([field.name for field in schema if _is_flat(file, field)])).reindex(range(rows))
    for name in _inner_columns(schema):
        inner = file.read([name]).flatten()
        if inner.column(0).null_count < rows:
            frame[name] = _as_frame(inner).iloc[:, 0]
    for index in _metadata(schema, b"pandas").get("index_columns", []):  # an evenly spaced one is stored as a rule
        if isinstance(index, dict) and index.get("kind") == "range":
            numbers, name = range(index["start"], index["stop"], index["step"]), index["name"]
            if len(numbers) == rows and (name or numbers != range(rows)) and (name or "index") not in frame:
                frame[str(name or "index")] = numbers
    classes = (
        dict(_FAIRFACE_CLASSES) if {*_FAIRFACE_CLASSES, "service_test"} <= set(frame) and image_column(schema) else {}
    )
    features = _metadata(schema, b"huggingface").get("info", {}).get("features", {})
    classes |= {name: feature["names"] for name, feature in features.items() if "names" in feature}
    for name in classes.keys() & set(frame):
        if pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].map(dict(enumerate(classes[name])))
    return frame


def _as_frame(table: pa.Table) -> pd.DataFrame:
    table.validate(full=True)
    return table.to_pandas(ignore_metadata=True, types_mapper={pa.string(): TEXT, pa.large_string(): TEXT}.get)


def _inner_columns(schema: pa.Schema) -> list[str]:
    """The plain fields of columns of records, such as image.path or metadata.file."""
    fields = (inner for field in schema if pa.types.is_struct(field.type) for inner in field.flatten())
    return [field.name for field in fields if not pa.types.is_nested(field.type) and "binary" not in str(field.type)]


def _is_flat(file: Any, field: pa.Field) -> bool:
    kind = getattr(field.type, "storage_type", field.type)
    if "binary" not in str(kind) or pa.types.is_nested(kind):
        return not pa.types.is_nested(kind)
    first = next(file.iter_batches(16, columns=[field.name]), None)
    return first is None or first.nbytes <= _LABEL_BYTES * len(first)


def _metadata(schema: pa.Schema, key: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {}).get(key, "{}")))
    except (TypeError, ValueError) as error:
        raise pa.ArrowInvalid(f"its {key.decode()} metadata is not JSON") from error


def footer_checksum(schema: pa.Schema, rows: int) -> bytes:
    """A hash of what the pages' own checksums leave out: the count of rows, the columns and our description."""
    text = json.dumps([rows, [(field.name, field.nullable) for field in schema]])
    return hashlib.sha256(text.encode() + (schema.metadata or {}).get(METADATA_KEY, b"")).hexdigest().encode()


def _check_footer(file: Any, path: Path) -> None:
    with path.open("rb") as raw:
        end = raw.seek(-8, os.SEEK_END)
        raw.seek(end - (size := int.from_bytes(raw.read(4), "little")))
        footer = raw.read(size)
    # A zero ends the parsing of a footer with no error, and what follows it is lost.
    if not file.metadata.created_by and file.metadata.serialized_size < size:
        raise pa.ArrowInvalid("its footer ends early")
    # Ours lies beside the schema. One inside it was copied there by a program that rewrote the table.
    is_ours = CHECKSUM_KEY in footer and CHECKSUM_KEY not in (file.schema_arrow.metadata or {})
    if is_ours and footer_checksum(file.schema_arrow, file.metadata.num_rows) not in footer:
        raise pa.ArrowInvalid("its footer does not match its checksum")
