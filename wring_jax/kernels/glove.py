"""The objectives of GloVe (Pennington et al. 2014) and of GN-GloVe (Zhao et al. 2018)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.vectors import dot, matmul


class Tables(NamedTuple):
    """Word and context vectors, and their biases."""

    word: Float[Array, "words dim"]
    context: Float[Array, "words dim"]
    word_bias: Float[Array, " words"]
    context_bias: Float[Array, " words"]


def glove_loss(
    tables: Tables, rows: Int[Array, " records"], columns: Int[Array, " records"], counts: Float[Array, " records"]
) -> Float[Array, ""]:
    """J_G = Σ f(X)(w·w̃ + b + b̃ − log X)², with f(x) = min(1, (x/100)^0.75). A count of zero is padding."""
    fitted = dot(tables.word[rows], tables.context[columns]) + tables.word_bias[rows] + tables.context_bias[columns]
    error = fitted - jnp.log(jnp.where(counts > 0, counts, 1))
    return jnp.sum(jnp.minimum(1, (counts / 100) ** 0.75) * error**2)


def neutral_axis(table: Float[Array, "words dim"], pairs: Int[Array, "pairs 2"]) -> Float[Array, " dim-1"]:
    """u: the mean difference of the pairs outside the last coordinate. No gradient passes through it."""
    return jax.lax.stop_gradient(jnp.mean(table[pairs[:, 0], :-1] - table[pairs[:, 1], :-1], axis=0))


def penalties(
    table: Float[Array, "words dim"], sides: Float[Array, " words"], axis: Float[Array, " dim-1"]
) -> Float[Array, "2"]:
    """J_D = Σ (w^g ∓ 1)² over the seeds, whose `sides` are ±1, and J_E = Σ (u·w^a)² over the other words."""
    leak = matmul(table, jnp.pad(axis, (0, 1)))
    return jnp.stack([jnp.sum(jnp.abs(sides) * (table[:, -1] - sides) ** 2), jnp.sum((sides == 0) * leak**2)])
