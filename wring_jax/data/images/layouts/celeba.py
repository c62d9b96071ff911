"""CelebA (Liu et al.; non-commercial research only), in its official and Kaggle layouts."""

from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.data.images.image_set import ImageSet, from_table, image_files
from wring_jax.data.tabular.cells import decode_text
from wring_jax.data.tabular.defects import TEXT, first_bytes
from wring_jax.data.tabular.tables import read_table
from wring_jax.errors import InputError

DOWNLOAD = (
    "Download img_align_celeba.zip and list_attr_celeba.txt from CelebA's page (mmlab.ie.cuhk.edu.hk), or "
    "jessicali9530/celeba-dataset from Kaggle, and unpack them so that img_align_celeba/ lies beside that list."
)
_SPLITS = {"0": "train", "1": "validation", "2": "test"}


def open_folder(folder: Path) -> ImageSet | None:
    path = _find_list(folder, "list_attr_celeba")
    if path is None:
        return None
    table = _read_list(path)
    attributes = table.iloc[:, 1:]
    if not attributes.isin(["1", "-1"]).all(axis=None):
        raise InputError(f"{path}: not every attribute is 1 or -1. Download the file again.")
    labels = with_concepts(attributes == "1").assign(file=table.iloc[:, 0])
    if partition := _find_list(folder, "list_eval_partition"):
        parts = _read_list(partition)
        labels["split"] = labels["file"].map(dict(zip(parts.iloc[:, 0], parts.iloc[:, -1].map(_SPLITS), strict=True)))
    for root in (folder / "img_align_celeba", folder / "Img" / "img_align_celeba"):
        root = root / root.name if (root / root.name).is_dir() else root  # Kaggle doubles the folder
        if images := from_table(root, image_files(root), labels, str(path)):
            return images
    raise InputError(f"{folder} has CelebA's labels but not its unpacked images. {DOWNLOAD}")


def with_concepts(attributes: pd.DataFrame) -> pd.DataFrame:
    """Put `gender` and `hair` before CelebA's true-or-false attributes; other tables pass unchanged.

    `hair` is "blond" or "not blond", the usual task for worst-group accuracy.
    """
    if not {"Male", "Blond_Hair"} <= set(attributes.columns) or {"gender", "hair"} & set(attributes.columns):
        return attributes
    concepts = {
        "gender": np.where(attributes["Male"] > 0, "male", "female"),
        "hair": np.where(attributes["Blond_Hair"] > 0, "blond", "not blond"),
    }
    return pd.concat([pd.DataFrame(concepts, attributes.index, dtype=TEXT), attributes], axis=1)


def _find_list(folder: Path, stem: str) -> Path | None:
    paths = (folder / part / (stem + suffix) for part in ("", "Anno", "Eval") for suffix in (".txt", ".csv"))
    return next((path for path in paths if path.is_file()), None)


def _read_list(path: Path) -> pd.DataFrame:
    """The official lists are split by spaces. Some open with a count, then a header that omits the file column."""
    if path.suffix == ".csv":
        return read_table(path)
    first_bytes(path)
    lines = [line for line in decode_text(path.read_bytes(), path).splitlines() if line.strip()]
    header = ["file", "value"]
    if len(lines) > 1 and lines[0].strip().isdecimal():
        count, header, lines = int(lines[0]), ["file", *lines[1].split()], lines[2:]
        if count > len(lines):
            raise InputError(f"{path} is cut short: it has {len(lines):,} of {count:,} rows. Download it again.")
    rows = [line.split() for line in lines]
    if uneven := [row for row in rows if len(row) != len(header)]:
        raise InputError(f"{path}: the row of {uneven[0][0]} does not have {len(header)} cells. Download it again.")
    return pd.DataFrame(rows, columns=header, dtype=object)
