"""Hard debiasing (Bolukbasi et al. 2016), on rows of unit length."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.subspace import cutoff, remove
from wring_jax.kernels.vectors import norm


def neutralise(x: Float[Array, "*batch dim"], basis: Float[Array, "rows dim"]) -> Float[Array, "*batch dim"]:
    """(x − Px)/‖x − Px‖, or zero for a row that lies inside the subspace."""
    left = remove(x, basis)
    length = norm(left)[..., None]
    return jnp.where(length > cutoff(x), left / jnp.maximum(length, cutoff(x)), 0)


def equalise(pairs: Float[Any, "pairs 2 dim"], basis: Float[Any, "rows dim"]) -> Float[Any, "pairs 2 dim"]:
    """Give both words of a pair their mean's part outside the subspace, and opposite parts inside it.

    It works on JAX's arrays and on NumPy's: a few pairs take far less time than a compilation would.
    """
    xp = pairs.__array_namespace__()

    def inside(x: Any) -> Any:
        return xp.sum(xp.sum(x[:, None] * basis[None], axis=2, keepdims=True) * basis[None], axis=1)

    def square(x: Any) -> Any:
        return xp.sum(x**2, axis=1, keepdims=True)

    middle, apart = xp.mean(pairs, axis=1), inside(pairs[:, 0] - pairs[:, 1])
    shared = middle - inside(middle)
    apart = xp.where(square(apart) > cutoff(pairs) ** 2, apart, basis[:1])
    left = 1 - square(shared)
    apart = apart * xp.where(left > 0, xp.sqrt(xp.where(left > 0, left, 1) / square(apart)), 0)
    return xp.stack([shared + apart, shared - apart], axis=1)
