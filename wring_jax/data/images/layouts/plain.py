"""Any folder of images, with or without tables that name them."""

from pathlib import Path, PurePosixPath

import pandas as pd

from wring_jax.data.images.image_files import image_files
from wring_jax.data.images.image_set import ImageSet, from_files, from_table, warn_left_out, with_labels
from wring_jax.data.joining import asks_for_order
from wring_jax.data.labels import Labels, labels_name, read_labels
from wring_jax.data.tabular.tables import TABLE_SUFFIXES
from wring_jax.errors import InputError


def open_folder(folder: Path, labels: Labels | None = None, id_column: str | None = None) -> ImageSet | None:
    """Without `labels`, the table in the folder is used, or those in its subfolders, or else the subfolders' names."""
    files = image_files(folder)
    if not files:
        return None
    labels = labels_file_in(folder) if labels is None else labels
    if labels is None:
        return _from_subfolders(folder, files, id_column) or unlabelled(folder, files)
    if asks_for_order(id_column):
        return with_labels(unlabelled(folder, files), labels, id_column)
    return _named_by(labels, folder, files, id_column)


def labels_file_in(folder: Path) -> Path | None:
    tables = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in TABLE_SUFFIXES]
    for stem in ("labels", "metadata"):
        if len(named := [path for path in tables if path.stem.lower() == stem]) > 1:
            raise InputError(f"{folder} has both {named[0].name} and {named[1].name}. Name one with `labels`.")
        if named:
            return named[0]
    return None


def unlabelled(folder: Path, files: list[str]) -> ImageSet:
    parents = [file.rpartition("/")[0] or None for file in files]
    return from_files(
        folder, files, files, pd.DataFrame({"folder": parents} if any(parents) else {}, range(len(files)))
    )


def _named_by(labels: Labels, folder: Path, files: list[str], id_column: str | None) -> ImageSet:
    if images := from_table(folder, files, read_labels(labels), labels_name(labels), id_column):
        return images
    raise InputError(
        f"{labels_name(labels)}: no column names the images in {folder}, such as {files[0]}. "
        "Give it a header and a column 'file' of paths from that folder, or name the column with `id_column`."
    )


def _from_subfolders(folder: Path, files: list[str], id_column: str | None) -> ImageSet | None:
    """Open a folder whose splits each have a table of labels, as the Hub's image folders do."""
    parents = {file.rpartition("/")[0] for file in files} - {""}
    places = parents | {str(above) for parent in parents for above in PurePosixPath(parent).parents[:-1]}
    tables: dict[str, Path] = {}
    for place in sorted(places):
        if not place.startswith(tuple(f"{outer}/" for outer in tables)) and (table := labels_file_in(folder / place)):
            tables[place] = table
    if not tables:
        return None
    paths, labels = [], []
    for place, table in tables.items():
        below = [file.removeprefix(f"{place}/") for file in files if file.startswith(f"{place}/")]
        part = _named_by(table, folder / place, below, id_column)
        paths += [f"{place}/{file}" for file in part.files]
        labels.append(part.labels if "split" in part.labels else part.labels.assign(split=place))
    warn_left_out([file for file in files if not file.startswith(tuple(f"{place}/" for place in tables))], "any table")
    matched = f"Labels were matched to file names by the table in each of {len(tables):,} folders."
    return from_files(folder, paths, paths, pd.concat(labels), matched)
