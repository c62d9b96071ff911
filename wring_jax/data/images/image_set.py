"""Labelled images that are read one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.data.joining import Rows, join_labels, named_cells
from wring_jax.data.keys import KeyColumn, find_key, key_columns
from wring_jax.data.labels import Labels, as_ids, without_bookkeeping
from wring_jax.data.names import some
from wring_jax.data.tabular.tables import find_column
from wring_jax.errors import InputError, file_name, warn


@dataclass(frozen=True, eq=False)
class ImageSet:
    """`read(row)` gives the bytes of an image file, from any thread. `open_images(source)` opens the set again.

    Images that are files have their paths from `root` in `files`. `matched` is as in a Store.
    """

    ids: np.ndarray
    labels: pd.DataFrame
    name: str
    read: Callable[[int], bytes]
    source: str | None = None
    matched: str | None = None
    root: str = ""
    files: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def first(self, count: int | None) -> "ImageSet":
        if count is None:
            return self
        return replace(self, ids=self.ids[:count], labels=self.labels.iloc[:count], files=self.files[:count])


def from_files(
    folder: Path, files: Sequence[str], ids: Sequence[str], labels: pd.DataFrame, matched: str | None = None
) -> ImageSet:
    """The images at `files`, which are relative to `folder`."""
    root = folder.absolute()

    def read(row: int) -> bytes:
        try:
            return (root / files[row]).read_bytes()
        except OSError as error:
            raise InputError(f"{folder / files[row]}: {error.strerror}. Replace or remove it.") from None

    return ImageSet(
        as_ids(ids), labels.reset_index(drop=True), str(folder), read, None, matched, root.as_posix(), files
    )


def from_paths(paths: Sequence[str | Path]) -> ImageSet:
    """The listed image files, in that order."""
    names = [str(path).strip() for path in paths]
    if absent := [name for name in names if not Path(name).is_file()]:
        raise InputError(f"The list names image files that do not exist: {some(absent)}. Check the paths.")
    images = from_files(Path(), names, names, pd.DataFrame(index=range(len(names))))
    return replace(images, name="the list of images", root="")


def with_labels(images: ImageSet, labels: Labels, id_column: str | None) -> ImageSet:
    joined = join_labels(Rows(images.name, images.labels, images.ids, root=images.root), labels, id_column)
    return replace(images, labels=joined.labels, matched=joined.matched)


def from_table(
    folder: Path, files: list[str], table: pd.DataFrame, where: str, id_column: str | None = None
) -> ImageSet | None:
    """The rows of `table` that name one of `files`, in its order; None if none does. The rest are reported."""
    chosen = None if id_column is None else find_column(table, id_column, where)
    columns = key_columns(table) if chosen is None else {chosen: named_cells(table, chosen, where)}
    match = files and find_key(
        columns, {"file": KeyColumn(files, folder.absolute().as_posix())}, where, chosen is not None
    )
    if not match:
        return None
    match.refuse_unclear(where, "images")
    ids, present = as_ids(table[match.column]), match.positions >= 0
    if repeated := ids[present & pd.Index(match.positions).duplicated()].tolist():
        raise InputError(f"{where} has more than one row for {some(repeated)}. Keep one row for each.")
    warn_left_out([files[row] for row in np.flatnonzero(match.table_rows < 0)], file_name(where))
    if not present.all():
        missing = [name or "(no name)" for name in ids[~present].tolist()]
        count = f"{len(missing):,} of {len(ids):,} rows"
        warn(f"{file_name(where)}: {count} have no image, and are left out: {some(missing)}.")
    labels = without_bookkeeping(table.drop(columns=match.column))[present]
    matched = f"Labels were matched on {match.column!r} and the file names{match.ignored}: {present.sum():,} images."
    return from_files(folder, [files[row] for row in match.positions[present]], ids[present].tolist(), labels, matched)


def warn_left_out(files: list[str], table: str) -> None:
    if files:
        warn(f"{len(files):,} images have no row in {table}, and are left out: {some(files)}.")
