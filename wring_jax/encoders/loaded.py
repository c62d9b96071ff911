"""`load_model`: a model's towers in the user's hands, and the digests that follow their weights."""

import os
import weakref
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float, Int
from PIL import Image

from wring_jax.data.embedded import Embedded
from wring_jax.data.images.decoding import as_shown, decode_image
from wring_jax.data.text.queries import has_only_numbers, named_queries
from wring_jax.encoders import DEFAULT_MODEL, InMemory
from wring_jax.encoders.checkpoint import EDITED, IMAGE_TOWER, remembered
from wring_jax.encoders.loading import Encoder, load_encoder, warn_about_texts
from wring_jax.encoders.weights import tensor_digest, tower_digest
from wring_jax.errors import InputError
from wring_jax.files import digest


def _tensors(tower: nnx.Module) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(tower)))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


class _Watch:
    """Tells whether a tower still is as its files have it. A JAX array never changes, so each is hashed only once."""

    def __init__(self, files: Encoder, side: str, tower: nnx.Module) -> None:
        self._checkpoint, self._side, self._graph = files.checkpoint, side, nnx.graphdef(tower)
        # Weak, so that weights which were replaced are freed.
        self._loaded = {name: weakref.ref(array) for name, array in _tensors(tower).items()}
        self._hashed: dict[str, tuple[weakref.ref[jax.Array], str]] = {}

    def change(self, tower: nnx.Module) -> str | None:
        """The tower's digest, or None if that is the digest of its files."""
        tensors, graph = _tensors(tower), nnx.graphdef(tower)
        if graph == self._graph and all(self._loaded[name]() is array for name, array in tensors.items()):
            return None
        values = digest({name: self._digest(name, array) for name, array in tensors.items()})[:16]
        if graph != self._graph:
            return digest(values, repr(graph))[:16]
        key = f"{self._side} tower {self._checkpoint.content}".encode()
        return None if values == remembered(key, lambda: tower_digest(self._checkpoint, self._side)) else values

    def _digest(self, name: str, array: Any) -> str:
        if not isinstance(array, jax.Array):  # NumPy's can change in place
            return tensor_digest(array)
        if name not in self._hashed or self._hashed[name][0]() is not array:
            is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
            self._hashed[name] = weakref.ref(array), tensor_digest(jax.random.key_data(array) if is_key else array)
        return self._hashed[name][1]


class _Snapshot(Encoder):
    """An encoder that runs a loaded model's towers. `changes` has the digest of each that differs from its files."""

    def __init__(self, files: Encoder, towers: dict[str, nnx.Module], changes: dict[str, str | None]) -> None:
        self._files, self._towers, self._changes = files, towers, changes
        checkpoint = files.checkpoint
        if any(changes.values()):
            # No file has these weights, so the revision itself must say which galleries they can search.
            weights, settings = digest(checkpoint.content, changes)[:16], checkpoint.content.partition(".")[2]
            checkpoint = replace(checkpoint, revision=f"{EDITED}+{weights}.{settings}{IMAGE_TOWER}{self.image_digest}")
        super().__init__(checkpoint, files.dtype)

    @property
    def image_digest(self) -> str:
        return self._changes["vision"] or self._files.image_digest

    def module(self, side: str) -> nnx.Module:
        return self._towers[side]

    def content(self, kind: str) -> str:
        # A change to one tower leaves the other's cached work in use.
        return self._files.content(kind) + (self._changes["vision" if kind == "image" else "text"] or "")

    def pixels(self, image: Image.Image) -> Float[np.ndarray, "3 side side"]:
        return self._files.pixels(image)

    def tokens(self, texts: Any) -> tuple[Int[np.ndarray, "texts tokens"], list[str]]:
        return self._files.tokens(texts)


