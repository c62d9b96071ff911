"""The hashes by which results name their inputs."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from wring_jax.data.concepts import Concept
from wring_jax.files import digest, file_digest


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
