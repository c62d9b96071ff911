"""Hard debiasing (Bolukbasi et al. 2016), on rows of unit length."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.subspace import cutoff, remove
from wring_jax.kernels.vectors import dot, norm


def _direction_or(x: Float[Array, "*batch dim"], otherwise: Array | float) -> Float[Array, "*batch dim"]:
    length = norm(x)[..., None]
    return jnp.where(length > cutoff(x), x / jnp.maximum(length, cutoff(x)), otherwise)


def neutralise(x: Float[Array, "*batch dim"], basis: Float[Array, "rows dim"]) -> Float[Array, "*batch dim"]:
    """(x − Px)/‖x − Px‖, or zero for a row that lies inside the subspace."""
    return _direction_or(remove(x, basis), 0.0)


def equalise(pairs: Float[Array, "pairs 2 dim"], basis: Float[Array, "rows dim"]) -> Float[Array, "pairs 2 dim"]:
    """Give both words of a pair their mean's part outside the subspace, and opposite parts inside it."""
    shared = remove(jnp.mean(pairs, axis=1), basis)
    apart = pairs[:, 0] - pairs[:, 1]
    left = 1 - dot(shared, shared)
    height = jnp.where(left > 0, jnp.sqrt(jnp.where(left > 0, left, 1)), 0)
    inside = height[:, None] * _direction_or(apart - remove(apart, basis), basis[:1])
    return jnp.stack([shared + inside, shared - inside], axis=1)
