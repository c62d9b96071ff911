"""Whether a store and a model, or two stores, belong together."""

from pathlib import Path
from typing import overload

from wring_jax.data.embedded import Embedded
from wring_jax.encoders import DEFAULT_MODEL, InMemory, Model
from wring_jax.encoders.checkpoint import IMAGE_TOWER, SENTENCE, checkpoint_at_hand, weights_digest
from wring_jax.encoders.loading import load_encoder
from wring_jax.encoders.text_only import FUNCTION
from wring_jax.errors import InputError


def check_comparable(gallery: Embedded, queries: Embedded) -> None:
    """Refuse queries of another model or width than the gallery's."""
    if queries.model:
        _refuse_other_model(gallery, queries.model, queries.revision, f"{queries.name} came from")
    width, wanted = queries.embeddings.shape[1], gallery.embeddings.shape[1]
    if width != wanted:
        raise InputError(
            f"{queries.name} has {width} dimensions{f' (from {queries.model})' if queries.model else ''}, and "
            f"{gallery.name} has {wanted}. Embed both with the same model; `model` names the one for text."
        )


def text_model_of(gallery: Embedded, model: Model | None) -> Model:
    """As `model_of`, but that the default model is no guess for a gallery that names none."""
    if not (model or gallery.model):
        raise InputError(
            f"{gallery.name} names no model, and text must be embedded with the one that made it. Name that with "
            f"`model`, as in {DEFAULT_MODEL}."
        )
    return model_of(gallery, model)


@overload
def model_of(gallery: Embedded, model: str | Path | None) -> str: ...
@overload
def model_of(gallery: Embedded, model: Model | None) -> Model: ...
def model_of(gallery: Embedded, model: Model | None) -> Model:
    """The model that embeds text for `gallery`: `model`, else the gallery's, else the default. It never downloads."""
    if callable(model):
        return model
    name = model if isinstance(model, InMemory) else str(model or gallery.model or DEFAULT_MODEL)
    if gallery.model:
        checkpoint = checkpoint_at_hand(name)
        model_name, revision = (checkpoint.name, checkpoint.revision) if checkpoint else (str(name), None)
        _refuse_other_model(gallery, model_name, revision, "the model to be used is")
    return name


def _refuse_other_model(store: Embedded, model: str, revision: str | None, role: str) -> None:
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
    of_images = store.kind == "images" or (store.kind != "text" and _recorded(store.revision))
    tower = _image_tower(store.model, store.revision) if of_images else None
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
