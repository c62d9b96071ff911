"""Parquet files with an image column, as the Hugging Face Hub serves them: HuggingFaceM4/FairFace, for one."""

import os
import re
import threading
from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from wring_jax import limits
from wring_jax.data.images.image_set import ImageSet
from wring_jax.data.keys import SPLITS
from wring_jax.data.labels import as_ids, without_bookkeeping
from wring_jax.data.names import natural_key, some
from wring_jax.data.shards import refuse_missing_shards
from wring_jax.data.tabular.parquet import flat_columns, image_column, parquet_file
from wring_jax.data.tabular.public_labels import with_known_names
from wring_jax.errors import InputError, file_name, warn


def find_shards(folder: Path) -> list[list[Path]]:
    """The sets of Parquet files of images, in `folder` and in each subfolder. A set's splits may have a folder each."""
    sets = defaultdict(list)
    for pattern in ("[!.]*.parquet", "[!.]*/[!.]*.parquet", "[!.]*/[!.]*/[!.]*.parquet"):
        for path in sorted(folder.glob(pattern)):
            place = path.parent.parent if path.parent != folder and _in_split_folder(path) else path.parent
            if folder in (place, place.parent) and has_images(path):
                sets[place].append(path)
    return list(sets.values())


def _in_split_folder(path: Path) -> bool:
    return path.parent.name.removeprefix("partial-") in SPLITS


def open_folder(folder: Path) -> ImageSet | None:
    """Open the folder's one set of shards, or the first of FairFace's two crops of the same images."""
    if not (shards := find_shards(folder)):
        return None
    names = [file_name(os.path.commonpath([path.parent for path in paths])) for paths in shards]
    if names == ["0.25", "1.25"]:
        warn(f"{file_name(folder)} holds two crops of the images. Reading 0.25; name 1.25 to read that.")
    elif len(names) > 1:
        raise InputError(f"{folder} holds several sets of Parquet files: {some(names)}. Give one file or subfolder.")
    rows = {}
    for path in sorted(shards[0], key=lambda path: natural_key(path.as_posix())):
        with parquet_file(path) as file:
            rows[path] = file.metadata.num_rows
    refuse_missing_shards(rows, str(folder))
    return open_shards(shards[0], str(folder))


def has_images(path: Path) -> bool:
    with parquet_file(path) as file:
        return image_column(file.schema_arrow) is not None


def open_shards(paths: list[Path], name: str) -> ImageSet:
    """Ids are "<file's stem>/<row>", after any folder of the split. A row group is read at a time."""
    tables, ids, starts, row_groups = [], [], [0], []
    in_folders = len({path.parent for path in paths}) > 1
    splits = [path.parent.name if in_folders else re.sub(r"(-|^)\d+(-of-.*|$)", "", path.stem) for path in paths]
    for path, split in zip(paths, splits, strict=True):
        with parquet_file(path) as file:
            limits.check_rows(starts[-1] + file.metadata.num_rows, name)
            labels = without_bookkeeping(flat_columns(file))
            for group in range(file.num_row_groups):
                row_groups.append((path.absolute(), group))
                starts.append(starts[-1] + file.metadata.row_group(group).num_rows)
        tables.append(labels.assign(split=split) if len(set(splits)) > 1 else labels)
        prefix = f"{split}/{path.stem}" if in_folders else path.stem
        ids += [f"{prefix}/{row}" for row in range(len(labels))]

    @lru_cache(maxsize=2)
    def images_of(position: int) -> pa.ChunkedArray:
        path, group = row_groups[position]
        with parquet_file(path) as file:
            return file.read_row_group(group, [image_column(file.schema_arrow)]).column(0)

    lock = threading.Lock()

    def read(row: int) -> bytes:
        position = bisect_right(starts, row) - 1
        with lock:
            image = images_of(position)[row - starts[position]].as_py()
        data = image["bytes"] if isinstance(image, dict) else image
        if not data:
            raise InputError(f"{name}: row {ids[row]} holds no image. Download the files again.")
        return data

    return ImageSet(as_ids(ids), with_known_names(pd.concat(tables, ignore_index=True)), name, read)
