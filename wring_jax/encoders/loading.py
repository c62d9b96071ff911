"""An encoder whose parts load when they are first used. Importing this loads neither Flax nor transformers."""

import os
import reprlib
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from wring_jax.encoders import DEFAULT_MODEL, InMemory, Model
from wring_jax.encoders.checkpoint import SENTENCE, Checkpoint, find_checkpoint, quiet_transformers, remembered
from wring_jax.encoders.text_only import FUNCTION, FunctionEncoder, SentenceEncoder
from wring_jax.errors import InputError, choices, warn

if TYPE_CHECKING:
    from flax import nnx
    from PIL.Image import Image

    from wring_jax.encoders.running import RunningTower

_DTYPES = ("float32", "bfloat16")
_CLASS_PREFIXES = {"clip": "CLIP", "siglip": "Siglip"}
_LAION_L14 = "laion/CLIP-ViT-L-14-laion2B-s32B-b82K"
_LOADING = threading.RLock()  # Decoding threads all ask for the preprocessor at once.


class Encoder:
    """The two towers of one checkpoint. Embeddings are float32, and not normalised."""

    def __init__(self, checkpoint: Checkpoint, dtype: str) -> None:
        self.checkpoint, self.dtype = checkpoint, dtype
        self.name, self.revision = checkpoint.name, checkpoint.revision

    def images(self, images: Sequence["Image"]) -> Float[np.ndarray, "images dim"]:
        size = self.image_tower.batch_size
        batches = (images[start : start + size] for start in range(0, len(images), size))
        return self._joined([self.image_tower(np.stack([self.pixels(image) for image in batch])) for batch in batches])

    def texts(self, texts: Sequence[str]) -> Float[np.ndarray, "texts dim"]:
        tokens, notes = self.tokens(texts)
        warn_about_texts(texts, notes)
        size = self.text_tower.batch_size
        return self._joined([self.text_tower(tokens[start : start + size]) for start in range(0, len(texts), size)])

    @property
    def text_batch(self) -> int:
        return self.text_tower.batch_size

    def embed_batch(self, texts: Sequence[str], documents: bool) -> tuple[Float[np.ndarray, "texts dim"], list[str]]:
        """Up to `text_batch` embeddings, and for each text what the user should be told about it, or ""."""
        tokens, notes = self.tokens(texts)
        return self.text_tower(tokens), notes

    def pixels(self, image: "Image") -> Float[np.ndarray, "3 side side"]:
        with _LOADING:
            processor, side = self._processor, self._config.vision_config.image_size
        pixels = np.asarray(processor(image)["pixel_values"][0], np.float32)
        if pixels.shape != (3, side, side):
            raise InputError(
                f"{self.name}: its preprocessor gives images of shape {pixels.shape}, and config.json asks for "
                f"{(3, side, side)}. Check that both files come from the same model."
            )
        return pixels

    def tokens(self, texts: Sequence[str]) -> tuple[Int[np.ndarray, "texts tokens"], list[str]]:
        """Padded token ids, and for each text what the user should be told about it, or ""."""
        tokenizer, config = self._tokenizer, self._config.text_config
        length, markers = config.max_position_embeddings, tokenizer.num_special_tokens_to_add()
        tokens, notes = np.full((len(texts), length), tokenizer.pad_token_id, np.int32), []
        for row, text in zip(tokens, texts, strict=True):
            ids = tokenizer(text, verbose=False)["input_ids"]
            if len(ids) > length:
                notes.append(f"longer than the model's {length} tokens, and cut short (the end token is kept)")
                ids = [*ids[: length - 1], ids[-1]]
            else:
                notes.append("empty once the model's tokenizer has removed punctuation" if len(ids) <= markers else "")
            row[: len(ids)] = ids
        if tokens.max(initial=0) >= config.vocab_size:
            raise InputError(
                f"{self.name}: its tokenizer gives ids beyond the {config.vocab_size:,} in config.json. "
                "Check that both come from the same model."
            )
        return tokens, notes

    @cached_property
    def image_tower(self) -> "RunningTower":
        return self._tower("vision")

    @cached_property
    def text_tower(self) -> "RunningTower":
        return self._tower("text")

    @property
    def image_digest(self) -> str:
        """Equal for two checkpoints whose image towers are equal, whatever their text towers."""

        def compute() -> str:
            from wring_jax.encoders.weights import tower_digest

            return tower_digest(self.checkpoint, "vision")

        return remembered(f"image tower {self.checkpoint.content}".encode(), compute)

    def module(self, side: str) -> "nnx.Module":
        """The "text" or "vision" tower, read from the files."""
        if side == "text":
            # OpenAI's configs name the wrong end token, and with added tokens it is not the largest id either.
            self._config.text_config.eos_token_id = self._tokenizer.eos_token_id
        with _LOADING:
            from wring_jax.encoders.running import load_tower

            config = self._config
        return load_tower(self.checkpoint, config, side, self.dtype)

    def _tower(self, side: str) -> "RunningTower":
        with _LOADING:
            from wring_jax.encoders.running import RunningTower

        return RunningTower(self.checkpoint, self.module(side), side)

    def content(self, kind: str) -> str:
        """What decides the embeddings of this kind of input, and so names them in the cache."""
        return self.checkpoint.content

    def _joined(self, batches: list[np.ndarray]) -> np.ndarray:
        if batches:
            return np.concatenate(batches)
        clip = self.checkpoint.family == "clip"
        return np.zeros((0, self._config.projection_dim if clip else self._config.vision_config.hidden_size), "float32")

    @cached_property
    def _config(self) -> Any:
        return self._pretrained("Config")

    @cached_property
    def _tokenizer(self) -> Any:
        return self._pretrained("Tokenizer")

    @cached_property
    def _processor(self) -> Any:
        processor = self._pretrained("ImageProcessorPil")
        if self.name == _LAION_L14:
            settings = self._config.vision_config.hidden_act, {*processor.image_mean, *processor.image_std}
            if settings != ("gelu", {0.5}):
                raise InputError(
                    f"{self.name} was trained with gelu and a mean and spread of 0.5, but its files say otherwise. "
                    "Copy them into a folder, mend config.json and preprocessor_config.json, and pass that as `model`."
                )
        return processor

    def _pretrained(self, part: str) -> Any:
        import transformers

        prefix = self.checkpoint.tokenizer if part == "Tokenizer" else _CLASS_PREFIXES[self.checkpoint.family]
        loader = getattr(transformers, prefix + part)
        try:
            with quiet_transformers():
                return loader.from_pretrained(self.checkpoint.folder)
        except Exception as error:  # tokenizers raises bare Exceptions.
            raise InputError(
                f"{self.name}: {loader.__name__} cannot read its files ({error}). Download the model again."
            ) from error


