"""Fashion Product Images (Aggarwal), small or full: styles.csv and images/<id>.jpg."""

from pathlib import Path

from wring_jax.data.images.finding import image_files
from wring_jax.data.images.image_set import ImageSet, from_table
from wring_jax.data.tabular.tables import column_named, read_table
from wring_jax.errors import InputError

DOWNLOAD = (
    "Download paramaggarwal/fashion-product-images-small from Kaggle, and unpack it so that styles.csv and images/ "
    "lie in one folder."
)


def open_folder(folder: Path) -> ImageSet | None:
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
    raise InputError(f"{path.parent} has the labels of Fashion Product Images but not the images. {DOWNLOAD}")
