"""CelebA (Liu et al.; non-commercial research only), in its official and Kaggle layouts."""

from pathlib import Path

from wring_jax.data.images.finding import image_files
from wring_jax.data.images.image_set import ImageSet, from_table
from wring_jax.data.tabular.known import SPLITS, read_celeba_attributes, read_celeba_list, with_known_names
from wring_jax.errors import InputError

DOWNLOAD = (
    "Download img_align_celeba.zip and list_attr_celeba.txt from CelebA's page (mmlab.ie.cuhk.edu.hk), or "
    "jessicali9530/celeba-dataset from Kaggle, and unpack them so that img_align_celeba/ lies beside that list."
)


def open_folder(folder: Path) -> ImageSet | None:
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
    raise InputError(f"{folder} has CelebA's labels but not its unpacked images. {DOWNLOAD}")


def _find_list(folder: Path, stem: str) -> Path | None:
    paths = (folder / part / (stem + suffix) for part in ("", "Anno", "Eval") for suffix in (".txt", ".csv"))
    return next((path for path in paths if path.is_file()), None)