def warn_about_texts(texts: Sequence[str], notes: Sequence[str]) -> None:
    for note in dict.fromkeys(filter(None, notes)):
        shown = [
            repr(text[:40] + "..." * (len(text) > 40))
            for text, other in zip(texts, notes, strict=True)
            if other == note
        ]
        count = "1 text is" if len(shown) == 1 else f"{len(shown):,} texts are"
        warn(f"{count} {note}: {', '.join(shown[:5])}{', ...' if len(shown) > 5 else ''}")


TextEncoder: TypeAlias = Encoder | SentenceEncoder | FunctionEncoder


@lru_cache(maxsize=2)
def _cached_encoder(checkpoint: Checkpoint, dtype: str) -> Encoder | SentenceEncoder:
    if checkpoint.family != SENTENCE:
        return Encoder(checkpoint, dtype)
    if dtype != SentenceEncoder.dtype:
        raise InputError(f"{checkpoint.name} runs through sentence-transformers, which has no `dtype`. Leave it out.")
    return SentenceEncoder(checkpoint)


def load_text_encoder(model: Model = DEFAULT_MODEL, *, dtype: str = "float32") -> TextEncoder:
    """Whatever embeds text for `model`. Asking again for a name or a folder gives the same encoder."""
    if dtype not in _DTYPES:
        raise InputError(f"There is no dtype {dtype!r}. {choices(str(dtype), _DTYPES)}")
    if isinstance(model, InMemory):
        if dtype != "float32":
            raise InputError("A loaded model runs in float32. Leave out `dtype`, or give the model's name.")
        return model._snapshot()
    if callable(model):
        return FunctionEncoder(model)
    if not isinstance(model, str | os.PathLike) or not model:
        raise InputError(
            f"`model` is {reprlib.repr(model)}. Give a name, a folder, a model from load_model, or a function of texts."
        )
    if str(model).startswith(FUNCTION):
        raise InputError(
            f"These embeddings came from the Python function {str(model).removeprefix(FUNCTION)}, and text has to be "
            "embedded to go with them. Pass that function as model=, or give embeddings in place of the text."
        )
    return _cached_encoder(find_checkpoint(model), dtype)


def load_encoder(model: Model = DEFAULT_MODEL, *, dtype: str = "float32") -> Encoder:
    """The CLIP or SigLIP model of a Hugging Face name or a local folder."""
    if not isinstance(encoder := load_text_encoder(model, dtype=dtype), Encoder):
        raise InputError(f"{encoder.name} embeds text alone. For images, use CLIP or SigLIP, such as {DEFAULT_MODEL}.")
    return encoder
