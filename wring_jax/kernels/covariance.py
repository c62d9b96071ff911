"""Weighted covariance, its shrinkage, and the directions that move group means with the least change in scores."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from wring_jax.kernels.subspace import cutoff, orthonormalise
from wring_jax.kernels.vectors import dot, matmul, unit


def centred(rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Float[Array, "rows dim"]:
    return rows - matmul(weights[None], rows) / weights.sum()


def covariance(rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Float[Array, "dim dim"]:
    scaled = centred(rows, weights) * jnp.sqrt(weights / weights.sum())[:, None]
    return matmul(scaled.T, scaled)


def ledoit_wolf(
    rows: Float[Array, "rows dim"], weights: Float[Array, " rows"], spread: Float[Array, "dim dim"]
) -> Float[Array, ""]:
    """Ledoit and Wolf's (2004) shrinkage for the covariance `spread`. Repeats of a row count as one observation."""
    deviations, shares = centred(rows, weights), weights / weights.sum()
    total = jnp.sum(spread**2)
    noise = (dot(shares, dot(deviations, deviations) ** 2) - total) * dot(shares, shares)
    return jnp.clip(noise / jnp.maximum(total - jnp.trace(spread) ** 2 / len(spread), 1e-30), 1e-3, 1)


def shrunk(spread: Float[Array, "dim dim"], shrinkage: Float[Array, ""] | float) -> Float[Array, "dim dim"]:
    level = jnp.trace(spread) / len(spread)
    return (1 - shrinkage) * spread + shrinkage * level * jnp.eye(len(spread), dtype=spread.dtype)


def solve(
    matrix: Float[Array, "dim dim"], rows: Float[Array, "rows dim"], maybe_singular: Bool[Array, ""] | bool
) -> Float[Array, "rows dim"]:
    """The rows times the inverse of a covariance or, far more slowly, its pseudo-inverse."""
    return jax.lax.cond(
        maybe_singular,
        lambda: matmul(rows, jnp.linalg.pinv(matrix, rtol=4 * float(jnp.finfo(rows.dtype).eps), hermitian=True)),
        lambda: jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), rows.T).T,
    )


def dual(candidates: Float[Array, "gaps dim"], gaps: Float[Array, "gaps dim"]) -> Float[Array, "gaps dim"]:
    """Combinations of the candidates such that row i has dot product 1 with gap i and 0 with the others."""
    return matmul(jnp.linalg.pinv(matmul(candidates, gaps.T), rtol=cutoff(gaps), hermitian=True), candidates)


def leading_axes(
    deviations: Float[Array, "rows dim"], weights: Float[Array, " rows"], count: int
) -> Float[Array, "count dim"]:
    """Orthonormal rows that roughly span the leading principal axes of centred rows, by subspace iteration."""

    def step(_: int, axes: Array) -> Array:
        return orthonormalise(unit(matmul(matmul(axes, deviations.T) * weights[None], deviations)))

    start = np.random.default_rng(0).standard_normal((count, deviations.shape[1]))
    return jax.lax.fori_loop(0, 6, step, jnp.asarray(start, deviations.dtype))


def whitener(values: Float[Array, "rows n"], weights: Float[Array, " rows"]) -> Float[Array, "n n"]:
    """A matrix that makes the columns uncorrelated, of variance 1. Dependent combinations come out as zero."""
    spread = covariance(values, weights)
    scale = jax.lax.rsqrt(jnp.maximum(jnp.diag(spread), 1e-30))
    variances, axes = jnp.linalg.eigh(spread * scale[:, None] * scale[None])
    return scale[:, None] * axes * jnp.where(variances > 1e-4, jax.lax.rsqrt(jnp.maximum(variances, 1e-4)), 0)[None]
