"""Galleries and queries in any form that users give them, as stores that belong together."""

from dataclasses import replace
from typing import Any

from wring_jax import limits
from wring_jax.data.embedded import check_rows, is_embedded
from wring_jax.data.labels import Labels
from wring_jax.data.models import check_comparable, model_of, text_model_of
from wring_jax.data.readers import refuse_column
from wring_jax.data.store import Store, load_store
from wring_jax.data.text.queries import named_queries, never_a_phrase, one_or_many
from wring_jax.embedding.pipeline import QueryTexts, embed, embed_queries
from wring_jax.encoders import Model
from wring_jax.encoders.checkpoint import IMAGE_TOWER, checkpoint_at_hand, content_of
from wring_jax.encoders.text_only import FunctionEncoder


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
        source = never_a_phrase(source)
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
    queries = named_queries(load_store(source))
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
    else:
        chosen = text_model_of(gallery, model)
        queries = _shipped(source, gallery, chosen) or embed_queries(source, chosen, progress=progress)
    check_comparable(gallery, queries)
    return queries


def _shipped(source: QueryTexts, gallery: Store, model: Model) -> Store | None:
    """The built-in vocabulary as the package ships it, if `model` has the very files that embedded these very texts."""
    if source.name != "queries:vocabulary" or callable(model):
        return None
    from wring_jax.data.demo import demo_vocabulary

    # If the model is not on this machine, the gallery's record names its files, and saves a download.
    checkpoint, shipped = checkpoint_at_hand(model), demo_vocabulary()
    name, revision = (checkpoint.name, checkpoint.revision) if checkpoint else (str(model), gallery.revision or "")
    if content_of(revision) != content_of(shipped.revision) or list(shipped.ids) != list(source.table["query"]):
        return None
    return source.embedded(shipped.embeddings.astype("float32"), name, revision.partition(IMAGE_TOWER)[0])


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
