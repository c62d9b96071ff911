"""A debiaser's file: a record and named arrays, under one checksum. docs/formats/debiaser.md describes it."""

import json
from collections import namedtuple
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from wring_jax.errors import InputError
from wring_jax.files import arrays_digest, atomic_write, check_version
from wring_jax.methods.pytree import is_array

FORMAT_VERSION = 2

Arrays = dict[str, np.ndarray]


def outline(tree: Any, name: str, arrays: Arrays) -> Any:
    """The tree as JSON. Its arrays are added to `arrays`, under names that begin with `name`."""
    if is_array(tree) or isinstance(tree, np.generic):
        arrays[name] = np.asarray(tree)
        return {"array": name}
    if isinstance(tree, dict):
        return {"dict": [[key, outline(part, f"{name}.{key}", arrays)] for key, part in tree.items()]}
    if isinstance(tree, tuple | list):
        fields = getattr(tree, "_fields", None)
        parts = [
            outline(part, f"{name}.{key}", arrays) for key, part in zip(fields or range(len(tree)), tree, strict=True)
        ]
        return {"list" if isinstance(tree, list) else "tuple": parts, "fields": fields}
    if tree is None or isinstance(tree, str | int | float):
        return tree
    raise InputError(
        f"{name} is a {type(tree).__name__}, which cannot be saved. Use arrays in dicts, tuples and lists."
    )


def filled(tree: Any, arrays: Arrays) -> Any:
    """The tree whose `outline` is given."""
    match tree:
        case {"array": name}:
            return arrays[name]
        case {"dict": pairs}:
            return {key: filled(part, arrays) for key, part in pairs}
        case {"list": parts}:
            return [filled(part, arrays) for part in parts]
        case {"tuple": parts, "fields": fields}:
            values = [filled(part, arrays) for part in parts]
            return namedtuple("State", fields)(*values) if fields else tuple(values)
    return tree


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def write(path: Path, record: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps(record | {"version": FORMAT_VERSION})
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(save(arrays, {"wring_jax": text, "sha256": arrays_digest(text, arrays)}))


def read(path: str | Path) -> tuple[dict[str, Any], Arrays]:
    if not Path(path).is_file():
        raise InputError(f"{path} cannot be read as a debiaser: it is not a file. Name a file from wring fit.")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            record = dict(json.loads(text := metadata.get("wring_jax", "{}")))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a debiaser ({error}). Name a file from wring fit.") from None
    check_version(path, "debiaser", record.get("version"), FORMAT_VERSION)
    if (record["version"] > 1 or "sha256" in metadata) and metadata.get("sha256") != arrays_digest(text, arrays):
        raise InputError(f"{path} is damaged: its checksum does not match. Copy it again, or fit it again.")
    return record, arrays
