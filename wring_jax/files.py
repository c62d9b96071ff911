"""Output that is whole or absent, and the user's cache folder."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from wring_jax.errors import InputError, file_name, warn

# The paths that `refuse_existing` found free. Another process may take one before this one has written it.
_found_free: set[Path] = set()


def shareable(name: str) -> str:
    """An absolute path from the working folder on or, if it lies elsewhere, its last part. Other names stay."""
    if not Path(name).is_absolute():
        return name
    return os.path.relpath(name) if Path(name).is_relative_to(Path.cwd()) else file_name(name)


def cache_folder(name: str) -> Path:
    """A folder under $WRING_CACHE or the user's cache folder. If that cannot be written, one for this process alone."""
    from platformdirs import user_cache_path

    root = Path(os.environ.get("WRING_CACHE") or user_cache_path("wring_jax"))
    with suppress(OSError):
        (root / name).mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(root / name, os.W_OK):
            return root / name
    folder = Path(_temporary_cache(root).name) / name
    folder.mkdir(exist_ok=True)
    return folder


@cache
def _temporary_cache(root: Path) -> TemporaryDirectory[str]:
    warn(f"The cache {root} cannot be written, so no work is kept for later runs. Set WRING_CACHE to another folder.")
    return TemporaryDirectory(prefix="wring-")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: Any) -> str:
    """The SHA-256 of arrays, with their types and shapes, and of anything that JSON can hold."""
    import numpy as np

    hasher = hashlib.sha256()
    for part in parts:
        if hasattr(part, "__dlpack__"):  # an array of NumPy or of JAX, which need not be imported
            array = np.atleast_1d(part)
            hasher.update(f"{array.dtype}{array.shape}".encode())
            for start in range(0, len(array), 4096):  # a mapped file is never copied whole
                hasher.update(np.ascontiguousarray(array[start : start + 4096]).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True, default=repr).encode())
    return hasher.hexdigest()


def arrays_digest(text: str, arrays: Mapping[str, Any]) -> str:
    """The checksum of named arrays, and of the text that is stored beside them."""
    return digest(text, sorted(arrays), *(arrays[name] for name in sorted(arrays)))


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse paths that exist or cannot be files. Call it before long work."""
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder, and a file is to be written there. Choose another name.")
        if path.exists() and not overwrite:
            raise _exists_already(path)
        (_found_free.discard if overwrite else _found_free.add)(path.absolute())
        parent = next(folder for folder in path.absolute().parents if folder.exists())
        if not parent.is_dir():
            raise InputError(f"{parent} is a file, and a folder is needed there. Choose another name.")


def _exists_already(path: Path) -> InputError:
    return InputError(f"{path} exists already. Choose another name, or pass `overwrite` to replace it.")


@contextmanager
def atomic_folder(folder: Path, last: str | None = None) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only if the block succeeds.

    `last` names the file that vouches for the rest: it is removed first and arrives last.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder, ignore_cleanup_errors=True) as name:
        yield (scratch := Path(name))
        # In one order, so that of two runs the one that loses the first file has moved none.
        written = sorted(filter(Path.is_file, scratch.rglob("*")), key=lambda path: (path.name == last, path))
        for path in written:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        moves = {path: (folder / path.relative_to(scratch)).absolute() for path in written}
        refuse_existing([path for path in moves.values() if path in _found_free], overwrite=False)
        if last and (folder / last).absolute() not in _found_free:
            (folder / last).unlink(missing_ok=True)
        for path, destination in moves.items():
            _move(path, destination)


def _move(path: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if destination in _found_free:
        _found_free.discard(destination)
        try:
            return destination.hardlink_to(path)  # unlike a rename, it never replaces a file
        except FileExistsError:
            raise _exists_already(destination) from None
        except OSError:  # a file system with no links
            pass
    path.replace(destination)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path, of the same name, that becomes `path` only if the block succeeds."""
    with atomic_folder(path.parent) as scratch:
        yield scratch / path.name


def check_version(path: Path | str, kind: str, version: object, newest: int) -> None:
    """Refuse a stored file from a later release, or one with no version."""
    if version is None:
        raise InputError(f"{path} is not a wring_jax {kind}: it has no format version. Check the path.")
    if not isinstance(version, int) or isinstance(version, bool) or version < 1:
        raise InputError(f"{path} has the format version {version!r}. Write a whole number, such as {newest}.")
    if version > newest:
        raise InputError(
            f"{path} is a {kind} of format version {version}, and this release reads up to {newest}. Upgrade wring_jax."
        )
