"""Edits that move every query within a few directions. A row's score then costs one product for each direction."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from wring_jax.kernels.subspace import combine, coordinates, orthonormalise
from wring_jax.kernels.vectors import dot, unit

# Past this many directions, a low-rank edit is ranked no faster than any other.
MOST_RANK = 24
# How far, relative to its length, float32 rounding can take an edit out of its span.
_ROUNDING = 2e-6


class LowRank(NamedTuple):
    """Edits that rank the rows as `queries + steps @ basis` does, if that is `exact`.

    `scores` are the queries' own, if they are at hand.
    """

    queries: Float[Array, "queries dim"]
    scores: Float[Array, "queries rows"] | None
    basis: Float[Array, "rank dim"]
    steps: Float[Array, "variants queries rank"]
    exact: Bool[Array, ""]


def in_span(
    queries: Float[Array, "queries dim"],
    scores: Float[Array, "queries rows"] | None,
    vectors: Float[Array, "variants queries dim"],
    directions: Float[Array, "rank dim"],
) -> LowRank:
    """Try to write the edited unit queries as steps in the span of `directions`. An edit may also rescale its query."""
    basis = jnp.nan_to_num(orthonormalise(unit(directions)))
    old, new = coordinates(queries, basis), coordinates(vectors, basis)
    old_rest, new_rest = (queries - combine(old, basis))[None], vectors - combine(new, basis)
    scale = dot(new_rest, old_rest) / dot(old_rest, old_rest)
    error = new_rest - scale[..., None] * old_rest
    rounding = _ROUNDING * float(jnp.finfo(queries.dtype).eps / jnp.finfo(jnp.float32).eps)
    is_unmoved = jnp.all(vectors == queries[None], axis=-1)
    is_inside = (scale > 0) & (dot(error, error) <= (rounding * scale) ** 2)
    steps = jnp.where(is_unmoved[..., None], 0, new / scale[..., None] - old[None])
    return LowRank(queries, scores, basis, steps, jnp.all(is_unmoved | is_inside))
