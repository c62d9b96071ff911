"""Spawrious (Lynch et al.): spawrious224/<part>/<background>/<breed>/*.png, labelled by path alone."""

from pathlib import Path

import pandas as pd

from wring_jax.data.images.finding import image_files
from wring_jax.data.images.image_set import ImageSet, from_files
from wring_jax.errors import file_name, warn

DOWNLOAD = "Download an archive from github.com/aengusl/spawrious, unpack it, and give the folder spawrious224."

_BREEDS = ("bulldog", "corgi", "dachshund", "labrador")
_BACKGROUNDS = ("beach", "desert", "dirt", "jungle", "mountain", "snow")


def open_folder(folder: Path) -> ImageSet | None:
    """The whole set, or one of its parts."""
    root = folder / "spawrious224" if (folder / "spawrious224").is_dir() else folder
    parts = ("", "0", "1", "domain_adaptation_ds")
    if not any((root / part / place / breed).is_dir() for part in parts for place in _BACKGROUNDS for breed in _BREEDS):
        return None
    found = image_files(root)
    files = [file for file in found if file.count("/") in (2, 3)]
    if not files:
        return None
    if len(files) < len(found):
        warn(
            f"{file_name(root)}: {len(found) - len(files):,} images outside <background>/<breed>/ folders are left out."
        )
    rows = [["", *file.split("/")][-4:-1] for file in files]
    labels = pd.DataFrame(rows, columns=["part", "background", "breed"])
    return from_files(root, files, files, labels[["breed", "background", *(["part"] if any(labels["part"]) else [])]])
