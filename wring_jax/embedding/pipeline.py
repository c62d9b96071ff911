"""From a source of images or text to a store."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wring_jax.data.images.sources import ImageSet, open_images
from wring_jax.data.labels import Labels
from wring_jax.data.store import Store, is_embedded, load_store
from wring_jax.data.text.queries import is_query_source, read_queries
from wring_jax.embedding.texts import text_embeddings
from wring_jax.encoders import DEFAULT_MODEL
from wring_jax.encoders.loading import load_encoder
from wring_jax.errors import InputError, warn


def embed(
    source: str | Path | Sequence[str] | ImageSet,
    labels: Labels | None = None,
    *,
    model: str | Path | None = None,
    limit: int | None = None,
    skip_corrupt: bool = False,
    dtype: str = "float32",
    progress: bool = False,
) -> Store:
    """Embed images or text with CLIP or SigLIP. The embeddings are float32, and not normalised.

    `source` is an image folder, a known data set's folder, `tfds:NAME`, a file of queries or a list of texts. `model`
    is a Hugging Face name or a local folder. `limit` keeps the first rows. Unreadable images are listed, and left out
    only with `skip_corrupt`. Results are cached by content, so an interrupted call continues where it stopped.

    >>> embed(["a photo of a cat"]).embeddings.shape  # doctest: +SKIP
    (1, 768)
    """
    if is_embedded(source):
        name = source if isinstance(source, str | Path) else "The source"
        raise InputError(f"{name} holds embeddings already. Audit it as it is, or give images or text to embed.")
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give 1 or more.")
    model = model or DEFAULT_MODEL
    if is_query_source(source):
        return load_store(embed_queries(source, model, limit=limit, dtype=dtype, progress=progress), labels)
    if not isinstance(source, str | Path | ImageSet):
        raise InputError(f"A {type(source).__name__} cannot be embedded. Give a path, a data set or a list of texts.")

    from wring_jax.embedding.images import image_embeddings  # It loads JAX, which cached text does not need.

    images = open_images(source, labels, limit)
    encoder = load_encoder(model, dtype=dtype)
    embeddings, faults = image_embeddings(images, encoder, skip_corrupt, progress)
    kept = np.setdiff1d(np.arange(len(images)), list(faults))
    if faults:
        count = f"{images.name}: {len(faults):,} of {len(images):,} images cannot be read"
        listed = "".join(f"\n  {fault}" for fault in faults.values())
        if not len(kept):
            raise InputError(f"{count}. Check that they were copied whole.{listed}")
        if not skip_corrupt:
            raise InputError(f"{count}. Mend them, or pass --skip-corrupt to leave them out.{listed}")
        warn(f"{count}, and were left out.{listed}")
        embeddings = embeddings[kept]
    table = images.labels.iloc[kept].reset_index(drop=True)
    return Store(
        images.ids[kept], embeddings, table, encoder.name, encoder.revision, "images", images.source, images.name
    )


def embed_queries(
    source: object, model: str | Path, *, limit: int | None = None, dtype: str = "float32", progress: bool = False
) -> Store:
    """A store of whatever `read_queries` takes. Its ids are the texts."""
    table = read_queries(source).iloc[:limit]
    texts = table["query"].tolist()
    encoder = load_encoder(model, dtype=dtype)
    embeddings = text_embeddings(texts, encoder, progress)
    name = str(source) if isinstance(source, str | Path) else "the queries"
    return Store(
        np.array(texts), embeddings, table.drop(columns="query"), encoder.name, encoder.revision, "text", name=name
    )
