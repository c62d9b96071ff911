"""Refusing to debias twice with the same seeds, which would remove a direction that is not the concept's.

Most methods leave a trace in the vectors (see also `concepts.check_apart`). OSCaR and a projection off a PCA or
classifier subspace leave none, so a result also carries a fingerprint of its method and its seeds' new rows.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from wring_jax.errors import InputError
from wring_jax.files import cache_folder
from wring_jax.words.concepts import ALREADY_DEBIASED, Seeds
from wring_jax.words.io.vectors import WordVectors

_SAMPLE = 2048
# Under this cosine, a word's part along a direction is rounding, also in a file of five decimals.
_ROUNDING = 1e-4


def fingerprint(vectors: WordVectors, method: str, concepts: Sequence[Seeds]) -> str:
    digest = hashlib.sha256(method.encode())
    for seeds in concepts:
        digest.update(seeds.subspace.encode())
        digest.update(b"".join(sorted(row.tobytes() for row in vectors.matrix[np.concatenate(seeds.rows)])))
    return digest.hexdigest()


def check_fingerprint(vectors: WordVectors, method: str, concepts: Sequence[Seeds]) -> None:
    if fingerprint(vectors, method, concepts) in vectors._fingerprints:
        raise InputError(f"{vectors.name}: {ALREADY_DEBIASED}")


def remember(vectors: WordVectors) -> None:
    """Record the fingerprints as empty files in the cache, since word-vector files have no room for them."""
    for name in vectors._fingerprints:
        (cache_folder("debiased") / name).touch()


def recall(vectors: WordVectors) -> None:
    vectors._fingerprints = frozenset(path.name for path in cache_folder("debiased").iterdir())


def check_not_neutralised(
    vectors: WordVectors,
    concept: Seeds,
    basis: Float[np.ndarray, "directions dim"],
    kept: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Hard debiasing may leave its seeds apart, but no other word has a part along the old direction.

    That direction is sought in the span of the seeds: equalising some of them tilts the new one, `basis`, a little.
    """
    others = np.setdiff1d(np.arange(len(vectors)), np.concatenate([kept, pairs.ravel(), *concept.rows]))
    others = _unit(vectors.matrix[others[:: max(1, len(others) // _SAMPLE)]])
    seeds = np.concatenate(concept.vectors)
    _, sizes, span = np.linalg.svd(seeds - seeds.mean(axis=0), full_matrices=False)
    span = span[sizes > _ROUNDING * sizes[0]]
    if len(others) < len(span) + 10:  # so few words can be orthogonal to a direction by chance
        return
    _, sizes, axes = np.linalg.svd(others @ span.T, full_matrices=False)
    empty = axes[sizes < _ROUNDING * len(others) ** 0.5] @ span
    apart = _unit(vectors.matrix[pairs[:, 0]]) - _unit(vectors.matrix[pairs[:, 1]])
    equalised = np.linalg.norm(apart - apart @ empty.T @ empty, axis=1) < 10 * _ROUNDING
    if np.linalg.norm(basis @ empty.T) > 0.7 and equalised.all():
        raise InputError(f"{vectors.name}: {ALREADY_DEBIASED}")


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(np.float32).tiny)
