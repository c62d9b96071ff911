"""Random Fourier features of the Gaussian kernel (Rahimi and Recht 2007)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from wring_jax.kernels.vectors import dot, matmul

_PAIRS = 4096


def median_width(key: PRNGKeyArray, rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Float[Array, ""]:
    """σ, with σ² half the median squared distance between unequal rows, over 4,096 pairs drawn by weight."""
    first, second = jax.random.choice(key, jnp.asarray(rows), (2, _PAIRS), p=weights / weights.sum())
    squares = dot(first - second, first - second)
    return jnp.sqrt(jnp.nanmedian(jnp.where(squares > 0, squares, jnp.nan)) / 2)


def fourier_features(
    key: PRNGKeyArray, rows: Float[Array, "rows dim"], width: Float[Array, ""], count: int
) -> Float[Array, "rows count"]:
    """φ(x) = √(2/D) cos(Wx + b), so that φ(x)·φ(y) tends to exp(−‖x − y‖² / 2σ²). `key` alone fixes σW and b."""
    frequency_key, phase_key = jax.random.split(key)
    frequencies = jax.random.normal(frequency_key, (rows.shape[1], count), rows.dtype)
    phases = jax.random.uniform(phase_key, (1, count), rows.dtype, maxval=2 * jnp.pi)
    return (2 / count) ** 0.5 * jnp.cos(matmul(rows / width, frequencies) + phases)
