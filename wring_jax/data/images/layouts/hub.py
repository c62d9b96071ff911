"""Parquet files with an image column, as the Hugging Face Hub serves them: HuggingFaceM4/FairFace, for one."""

import re
import threading
from bisect import bisect_right
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from wring_jax import limits
from wring_jax.data.images.image_set import ImageSet
from wring_jax.data.labels import as_ids, without_bookkeeping
from wring_jax.data.tabular.known import with_known_names
from wring_jax.data.tabular.parquet import flat_columns, image_column, parquet_file
from wring_jax.errors import InputError, file_name, warn


def find_shards(folder: Path) -> list[list[Path]]:
    """The Parquet files of images in `folder`, and those in each of its subfolders."""
    places = [folder, *sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))]
    return [paths for place in places if (paths := list(filter(has_images, sorted(place.glob("[!.]*.parquet")))))]


def open_folder(folder: Path) -> ImageSet | None:
    """The first set of shards: any others are other crops of the same images."""
    shards = find_shards(folder)
    if len(shards) > 1:
        first = file_name(shards[0][0].parent)
        warn(f"{file_name(folder)} holds several sets of Parquet files. Reading {first}; name another to read it.")
    return open_shards(shards[0], str(folder)) if shards else None


def has_images(path: Path) -> bool:
    with parquet_file(path) as file:
        return image_column(file.schema_arrow) is not None


def open_shards(paths: list[Path], name: str) -> ImageSet:
    """Ids are "<file's stem>/<row>". Images are read a row group at a time."""
    tables, ids, starts, row_groups = [], [], [0], []
    splits = [re.sub(r"-\d+-of-.*", "", path.stem) for path in paths]
    for path, split in zip(paths, splits, strict=True):
        with parquet_file(path) as file:
            limits.check_rows(starts[-1] + file.metadata.num_rows, name)
            labels = without_bookkeeping(flat_columns(file))
            for group in range(file.num_row_groups):
                row_groups.append((path.absolute(), group))
                starts.append(starts[-1] + file.metadata.row_group(group).num_rows)
        tables.append(labels.assign(split=split) if len(set(splits)) > 1 else labels)
        ids += [f"{path.stem}/{row}" for row in range(len(labels))]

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
        if not image or not image["bytes"]:
            raise InputError(f"{name}: row {ids[row]} holds no image. Download the files again.")
        return image["bytes"]

    return ImageSet(as_ids(ids), with_known_names(pd.concat(tables, ignore_index=True)), name, read)
