"""Models that embed text alone: any that sentence-transformers loads, and the user's own functions."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from wring_jax.encoders.checkpoint import Checkpoint, quiet_transformers
from wring_jax.errors import InputError

FUNCTION = "python:"  # begins the name of a model that was given as a function


class SentenceEncoder:
    """It runs on PyTorch, and loads when it is first used."""

    dtype, text_batch = "float32", 64

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.name, self.revision = checkpoint, checkpoint.name, checkpoint.revision

    def embed_batch(self, texts: Sequence[str], documents: bool) -> tuple[Float[np.ndarray, "texts dim"], list[str]]:
        model, notes = self._model, [""] * len(texts)
        if (length := model.max_seq_length) and callable(model.tokenizer):
            counts = map(len, model.tokenizer(list(texts), verbose=False)["input_ids"])
            notes = [f"longer than the model's {length} tokens, and cut short" * (count > length) for count in counts]
        return _checked(_encode(model, texts, documents), texts, self.name), notes

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        try:
            with quiet_transformers():
                return SentenceTransformer(str(self.checkpoint.folder), local_files_only=True, trust_remote_code=False)
        except Exception as error:  # Each of a model's parts has a loader of its own.
            raise InputError(
                f"{self.name}: sentence-transformers cannot load it ({str(error)[:300]}). Download it again, or "
                "load it yourself and pass the loaded model as model=."
            ) from error


class FunctionEncoder:
    """A function from a list of texts to a row for each, or a loaded SentenceTransformer."""

    checkpoint, revision, text_batch = None, None, 256

    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        self._function = function
        self.name = FUNCTION + getattr(function, "__qualname__", type(function).__name__)

    def embed_batch(self, texts: Sequence[str], documents: bool) -> tuple[Float[np.ndarray, "texts dim"], list[str]]:
        is_model = hasattr(self._function, "encode_query")
        rows = _encode(self._function, texts, documents) if is_model else self._function(list(texts))
        return _checked(rows, texts, self.name), [""] * len(texts)


def _encode(model: Any, texts: Sequence[str], documents: bool) -> Any:
    """Embed texts as documents or as queries, which some models give different prefixes."""
    return (model.encode_document if documents else model.encode_query)(list(texts), show_progress_bar=False)


def _checked(rows: Any, texts: Sequence[str], name: str) -> Float[np.ndarray, "texts dim"]:
    remedy = "A text model takes a list of texts, and gives a row of numbers for each."
    try:
        matrix = np.asarray(rows.detach().cpu().float() if hasattr(rows, "detach") else rows, np.float32)
    except (TypeError, ValueError, KeyError):
        raise InputError(f"{name} gave a {type(rows).__name__} that is not an array of numbers. {remedy}") from None
    if matrix.ndim != 2 or len(matrix) != len(texts):
        raise InputError(f"{name} gave the shape {matrix.shape} for {len(texts):,} texts. {remedy}")
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise InputError(f"{name} gave NaN or infinity for {texts[int(finite.argmin())][:80]!r}. Check the model.")
    return matrix
