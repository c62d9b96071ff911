"""Text embeddings, each computed once."""

from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np
from jaxtyping import Float

from wring_jax.embedding.cache import Entry, open_cache
from wring_jax.encoders import DEFAULT_MODEL, Model
from wring_jax.encoders.loading import TextEncoder, load_text_encoder, warn_about_texts
from wring_jax.encoders.text_only import FunctionEncoder, SentenceEncoder
from wring_jax.errors import InputError
from wring_jax.progress import progress_bar


def embed_texts(
    texts: Iterable[str], model: Model = DEFAULT_MODEL, *, progress: bool = False
) -> Float[np.ndarray, "texts dim"]:
    """A float32 row for each text, not normalised. The model loads only if some text is not in the cache."""
    return text_embeddings(texts, load_text_encoder(model), progress)


def text_embeddings(
    texts: Iterable[str], encoder: TextEncoder, progress: bool, documents: bool = False
) -> Float[np.ndarray, "texts dim"]:
    """`documents` says that the texts are searched, and are not queries. A function's results are never cached."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not texts:
        raise InputError("There is no text to embed. Give at least one.")
    contents = {text: _encoded(text) for text in texts}
    kind = "document" if documents and isinstance(encoder, SentenceEncoder) else "text"
    with nullcontext() if isinstance(encoder, FunctionEncoder) else open_cache(encoder, kind) as cache:
        keys = {text: cache.key(content) for text, content in contents.items()} if cache else {}
        entries = {text: entry for text, key in keys.items() if cache and (entry := cache.get(key))}
        if missing := [text for text in contents if text not in entries]:
            with progress_bar("Embedding text", len(missing), progress) as advance:
                for start in range(0, len(missing), encoder.text_batch):
                    batch = missing[start : start + encoder.text_batch]
                    entries.update(zip(batch, map(Entry, *encoder.embed_batch(batch, documents)), strict=True))
                    if cache:
                        cache.put((keys[text], entries[text]) for text in batch)
                    advance(len(batch))
    warn_about_texts(list(contents), [entries[text].note for text in contents])
    if len(widths := {len(entry.vector) for entry in entries.values()}) > 1:
        raise InputError(f"{encoder.name} gave rows of {min(widths)} and of {max(widths)} numbers. Give one length.")
    return np.stack([entries[text].vector for text in texts])


def _encoded(text: str) -> bytes:
    try:
        return str.encode(text)
    except (TypeError, UnicodeError) as error:
        raise InputError(f"{text!r} cannot be embedded: it is not valid text. Give strings.") from error
