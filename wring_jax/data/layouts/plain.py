"""Any folder of images, with or without a table that names them."""

from pathlib import Path

import pandas as pd

from wring_jax.data.image_set import ImageSet, from_files, from_table, image_files
from wring_jax.data.labels import Labels, NameIndex, labels_name, match_rows, read_labels
from wring_jax.data.names import some
from wring_jax.data.tables import TABLE_SUFFIXES
from wring_jax.errors import InputError, warn


def open_folder(folder: Path, labels: Labels | None = None) -> ImageSet | None:
    """Without `labels`, a labels.csv or metadata.csv in the folder is used, or else the subfolders' names."""
    files = image_files(folder)
    if not files:
        return None
    if labels is None:
        tables = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in TABLE_SUFFIXES)
        labels = next((path for path in tables if path.stem.lower() in ("labels", "metadata")), None)
    if labels is None:
        parents = [file.rpartition("/")[0] or None for file in files]
        return from_files(
            folder, files, files, pd.DataFrame({"folder": parents} if any(parents) else {}, range(len(files)))
        )

    where, table = labels_name(labels), read_labels(labels)
    matched = match_rows(table, NameIndex(files, folder.absolute().as_posix()), where)
    if matched is None:
        raise InputError(
            f"{where}: no column names the images in {folder}, such as {files[0]}. "
            "Give it a header and a column 'file' of paths from that folder."
        )
    column, rows = matched
    if unnamed := [files[row] for row in sorted(set(range(len(files))) - set(rows.tolist()))]:
        warn(f"{folder}: {len(unnamed):,} images have no row in {where}, and are left out: {some(unnamed)}.")
    return from_table(folder, [files[row] if row >= 0 else None for row in rows], table, column, where)
