"""WEAT and ECT. Each set is a column of weights over shared rows, so that padding and vmap cost nothing."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import rankdata
from jaxtyping import Array, Bool, Float

from wring_jax.kernels.directions import group_means
from wring_jax.kernels.vectors import cosine, matmul


class Association(NamedTuple):
    """WEAT's statistics, and every row's score s(w) less the mean over X and Y."""

    effect_size: Float[Array, ""]
    mean_difference: Float[Array, ""]
    sum_statistic: Float[Array, ""]
    centred: Float[Array, " rows"]


def weat(rows: Float[Any, "rows dim"], sets: Float[Any, "rows 4"], ddof: int = 1) -> Association:
    """Caliskan et al.'s test on the sets X, Y, A, B. The effect size is NaN if the scores differ only by rounding.

    It works on JAX's arrays and on NumPy's: a single test takes far less time than its compilation would.
    """
    xp = rows.__array_namespace__()
    squares = xp.sum(rows**2, axis=1, keepdims=True)
    rows = rows / xp.sqrt(xp.where(squares == 0, 1, squares))
    x, y, a, b = (sets / xp.sum(sets, axis=0, keepdims=True)).T
    scores = xp.sum(rows * xp.sum((a - b)[:, None] * rows, axis=0, keepdims=True), axis=1)
    targets = sets[:, 0] + sets[:, 1]
    centred = scores - xp.sum(targets * scores) / xp.sum(targets)
    deviation = xp.sqrt(xp.sum(targets * centred**2) / (xp.sum(targets) - ddof))
    difference = xp.sum(scores * (x - y))
    # Word vectors are stored in float32, whatever the precision here.
    effect = difference / xp.where(deviation > xp.finfo(xp.float32).eps, deviation, xp.nan)
    return Association(effect, difference, xp.sum(scores * (sets[:, 0] - sets[:, 1])), centred)


def split_sums(centred: Float[Array, " rows"], splits: Bool[Array, "splits rows"]) -> Float[Array, " splits"]:
    """The sum of the centred scores that each split gives to X. It is proportional to the mean difference."""
    return jax.vmap(lambda x: matmul(x.astype(centred.dtype), centred))(splits)


def ect(rows: Float[Array, "rows dim"], sets: Float[Array, "rows 3"]) -> Float[Array, ""]:
    """Spearman's correlation between the cosines of the set P with the means of X and of Y; NaN if one is constant."""
    inside = sets[None, :, 2] > 0
    cosines = cosine(group_means(rows, sets[:, :2])[:, None], rows[None])
    ranks = rankdata(jnp.where(inside, cosines, jnp.inf), axis=1)
    first, second = jnp.where(inside, ranks - (jnp.sum(inside).astype(ranks.dtype) + 1) / 2, 0)
    return jnp.sum(first * second) / jnp.sqrt(jnp.sum(first**2) * jnp.sum(second**2))
