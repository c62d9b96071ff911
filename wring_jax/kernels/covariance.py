"""Weighted covariance, its shrinkage, and the directions that move group means with the least change in scores."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.subspace import cutoff
from wring_jax.kernels.vectors import dot, matmul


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
    spread: Float[Array, "dim dim"], shrinkage: Float[Array, ""] | float, rows: Float[Array, "rows dim"]
) -> Float[Array, "rows dim"]:
    """The rows times the inverse of the shrunk covariance or, as it may be singular with no shrinkage, its pseudo-inverse."""
    matrix = shrunk(spread, shrinkage)
    return jax.lax.cond(
        shrinkage > 1e-4,
        lambda: jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), rows.T).T,
        lambda: matmul(rows, jnp.linalg.pinv(matrix, rtol=4 * float(jnp.finfo(rows.dtype).eps), hermitian=True)),
    )


def dual(candidates: Float[Array, "gaps dim"], gaps: Float[Array, "gaps dim"]) -> Float[Array, "gaps dim"]:
    """Combinations of the candidates such that row i has dot product 1 with gap i and 0 with the others."""
    return matmul(jnp.linalg.pinv(matmul(candidates, gaps.T), rtol=cutoff(gaps), hermitian=True), candidates)
