"""FairFace (Kärkkäinen and Joo, CC BY 4.0) as its authors ship it: two tables, train/ and val/."""

from itertools import chain
from pathlib import Path

import pandas as pd

from wring_jax.data.images.finding import image_files
from wring_jax.data.images.image_set import ImageSet, from_table
from wring_jax.data.images.layouts.plain import own_table
from wring_jax.data.tabular.tables import read_table
from wring_jax.errors import InputError, warn

DOWNLOAD = (
    "Download fairface-img-margin025-trainval.zip and the two label files from github.com/joojs/fairface, and unpack "
    "them so that train/, val/, fairface_label_train.csv and fairface_label_val.csv lie in one folder."
)


def open_folder(folder: Path) -> ImageSet | None:
    expected = {split: folder / f"fairface_label_{split}.csv" for split in ("train", "val")}
    paths = {split: path for split, path in expected.items() if path.is_file()}
    # Unpacking by double click puts train/ and val/ in a folder named after the archive.
    roots = [folder, *sorted(path for path in folder.glob("fairface-img-*") if path.is_dir())]
    root = next((root for root in roots if any((root / split).is_dir() for split in paths or expected)), folder)
    missing = " or ".join(expected[split].name for split in expected if split not in paths and _is_split(root / split))
    if not paths:
        if missing and not any(
            own_table(place) for place in (folder, *(root / split for split in expected)) if place.is_dir()
        ):
            if "fairface" in root.absolute().name.lower():
                raise InputError(
                    f"{folder} has FairFace's images but no {missing}. {DOWNLOAD} Or pass `labels`; or, for images "
                    "with no labels, give train/ or val/ itself."
                )
            warn(f"The images are laid out like FairFace's, but there is no {missing}, so they have no labels.")
        return None
    if missing:
        warn(f"There is no {missing}, so the images that it labels are left out.")
    files = {split: [f"{split}/{file}" for file in image_files(root / split)] for split in paths}
    if tables := {split: read_table(path) for split, path in paths.items() if files[split]}:
        for split in paths.keys() - tables.keys():
            warn(f"{paths[split].name} is left out, because {split}/ has no images.")
        parts = [table.rename(columns=str.lower) for table in tables.values()]
        table = pd.concat(parts, keys=tables, names=["split"]).reset_index("split", drop=len(tables) == 1)
        if images := from_table(root, list(chain(*files.values())), table, "FairFace's labels"):
            return images
    raise InputError(f"{folder} has FairFace's labels but not its images. {DOWNLOAD}")


def _is_split(folder: Path) -> bool:
    return any(path.stem.isdecimal() for path in folder.glob("[1-9]*.jpg"))
