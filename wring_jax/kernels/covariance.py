"""Weighted covariance, its shrinkage, and the directions that move group means with the least change in scores."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from wring_jax.kernels.subspace import cutoff, orthonormalise
from wring_jax.kernels.vectors import matmul, unit

_BLOCK, _PIVOT = 192, 24


def centred(rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Float[Array, "rows dim"]:
    return rows - matmul(weights[None], rows) / weights.sum()


def scores_of(rows: Float[Array, "rows dim"], vectors: Float[Array, "vectors dim"]) -> Float[Array, "rows vectors"]:
    """rows · vectorsᵀ. A CPU multiplies by whole registers of columns faster: 112 take half the time of 111."""
    return matmul(rows, jnp.pad(vectors, ((0, -len(vectors) % 8), (0, 0))).T)[:, : len(vectors)]


def upper_blocks(rows: Float[Array, "rows dim"]) -> list[list[Array]]:
    """rowsᵀ rows, as the blocks on and above its diagonal."""
    parts = [rows[:, start : start + _BLOCK] for start in range(0, rows.shape[1], _BLOCK)]
    return [[matmul(left.T, right) for right in parts[place:]] for place, left in enumerate(parts)]


def symmetric(blocks: list[list[Array]]) -> Float[Array, "dim dim"]:
    """The matrix with these `upper_blocks`."""
    order = range(len(blocks))
    return jnp.block([[blocks[i][j - i] if i <= j else blocks[j][i - j].T for j in order] for i in order])


def scatter(rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Float[Array, "dim dim"]:
    """The weighted sum of the rows' outer products."""
    return symmetric(upper_blocks(rows * jnp.sqrt(weights)[:, None]))


def covariance(rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Float[Array, "dim dim"]:
    return scatter(centred(rows, weights), weights / weights.sum())


@jax.jit
def ledoit_wolf(
    spread: Float[Array, "n n"], dim: int, fourth_moment: Float[Array, ""], weights: Float[Array, " rows"]
) -> Float[Array, ""]:
    """Ledoit and Wolf's (2004) shrinkage for a covariance. Repeats of a row count as one observation.

    `spread` has the covariance's eigenvalues, but for zeros. `fourth_moment` is the weighted mean of ‖x − mean‖⁴.
    """
    total = jnp.sum(spread**2)
    noise = (fourth_moment - total) * jnp.sum((weights / weights.sum()) ** 2)
    return jnp.clip(noise / jnp.maximum(total - jnp.trace(spread) ** 2 / dim, 1e-30), 1e-3, 1)


@jax.jit
def shrunk(spread: Float[Array, "dim dim"], shrinkage: Float[Array, ""] | float) -> Float[Array, "dim dim"]:
    level = jnp.trace(spread) / len(spread)
    return (1 - shrinkage) * spread + shrinkage * level * jnp.eye(len(spread), dtype=spread.dtype)


@jax.jit
def inverse(matrix: Float[Array, "dim dim"]) -> Float[Array, "dim dim"]:
    """The inverse of a positive definite matrix, by Gauss-Jordan elimination of a few rows at a time.

    LAPACK would factor the whole on OpenBLAS's threads. Those spin while they wait, and beside XLA's on a busy machine
    that made a fit many times slower. It leaves a pivot as small as this to one thread.
    """
    dim = len(matrix)
    size, pivot_identity = dim + -dim % _PIVOT, jnp.eye(_PIVOT, dtype=matrix.dtype)

    def sweep(matrix: Array, start: Array) -> tuple[Array, None]:
        rows = jax.lax.dynamic_slice_in_dim(matrix, start, _PIVOT)
        pivot = jax.lax.dynamic_slice_in_dim(rows, start, _PIVOT, axis=1)
        inverted = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(pivot), pivot_identity)
        solved = jax.lax.dynamic_update_slice_in_dim(matmul(inverted, rows), -inverted, start, axis=1)
        matrix = jax.lax.dynamic_update_slice_in_dim(matrix - matmul(rows.T, solved), solved, start, axis=0)
        return jax.lax.dynamic_update_slice_in_dim(matrix, solved.T, start, axis=1), None

    padded = jnp.eye(size, dtype=matrix.dtype).at[:dim, :dim].set(matrix)
    return -jax.lax.scan(sweep, padded, jnp.arange(0, size, _PIVOT, dtype=jnp.int32))[0][:dim, :dim]


@jax.jit
def solve(
    matrix: Float[Array, "dim dim"], rows: Float[Array, "rows dim"], maybe_singular: Bool[Array, ""] | bool
) -> Float[Array, "rows dim"]:
    """The rows times the inverse of a covariance or, far more slowly, its pseudo-inverse."""
    return jax.lax.cond(
        maybe_singular,
        lambda: matmul(rows, jnp.linalg.pinv(matrix, rtol=4 * float(jnp.finfo(rows.dtype).eps), hermitian=True)),
        lambda: matmul(rows, inverse(matrix)),
    )


@jax.jit
def dual(candidates: Float[Array, "gaps dim"], gaps: Float[Array, "gaps dim"]) -> Float[Array, "gaps dim"]:
    """Combinations of the candidates such that row i has dot product 1 with gap i and 0 with the others."""
    return matmul(jnp.linalg.pinv(matmul(candidates, gaps.T), rtol=cutoff(gaps), hermitian=True), candidates)


def between(vectors: Float[Array, "n dim"], spread: Float[Array, "dim dim"]) -> Float[Array, "n n"]:
    """The covariance of the vectors' scores, over rows whose covariance is `spread`."""
    return matmul(matmul(vectors, spread), vectors.T)


def leading_axes(times: Callable[[Array], Array], like: Float[Array, " dim"], count: int) -> Float[Array, "count dim"]:
    """Orthonormal rows that roughly span the leading axes of the covariance that `times` multiplies rows by."""
    start = jnp.asarray(np.random.default_rng(0).standard_normal((count, len(like)), np.float32), like.dtype)
    return jax.lax.scan(lambda axes, _: (orthonormalise(unit(times(axes))), None), start, length=6)[0]


@jax.jit
def whitener(spread: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A matrix that makes columns of this covariance uncorrelated, of variance 1. Dependent ones come out as zero."""
    scale = jax.lax.rsqrt(jnp.maximum(jnp.diag(spread), 1e-30))
    variances, axes = jnp.linalg.eigh(spread * scale[:, None] * scale[None])
    return scale[:, None] * axes * jnp.where(variances > 1e-4, jax.lax.rsqrt(jnp.maximum(variances, 1e-4)), 0)[None]
