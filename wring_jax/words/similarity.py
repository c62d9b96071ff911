"""Nearest neighbours and analogies."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.errors import InputError
from wring_jax.kernels.vectors import matmul
from wring_jax.programs import run_from_host
from wring_jax.words.concepts import nonzero_vectors
from wring_jax.words.io.vectors import Words, WordVectors, as_vectors
from wring_jax.words.padding import pad


class Neighbour(NamedTuple):
    """A word and its cosine with the query."""

    word: str
    cosine: float


def _top(matrix: Float[Array, "words dim"], queries: Array, excluded: Array, k: int) -> tuple[Array, Array]:
    lengths = jnp.sqrt(jnp.einsum("wd,wd->w", matrix, matrix, precision="highest"))[None]
    scores = jnp.where(lengths > 0, matmul(queries, matrix.T) / lengths, -jnp.inf)
    return jax.lax.top_k(scores.at[jnp.arange(len(queries))[:, None], excluded].set(-jnp.inf), k)


def nearest_rows(
    matrix: Float[np.ndarray, "words dim"],
    queries: Float[np.ndarray, "queries dim"],
    excluded: Int[np.ndarray, "queries _"],
    k: int,
) -> tuple[Float[np.ndarray, "queries k"], Int[np.ndarray, "queries k"]]:
    """The cosines and rows of each query's k nearest words. Zero rows and excluded ones come last, at −inf."""
    if k < 1:
        raise InputError(f"k is {k}. Ask for 1 or more neighbours.")
    queries = (queries / np.linalg.norm(queries, axis=1, keepdims=True)).astype(np.float32)
    batch = 16 if len(queries) <= 64 else 128
    top = partial(run_from_host, _top, jnp.asarray(matrix), k=min(k, len(matrix)))
    batches = [
        top(pad(queries[i : i + batch], batch), pad(excluded[i : i + batch], batch))
        for i in range(0, len(queries), batch)
    ]
    cosines, rows = (np.concatenate(part)[: len(queries)] for part in zip(*batches, strict=True))
    return cosines, rows


def _named(vectors: WordVectors, cosines: np.ndarray, rows: np.ndarray) -> list[Neighbour]:
    return [Neighbour(vectors.words[row], float(c)) for c, row in zip(cosines, rows, strict=True) if c > -np.inf]


def neighbours(vectors: Any, words: Words, *, k: int = 10, drop_missing: bool = False) -> dict[str, list[Neighbour]]:
    """Each word's k nearest by cosine, itself left out.

    >>> neighbours({"cat": [1, 0], "tiger": [2, 0], "table": [0, 1]}, "cat", k=1)
    {'cat': [Neighbour(word='tiger', cosine=1.0)]}
    """
    vectors = as_vectors(vectors)
    rows = vectors.rows(words, "the queries", drop_missing)
    nearest = nearest_rows(vectors.matrix, nonzero_vectors(vectors, rows), rows[:, None], k)
    return {vectors.words[row]: _named(vectors, *near) for row, *near in zip(rows, *nearest, strict=True)}


def solve_analogies(vectors: WordVectors, rows: Int[np.ndarray, "puzzles 3"], k: int) -> tuple[np.ndarray, np.ndarray]:
    triples = nonzero_vectors(vectors, rows.ravel()).reshape(len(rows), 3, -1)
    a, b, c = np.moveaxis(triples / np.linalg.norm(triples, axis=2, keepdims=True), 1, 0)
    return nearest_rows(vectors.matrix, b - a + c, rows, k)


def analogy(vectors: Any, a: str, b: str, c: str, *, k: int = 10) -> list[Neighbour]:
    """a is to b as c is to what? The words nearest to b − a + c on unit rows, other than those three.

    >>> vectors = {"man": [1, 0, 0], "woman": [0, 1, 0], "king": [1, 0, 1], "queen": [0, 1, 1], "hat": [1, 1, 0]}
    >>> analogy(vectors, "man", "woman", "king")[0].word
    'queen'
    """
    vectors = as_vectors(vectors)
    cosines, rows = solve_analogies(vectors, vectors.rows([a, b, c], "the analogy")[None], k)
    return _named(vectors, cosines[0], rows[0])
