"""Public data sets as they are downloaded. Each reader gives None for a folder of another kind."""

from itertools import chain
from pathlib import Path

import pandas as pd

from wring_jax.data.images.image_files import image_files
from wring_jax.data.images.image_set import ImageSet, from_files, from_table
from wring_jax.data.images.layouts.plain import labels_file_in
from wring_jax.data.tabular.public_labels import SPLITS, read_celeba_attributes, read_celeba_list, with_known_names
from wring_jax.data.tabular.tables import column_named, read_table
from wring_jax.errors import InputError, file_name, warn

DOWNLOADS = {
    "fairface": (
        "Download fairface-img-margin025-trainval.zip and the two label files from github.com/joojs/fairface, and "
        "unpack them so that train/, val/, fairface_label_train.csv and fairface_label_val.csv lie in one folder."
    ),
    "fashion": (
        "Download paramaggarwal/fashion-product-images-small from Kaggle, and unpack it so that styles.csv and images/ "
        "lie in one folder."
    ),
    "celeba": (
        "Download img_align_celeba.zip and list_attr_celeba.txt from CelebA's page (mmlab.ie.cuhk.edu.hk), or "
        "jessicali9530/celeba-dataset from Kaggle, and unpack them so that img_align_celeba/ lies beside that list."
    ),
    "spawrious": "Download an archive from github.com/aengusl/spawrious, unpack it, and give the folder spawrious224.",
}

_BREEDS = ("bulldog", "corgi", "dachshund", "labrador")
_BACKGROUNDS = ("beach", "desert", "dirt", "jungle", "mountain", "snow")


def open_fairface(folder: Path) -> ImageSet | None:
    """FairFace (Kärkkäinen and Joo, CC BY 4.0) as its authors ship it: two tables, train/ and val/."""
    expected = {split: folder / f"fairface_label_{split}.csv" for split in ("train", "val")}
    paths = {split: path for split, path in expected.items() if path.is_file()}
    # Unpacking by double click puts train/ and val/ in a folder named after the archive.
    roots = [folder, *sorted(path for path in folder.glob("fairface-img-*") if path.is_dir())]
    root = next((root for root in roots if any((root / split).is_dir() for split in paths or expected)), folder)
    missing = " or ".join(expected[split].name for split in expected if split not in paths and _is_split(root / split))
    if not paths:
        if missing and not any(
            labels_file_in(place) for place in (folder, *(root / split for split in expected)) if place.is_dir()
        ):
            if "fairface" in root.absolute().name.lower():
                raise InputError(
                    f"{folder} has FairFace's images but no {missing}. {DOWNLOADS['fairface']} Or pass `labels`; "
                    "or, for images with no labels, give train/ or val/ itself."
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
    raise InputError(f"{folder} has FairFace's labels but not its images. {DOWNLOADS['fairface']}")


def _is_split(folder: Path) -> bool:
    return any(path.stem.isdecimal() for path in folder.glob("[1-9]*.jpg"))


def open_fashion(folder: Path) -> ImageSet | None:
    """Fashion Product Images (Aggarwal), small or full: styles.csv and images/<id>.jpg."""
    # The archives repeat everything one level down, so only the first copy is read.
    roots = (folder, folder / "fashion-dataset", folder / "myntradataset")
    path = next((root / "styles.csv" for root in roots if (root / "styles.csv").is_file()), None)
    if path is None:
        return None
    table = read_table(path)
    if column_named(table.columns, "id") is None:
        return None
    if images := from_table(path.parent / "images", image_files(path.parent / "images"), table, str(path)):
        return images
    raise InputError(f"{path.parent} has Fashion Product Images' labels but not the images. {DOWNLOADS['fashion']}")


def open_celeba(folder: Path) -> ImageSet | None:
    """CelebA (Liu et al.; non-commercial research only), in its official and Kaggle layouts."""
    path = _find_list(folder, "list_attr_celeba")
    if path is None:
        return None
    labels = with_known_names(read_celeba_attributes(path))
    if partition := _find_list(folder, "list_eval_partition"):
        parts = read_celeba_list(partition)
        labels["split"] = labels["file"].map(dict(zip(parts.iloc[:, 0], parts.iloc[:, -1].map(SPLITS), strict=True)))
    for root in (folder / "img_align_celeba", folder / "Img" / "img_align_celeba"):
        root = root / root.name if (root / root.name).is_dir() else root  # Kaggle doubles the folder
        if images := from_table(root, image_files(root), labels, str(path)):
            return images
    raise InputError(f"{folder} has CelebA's labels but not its unpacked images. {DOWNLOADS['celeba']}")


def _find_list(folder: Path, stem: str) -> Path | None:
    paths = (folder / part / (stem + suffix) for part in ("", "Anno", "Eval") for suffix in (".txt", ".csv"))
    return next((path for path in paths if path.is_file()), None)


def open_spawrious(folder: Path) -> ImageSet | None:
    """Spawrious (Lynch et al.): spawrious224/<part>/<background>/<breed>/*.png, labelled by path alone."""
    root = folder / "spawrious224" if (folder / "spawrious224").is_dir() else folder
    parts = ("", "0", "1", "domain_adaptation_ds")
    if not any((root / part / place / breed).is_dir() for part in parts for place in _BACKGROUNDS for breed in _BREEDS):
        return None
    every_file = image_files(root)
    files = [file for file in every_file if file.count("/") in (2, 3)]
    if not files:
        return None
    if len(files) < len(every_file):
        outside = len(every_file) - len(files)
        warn(f"{file_name(root)}: {outside:,} images outside <background>/<breed>/ folders are left out.")
    rows = [["", *file.split("/")][-4:-1] for file in files]
    labels = pd.DataFrame(rows, columns=["part", "background", "breed"])
    return from_files(root, files, files, labels[["breed", "background", *(["part"] if any(labels["part"]) else [])]])
