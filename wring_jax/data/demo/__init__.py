"""The demo's data: images that `drawing` draws, queries about them, and their SigLIP embeddings.

experiments/make_demo_data.py writes the Parquet files beside this one.
"""

import io
from dataclasses import replace
from pathlib import Path

import pandas as pd

from wring_jax.data.demo.drawing import character, draw
from wring_jax.data.images.image_set import ImageSet
from wring_jax.data.labels import as_ids
from wring_jax.data.store import Store, load_store

FOLDER = Path(__file__).parent
SOURCE = "demo:"
IMAGES = 600


def demo_images() -> ImageSet:
    """The drawn images, labelled by `shape`, `colour`, `background` and `expression`."""

    def read(row: int) -> bytes:
        draw(int(row)).save(png := io.BytesIO(), "PNG", compress_level=1)
        return png.getvalue()

    ids = as_ids([f"drawn-{row:03}.png" for row in range(IMAGES)])
    return ImageSet(ids, pd.DataFrame(map(character, range(IMAGES))), "the drawn demo images", read, SOURCE)


def demo_gallery() -> Store:
    """The embeddings of `demo_images()`.

    >>> demo_gallery().embeddings.shape
    (600, 768)
    """
    return _shipped("gallery", "the drawn demo images")


def demo_queries() -> Store:
    """The embeddings of `queries:demo`, which name no shape, colour or background."""
    return _shipped("queries", "the demo queries")


def demo_vocabulary() -> Store:
    """The embeddings of `queries:vocabulary`."""
    return _shipped("vocabulary", "the built-in vocabulary")


def _shipped(stem: str, name: str) -> Store:
    return replace(load_store(FOLDER / f"{stem}.parquet"), name=name)


def load_demo() -> tuple[Store, Store]:
    """A gallery of drawn images, labelled by shape, colour and background, and queries, as SigLIP embeddings."""
    return demo_gallery(), demo_queries()
