"""A Hugging Face model whose text projection ends in a given matrix."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from safetensors.numpy import save_file

from wring_jax.encoders.checkpoint import SETTINGS, Checkpoint
from wring_jax.encoders.weights import torch_tensors
from wring_jax.errors import InputError, file_name
from wring_jax.files import atomic_folder, refuse_existing

_PROJECTIONS = {"clip": "text_projection", "siglip": "text_model.head"}
_WEIGHTS = "model.safetensors"


def write_folded(
    source: Checkpoint, matrix: Float[np.ndarray, "dim dim"], folder: Path, metadata: str, overwrite: bool
) -> None:
    """`metadata` is stored with the weights. Every other tensor, and so every image embedding, stays as it is."""
    if source.family not in _PROJECTIONS:
        raise InputError(
            f"{source.name} embeds queries and documents with the same weights, so an edit of the queries cannot be "
            "folded into them. Use the format matrix."
        )
    if folder.resolve() == source.folder.resolve():
        raise InputError(f"{folder} holds the model itself, whose weights would be lost. Choose another folder.")
    refuse_existing([folder / name for name in (_WEIGHTS, *SETTINGS)], overwrite)
    tensors, layer = torch_tensors(source), _PROJECTIONS[source.family]
    if np.shape(tensors.get(f"{layer}.weight", ()))[:1] != matrix.shape[:1]:
        raise InputError(
            f"{source.name} has no text projection to {len(matrix)} dimensions, which the debiaser takes. Give the "
            "model that embedded the gallery as `model`."
        )
    for name in tensors.keys() & {f"{layer}.weight", f"{layer}.bias"}:
        tensors[name] = (matrix.T @ tensors[name].astype(np.float64)).astype(tensors[name].dtype)
    with atomic_folder(folder, last="config.json") as scratch:
        save_file(tensors, scratch / _WEIGHTS, {"format": "pt", "wring_jax": metadata})
        copied = [name for name in SETTINGS if (source.folder / name).is_file()]
        for name in copied:
            _copy_without_paths(source.folder / name, scratch / name)
        shutil.copymode(scratch / "config.json", scratch / _WEIGHTS)  # safetensors lets only the owner read
    # Another model's tokenizer must not outlive it.
    for name in set(SETTINGS) - set(copied):
        (folder / name).unlink(missing_ok=True)


def _copy_without_paths(source: Path, target: Path) -> None:
    """Copy a file of settings. In its configs, transformers may have noted where it read the model from."""

    def shortened(fields: dict[str, Any]) -> dict[str, Any]:
        paths = {
            key: text for key, text in fields.items() if key.endswith(("_path", "_file")) and isinstance(text, str)
        }
        return fields | {key: file_name(text) for key, text in paths.items() if Path(text).is_absolute()}

    content = source.read_bytes()
    if source.name.endswith("config.json") and (fields := json.loads(content, object_hook=shortened)) != json.loads(
        content
    ):
        content = json.dumps(fields, indent=2).encode()
    target.write_bytes(content)
