"""Which files are images."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from wring_jax import limits
from wring_jax.data.names import some
from wring_jax.data.tabular.tables import TABLE_SUFFIXES
from wring_jax.errors import InputError, file_name, warn

# Pillow hands these to outside programs, or knows them by name and cannot decode them.
_NOT_DECODED = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
# Thumbnails and wastebaskets of Synology, QNAP, macOS and Windows.
_SYSTEM_FOLDERS = {
    "@eadir",
    "#recycle",
    "#snapshot",
    "@recycle",
    "@recently-snapshot",
    "@__thumb",
    "__macosx",
    "$recycle.bin",
}


@cache
def image_formats() -> list[str]:
    """Every format that Pillow decodes itself, and HEIC."""
    from PIL import Image, PngImagePlugin
    from pillow_heif import register_heif_opener

    Image.preinit()  # the common formats are then tried first
    Image.init()
    register_heif_opener(thumbnails=False)
    # Colour profiles for print pass Pillow's limit of 1 MB, which has no setting for one image alone.
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 1 << 24)
    return [name for name in Image.ID if name not in _NOT_DECODED]


@cache
def _image_suffixes() -> frozenset[str]:
    from PIL import Image

    formats = {*image_formats(), "MPO"}  # which opens as a JPEG
    return frozenset({suffix for suffix, name in Image.registered_extensions().items() if name in formats} | {".jif"})


def has_image_suffix(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.isalnum() and f".{suffix.lower()}" in _image_suffixes()


def is_image_path(item: object) -> bool:
    """Whether an item of a list names an image, and is not a text that ends like one ("how to open a .png")."""
    if not isinstance(item, str | os.PathLike):
        return False
    name = os.fspath(item).strip()
    return has_image_suffix(name) and (" " not in name or "/" in name or "\\" in name or os.path.isfile(name))  # noqa: PTH113


def _walk(folder: Path) -> Iterator[tuple[str, str | None]]:
    """Each file's path from `folder`, and the hidden or system folder that it lies in, if any."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to a folder above
            folders.clear()
            continue
        parts = Path(parent).relative_to(folder).parts
        hidden = next((part for part in parts if part.startswith(".") or part.lower() in _SYSTEM_FOLDERS), None)
        if hidden:
            folders[:] = [name for name in folders if not Path(parent, name).is_symlink()]
        else:
            visited.add(real)
        folders.sort()
        prefix = "".join(f"{part}/" for part in parts)
        yield from ((prefix + name, hidden) for name in files if not name.startswith("."))


def has_image_files(folder: Path) -> bool:
    return any(has_image_suffix(name) and not hidden for name, hidden in _walk(folder))


def image_files(folder: Path) -> list[str]:
    """The images at any depth under `folder`, as sorted relative paths. A warning counts the files passed over."""
    images: list[str] = []
    skipped: Counter[str] = Counter()
    for name, hidden in _walk(folder):
        if has_image_suffix(name):
            skipped.update([f"in {hidden}"]) if hidden else images.append(name)
        elif not hidden and (suffix := Path(name).suffix.lower()) not in TABLE_SUFFIXES:
            skipped[suffix or "with no extension"] += 1
    limits.check_rows(len(images), folder)
    if garbled := [ascii(name) for name in images if name != name.encode(errors="replace").decode()]:
        raise InputError(f"{folder}: some file names are not UTF-8 text: {some(garbled)}. Rename them.")
    if images and skipped:
        kinds = some([f"{count:,} {kind}" for kind, count in skipped.most_common()])
        files = "1 file is" if skipped.total() == 1 else f"{skipped.total():,} files are"
        warn(f"{file_name(folder.absolute())}: {files} passed over, as thumbnails or not images: {kinds}.")
    return sorted(images)
