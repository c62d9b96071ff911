"""A folder of embeddings in several files, as clip-retrieval and the Hugging Face Hub write them."""

import re
from collections import defaultdict
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.data.images.image_files import has_image_files
from wring_jax.data.keys import SPLITS
from wring_jax.data.labels import read_labels
from wring_jax.data.names import natural_key, some
from wring_jax.data.readers import LazyFile, Parts, choose_vectors, joined, open_lazily, parquet_vectors
from wring_jax.data.tabular.parquet import parquet_file
from wring_jax.data.tabular.tables import TABLE_SUFFIXES
from wring_jax.errors import InputError

_ARRAY_SUFFIXES = (".npy", ".safetensors")
_HUB_NAME = re.compile(r"(?P<split>.+?)-(?P<number>\d+)-of-(?P<count>\d+)")
# Folders that may lie one level further down: the Hub's default/train/, and clip-retrieval's embeddings/img_emb/.
_DEEPER = [*((split, "parquet") for split in SPLITS), ("img_emb", "npy"), ("text_emb", "npy")]
_CLIP_RETRIEVAL_NAME = re.compile(r"(img|text)_emb_\d+")
_FROM_ZERO = re.compile(r"(img|text)_emb_\d|part-\d{5}")  # clip-retrieval and Spark


def holds_shards(folder: Path) -> bool:
    """Whether the folder is a set of embedding files. Embeddings that merely lie beside images are not."""
    paths = list(chain(*_series(folder).values()))
    if not paths or (folder / "config.json").is_file():  # a model's weights
        return False
    known = any(_HUB_NAME.match(path.stem) or _CLIP_RETRIEVAL_NAME.fullmatch(path.stem) for path in paths)
    return known or not has_image_files(folder)


def _visible_files(folder: Path) -> list[Path]:
    """The files in `folder` and its subfolders, with shard 10 after shard 9."""
    deeper = (f"[!._]*/{name}/[!._]*.{kind}" for name, kind in _DEEPER)
    paths = (path for pattern in ("[!._]*.*", "[!._]*/[!._]*.*", *deeper) for path in folder.glob(pattern))
    wanted = (path for path in paths if path.suffix.lower() in (*_ARRAY_SUFFIXES, *TABLE_SUFFIXES) and path.is_file())
    return sorted(wanted, key=lambda path: natural_key(path.as_posix()))


def _series(folder: Path) -> dict[str, list[Path]]:
    """Group the files of vectors by what their names share. The splits of a Hub data set make one group."""
    series = defaultdict(list)
    for path in _visible_files(folder):
        if path.suffix.lower() == ".parquet":
            with parquet_file(path) as file:
                if not parquet_vectors(file):
                    continue
        elif path.suffix.lower() not in _ARRAY_SUFFIXES:
            continue
        # What follows the number is a random name, in files that Spark writes.
        stem = "" if _HUB_NAME.match(path.stem) else re.sub(r"[-_. ]*\d+(-.*)?$", "", path.stem)
        inner = path.parent.relative_to(folder).parts
        if inner and _split(path) == inner[-1]:
            inner = inner[:-1]
        series["/".join(dict.fromkeys(filter(None, [*inner, stem]))) or folder.name].append(path)
    return series


def from_folder(folder: Path, wanted: str | None) -> Parts:
    series = _series(folder)
    if not series:
        raise InputError(f"{folder} has no .npy, .safetensors or Parquet files of embeddings. Check the path.")
    if wanted in series or any(path.suffix.lower() == ".npy" for path in chain(*series.values())):
        paths, wanted = series[choose_vectors(list(series), series, wanted, str(folder))], None
    elif len(series) > 1:
        raise InputError(f"{folder} holds several sets of embeddings: {some(list(series))}. Give one file or folder.")
    else:
        (paths,) = series.values()
    shards = [open_lazily(path, wanted) for path in paths]
    refuse_missing_shards({shard.path: shard.shape[0] for shard in shards}, str(folder))
    shards = [shard for shard in shards if shard.shape[0]]
    if odd := [shard.path for shard in shards if _model(shard) != _model(shards[0])]:
        raise InputError(f"{odd[0]} and {shards[0].path.name} differ in their width or model. Keep one model's shards.")
    embeddings, description = joined(shards, str(folder)), shards[0].description
    if description and any(shard.description != description for shard in shards):
        description = description | {"source": None}
    return Parts(embeddings, _labels(shards, folder), description)