class LoadedModel(InMemory):
    """What `load_model` returns.

    Attributes:
        text: The text tower: `text(tokens)`, or `text(tokens, embeddings)` with your own `text.embed(tokens)`.
        image: The image tower: `image(pixels)`.
    """

    def __init__(self, files: Encoder) -> None:
        self._files = files
        # Both are read now. Read on first use, which may be inside jit, they would hold tracers.
        self.text: Any = jax.device_put(files.module("text"))
        self.image: Any = jax.device_put(files.module("vision"))
        self._watches = {side: _Watch(files, side, tower) for side, tower in self._towers().items()}

    def tokenize(self, texts: str | Iterable[str] | Embedded) -> Int[np.ndarray, "texts tokens"]:
        """The token ids of one text, several, or a store's, padded to the model's context."""
        if isinstance(texts, Embedded):
            named = named_queries(texts)
            if texts.kind == "images" or has_only_numbers(named) or named.ids[0] == "query 1":
                raise InputError(f"`texts` is {texts.name}, which has no texts.")
            texts = named.ids.tolist()
        listed = [texts] if isinstance(texts, str) or not np.iterable(texts) else list(texts)
        if not listed or not all(isinstance(text, str) for text in listed):
            raise InputError("`texts` must be a string, or a list of one or more.")
        tokens, notes = self._files.tokens(listed)
        warn_about_texts(listed, notes)
        return tokens

    def preprocess(self, pictures: Any) -> Float[np.ndarray, "images 3 side side"]:
        """The pixels of one picture or several: paths, PIL images, or uint8 arrays of (height, width, 3)."""
        is_one = isinstance(pictures, str) or getattr(pictures, "ndim", 0) == 3 or not np.iterable(pictures)
        if not (listed := [pictures] if is_one else list(pictures)):
            raise InputError("`pictures` is empty. Give one or more.")
        return np.stack([self._files.pixels(_opened(picture)) for picture in listed])

    def _towers(self) -> dict[str, nnx.Module]:
        for name in ("text", "image"):
            if not isinstance(tower := getattr(self, name), nnx.Module):
                raise InputError(f"`model.{name}` is a {type(tower).__name__}. It must be a Flax NNX module.")
        return {"text": self.text, "vision": self.image}

    def _snapshot(self) -> Encoder:
        towers = self._towers()
        return _Snapshot(self._files, towers, {side: self._watches[side].change(towers[side]) for side in towers})

    def __repr__(self) -> str:
        return f"load_model({self._files.name!r})"


def _opened(picture: Any) -> Image.Image:
    if isinstance(picture, Image.Image):
        return as_shown(picture)
    if isinstance(picture, str | os.PathLike):
        try:
            return decode_image(Path(picture).read_bytes(), str(picture))
        except OSError as error:
            raise InputError(f"`pictures` has {picture}, which cannot be read ({error.strerror}).") from None
    if getattr(picture, "shape", ())[2:] in ((3,), (4,)) and picture.dtype == np.uint8:
        return as_shown(Image.fromarray(np.asarray(picture)))
    raise InputError("`pictures` must be paths, PIL images, or uint8 arrays of shape (height, width, 3).")


def load_model(name: str | Path = DEFAULT_MODEL) -> LoadedModel:
    """A CLIP or SigLIP model, by its Hugging Face name or local folder, with towers that are Flax NNX modules.

    `model.text(model.tokenize(texts))` and `model.image(model.preprocess(pictures))` give float32 embeddings that are
    not normalised. To learn a prompt, call `model.text(tokens, model.text.embed(tokens) + offsets)`.

    Each call gives weights of its own. The model goes wherever `model=` does, with any changes that you made to them.

    >>> model = load_model()  # doctest: +SKIP
    >>> model.text(model.tokenize("a photo of a cat")).shape  # doctest: +SKIP
    (1, 768)
    """
    if not isinstance(name, str | os.PathLike) or not name:
        raise InputError(f"`name` is {name!r}. Give a Hugging Face name or a folder, such as {DEFAULT_MODEL}.")
    return LoadedModel(load_encoder(name))
