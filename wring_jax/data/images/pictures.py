"""The pictures of a store's rows, found by the rule that joins labels."""

import io
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from wring_jax.data.embedded import is_numbered
from wring_jax.data.images.decoding import decode_image
from wring_jax.data.images.image_files import image_files
from wring_jax.data.images.image_set import ImageSet
from wring_jax.data.images.layouts.plain import unlabelled
from wring_jax.data.images.sources import open_images
from wring_jax.data.joining import BY_ORDER_AS_ASKED
from wring_jax.data.keys import NONE, KeyColumn, find_key, key_columns
from wring_jax.data.store import Store
from wring_jax.errors import InputError, file_name, hide_warnings, warn

_located: WeakKeyDictionary[Store, tuple[ImageSet, np.ndarray]] = WeakKeyDictionary()


def open_pictures(source: str | Path | ImageSet) -> ImageSet:
    """The images of `source`. They are only to be shown, so a folder's labels may be missing or faulty."""
    with hide_warnings():
        try:
            return open_images(source)
        except InputError:
            if isinstance(source, ImageSet) or not (files := image_files(Path(source))):
                raise
            return unlabelled(Path(source), files)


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
        images = open_pictures(source)
        if store not in _located or _located[store][0] is not images:
            _located[store] = images, _locate(store, images)
    except (InputError, OSError):
        return [None] * len(rows)
    places = _located[store][1]
    found = [row for row in set(rows) if places[row] >= 0]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        made = dict(zip(found, pool.map(lambda row: _thumbnail(images, places[row], size), found), strict=True))
    return [made.get(row) for row in rows]


def _locate(store: Store, images: ImageSet) -> np.ndarray:
    """For each row of the store, its row of `images`, or a negative number."""
    columns = key_columns(store.labels.rename(columns={"id": "id (label)"}))
    columns |= {} if is_numbered(store) else {"id": KeyColumn(store.ids)}
    targets = {"id": KeyColumn(images.ids, images.root)} | (
        {"file": KeyColumn(images.files, images.root)} if images.files else {}
    )
    match = find_key(columns, targets, store.labels_where, trusted=False)
    if match is None and is_numbered(store):
        # Row numbers are not names: row 1 need not be 1.jpg, unless the files too count from 0.
        match = find_key({"id": KeyColumn(store.ids)}, targets, store.name, trusted=False)
        match = match if match and match.coverage == len(store) == len(images) else None
    if match is not None:
        first_rows = np.unique(match.known.codes, return_index=True)[1][-len(match.known.names) :]
        return np.where(match.positions >= 0, first_rows[match.positions.clip(0)], NONE)
    if is_numbered(store):
        if store.matched == BY_ORDER_AS_ASKED and len(images) == len(store):
            return np.arange(len(store))
        warn(
            f"Nothing says which image in {file_name(images.name)} is which row of {file_name(store.name)}, so none is "
            "shown. Give the labels a column of file names; or, if the rows follow the sorted names, set "
            "`id_column` to 'none'."
        )
    return np.full(len(store), NONE)


def _thumbnail(images: ImageSet, row: int, size: int) -> bytes | None:
    try:
        image = decode_image(images.read(int(row)), images.ids[row])
    except InputError:
        return None
    image.thumbnail((size, size))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return jpeg.getvalue()