def _model(shard: LazyFile) -> tuple[object, ...]:
    return shard.shape[1], *map((shard.description or {}).get, ("model", "revision"))


def _split(path: Path) -> str | None:
    """The split that a file's name or folder gives, as on the Hub."""
    if match := _HUB_NAME.match(path.stem):
        return match["split"]
    return path.parent.name if path.parent.name in SPLITS and path.suffix.lower() == ".parquet" else None


def _number(path: Path) -> int | None:
    match = re.search(r"\d+(?=-|$)", path.stem)
    return int(match[0]) if match else None


def refuse_missing_shards(rows: dict[Path, int], where: str) -> None:
    """Refuse numbered files with a gap, since shards are seldom a fair sample. `rows` has each file's, in order."""
    remedy = "Copy the rest; or, to read only these, number them anew from 0, with no '-of-' in their names."
    for (_, split), group in groupby(rows, lambda path: (path.parent, _split(path))):
        paths = list(group)
        if named := _HUB_NAME.match(paths[0].stem):
            if len(paths) != (count := int(named["count"])):
                raise InputError(f"{where} has {len(paths):,} of the {count:,} shards of {split!r}. {remedy}")
            continue
        sizes = {number: rows[path] for path in paths if (number := _number(path)) is not None}
        if len(sizes) < 2 or set(sizes.values()) == {1}:  # a lone file, or one for each image, named after it
            continue
        numbers, ends = sorted(sizes), np.cumsum([sizes[number] for number in sorted(sizes)]).tolist()
        if numbers in (ends, [0, *ends[:-1]]):  # named after their last or first row
            continue
        # Some count from 1, and years and dates from anywhere.
        first = 0 if _FROM_ZERO.match(paths[0].stem) else numbers[0] if numbers[0] > 1900 else min(numbers[0], 1)
        if missing := [place for place, number in enumerate(numbers, first) if place != number]:
            raise InputError(f"{where} lacks shard {missing[0]}: its files go up to {paths[-1].name}. {remedy}")


def _labels(shards: list[LazyFile], folder: Path) -> pd.DataFrame:
    """Each shard's own columns, with the table of the same number beside it or in metadata/."""
    beside = _tables_beside(shards[0].path, folder) if shards[0].path.suffix.lower() in _ARRAY_SUFFIXES else {}
    tables, splits = [], [_split(shard.path) for shard in shards]
    has_tables = bool(beside)
    for shard in shards:
        table = shard.labels().reindex(range(rows := shard.shape[0]))
        if has_tables:
            if (source := beside.pop(_number(shard.path), None)) is None:
                raise InputError(f"{shard.path} has no table of metadata, as other shards have. Copy the whole folder.")
            if len(more := read_labels(source, rows)) != rows:
                raise InputError(
                    f"{source} has {len(more):,} rows, and {shard.path.name} has {rows:,}. Copy them anew."
                )
            table = table.assign(**more)
        tables.append(table)
    if spare := [path.name for path in beside.values()]:
        raise InputError(f"{folder} has no shard of embeddings for {some(spare)}. Copy the rest, or remove those.")
    labels = pd.concat(tables, ignore_index=True)
    if len(set(splits)) > 1 and "split" not in labels:
        labels["split"] = np.repeat(np.array(splits, object), list(map(len, tables)))
    if labels.columns.empty and len(labels) == len(shards):  # a file for each image, named after it
        labels["id"] = [shard.path.stem for shard in shards]
    return labels


def _tables_beside(shard: Path, folder: Path) -> dict[int | None, Path]:
    home = shard.parent
    places = [folder / "metadata", *([home.parent / "metadata"] if home.name.endswith("_emb") else []), home]
    for place in filter(Path.is_dir, places):
        tables = [path for path in _visible_files(place) if path.parent == place and path.suffix in TABLE_SUFFIXES]
        if tables := [path for path in tables if _number(path) is not None]:
            if len(numbered := {_number(path): path for path in tables}) < len(tables):
                raise InputError(f"{place} has several tables for one shard. Keep one for each.")
            return numbered
    return {}
