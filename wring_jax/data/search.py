"""A store's nearest rows, by cosine. It reads the rows a block at a time, and compiles nothing."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax import limits
from wring_jax.data.embedded import Embedded, check_rows
from wring_jax.data.models import text_model_of
from wring_jax.data.text.queries import read_queries
from wring_jax.encoders import Model
from wring_jax.encoders.loading import load_text_encoder, warn_about_texts
from wring_jax.errors import InputError

_BLOCK_ROWS, _BLOCK_QUERIES = 8192, 256


def results(store: Embedded, asked: Embedded, k: int) -> pd.DataFrame:
    limits.check(len(asked) * k, limits.RESULT_ROWS, "rows of results", "Lower `k`, or give fewer `queries`.")
    rows, scores = nearest(store, asked, k)
    table = pd.DataFrame(
        {
            "query": np.repeat(asked.ids, k),
            "rank": np.tile(np.arange(1, k + 1), len(asked)),
            "row": rows.ravel(),
            "id": store.ids[rows.ravel()],
            "score": np.float32(scores.ravel()),
        }
    )
    labels = store.labels.iloc[rows.ravel()].reset_index(drop=True)
    return table.join(labels.rename(columns={name: f"{name} (label)" for name in table}))


def check_depth(name: str, k: Any, store: Embedded) -> None:
    if not isinstance(k, Integral) or not 1 <= int(k) <= len(store):
        raise InputError(f"`{name}` is {k!r}. Give a whole number from 1 to {len(store):,}, the rows of {store.name}.")


def embed_texts(store: Embedded, queries: Any, model: Model | None) -> Embedded:
    if not isinstance(queries, str) and not np.iterable(queries) and not hasattr(queries, "__fspath__"):
        raise InputError(f"`queries` is {queries!r}. Give text, vectors or a store.")
    texts = read_queries(queries)["query"].tolist()
    encoder = load_text_encoder(text_model_of(store, model))
    size = encoder.text_batch
    batches = [encoder.embed_batch(texts[start : start + size], False) for start in range(0, len(texts), size)]
    warn_about_texts(texts, [note for _, notes in batches for note in notes])
    vectors = np.concatenate([rows for rows, _ in batches])
    return Embedded(np.array(texts), vectors, pd.DataFrame(), encoder.name, encoder.revision, name="the queries")


def _unit(rows: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, "rows dim"]:
    rows = np.asarray(rows, np.float64)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def nearest(
    store: Embedded, queries: Embedded, k: int
) -> tuple[Int[np.ndarray, "queries k"], Float[np.ndarray, "queries k"]]:
    """Each query's best rows, and their cosines."""
    vectors = _unit(queries.embeddings)
    rows, scores = np.zeros((len(vectors), k), int), np.full((len(vectors), k), -np.inf, np.float32)
    for start in range(0, len(store), _BLOCK_ROWS):
        block = _unit(store.embeddings[start : start + _BLOCK_ROWS])
        if not np.isfinite(block).all():
            check_rows(store)
        for first in range(0, len(vectors), _BLOCK_QUERIES):
            # Rounding lets equal rows tie, whichever way their sums were ordered.
            for query, cosines in enumerate((vectors[first : first + _BLOCK_QUERIES] @ block.T).astype("f4"), first):
                better = np.flatnonzero(cosines > scores[query, -1])
                pooled = np.append(scores[query], cosines[better])
                kept = np.argsort(-pooled, kind="stable")[:k]
                rows[query], scores[query] = np.append(rows[query], start + better)[kept], pooled[kept]
    return rows, scores
