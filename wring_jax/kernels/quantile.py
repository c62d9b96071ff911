"""Balancing a top k when each group's scores are normal.

A share r of a group lies above μ + zσ, with z = Φ⁻¹(1 − r). So one threshold admits the wanted share of every group
when μ_g + z_g σ_g, the group's quantile, is the same for all g. A query moves by α along a few directions, whose scores
are called effects. Then μ_g is linear in α and σ_g² is quadratic, so a few moments of each group suffice.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jax.scipy.stats import norm as normal
from jaxtyping import Array, Bool, Float

from wring_jax.kernels.probe import spans
from wring_jax.kernels.vectors import dot, matmul

_STEPS = 8
_DAMPING = 0.7
_RIDGE = 1e-4
_RAREST = 1e-6
_TINY = 1e-20


class Scores(NamedTuple):
    """Within each group: the mean and variance of each query's scores, and their covariance with the effects."""

    mean: Float[Array, "queries groups"]
    variance: Float[Array, "queries groups"]
    covariance: Float[Array, "queries groups rank"]


class Model(NamedTuple):
    """All that does not depend on the query.

    Attributes:
        shares: Each group's share of the gallery.
        effect_means: The effects' means within each group.
        effect_covariances: Their covariances within each group.
        metric: Their covariance over the gallery.
        z: Φ⁻¹(1 − r) for each debiased group.
        overall_z: Φ⁻¹(1 − k/n).
        top_mean: The mean of a standard normal's top k.
        gaps: Maps the groups' quantiles, in standard deviations, to the gaps in their shares, to first order.
        gain: Maps those gaps to the move that closes them.
    """

    shares: Float[Array, " groups"]
    effect_means: Float[Array, "groups rank"]
    effect_covariances: Float[Array, "groups rank rank"]
    metric: Float[Array, "rank rank"]
    z: Float[Array, " debiased_groups"]
    overall_z: Float[Array, ""]
    top_mean: Float[Array, ""]
    gaps: Float[Array, "groups groups"]
    gain: Float[Array, "groups rank"]


@partial(jax.jit, static_argnames="sizes")
def model_of(
    shares: Float[Array, " groups"],
    effect_means: Float[Array, "groups rank"],
    effect_covariances: Float[Array, "groups rank rank"],
    wanted: Float[Array, " debiased_groups"],
    depth: Float[Array, ""],
    sizes: tuple[int, ...],
) -> Model:
    """`depth` is k/n. `sizes` counts the groups of each concept; those beyond `wanted` belong to kept concepts."""

    def cut(rate: Array) -> Array:
        return -normal.ppf(jnp.clip(rate, _RAREST, 1 - 1e-3))

    first, debiased = slice(sizes[0]), len(wanted)
    apart = effect_means[first] - matmul(shares[first], effect_means[first])[None]
    metric = jnp.sum(shares[first, None, None] * (effect_covariances[first] + apart[:, None] * apart[..., None]), 0)
    top_mean = normal.pdf(cut(depth)) / depth

    # A group's share of the top k grows by about top_mean times itself for each standard deviation that it gains.
    weights = shares.at[:debiased].set((shares[:debiased] + wanted) / 2)
    gaps = top_mean * block_diag(*(jnp.diag(weights[s]) - jnp.outer(weights[s], weights[s]) for s in spans(sizes)))
    slopes = matmul(gaps, effect_means)
    identity = jnp.eye(len(metric), dtype=metric.dtype)
    gain = jax.scipy.linalg.solve(matmul(slopes.T, slopes) + _RIDGE * identity, slopes.T, assume_a="pos").T
    z = cut(depth * wanted / jnp.maximum(shares[:debiased], _RAREST))
    return Model(shares, effect_means, effect_covariances, metric, z, cut(depth), top_mean, gaps, gain)


def _moved(model: Model, scores: Scores, move: Float[Array, "queries rank"]) -> tuple[Array, Array]:
    """Each group's mean score and standard deviation after the move, of shape (queries, groups)."""
    within = matmul(move, model.effect_covariances.reshape(-1, move.shape[1]).T)
    within = within.reshape(-1, *model.effect_means.shape)
    variance = scores.variance + jnp.sum((2 * scores.covariance + within) * move[:, None], axis=2)
    return scores.mean + matmul(move, model.effect_means.T), jnp.sqrt(jnp.maximum(variance, _TINY))


def _pooled(shares: Float[Array, " groups"], mean: Array, deviation: Array) -> tuple[Array, Array]:
    """The gallery's mean and standard deviation, as columns, from those of the first concept's groups."""
    mean, deviation = mean[:, : len(shares)], deviation[:, : len(shares)]
    centre = matmul(mean, shares[:, None])
    return centre, jnp.sqrt(matmul(deviation**2 + (mean - centre) ** 2, shares[:, None]))


@partial(jax.jit, static_argnames=("first", "steps"))
def equalise(
    model: Model,
    scores: Scores,
    start: Float[Array, "queries rank"],
    limit: Float[Array, ""] | float,
    first: int,
    steps: int = _STEPS,
) -> tuple[Float[Array, "queries rank"], Float[Array, "queries groups"], Bool[Array, " queries"]]:
    """The move from `start` that equalises the quantiles, the gaps in shares that remain, and if it was cut short.

    `first` counts the first concept's groups. Kept groups are held at the shares that they had before any move.

    Scores at an angle θ to the starting ones give a top k whose mean starting score is lower by top_mean·(1 − cos θ)
    standard deviations. A move no longer than sin θ keeps within that angle, so `limit` on the loss bounds its length.
    """
    shares, debiased = model.shares[:first], len(model.z)
    mean, deviation = _moved(model, scores, jnp.zeros_like(start))
    z = model.z[None] + jnp.zeros_like(mean[:, :debiased])
    if debiased < len(model.shares):
        centre, spread = _pooled(shares, mean, deviation)
        z = jnp.concatenate([z, ((centre + model.overall_z * spread - mean) / deviation)[:, debiased:]], axis=1)

    centre, spread = _pooled(shares, *_moved(model, scores, start))
    cosine = jnp.maximum(1 - limit / model.top_mean, 0)
    longest = jnp.sqrt(jnp.maximum(1 - cosine**2, _TINY))

    def gaps(move: Array) -> Array:
        mean, deviation = _moved(model, scores, start + spread * move)
        return matmul((mean - centre + z * deviation) / spread, model.gaps)

    # Unrolled, and without a solve, so that the edit can be exported.
    move, length = jnp.zeros_like(start), jnp.zeros_like(spread)
    for _ in range(steps):
        move = move - _DAMPING * matmul(gaps(move), model.gain)
        length = jnp.sqrt(dot(matmul(move, model.metric), move)[:, None] + _TINY)
        move = move * (longest / jnp.maximum(length, longest))
    return spread * move, gaps(move), length[:, 0] > longest
