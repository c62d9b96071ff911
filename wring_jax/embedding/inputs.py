"""Galleries and queries in any form that users give them, as stores that belong together."""

from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from wring_jax import limits
from wring_jax.data.labels import Labels, as_ids
from wring_jax.data.readers import refuse_column
from wring_jax.data.store import Store, check_rows, is_embedded, is_numbered, load_store
from wring_jax.data.tabular.tables import column_named
from wring_jax.data.text.queries import QUERY_COLUMNS, one_or_many, read_queries
from wring_jax.embedding.pipeline import QueryTexts, embed, embed_queries
from wring_jax.encoders import DEFAULT_MODEL, Model
from wring_jax.encoders.checkpoint import IMAGE_TOWER, SENTENCE, checkpoint_at_hand, weights_digest
from wring_jax.encoders.loading import load_encoder
from wring_jax.encoders.text_only import FUNCTION, FunctionEncoder
from wring_jax.errors import InputError


def as_gallery(
    source: Any,
    labels: Labels | None = None,
    *,
    model: Model | None = None,
    id_column: str | None = None,
    embedding_column: str | None = None,
    text_column: str | None = None,
    skip_corrupt: bool = False,
    progress: bool = False,
) -> Store:
    """Embeddings as they are, or else whatever `embed` makes of `source`. Values are not read: see `check_rows`."""
    if text_column is not None or not is_embedded(source):
        refuse_column(embedding_column, "what is yet to be embedded")
        columns: dict[str, Any] = {"id_column": id_column, "text_column": text_column}
        return embed(source, labels, model=model, skip_corrupt=skip_corrupt, progress=progress, **columns)
    gallery = load_store(source, labels, id_column=id_column, embedding_column=embedding_column)
    if model:
        model_of(gallery, model)
    return gallery


def open_queries(source: Any) -> Store | QueryTexts:
    """Read queries in any form, without embedding any."""
    source = one_or_many(source, words=2)  # one word is more likely a mistyped name
    if isinstance(source, QueryTexts) or not is_embedded(source):
        return QueryTexts.read(source)
    queries = _named(load_store(source))
    limits.check(len(queries), limits.QUERIES, f"queries in {queries.name}", "Split them between several runs.")
    check_rows(queries)
    return queries


def as_queries(source: Any, gallery: Store, *, model: Model | None = None, progress: bool = False) -> Store:
    """Queries that can be scored against `gallery`. Text is embedded with the model that `model_of` settles on."""
    source = open_queries(source)
    if isinstance(source, Store):
        queries = source
        if model:
            model_of(queries, model)
    elif not (model or gallery.model):
        raise InputError(
            f"{gallery.name} names no model, and text must be embedded with the one that made it. Name that with "
            f"`model`, as in {DEFAULT_MODEL}."
        )
    else:
        queries = embed_queries(source, model_of(gallery, model), progress=progress)
    if queries.model:
        _refuse_other_model(gallery, queries.model, queries.revision, f"{queries.name} came from")
    width, wanted = queries.embeddings.shape[1], gallery.embeddings.shape[1]
    if width != wanted:
        raise InputError(
            f"{queries.name} has {width} dimensions{f' (from {queries.model})' if queries.model else ''}, and "
            f"{gallery.name} has {wanted}. Embed both with the same model; `model` names the one for text."
        )
    return queries


def with_model_of(gallery: Store, queries: Store) -> Store:
    """`gallery`, with the model of `queries` if it names none, so that one model embeds its queries and prompts."""
    return gallery if gallery.model else replace(gallery, model=queries.model, revision=queries.revision)


def model_record(gallery: Store, model: Model | None) -> dict[str, str | None]:
    """The name and revision of the model that made `gallery`, as far as it or the user says."""
    if model and not gallery.model:
        return text_model_record(gallery, model)
    return {"name": gallery.model, "revision": gallery.revision}


def text_model_record(gallery: Store, model: Model | None) -> dict[str, str | None]:
    """The name and revision of the model that embeds text for `gallery`. It never downloads."""
    chosen = model_of(gallery, model)
    encoder = FunctionEncoder(chosen) if callable(chosen) else checkpoint_at_hand(chosen)
    return {"name": encoder.name, "revision": encoder.revision} if encoder else {"name": str(chosen), "revision": None}


@overload
def model_of(gallery: Store, model: str | Path | None) -> str: ...
@overload
def model_of(gallery: Store, model: Model | None) -> Model: ...
def model_of(gallery: Store, model: Model | None) -> Model:
    """The model that embeds text for `gallery`: `model`, else the gallery's, else the default. It never downloads."""
    if callable(model):
        return model
    name = str(model or gallery.model or DEFAULT_MODEL)
    if gallery.model:
        checkpoint = checkpoint_at_hand(name)
        model_name, revision = (checkpoint.name, checkpoint.revision) if checkpoint else (name, None)
        _refuse_other_model(gallery, model_name, revision, "the model to be used is")
    return name


def _refuse_other_model(store: Store, model: str, revision: str | None, role: str) -> None:
    """Refuse another model than the store's: by weights if both are known, or else by name. Functions pass."""
    if not store.model or store.model.startswith(FUNCTION) or model.startswith(FUNCTION):
        return
    store_weights, model_weights = weights_digest(store.revision), weights_digest(revision)
    if (
        (store_weights == model_weights)
        if store_weights and model_weights
        else (store.model.casefold() == model.casefold())
    ):
        return
    tower = _image_tower(store.model, store.revision) if store.kind == "images" or _recorded(store.revision) else None
    if tower and tower == _image_tower(model, revision):  # only the text tower was tuned or edited
        return
    other = f"{model} with other weights" if model == store.model else model
    raise InputError(
        f"{store.name} was embedded with {store.model}, but {role} {other}. Embeddings from two models cannot be "
        "compared: embed both with the same one."
    )


def _recorded(revision: str | None) -> str:
    return (revision or "").partition(IMAGE_TOWER)[2]


def _image_tower(model: str, revision: str | None) -> str | None:
    """The digest of a model's image tower: as recorded, or else from its files, if those are at hand and unchanged."""
    if _recorded(revision):
        return _recorded(revision)
    checkpoint = checkpoint_at_hand(model)
    if checkpoint and checkpoint.family != SENTENCE and weights_digest(checkpoint.revision) == weights_digest(revision):
        return load_encoder(model).image_digest
    return None


def _named(queries: Store) -> Store:
    """Name bare rows by their column of texts, by the lines of FILE.txt beside FILE.npy, or else by number."""
    if queries.name == "the embeddings":
        queries = replace(queries, name="the queries")
    if queries.kind == "text" or not is_numbered(queries):
        return queries
    if (column := column_named(queries.labels, *QUERY_COLUMNS)) is not None:
        return replace(queries, ids=as_ids(queries.labels[column]))
    if Path(queries.name).is_file() and (beside := Path(queries.name).with_suffix(".txt")).is_file():
        texts = read_queries(beside)["query"].tolist()
        if len(texts) != len(queries):
            raise InputError(
                f"{beside} has {len(texts):,} queries, and names the {len(queries):,} rows of {queries.name}. Give it "
                "a line for each row; or, if it is not their text, rename it."
            )
        return replace(queries, ids=np.array(texts))
    return replace(queries, ids=np.array([f"query {row + 1}" for row in range(len(queries))]))
