"""WEAT and ECT. Each set is a column of weights over shared rows, so that padding and vmap cost nothing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import rankdata
from jaxtyping import Array, Bool, Float, Int

from wring_jax.kernels.directions import group_means
from wring_jax.kernels.vectors import cosine, matmul, unit


class Association(NamedTuple):
    """WEAT's statistics, and the score s(w) of every row."""

    effect_size: Float[Array, ""]
    mean_difference: Float[Array, ""]
    sum_statistic: Float[Array, ""]
    scores: Float[Array, " rows"]


def _mean_difference(scores: Float[Array, " rows"], x: Array, y: Array) -> Float[Array, ""]:
    return jnp.sum(scores * x) / jnp.sum(x) - jnp.sum(scores * y) / jnp.sum(y)


def weat(rows: Float[Array, "rows dim"], sets: Float[Array, "rows 4"], ddof: int | Array = 1) -> Association:
    """Caliskan et al.'s test on the sets X, Y, A, B. The effect size is NaN if the scores differ only by rounding."""
    rows = unit(rows)
    a, b = group_means(rows, sets[:, 2:])
    scores = matmul(rows, a - b)
    x, y = sets[:, 0], sets[:, 1]
    count = jnp.sum(x + y)
    deviation = jnp.sqrt(jnp.sum((x + y) * (scores - jnp.sum((x + y) * scores) / count) ** 2) / (count - ddof))
    difference = _mean_difference(scores, x, y)
    # Word vectors are stored in float32, whatever the precision here.
    effect = jnp.where(deviation > jnp.finfo(jnp.float32).eps, difference / deviation, jnp.nan)
    return Association(effect, difference, jnp.sum(scores * (x - y)), scores)


def count_extreme(
    scores: Float[Array, " rows"],
    targets: Bool[Array, " rows"],
    splits: Bool[Array, "splits rows"],
    observed: Float[Array, ""],
    two_sided: bool | Array = False,
) -> Int[Array, ""]:
    """How many splits of the target rows reach the observed mean difference. True marks X; an empty one is padding."""

    def reaches(x: Array) -> Array:
        difference = _mean_difference(scores, x.astype(scores.dtype), (targets & ~x).astype(scores.dtype))
        lead = jnp.where(two_sided, jnp.abs(difference) - jnp.abs(observed), difference - observed)
        return lead >= -100 * jnp.finfo(scores.dtype).eps * jnp.max(jnp.abs(scores))

    return jnp.sum(jax.vmap(reaches)(splits))


def ect(rows: Float[Array, "rows dim"], sets: Float[Array, "rows 3"]) -> Float[Array, ""]:
    """Spearman's correlation between the cosines of the set P with the means of X and of Y; NaN if one is constant."""
    inside = sets[None, :, 2] > 0
    cosines = cosine(group_means(rows, sets[:, :2])[:, None], rows[None])
    ranks = rankdata(jnp.where(inside, cosines, jnp.inf), axis=1)
    first, second = jnp.where(inside, ranks - (jnp.sum(inside).astype(ranks.dtype) + 1) / 2, 0)
    return jnp.sum(first * second) / jnp.sqrt(jnp.sum(first**2) * jnp.sum(second**2))
