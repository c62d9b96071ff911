"""FairFace (Kärkkäinen and Joo, CC BY 4.0) as its authors ship it: two tables, train/ and val/."""

from itertools import chain
from pathlib import Path

import pandas as pd

from wring_jax.data.images.image_set import ImageSet, from_table, image_files
from wring_jax.data.tabular.tables import read_table
from wring_jax.errors import InputError, warn

DOWNLOAD = (
    "Download fairface-img-margin025-trainval.zip and the two label files from github.com/joojs/fairface, and unpack "
    "them so that train/, val/, fairface_label_train.csv and fairface_label_val.csv lie in one folder."
)


def open_folder(folder: Path) -> ImageSet | None:
    paths = {split: path for split in ("train", "val") if (path := folder / f"fairface_label_{split}.csv").is_file()}
    if not paths:
        return None
    # Unpacking by double click puts train/ and val/ in a folder named after the archive.
    roots = [folder, *sorted(path for path in folder.glob("fairface-img-*") if path.is_dir())]
    root = next((root for root in roots if any((root / split).is_dir() for split in paths)), folder)
    files = {split: [f"{split}/{file}" for file in image_files(root / split)] for split in paths}
    if tables := {split: read_table(path) for split, path in paths.items() if files[split]}:
        for split in paths.keys() - tables.keys():
            warn(f"{paths[split]} is left out, because {root / split} has no images.")
        parts = [table.rename(columns=str.lower) for table in tables.values()]
        table = pd.concat(parts, keys=tables, names=["split"]).reset_index("split", drop=len(tables) == 1)
        if images := from_table(root, list(chain(*files.values())), table, "FairFace's labels"):
            return images
    raise InputError(f"{folder} has FairFace's labels but not its images. {DOWNLOAD}")
