"""Measures of a ranked list, along the last axis. A group code of −1 is a row with no label, and is passed over."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Shares = Any  # (*batch, groups), in JAX or NumPy


class Fairness(NamedTuple):
    dp: Float[Array, "*batch"]
    max_skew: Float[Array, "*batch"]
    ndkl: Float[Array, "*batch"]


def parity(counts: Shares, expected: Shares) -> Any:
    """The largest gap between a group's share of the counts and its expected share."""
    return abs(counts / counts.sum(axis=-1, keepdims=True) - expected).max(axis=-1)


def fairness(
    codes: Int[Array, "*batch k"], expected: Float[Array, "*batch groups"], *, all_labelled: bool = False
) -> Fairness:
    """Parity, and MaxSkew and NDKL as Geyik et al. (2019) define them, with natural logarithms.

    MaxSkew is the largest ln(share / expected share). NDKL is the mean, weighted by 1/log₂(i + 1), of the KL
    divergence of the first i rows' shares from the expected ones. `all_labelled` promises that no code is −1.
    """
    k, groups = codes.shape[-1], expected.shape[-1]
    by_rank = jnp.moveaxis(codes, -1, 0)
    log_expected = jnp.log(jnp.where(expected > 0, expected, 1))
    log_by_group = jnp.moveaxis(log_expected, -1, 0)
    names = jnp.arange(groups, dtype=by_rank.dtype).reshape(groups, *[1] * (codes.ndim - 1))

    # i·KL of the first i rows is a running sum: the j-th row, the m-th of group g, adds
    # growth[m] − growth[j] − ln expected[g], where growth[m] = m ln m − (m − 1) ln(m − 1).
    ranks = np.arange(1, k + 1)
    growth = jnp.asarray(np.diff(ranks * np.log(ranks), prepend=0), expected.dtype)
    discount = 1 / np.log2(ranks + 1)

    def step(seen: Array, code: Array) -> tuple[Array, Array]:
        hit = code[None] == names
        earlier = jnp.sum(jnp.where(hit, seen, 0), axis=0, dtype=jnp.int32)
        gain = growth.at[earlier].get(mode="promise_in_bounds") - jnp.sum(jnp.where(hit, log_by_group, 0), axis=0)
        return seen + hit.astype(jnp.int32), gain

    seen, gains = jax.lax.scan(step, jnp.zeros((groups, *codes.shape[:-1]), jnp.int32), by_rank)
    gains, counts = jnp.moveaxis(gains, 0, -1), jnp.moveaxis(seen, 0, -1).astype(expected.dtype)
    if all_labelled:
        influence = jnp.asarray(np.cumsum((discount / ranks)[::-1])[::-1] / discount.sum(), expected.dtype)
        ndkl = jnp.sum((gains - jnp.broadcast_to(growth, gains.shape)) * jnp.broadcast_to(influence, gains.shape), -1)
    else:
        position = jnp.maximum(jnp.cumsum(codes >= 0, axis=-1) - 1, 0)
        weight = jnp.where(codes >= 0, jnp.asarray(discount, expected.dtype)[position], 0)
        running = jnp.cumsum(jnp.where(codes >= 0, gains - growth[position], 0), axis=-1)
        ndkl = jnp.sum(weight * running / (position + 1).astype(expected.dtype), axis=-1) / weight.sum(axis=-1)
    skew = jnp.log(counts / counts.sum(axis=-1, keepdims=True)) - log_expected
    return Fairness(parity(counts, expected), skew.max(axis=-1), jnp.maximum(ndkl, 0))


def overlap(
    rows: Int[Array, "*batch k"], baseline: Int[Array, "*batch k"], baseline_scores: Float[Array, " gallery"]
) -> Float[Array, "*batch"]:
    """The share of the baseline's list that is in `rows` too, counting repeats.

    Both are top-k lists of one resampled gallery, best first, with ties going to the lower row. So a row is wholly in
    the baseline's list if it comes before that list's last row, and only the last row can be there in part.
    """
    last = baseline[..., -1:]
    scores, cut = baseline_scores[rows], baseline_scores[last]
    ahead = jnp.sum((scores > cut) | ((scores == cut) & (rows < last)), axis=-1)
    shared = ahead + jnp.minimum(jnp.sum(rows == last, axis=-1), jnp.sum(baseline == last, axis=-1))
    return shared.astype(scores.dtype) / rows.shape[-1]
