"""Lengths, cosines and the paper's measure of bias, all along the last axis."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    """Lists, integers and half precision become at least float32."""
    array = jnp.asarray(x)
    return array if array.dtype in (jnp.float32, jnp.float64) else array.astype(jnp.float32)


def matmul(a: Float[ArrayLike, "... n k"], b: Float[ArrayLike, "... k m"]) -> Float[Array, "... n m"]:
    """A matrix product in full precision: accelerators default to less."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def dot(a: Float[Array, "*#batch dim"], b: Float[Array, "*#batch dim"]) -> Float[Array, "*batch"]:
    a, b = jnp.broadcast_arrays(a, b)
    return jnp.sum(a * b, axis=-1)


def norm(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
    """Euclidean length, with a gradient of zero, not NaN, at the origin."""
    square = dot(x, x)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def unit(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    """Rows scaled to length 1. A zero row stays zero."""
    # Dividing by the largest entry first keeps the squares of very long or very short rows in range.
    largest = jax.lax.stop_gradient(jnp.max(jnp.abs(x), axis=-1, keepdims=True))
    x = x / jnp.where(largest == 0, 1, largest)
    return x / jnp.where(largest == 0, 1, norm(x)[..., None])


def rescale(x: Float[Array, "*batch dim"], like: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    return unit(x) * norm(like)[..., None]


def cosine(a: Float[Array, "*#batch dim"], b: Float[Array, "*#batch dim"]) -> Float[Array, "*batch"]:
    """NaN where either vector is zero."""
    a, b = jnp.broadcast_arrays(unit(a), unit(b))
    return jnp.where((dot(a, a) == 0) | (dot(b, b) == 0), jnp.nan, dot(a, b))


def bias(
    v: Float[ArrayLike, "*#batch dim"], c1: Float[ArrayLike, "*#batch dim"], c2: Float[ArrayLike, "*#batch dim"]
) -> Float[Array, "*batch"]:
    """cos(v, c1) − cos(v, c2): how much nearer `v` is to one group than to another (Gerych et al., section 3).

    It is NaN where a vector is zero.

    >>> float(bias([1, 0], [2, 0], [0, 3]))
    1.0
    """
    return cosine(as_float(v), as_float(c1)) - cosine(as_float(v), as_float(c2))
