"""Any folder of images, with or without a table that names them."""

from pathlib import Path

import pandas as pd

from wring_jax.data.images.image_set import ImageSet, from_files, from_table, image_files
from wring_jax.data.labels import Labels, labels_name, read_labels
from wring_jax.data.tabular.tables import TABLE_SUFFIXES
from wring_jax.errors import InputError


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

    if images := from_table(folder, files, read_labels(labels), labels_name(labels)):
        return images
    raise InputError(
        f"{labels_name(labels)}: no column names the images in {folder}, such as {files[0]}. "
        "Give it a header and a column 'file' of paths from that folder."
    )
