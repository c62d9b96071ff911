"""From a source of images or text to a store."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wring_jax.data.embedded import is_embedded
from wring_jax.data.images.sources import ImageSet, open_images
from wring_jax.data.labels import Labels
from wring_jax.data.store import Store, load_store
from wring_jax.data.text.documents import open_documents
from wring_jax.data.text.queries import is_image_list, is_query_source, one_or_many, read_queries
from wring_jax.embedding.texts import text_embeddings
from wring_jax.encoders import DEFAULT_MODEL, Model
from wring_jax.encoders.checkpoint import IMAGE_TOWER
from wring_jax.encoders.loading import load_encoder, load_text_encoder
from wring_jax.errors import InputError, file_name, warn


def embed(
    source: str | Path | Sequence[str | Path] | pd.DataFrame | ImageSet,
    labels: Labels | None = None,
    *,
    model: Model | None = None,
    limit: int | None = None,
    skip_corrupt: bool = False,
    dtype: str = "float32",
    progress: bool = False,
    id_column: str | None = None,
    text_column: str | None = None,
) -> Store:
    """Embed images or text. The embeddings are float32, and not normalised.

    Results are cached by content, so an interrupted call continues where it stopped.

    Args:
        source: An image folder, a known data set's folder, `tfds:NAME`, a list of image paths, a file of queries, a
            list of texts, a phrase of two words or more, or a table with `text_column`.
        labels: As for `load_store`, like `id_column`.
        model: The Hugging Face name or local folder of a CLIP or SigLIP model, or one from `load_model`. For text,
            also that of a sentence-transformers model, or a function from a list of texts to a row for each.
        limit: Keep the first rows.
        skip_corrupt: Leave out unreadable images, which are listed either way.
        text_column: The column of the table `source` to embed. Its other columns are the labels.

    >>> embed(["a photo of a cat"]).embeddings.shape  # doctest: +SKIP
    (1, 768)
    """
    if text_column is None and labels is None:
        source = one_or_many(source, words=2)  # one word is more likely a mistyped folder
    if text_column is None and is_embedded(source):
        name = source if isinstance(source, str | Path) else "The source"
        if isinstance(source, dict):
            raise InputError("A dict is not embedded. Give a list of texts, or for named vectors use load_store.")
        raise InputError(f"{name} holds embeddings already. Audit it as it is, or give images or text to embed.")
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give 1 or more.")
    model = DEFAULT_MODEL if model in (None, "") else model
    if text_column is not None:
        return _embed_documents(*open_documents(source, text_column, labels, id_column), model, limit, dtype, progress)
    if is_query_source(source):
        queries = embed_queries(source, model, limit=limit, dtype=dtype, progress=progress)
        return load_store(queries, labels, id_column=id_column)
    if not isinstance(source, str | Path | ImageSet) and not is_image_list(source):
        raise InputError(f"A {type(source).__name__} cannot be embedded. Give a path, a data set or a list of texts.")

    from wring_jax.embedding.images import image_embeddings  # It loads JAX, which cached text does not need.

    images = open_images(source, labels, limit, id_column=id_column)
    encoder = load_encoder(model, dtype=dtype)
    embeddings, faults = image_embeddings(images, encoder, skip_corrupt, progress)
    kept = np.setdiff1d(np.arange(len(images)), list(faults))
    if faults:
        count = f"{len(faults):,} of {len(images):,} images cannot be read"
        listed = "".join(f"\n  {fault}" for fault in faults.values())
        if not len(kept):
            raise InputError(f"{images.name}: {count}. Check that they were copied whole.{listed}")
        if not skip_corrupt:
            raise InputError(f"{images.name}: {count}. Mend them, or pass `skip_corrupt` to leave them out.{listed}")
        warn(f"{file_name(images.name)}: {count}, and were left out.{listed}")
        embeddings = embeddings[kept]
    table = images.labels.iloc[kept].reset_index(drop=True)
    revision = f"{encoder.revision.partition(IMAGE_TOWER)[0]}{IMAGE_TOWER}{encoder.image_digest}"
    store = Store(images.ids[kept], embeddings, table, encoder.name, revision, "images", images.source)
    return replace(store, name=images.name, matched=images.matched)


def _embed_documents(
    rows: Store, texts: list[str], model: Model, limit: int | None, dtype: str, progress: bool
) -> Store:
    encoder = load_text_encoder(model, dtype=dtype)
    embeddings = text_embeddings(texts[:limit], encoder, progress, documents=True)
    kept = {"ids": rows.ids[:limit], "labels": rows.labels.iloc[:limit]}
    revision = encoder.revision and encoder.revision.partition(IMAGE_TOWER)[0]  # no image tower made these
    return replace(rows, embeddings=embeddings, model=encoder.name, revision=revision, **kept)


class QueryTexts(NamedTuple):
    """Queries that are read, and yet to be embedded. `name` is what messages call them."""

    table: pd.DataFrame
    name: str

    @classmethod
    def read(cls, source: object) -> "QueryTexts":
        if isinstance(source, QueryTexts):
            return source
        return cls(read_queries(source), str(source) if isinstance(source, str | Path) else "the queries")

    def embedded(self, embeddings: np.ndarray, model: str, revision: str | None) -> Store:
        """A store whose ids are the texts."""
        ids, labels = np.array(self.table["query"].tolist()), self.table.drop(columns="query")
        return Store(ids, embeddings, labels, model, revision, "text", name=self.name)


def embed_queries(
    source: object, model: Model, *, limit: int | None = None, dtype: str = "float32", progress: bool = False
) -> Store:
    """A store of whatever `read_queries` takes."""
    table, name = QueryTexts.read(source)
    queries, encoder = QueryTexts(table.iloc[:limit], name), load_text_encoder(model, dtype=dtype)
    return queries.embedded(text_embeddings(queries.table["query"], encoder, progress), encoder.name, encoder.revision)
