"""Labelled images that are read one at a time, and the finding of image files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.data.labels import NameIndex, as_ids, match_rows
from wring_jax.data.names import some
from wring_jax.errors import InputError, warn

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
# Listed too, so that they are reported as unreadable rather than passed over.
_UNREADABLE_SUFFIXES = (".heic", ".heif")


@dataclass(frozen=True, eq=False)
class ImageSet:
    """`read(row)` gives the bytes of an image file, from any thread. `open_images(source)` opens the set again."""

    ids: np.ndarray
    labels: pd.DataFrame
    name: str
    read: Callable[[int], bytes]
    source: str | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def first(self, count: int | None) -> "ImageSet":
        return replace(self, ids=self.ids[:count], labels=self.labels.iloc[:count])


def from_files(folder: Path, files: Sequence[str], ids: Sequence[str], labels: pd.DataFrame) -> ImageSet:
    """The images at `files`, which are relative to `folder`."""
    root = folder.absolute()

    def read(row: int) -> bytes:
        try:
            return (root / files[row]).read_bytes()
        except OSError as error:
            raise InputError(f"{folder / files[row]}: {error.strerror}. Replace or remove it.") from None

    return ImageSet(as_ids(ids), labels.reset_index(drop=True), str(folder), read)


def image_files(folder: Path) -> list[str]:
    """The images at any depth under `folder`, as sorted relative paths. Hidden files and folders are passed over."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to a folder above
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [
            prefix + name
            for name in files
            if name.lower().endswith(IMAGE_SUFFIXES + _UNREADABLE_SUFFIXES) and not name.startswith(".")
        ]
    if garbled := [ascii(name) for name in found if name != name.encode(errors="replace").decode()]:
        raise InputError(f"{folder}: some file names are not UTF-8 text: {some(garbled)}. Rename them.")
    return sorted(found)


def from_table(folder: Path, files: list[str], table: pd.DataFrame, where: str) -> ImageSet | None:
    """The rows of `table` that name one of `files`, in its order; None if none does. The rest are reported."""
    matched = match_rows(table, NameIndex(files, folder.absolute().as_posix()), where)
    if matched is None:
        return None
    column, rows = matched
    ids, present = as_ids(table[column]), rows >= 0
    if unnamed := [files[row] for row in np.setdiff1d(np.arange(len(files)), rows)]:
        warn(f"{folder}: {len(unnamed):,} images have no row in {where}, and are left out: {some(unnamed)}.")
    if not present.all():
        missing = [name or "(no name)" for name in ids[~present].tolist()]
        warn(f"{where}: {len(missing):,} of {len(ids):,} rows have no image, and are left out: {some(missing)}.")
    labels = table.drop(columns=column)[present]
    return from_files(folder, [files[row] for row in rows[present]], ids[present].tolist(), labels)
