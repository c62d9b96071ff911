"""Opening labelled images, whatever their layout."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wring_jax.data.images.image_files import has_image_suffix
from wring_jax.data.images.image_set import ImageSet, from_paths, with_labels
from wring_jax.data.images.layouts import hub, plain, public, tfds
from wring_jax.data.images.layouts.public import DOWNLOADS
from wring_jax.data.labels import Labels
from wring_jax.data.names import column_key
from wring_jax.data.tabular.defects import first_bytes
from wring_jax.errors import InputError

__all__ = ["DOWNLOADS", "ImageSet", "open_images"]

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".7z")


def open_images(
    source: str | Path | Sequence[str | Path] | ImageSet,
    labels: Labels | None = None,
    limit: int | None = None,
    *,
    id_column: str | None = None,
) -> ImageSet:
    """Open a folder or a list of images, a known data set's folder, Parquet files of images, `tfds:NAME` or `demo:`.

    For a folder of image files, `labels` chooses the images and their order. For the other sources it adds columns.
    `limit` keeps the first rows, and `id_column` is as in `load_store`.
    """
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give 1 or more.")
    if isinstance(source, ImageSet):
        images = source
    elif not isinstance(source, str | Path):
        images = from_paths(list(source))
    elif has_image_suffix(str(source)) and Path(source).is_file():
        images = from_paths([source])
    elif str(source) == "demo:":
        from wring_jax.data.demo import demo_images

        images = demo_images()
    elif str(source).startswith("tfds:"):
        images = tfds.open_dataset(str(source).removeprefix("tfds:"), limit if labels is None else None)
        images = replace(images, source=str(source))
    else:
        path = Path(source)
        if path.is_dir() and (from_folder := _open_files(path, labels, id_column)):
            images, labels = from_folder, None
        else:
            images = _open_parquet(path)
        images = replace(images, name=str(path), source=str(path.absolute()))
    if not len(images):
        raise InputError(f"{images.name} has no images. Check the path and the labels.")
    if labels is not None:
        images = with_labels(images, labels, id_column)
    return images.first(limit)


def _open_files(folder: Path, labels: Labels | None, id_column: str | None) -> ImageSet | None:
    if labels is None:
        for open_layout in (public.open_fairface, public.open_fashion, public.open_celeba, public.open_spawrious):
            try:
                if images := open_layout(folder):
                    return images
            except InputError:
                _archives(folder)  # a failed download explains more than the layout can
                raise
    # A picture on a data set's card does not make its folder a folder of images.
    return None if hub.find_shards(folder) else plain.open_folder(folder, labels, id_column)


def _archives(folder: Path) -> list[Path]:
    """The archives in `folder`, having refused any that is really a web page."""
    paths = sorted(folder.glob("[!.]*")) + sorted(folder.glob("Img/*"))
    return [path for path in paths if path.suffix.lower() in _ARCHIVE_SUFFIXES and path.is_file() and first_bytes(path)]


def _open_parquet(path: Path) -> ImageSet:
    """Open Parquet files of images, or say why the path holds no images."""
    download = next((text for name, text in DOWNLOADS.items() if name in column_key(path.name)), None)
    if not path.exists():
        raise InputError(f"{path} does not exist. {download or 'Check the path.'}")
    if path.is_dir():
        if images := hub.open_folder(path):
            return images
        if archives := _archives(path):
            raise InputError(f"{path} has no images, only the archive {archives[0].name}. Unpack it there.")
        raise InputError(f"{path} has no images. {download or 'Give a folder of JPEG, PNG or other image files.'}")
    if first_bytes(path).startswith(b"PAR1") and hub.has_images(path):
        return hub.open_shards([path], str(path))
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    raise InputError(f"{path} is not a set of images. Give their folder, and any table of labels with `labels`.")
