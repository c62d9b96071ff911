"""FairFace (Kärkkäinen and Joo, CC BY 4.0) as its authors ship it: two tables, train/ and val/."""

from pathlib import Path

import pandas as pd

from wring_jax.data.image_set import ImageSet, from_table, image_files
from wring_jax.data.tables import find_column, read_table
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
    tables, present = {}, set()
    for split, path in paths.items():
        if files := image_files(root / split):
            table = read_table(path)
            tables[split] = table.rename(columns={find_column(table, "file", str(path)): "file"})
            present |= {f"{split}/{file}" for file in files}
    if not tables:
        raise InputError(f"{folder} has FairFace's labels but not its images. {DOWNLOAD}")
    for split in paths.keys() - tables.keys():
        warn(f"{paths[split]} is left out, because {root / split} has no images.")
    table = pd.concat([table.assign(split=split) if len(tables) > 1 else table for split, table in tables.items()])
    return from_table(root, [file if file in present else None for file in table["file"]], table, "file", str(folder))
