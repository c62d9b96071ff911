"""The subspace that a concept's group directions span, and the axis in it that treats all groups alike."""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.kernels.vectors import dot, matmul, norm, unit

# Up to this many rows, fused elementwise code beats a matrix product and a loop.
_FEW = 8


class Subspace(NamedTuple):
    """Orthonormal rows (zero where a direction added nothing), and the paper's w in their coordinates."""

    basis: Float[Array, "*batch groups dim"]
    axis: Float[Array, "*batch groups"]
    flags: Int[Array, "*batch"]

    @property
    def w(self) -> Float[Array, "*batch dim"]:
        return combine(self.axis, self.basis)


def cutoff(like: Float[Array, "..."]) -> float:
    """The length, relative to a unit row, under which a residual is rounding noise."""
    return float(jnp.finfo(like.dtype).eps) ** 0.75


def coordinates(v: Float[Array, "*#batch dim"], basis: Float[Array, "*#batch rows dim"]) -> Float[Array, "*batch rows"]:
    if basis.ndim > 2:
        return dot(v[..., None, :], basis)
    # A CPU multiplies by whole vector registers of columns faster: 8 take three fifths of the time of 7.
    rows = len(basis)
    return matmul(v, jnp.pad(basis, ((0, -rows % 4), (0, 0))).T)[..., :rows]


def combine(
    weights: Float[Array, "*#batch rows"], basis: Float[Array, "*#batch rows dim"]
) -> Float[Array, "*batch dim"]:
    """The sum of the rows, each times its weight."""
    rows = basis.shape[-2]
    if not 0 < rows <= _FEW:
        return jnp.einsum("...r,...rd->...d", weights, basis, precision=jax.lax.Precision.HIGHEST)
    terms = [jnp.multiply(*jnp.broadcast_arrays(weights[..., i, None], basis[..., i, :])) for i in range(rows)]
    return sum(terms[1:], terms[0])


def remove(v: Float[Array, "*#batch dim"], basis: Float[Array, "*#batch rows dim"]) -> Float[Array, "*batch dim"]:
    """`v` less its part in the span of orthonormal (or zero) rows."""
    return jnp.subtract(*jnp.broadcast_arrays(v, combine(coordinates(v, basis), basis)))


@jax.jit
def orthonormalise(rows: Float[Array, "*batch rows dim"]) -> Float[Array, "*batch rows dim"]:
    """Gram-Schmidt, twice over, on rows of length up to about 1. A dependent row comes out as zero.

    Unlike an inverse Gram matrix it keeps its accuracy on nearly parallel rows, and unlike QR it batches well.
    """

    def normalised(row: Array) -> Array:
        length = norm(row)[..., None]
        return jnp.where(length <= cutoff(rows), 0, row / jnp.maximum(length, cutoff(rows)))

    def direction(row: Array, basis: Array) -> Array:
        for _ in range(2):
            row = row - jnp.sum(dot(row[..., None, :], basis)[..., None] * basis, axis=-2)
        return normalised(row)

    def step(index: Array, basis: Array) -> Array:
        return basis.at[..., index, :].set(direction(rows[..., index, :], basis))

    if rows.shape[-2] < 2:
        return normalised(rows)
    if rows.shape[-2] == 2:
        first = normalised(rows[..., 0, :])
        return jnp.stack([first, direction(rows[..., 1, :], first[..., None, :])], axis=-2)
    return jax.lax.fori_loop(0, rows.shape[-2], step, jnp.zeros_like(rows))


def contrasts(rows: Float[Array, "*batch groups dim"], sizes: tuple[int, ...]) -> Float[Array, "*batch fewer dim"]:
    """Each row less the first row of its concept. `sizes` counts the groups of each concept, in order."""
    starts = accumulate(sizes, initial=0)
    blocks = [rows[..., start : start + size, :] for start, size in zip(starts, sizes, strict=False)]
    return jnp.concatenate([block[..., 1:, :] - block[..., :1, :] for block in blocks], axis=-2)


@partial(jax.jit, static_argnames="sizes")
def concept_subspace(directions: Float[Array, "*batch groups dim"], sizes: tuple[int, ...] | None = None) -> Subspace:
    """The span of the directions, and the unit vector w in it with the same cosine to each.

    With several concepts (`sizes`), w has the same cosine to the groups within each concept, and is the
    nearest such vector to the concepts' first directions.
    """
    sizes = sizes or (directions.shape[-2],)
    rows = unit(directions)
    anchors = rows[..., np.cumsum((0, *sizes[:-1])), :]
    differences = contrasts(rows, sizes)
    basis = orthonormalise(jnp.concatenate([anchors, differences], axis=-2))

    # In the basis's own coordinates, rounding cannot pass for an extra dimension.
    centre = dot(jnp.mean(anchors, axis=-2)[..., None, :], basis)
    within = matmul(differences, basis.mT)
    axis = orthonormalise(jnp.concatenate([within, centre[..., None, :]], axis=-2))[..., -1, :]

    zero_row = jnp.any(dot(rows, rows) == 0, axis=-1)
    no_axis = (dot(axis, axis) == 0) & ~zero_row
    flags = (
        flag_if(zero_row, Flag.ZERO_ROW)
        | flag_if(min(sizes) < 2, Flag.SINGLE_GROUP)
        | flag_if(no_axis, Flag.NO_COMMON_AXIS)
        | flag_if(~jnp.all(jnp.isfinite(directions), axis=(-2, -1)), Flag.NOT_FINITE)
    )
    return Subspace(basis, axis, flags)
