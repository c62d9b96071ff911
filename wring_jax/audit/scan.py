"""The scan for side effects that needs no labels: which text concepts the results gained or lost."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from wring_jax.kernels.vectors import matmul
from wring_jax.metrics.significance import LEVEL, Estimate
from wring_jax.ranking.gallery import sum_tiles

# The model labels an image with a concept when it is in this top share of the gallery for the concept's text.
PRESENT_SHARE = 0.1
# With fewer replicates, their spread says too little to call anything significant.
LEAST_REPLICATES = 5
_WORDS_AT_ONCE, _ROWS_AT_ONCE = 32, 8192


def label_rows(
    scores_of: Callable[[np.ndarray], Array], rows: int, words: Float[np.ndarray, "words dim"]
) -> Bool[np.ndarray, "words all_rows"]:
    """Which of the first `rows` rows show each word. Any after them are a reference set, which is never searched."""
    parts = []
    for start in range(0, len(words), _WORDS_AT_ONCE):
        scores = np.asarray(scores_of(words[start : start + _WORDS_AT_ONCE])).T
        parts.append(scores > np.quantile(scores[:, :rows], 1 - PRESENT_SHARE, axis=1, keepdims=True))
    return np.concatenate(parts)


def concept_changes(
    shows: Bool[Array, "words rows"],
    lists: Int[Array, "variants queries k"],
    is_usable: Bool[Array, "variants queries"],
) -> Float[Array, "variants words"]:
    """Each word's count in the baseline's lists, then its change in each other variant, over the usable queries."""

    def net_counts(rows: Array, is_usable: Array, is_edit: Array) -> Array:
        weights = (is_usable[:, None] & (rows >= 0)).astype(jnp.float32)
        counts = jnp.zeros(shows.shape[1], jnp.float32).at[rows].add(weights)
        return counts.at[lists[0]].add(jnp.where(is_edit, -weights, 0))

    counts = jax.vmap(net_counts)(lists, is_usable, jnp.arange(len(lists), dtype=jnp.int32) > 0)

    def of_tile(tile: tuple[Array, Array], is_new: Array) -> Array:
        return matmul(jnp.where(is_new[:, None], tile[0], 0).T, tile[1].astype(jnp.float32))

    return sum_tiles(of_tile, (counts.T, shows.T), _ROWS_AT_ONCE)


def scan_table(words: list[str], before: Float[np.ndarray, " words"], change: Estimate) -> pd.DataFrame:
    """Each word's change in its share of the top k, largest first."""
    tested = change.low, change.high, change.p_value
    low, high, p_value = np.where(change.replicates >= LEAST_REPLICATES, tested, np.nan)
    table = pd.DataFrame({"concept": words, "before": before, "change": change.mean})
    table = table.assign(low=low, high=high, p_value=p_value, significant=p_value < LEVEL, labels="model-labelled")
    return table.iloc[np.argsort(-np.abs(change.mean), kind="stable")]
