"""What went into a result: hashes of its inputs and of the code, and the versions that ran."""

import hashlib
import json
import os
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wring_jax import __version__
from wring_jax.audit import evidence
from wring_jax.data.concepts import Concept
from wring_jax.files import file_digest
from wring_jax.methods import custom, registry
from wring_jax.methods.base import Method


def digest(*parts: Any) -> str:
    """A hash of arrays, and of anything that JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray | jax.Array):
            array = np.atleast_1d(part)
            hasher.update(f"{array.dtype}{array.shape}".encode())
            for start in range(0, len(array), 4096):
                hasher.update(np.ascontiguousarray(array[start : start + 4096]).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True, default=repr).encode())
    return hasher.hexdigest()


@cache
def code_digest() -> str:
    """A hash of the library's source, but for the parts that only show results."""
    root = Path(__file__).parents[1]
    files = [
        path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in ("report", "explorer", "cli")
    ]
    return digest(*map(file_digest, sorted(files)))


def method_digest(method: Method, sources: evidence.Sources, queries: int, shape: tuple[int, int]) -> str | None:
    """A hash of all that a method computes, or None if that cannot be known. Nothing is kept for such a method."""
    if not any(map(custom.is_custom, [method, *getattr(method, "fitted", ())[:1]])):
        arrays = [
            leaf
            for leaf in jax.tree.leaves(method)
            if not jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
        ]
        return digest(registry.describe(method, complete=True), *arrays)
    vectors: Any = jax.ShapeDtypeStruct((queries, shape[1]), np.float32)
    return custom.program_digest(method, vectors, evidence.shapes_of_evidence(method, sources, queries, shape))


def input_record(source: Any, embeddings: np.ndarray | None = None) -> dict[str, Any]:
    """An input's name and SHA-256: the file's if it is one, or else that of its embeddings."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if name and os.path.isfile(name):  # noqa: PTH113  pathlib raises on a long query
        return {"name": name, "sha256": file_digest(Path(name))}
    return {"name": name, "sha256": None if embeddings is None else digest(embeddings)}


def concept_record(concept: Concept) -> dict[str, Any]:
    return {
        "groups": dict(zip(concept.groups, concept.sizes.tolist(), strict=True)),
        "unlabelled": int(np.sum(concept.codes < 0)),
        "model_labelled": bool(concept.model_labelled),
        "sha256": digest(concept.codes),
    }


def environment() -> dict[str, Any]:
    packages = {name: version(name) for name in ("jax", "jaxlib", "numpy", "pandas")}
    return {
        "versions": {"wring_jax": __version__, "python": platform.python_version(), **packages},
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
    }
