"""Opening labelled images, whatever their layout."""

import io
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from wring_jax.data.images.decoding import decode_image
from wring_jax.data.images.image_set import ImageSet
from wring_jax.data.images.layouts import celeba, fairface, fashion, hub, plain, spawrious, tfds
from wring_jax.data.labels import Labels, NameIndex, join_labels
from wring_jax.data.names import column_key
from wring_jax.data.store import Store, row_numbers
from wring_jax.data.tabular.defects import first_bytes
from wring_jax.errors import InputError, WringWarning

__all__ = ["DOWNLOADS", "ImageSet", "open_images", "thumbnails"]

DOWNLOADS = {
    "fairface": fairface.DOWNLOAD,
    "fashion": fashion.DOWNLOAD,
    "celeba": celeba.DOWNLOAD,
    "spawrious": spawrious.DOWNLOAD,
}
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".7z")


def open_images(source: str | Path | ImageSet, labels: Labels | None = None, limit: int | None = None) -> ImageSet:
    """Open a folder of images, a known data set's folder, Parquet files of images, `tfds:NAME` or `demo:`.

    For a folder of image files, `labels` chooses the images and their order. For the other sources it adds columns.
    `limit` keeps the first rows.
    """
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give 1 or more.")
    if isinstance(source, ImageSet):
        images = source
    elif str(source) == "demo:":
        from wring_jax.data.demo import demo_images

        images = demo_images()
    elif str(source).startswith("tfds:"):
        images = tfds.open_dataset(str(source).removeprefix("tfds:"), limit if labels is None else None)
        images = replace(images, source=str(source))
    else:
        path = Path(source)
        if path.is_dir() and (found := _open_files(path, labels)):
            images, labels = found, None
        else:
            images = _open_parquet(path)
        images = replace(images, name=str(path), source=str(path.absolute()))
    if not len(images):
        raise InputError(f"{images.name} has no images. Check the path and the labels.")
    if labels is not None:
        images = replace(images, labels=join_labels(images.ids, images.labels, labels, images.name))
    return images.first(limit)


def _open_files(folder: Path, labels: Labels | None) -> ImageSet | None:
    if labels is None:
        for layout in (fairface, fashion, celeba, spawrious):
            try:
                if images := layout.open_folder(folder):
                    return images
            except InputError:
                _archives(folder)  # a failed download explains more than the layout can
                raise
    # A picture on a data set's card does not make its folder a folder of images.
    return None if hub.find_shards(folder) else plain.open_folder(folder, labels)


def _archives(folder: Path) -> list[Path]:
    """The archives in `folder`, having refused any that is really a web page."""
    paths = sorted(folder.glob("[!.]*")) + sorted(folder.glob("Img/*"))
    return [path for path in paths if path.suffix.lower() in _ARCHIVE_SUFFIXES and path.is_file() and first_bytes(path)]


def _open_parquet(path: Path) -> ImageSet:
    """The last resort, which says what is wrong with a source that has no images."""
    download = next((text for name, text in DOWNLOADS.items() if name in column_key(path.name)), None)
    if not path.exists():
        raise InputError(f"{path} does not exist. {download or 'Check the path.'}")
    if path.is_dir():
        if images := hub.open_folder(path):
            return images
        if archives := _archives(path):
            raise InputError(f"{path} has no images, only the archive {archives[0].name}. Unpack it there.")
        raise InputError(f"{path} has no images. {download or 'Give a folder of JPEG, PNG or other image files.'}")
    if first_bytes(path).startswith(b"PAR1") and hub.has_images(path):
        return hub.open_shards([path], str(path))
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    raise InputError(f"{path} is not a set of images. Give their folder, and any table of labels with --labels.")


def thumbnails(
    store: Store, rows: Iterable[int], size: int = 96, source: str | Path | ImageSet | None = None
) -> list[bytes | None]:
    """A JPEG of at most `size` pixels a side for each of `rows`, or None where the image cannot be found.

    `source` stands in for `store.source`. Pass an open ImageSet to spare opening it on every call.
    """
    rows = [int(row) for row in rows]
    source = store.source if source is None else source
    if source is None or not rows:
        return [None] * len(rows)
    try:
        with warnings.catch_warnings(action="ignore", category=WringWarning):  # given when it was embedded
            images = open_images(source)
    except (InputError, OSError):
        return [None] * len(rows)
    made = {row: _thumbnail(images, found, size) for row, found in _locate(store, set(rows), images).items()}
    return [made.get(row) for row in rows]


def _locate(store: Store, rows: set[int], images: ImageSet) -> dict[int, int]:
    index = NameIndex(images.ids.tolist(), images.source or "")
    # Row numbers are not names: row 1 need not be 1.jpg, unless the files too count from 0.
    if np.array_equal(store.ids, row_numbers(len(store))) and not index.find("0"):
        return {row: row for row in rows} if len(images) == len(store) else {}
    # Fashion's own ids are bare numbers, where a table of the user's may have said "images/15970.jpg".
    exact = {name: [row] for row, name in enumerate(images.ids.tolist())}
    found = {row: index.find(str(store.ids[row])) or exact.get(Path(store.ids[row]).stem, []) for row in rows}
    return {row: matches[0] for row, matches in found.items() if len(matches) == 1}


def _thumbnail(images: ImageSet, row: int, size: int) -> bytes | None:
    try:
        image = decode_image(images.read(row), images.ids[row])
    except InputError:
        return None
    image.thumbnail((size, size))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return jpeg.getvalue()
