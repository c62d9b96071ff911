"""The top images of the most biased queries, before and after: Figure 4 of Gerych et al."""

import base64
from pathlib import Path

import numpy as np
import pandas as pd

from wring_jax.audit.result import AuditResult
from wring_jax.data.embedded import is_numbered
from wring_jax.data.images.pictures import open_pictures, thumbnails
from wring_jax.data.store import Store
from wring_jax.errors import InputError, file_name, warn

PROBES = (
    "Queries about people are probes for stereotypes, and some are offensive. The images show what the model ranks "
    "highest. They say nothing about any person who is in them."
)


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def with_thumbnails(
    result: AuditResult, shown: pd.DataFrame, gallery: Store, images: str | Path | None
) -> pd.DataFrame:
    """Rows of `result.examples` with the column `picture`, or no rows if none of their images is found."""
    rows = shown["row"].to_numpy()
    if len(gallery) != result.run["inputs"]["gallery"]["rows"] or not np.array_equal(gallery.ids[rows], shown["id"]):
        raise InputError(f"{gallery.name} is not the gallery of this audit: its rows differ. Give the one audited.")
    distinct = np.unique(rows)
    jpegs = zip(distinct, thumbnails(gallery, distinct, 112, images), strict=True)
    addresses = {row: data_address(jpeg, "jpeg") for row, jpeg in jpegs if jpeg}
    if missing := len(distinct) - len(addresses):
        warn(f"{missing} of the report's {len(distinct)} images {why_not_shown(gallery, images or gallery.source)}")
    return shown.assign(picture=[addresses.get(row, "") for row in rows]).head(len(shown) if addresses else 0)


def why_not_shown(gallery: Store, source: str | Path | None) -> str:
    """The cause and the remedy, to follow "these images"."""
    if not source:
        return f"cannot be found, since {file_name(gallery.name)} names no source. Give their folder as `images`."
    try:
        open_pictures(source)
    except (InputError, OSError):
        return f"are not in {file_name(source)}, where no image can be read. Give their folder as `images`."
    remedy = "Give the labels a column of file names." if is_numbered(gallery) else "Check `images`, and the ids."
    return f"could not be matched to a readable file in {file_name(source)}. {remedy}"
