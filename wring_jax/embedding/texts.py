"""Text embeddings, each computed once."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float

from wring_jax.embedding.cache import Entry, open_cache
from wring_jax.encoders import DEFAULT_MODEL
from wring_jax.encoders.loading import Encoder, load_encoder, warn_about_texts
from wring_jax.errors import InputError
from wring_jax.progress import progress_bar


def embed_texts(
    texts: Iterable[str], model: str | Path = DEFAULT_MODEL, *, progress: bool = False
) -> Float[np.ndarray, "texts dim"]:
    """A float32 row for each text, not normalised. The model loads only if some text is not in the cache."""
    return text_embeddings(texts, load_encoder(model), progress)


def text_embeddings(texts: Iterable[str], encoder: Encoder, progress: bool) -> Float[np.ndarray, "texts dim"]:
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not texts:
        raise InputError("There is no text to embed. Give at least one.")
    with open_cache(encoder, "text") as cache:
        keys = {text: cache.key(_encoded(text)) for text in texts}
        entries = {text: entry for text, key in keys.items() if (entry := cache.get(key))}
        if missing := [text for text in keys if text not in entries]:
            with progress_bar("Embedding text", len(missing), progress) as advance:
                size = encoder.text_tower.batch_size
                for start in range(0, len(missing), size):
                    batch = missing[start : start + size]
                    tokens, notes = encoder.tokens(batch)
                    entries.update(zip(batch, map(Entry, encoder.text_tower(tokens), notes), strict=True))
                    cache.put((keys[text], entries[text]) for text in batch)
                    advance(len(batch))
    warn_about_texts(list(keys), [entries[text].note for text in keys])
    return np.stack([entries[text].vector for text in texts])


def _encoded(text: str) -> bytes:
    try:
        return str.encode(text)
    except (TypeError, UnicodeError) as error:
        raise InputError(f"{text!r} cannot be embedded: it is not valid text. Give strings.") from error
