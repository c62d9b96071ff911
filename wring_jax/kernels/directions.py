"""Directions from lists of rows. Weights of zero mark padding, so that one compilation serves many list lengths."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.vectors import matmul


class Components(NamedTuple):
    """Orthonormal rows, widest first, and the sum of squares along each."""

    axes: Float[Array, "components dim"]
    spread: Float[Array, " components"]


def group_means(rows: Float[Array, "rows dim"], members: Float[Array, "rows groups"]) -> Float[Array, "groups dim"]:
    """`members` holds each row's weight in each group. An empty group's mean is zero."""
    sizes = jnp.sum(members, axis=0)[:, None]
    return matmul(members.T, rows) / jnp.where(sizes > 0, sizes, 1)


def _singular(rows: Float[Any, "rows dim"]) -> Components:
    _, values, axes = rows.__array_namespace__().linalg.svd(rows, full_matrices=False)
    return Components(axes, values**2)


def pca(rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Components:
    """The principal axes of the centred rows, each with its largest entry positive."""
    axes, spread = _singular((rows - group_means(rows, weights[:, None])) * jnp.sqrt(weights)[:, None])
    largest = jnp.take_along_axis(axes, jnp.argmax(jnp.abs(axes), axis=1, keepdims=True), axis=1)
    return Components(jnp.where(largest < 0, -axes, axes), spread)


def paired_pca(first: Float[Any, "pairs dim"], second: Float[Any, "pairs dim"]) -> Components:
    """The principal axes of the pairs' differences, pointing to `first`. Centring would delete what they share.

    It works on JAX's arrays and on NumPy's: a few pairs take far less time than a compilation would.
    """
    axes, spread = _singular(first - second)
    towards = (axes * (first - second).sum(axis=0, keepdims=True)).sum(axis=1, keepdims=True)
    return Components(first.__array_namespace__().where(towards < 0, -axes, axes), spread)
