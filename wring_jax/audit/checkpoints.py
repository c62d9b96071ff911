"""Finished pieces of an audit, kept so that an interrupted one continues."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from wring_jax.audit.provenance import digest
from wring_jax.files import atomic_write

Piece = dict[str, np.ndarray]


def _checksum(name: str, piece: Piece) -> str:
    return digest(name, sorted(piece), *(piece[key] for key in sorted(piece)))


class Checkpoints:
    """Pieces under a hash of all that decides them, so none is ever stale. Without a folder or hash, none is kept."""

    def __init__(self, folder: str | Path | None, identity: str | None) -> None:
        self._folder = Path(folder) / identity[:32] if folder and identity else None

    def get(self, name: str, make: Callable[[], Piece]) -> Piece:
        """The saved piece. One that is missing or damaged is made again."""
        if self._folder is None:
            return make()
        path = self._folder / f"{name}.npz"
        # Damage can surface as almost any error of the zip reader or of NumPy's header parser.
        with suppress(Exception), np.load(path, allow_pickle=False) as file:
            piece: dict[str, Any] = dict(file)
            if piece.pop("sha256") == _checksum(name, piece):
                return piece
        piece = make()
        with atomic_write(path) as scratch:
            np.savez(scratch, allow_pickle=False, sha256=_checksum(name, piece), **piece)
        return piece

    def clear(self) -> None:
        """Remove these pieces alone, since another audit may be using the folder."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
            with suppress(OSError):
                self._folder.parent.rmdir()
