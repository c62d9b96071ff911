"""The four ways to find a concept's subspace from its seed words."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from wring_jax.errors import InputError
from wring_jax.kernels import directions
from wring_jax.kernels.subspace import orthonormalise
from wring_jax.kernels.vectors import unit
from wring_jax.theory.float64 import float64_on_cpu
from wring_jax.words.classifiers import normals
from wring_jax.words.concepts import ALREADY_DEBIASED, Concept, Seeds, find_seeds
from wring_jax.words.io.vectors import as_vectors
from wring_jax.words.padding import stack_sets

# Under this share of the seeds' length, a difference is float32 rounding.
_NOISE = 1e-6
# INLP stops with the means this share of the seeds' spread apart, or less. Random groups of 15,000 words are at 0.016.
_CLOSED_GAP = 5e-3

principal_axes = jax.jit(directions.pca)
orthonormal_rows = jax.jit(lambda rows: orthonormalise(unit(rows)))


class Directions(NamedTuple):
    """Orthonormal rows and, from either PCA, the share of the variance along each."""

    basis: Float[np.ndarray, "directions dim"]
    explained_variance: Float[np.ndarray, " directions"] | None = None


def _noise(seeds: Seeds) -> float:
    return _NOISE * max(np.linalg.norm(group, axis=1).max() for group in seeds.vectors)


def check_apart(seeds: Seeds) -> None:
    """Refuse groups whose means are equal or parallel, as after debiasing, with the rows scaled or not."""
    for groups in (seeds.stored, seeds.vectors):
        rows, means = np.concatenate(groups), np.stack([group.mean(axis=0) for group in groups])
        length, spread = np.linalg.norm(rows, axis=1).max(), np.linalg.norm(rows.std(axis=0))
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        same = np.linalg.norm(means - means[0], axis=1).max() <= max(_NOISE * length, _CLOSED_GAP * spread)
        if same or (lengths.all() and np.ptp(means / lengths, axis=0).max() < 10 * _NOISE):
            raise InputError(
                f"The groups of seed words have the same mean direction. Unless the lists are alike, {ALREADY_DEBIASED}"
            )


def without_zero_rows(rows: Any) -> np.ndarray:
    rows = np.asarray(rows)
    return rows[rows.any(axis=1)]


def fit_directions(seeds: Seeds) -> Directions:
    concept = seeds.concept
    rows, members = stack_sets(seeds.vectors)
    if seeds.subspace != "pca":
        check_apart(seeds)
    with float64_on_cpu():
        if "pca" not in seeds.subspace:
            if seeds.subspace == "two-means":
                return Directions(without_zero_rows(orthonormal_rows(seeds.means[:1] - seeds.means[1:])))
            return Directions(
                without_zero_rows(orthonormal_rows(normals(rows, members, concept.classifier, concept.c)))
            )
        if seeds.subspace == "pca":
            axes, spread = map(np.asarray, principal_axes(rows, members.sum(axis=1)))
        else:
            axes, spread = map(np.asarray, directions.paired_pca(*seeds.vectors))
    rank = int(np.sum(np.sqrt(spread) > _noise(seeds)))
    if rank < concept.components:
        raise InputError(
            f"The seed words vary in {rank} directions, and {seeds.subspace} was asked for {concept.components}. "
            "Give more words that differ, or ask for fewer components."
        )
    return Directions(axes[: concept.components], spread[: concept.components] / spread.sum())


def subspace(vectors: Any, concept: Concept, *, normalize: bool = True, drop_missing: bool = False) -> Directions:
    """A concept's directions, by one of the four methods of Rathore et al.

    "two-means" (the default) is μ₁ − μ₂. "pca" takes the top axes of the centred seeds, "paired-pca" those of the
    pairs' differences, not centred, and "classifier" the normal of a linear SVM or a logistic regression.

    >>> subspace({"he": [3, 4], "she": [-3, 4]}, Concept("he", "she")).basis.tolist()
    [[1.0, 0.0]]
    """
    return fit_directions(find_seeds(as_vectors(vectors), concept, "two-means", normalize, drop_missing))
