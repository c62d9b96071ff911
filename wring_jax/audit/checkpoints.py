"""Finished pieces of a sweep, kept so that an interrupted one continues."""

import hashlib
import json
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from wring_jax.files import atomic_write


def digest(*parts: Any) -> str:
    """A hash of arrays, and of anything that JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            for start in range(0, len(part), 4096):
                hasher.update(np.ascontiguousarray(part[start : start + 4096]).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True, default=repr).encode())
    return hasher.hexdigest()


class Checkpoints:
    """Pieces under a name that covers all of a sweep's inputs, so none is ever stale. With no folder, none is kept."""

    def __init__(self, folder: Path | None, identity: str) -> None:
        self._folder = folder and folder / identity[:32]

    def __contains__(self, name: str) -> bool:
        """A piece that was cut short, as by a partial copy, counts as not done."""
        return self._folder is not None and is_zipfile(self._folder / f"{name}.npz")

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        if self._folder is None or name not in self:
            return None
        with np.load(self._folder / f"{name}.npz", allow_pickle=False) as piece:
            return dict(piece)

    def save(self, name: str, piece: dict[str, Any]) -> None:
        if self._folder is not None:
            with atomic_write(self._folder / f"{name}.npz") as path:
                np.savez(path, **piece)
