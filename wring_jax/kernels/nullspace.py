"""Iterative nullspace projection (Ravfogel et al. 2020), for words and for images."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.classifier import Scalar
from wring_jax.kernels.directions import group_means
from wring_jax.kernels.subspace import orthonormalise, remove
from wring_jax.kernels.vectors import norm, unit


class Nullspace(NamedTuple):
    """Orthonormal rows in the order found, zero after the last round, and the relative gap before each round."""

    basis: Float[Array, "directions dim"]
    rounds: Int[Array, ""]
    gaps: Float[Array, " rounds+1"]


def inlp(
    rows: Float[Array, "rows dim"],
    members: Float[Array, "rows groups"],
    normals: Callable[[Array, Array], Float[Any, "each dim"]],
    max_rounds: int,
    gap_tol: Scalar = 1e-3,
    each: int | None = None,
) -> Nullspace:
    """Fit a classifier, project its normals out, and repeat until the groups' means coincide.

    From there on w = 0 is optimal for any convex loss, so a further normal would be rounding noise. The gap is the
    greatest distance of a group's mean from the overall mean. `members` holds each row's weight in each group.
    `normals(rows, members)` is the classifier, and gives `each` rows: by default, one fewer than the groups.
    """
    present = jnp.sum(members, axis=0) > 0

    def gap(rows: Array) -> Array:
        centre = group_means(rows, jnp.sum(members, axis=1, keepdims=True))
        return jnp.max(jnp.where(present, norm(group_means(rows, members) - centre), 0))

    first = gap(rows)
    each = each or members.shape[1] - 1

    def one_round(state: tuple[Array, Nullspace]) -> tuple[Array, Nullspace]:
        left, (basis, done, gaps) = state
        directions = orthonormalise(remove(remove(unit(normals(left, members)), basis), basis))
        left = remove(left, directions)
        basis = jax.lax.dynamic_update_slice_in_dim(basis, directions, done * each, axis=0)
        return left, Nullspace(basis, done + 1, gaps.at[done + 1].set(gap(left) / first))

    def unfinished(state: tuple[Array, Nullspace]) -> Array:
        _, done, gaps = state[1]
        return (done < max_rounds) & (gaps[done] > gap_tol)

    apart = first > 16 * jnp.finfo(rows.dtype).eps * jnp.max(norm(rows))
    gaps = jnp.zeros(max_rounds + 1, rows.dtype).at[0].set(apart.astype(rows.dtype))
    start = Nullspace(jnp.zeros((max_rounds * each, rows.shape[1]), rows.dtype), jnp.int32(0), gaps)
    return jax.lax.while_loop(unfinished, one_round, (rows, start))[1]
