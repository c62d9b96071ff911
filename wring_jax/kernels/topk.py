"""The top k of scores, and of scores whose rows count several times."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def top_k(scores: Float[Array, "*batch rows"], k: int) -> tuple[Float[Array, "*batch k"], Int[Array, "*batch k"]]:
    """The k highest scores and their rows. Ties go to the lower row, and −0 ties with 0."""
    return jax.lax.top_k(jnp.where(scores == 0, 0, scores), k)


def weighted_floor(
    scores: Float[Array, "rows columns"],
    weights: Float[Array, "rows #columns"],
    k: int,
    steps: int = 10,
    bracket: tuple[Array, Array] | None = None,
) -> Float[Array, " columns"]:
    """For each column, a score no more than its weighted k-th best; −inf if its weights sum to less than k.

    It is close under the k-th best if that lies within `bracket`, which by default spans all the scores.
    """

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        enough = jnp.sum(jnp.where(scores >= middle[None], weights, 0), axis=0) >= k
        return jnp.where(enough, middle, low), jnp.where(enough, high, middle)

    least = scores.min(axis=0)
    start = bracket or (least, scores.max(axis=0))
    low, _ = jax.lax.fori_loop(0, steps, halve, start)
    low = jnp.where(low == start[0], least, low)
    return jnp.where(weights.sum(axis=0) >= k, low, -jnp.inf)
