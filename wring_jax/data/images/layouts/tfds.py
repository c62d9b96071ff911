"""Any image set of tensorflow-datasets, read without TensorFlow. Preparing one of its own needs TensorFlow."""

import os
import sys
import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wring_jax import limits
from wring_jax.data.images.image_set import ImageSet
from wring_jax.data.labels import as_ids
from wring_jax.data.tabular.public_labels import with_known_names
from wring_jax.errors import InputError, choices

_BATCH = 512
_CELEBA_BY_HAND = (
    " Google Drive often serves a web page in place of CelebA's files: fetch img_align_celeba.zip, "
    "list_eval_partition.txt, list_attr_celeba.txt, list_landmarks_align_celeba.txt and identity_CelebA.txt in a "
    "browser, and put them in {manual}."
)


def open_dataset(request: str, limit: int | None) -> ImageSet:
    """`request` is a TFDS name or a prepared folder, then perhaps "@split". Ids are "<split>/<row>"."""
    name, _, chosen = request.partition("@")
    where = f"tfds:{request}"
    if find_spec("array_record") is None:
        on_windows = "It does not run on Windows: use WSL, or give a folder of the images."
        remedy = on_windows if sys.platform == "win32" else "Install it with pip install array_record."
        raise InputError(f"{where} is read with array_record. {remedy} Nothing was downloaded.")
    import tensorflow_datasets as tfds

    builder = _prepared_builder(tfds, name, where)
    if chosen and chosen not in list(builder.info.splits):
        raise InputError(f"{where}: there is no split {chosen!r}. {choices(chosen, builder.info.splits)}")
    splits = [chosen] if chosen else list(builder.info.splits)
    features = builder.info.features
    images = [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]
    if not images:
        raise InputError(f"{where} has no image feature, only {', '.join(features.keys())}. Choose an image set.")
    image = "image" if "image" in images else images[0]
    decoders = {key: tfds.decode.SkipDecoding() for key in images}
    sources = [builder.as_data_source(split, decoders=decoders) for split in splits]
    starts = [0, *accumulate(map(len, sources))]
    limits.check_rows(min(starts[-1], limit or starts[-1]), where)

    ids, rows = [], []
    for split, source, start in zip(splits, sources, starts, strict=False):
        count = len(source) if limit is None else min(len(source), limit - start)
        for first in range(0, count, _BATCH):
            for record in source.__getitems__(list(range(first, min(first + _BATCH, count)))):
                rows.append(dict(_labels(tfds, features, record)) | ({"split": split} if len(splits) > 1 else {}))
        ids += [f"{split}/{row}" for row in range(count)]
    lock = threading.Lock()

    def read(row: int) -> bytes:
        position = bisect_right(starts, row) - 1
        with lock:
            return bytes(sources[position][int(row) - starts[position]][image])

    return ImageSet(as_ids(ids), with_known_names(pd.DataFrame(rows, range(len(ids)))), where, read)


def _prepared_builder(tfds: Any, name: str, where: str) -> Any:
    """A prepared set is opened with no download; any other is prepared in a format that is read without TensorFlow."""
    # Otherwise an unknown name is looked up in an index on Google Cloud Storage.
    with tfds.core.visibility.set_availables_tmp([tfds.core.visibility.DatasetType.TFDS_PUBLIC]):
        try:
            if (Path(name) / "dataset_info.json").is_file():
                builder = tfds.builder_from_directory(name)
            else:
                # TFDS itself reads the variable only on import, which may have been long ago.
                builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"), try_gcs=False)
        except (tfds.core.DatasetNotFoundError, ValueError) as error:
            raise InputError(
                f"{where}: tensorflow-datasets cannot open it ({str(error).splitlines()[0]}). Check the name, or set "
                "TFDS_DATA_DIR to the folder where it is prepared."
            ) from None
    if not builder.is_prepared():
        if type(builder).__module__.startswith("tensorflow_datasets."):
            _need_tensorflow(where, builder.data_dir_root)
        try:
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config, file_format="array_record")
        except Exception as error:  # each set's own download code runs here
            manual = Path(builder.data_dir_root) / "downloads" / "manual"
            raise InputError(
                f"{where} is not in {builder.data_dir_root}, and could not be downloaded and prepared "
                f"({type(error).__name__}: {str(error)[:300]}). Set TFDS_DATA_DIR to a folder that has it."
                + (_CELEBA_BY_HAND.format(manual=manual) if builder.name == "celeb_a" else "")
            ) from None
    if builder.info.file_format not in tfds.core.FileFormat.with_random_access():
        raise InputError(
            f"{where} is prepared in {builder.data_dir} as TFRecord, which needs TensorFlow. Prepare it again with "
            "file_format='array_record', or point TFDS_DATA_DIR at an empty folder."
        )
    return builder


def _need_tensorflow(where: str, folder: str) -> None:
    """The catalogue's builders import TensorFlow, some only after their download."""
    if find_spec("tensorflow") is None:
        raise InputError(
            f"{where} is not in {folder}, and preparing it needs TensorFlow. Nothing was downloaded. Install it with "
            "pip install 'wring_jax[tfds]', or set TFDS_DATA_DIR to a folder where the set is prepared."
        )
    import tensorflow

    with suppress(RuntimeError):  # raised if the caller's own TensorFlow is running already
        tensorflow.config.set_visible_devices([], "GPU")  # it would take the memory that JAX needs


def _labels(tfds: Any, features: Any, record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each single value of a record, under its own name: "Male", not "attributes/Male"."""
    for key, value in record.items():
        feature = features[key]
        if isinstance(feature, tfds.features.FeaturesDict):
            for inner, label in _labels(tfds, feature, value):
                yield (f"{key}/{inner}" if inner in record else inner), label
        elif isinstance(feature, tfds.features.ClassLabel):
            yield key, feature.int2str(int(value)) if value >= 0 else None
        elif isinstance(feature, tfds.features.Tensor) and np.ndim(value) == 0:
            yield key, value.decode(errors="replace") if isinstance(value, bytes) else np.asarray(value).item()
