"""OSCaR (Dev et al. 2021): a graded rotation that makes one direction orthogonal to another."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.subspace import combine, coordinates, orthonormalise


def oscar(x: Float[Array, "*batch dim"], directions: Float[Array, "2 dim"]) -> Float[Array, "*batch dim"]:
    """Turn each row within the plane of two unit directions: the first stays, the second ends at a right angle to it.

    With the second at angle α and a row at ψ (mod π), the row turns by (π/2 − α) ψ/α up to α, and by
    (π/2 − α)(π − ψ)/(π − α) beyond. Lengths are kept. Parallel directions span no plane, and give NaN.
    """
    plane = orthonormalise(directions)
    along, across = coordinates(directions[1], plane)
    alpha = jnp.where(across > 0, jnp.arctan2(across, along), jnp.nan)
    a, b = jnp.moveaxis(coordinates(x, plane), -1, 0)
    psi = jnp.arctan2(b, jnp.where((a == 0) & (b == 0), 1, a)) % jnp.pi
    turn = (jnp.pi / 2 - alpha) * jnp.where(psi <= alpha, psi / alpha, (jnp.pi - psi) / (jnp.pi - alpha))
    cos, sin = jnp.cos(turn), jnp.sin(turn)
    return x + combine(jnp.stack([a * cos - b * sin - a, a * sin + b * cos - b], axis=-1), plane)
