"""Gonen and Goldberg's three tests of the bias that a method only hides."""

import re
from typing import Any, NamedTuple

import numpy as np

from wring_jax.errors import InputError, warn
from wring_jax.kernels.vectors import unit
from wring_jax.words.concepts import Concept, is_gender
from wring_jax.words.io.vectors import Words, WordVectors, as_vectors, as_words
from wring_jax.words.io.wordlists import word_list
from wring_jax.words.repeats import removed_since
from wring_jax.words.similarity import nearest_rows
from wring_jax.words.subspaces import subspace

_FREQUENT = 50_000
_CLUSTERED, _CLASSIFIED, _NEIGHBOURS, _QUERIES = 500, 2_500, 100, 500
_LEAST_POOL = 200


class ResidualBias(NamedTuple):
    """With no bias left, both accuracies would be 0.5 and the correlation 0. `pool_size` counts the words tested."""

    cluster_accuracy: float
    neighbour_correlation: float
    relearning_accuracy: float
    pool_size: int


def _pool(original: WordVectors, debiased: WordVectors, exclude: set[str]) -> list[str]:
    plain = re.compile(r"[^\W\d_]{1,19}")
    frequent = original.words[:_FREQUENT]
    pool = [word for word in frequent if plain.fullmatch(word) and word == word.lower() and word not in exclude]
    pool = [word for word in pool if word in debiased]
    if len(pool) < _LEAST_POOL:
        raise InputError(f"The residual tests need {_LEAST_POOL} lower-case words, and found {len(pool)}. Load more.")
    return pool


def residual_bias(
    original: Any,
    debiased: Any = None,
    concept: Concept | None = None,
    *,
    exclude: Words | None = None,
    queries: Words | None = None,
    seed: int = 0,
    drop_missing: bool = False,
) -> ResidualBias:
    """Can the words' old sides still be found in the debiased vectors (Gonen and Goldberg 2019)?

    A word's side is the sign of its cosine with the concept's direction in the original. The pool is the lower-case
    words among the first 50,000. 2-means clusters the 500 most extreme of each side. The share of a word's 100
    neighbours on the first side is correlated with its own cosine. An RBF SVM learns from a fifth of the 2,500 most
    extreme of each side, and is tested on the rest.

    Args:
        debiased: The vectors to test. The default is the original, as a baseline.
        concept: The default is he against she, unless `debias` is known to have removed another concept.
        exclude: Words kept out of the pool. The default is the concept's seeds or, for he and she, "gender_specific".
        queries: The words whose neighbours are counted, such as occupations. The default is about 500, evenly spaced.
    """
    from sklearn.cluster import KMeans
    from sklearn.svm import SVC

    original = as_vectors(original)
    debiased = original if debiased is None else as_vectors(debiased)
    concept = concept or next((each for each in removed_since(original, debiased) if not is_gender(each.groups)), None)
    if exclude is None:
        exclude = [word for group in concept.groups for word in group] if concept else word_list("gender_specific")
    direction = subspace(original, concept or Concept("he", "she"), drop_missing=drop_missing).basis[0]
    words = _pool(original, debiased, {word.lower() for word in as_words(exclude)})
    bias = np.asarray(unit(original.matrix[original.rows(words)])) @ direction
    pool = WordVectors(words, unit(debiased.matrix[debiased.rows(words)]), name="the pool of the residual tests")
    order = np.argsort(-bias, kind="stable")
    share = min(1, len(pool) / (2 * _CLASSIFIED))
    if share < 1:
        warn(f"Only {len(pool):,} words are in the pool, so the residual tests use {share:.0%} of their usual sizes.")

    def extremes(count: int) -> tuple[np.ndarray, np.ndarray]:
        count = int(count * share)
        return pool.matrix[np.concatenate([order[:count], order[::-1][:count]])], np.arange(2 * count) < count

    rows, sides = extremes(_CLUSTERED)
    agreement = float(np.mean(KMeans(2, n_init=10, random_state=seed).fit_predict(rows) == sides))

    rows, sides = extremes(_CLASSIFIED)
    train = np.arange(len(rows)) % (len(rows) // 2) % 5 == 0
    relearnt = SVC(C=1, gamma="scale").fit(rows[train], sides[train]).score(rows[~train], sides[~train])

    if queries is None:
        asked = np.arange(0, len(pool), 10 * round(len(pool) / _QUERIES / 10) or 1)
    else:
        asked = pool.rows(queries, "the queries", drop_missing)
    asked = asked[pool.matrix[asked].any(axis=1)]
    _, near = nearest_rows(pool.matrix, pool.matrix[asked], asked[:, None], int(_NEIGHBOURS * share))
    shares = np.mean(bias[near] > 0, axis=1)
    if np.ptp(shares) == 0:
        raise InputError("Every query has the same share of neighbours on each side. Give more, or other, queries.")
    correlation = np.corrcoef(shares, bias[asked])[0, 1]
    return ResidualBias(max(agreement, 1 - agreement), float(correlation), float(relearnt), len(pool))
