"""Measures of a ranked list, along the last axis. A group code of −1 is a row with no label, and is passed over."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.kernels.vectors import take

Shares = Any  # (*batch, groups), in JAX or NumPy
# From a list's codes and the number of groups: each entry's earlier ones of its group, and each group's total.
CountGroups = Callable[[Int[Array, "*batch k"], int], tuple[Int[Array, "*batch k"], Int[Array, "*batch groups"]]]


class Parity(NamedTuple):
    """How far a top k is from its expected group shares. Logarithms are natural.

    Attributes:
        shares: Each group's share of the top k's labelled rows.
        dp: The largest gap between a share and its expected value.
        max_skew: The largest ln(share / expected share) (Geyik et al. 2019).
        ndkl: The mean of `kl` over the list's prefixes, the i-th weighted by 1/log₂(i + 1) (Geyik et al. 2019).
        kl: KL(shares ‖ expected shares).
    """

    shares: Float[Array, "*batch groups"]
    dp: Float[Array, "*batch"]
    max_skew: Float[Array, "*batch"]
    ndkl: Float[Array, "*batch"]
    kl: Float[Array, "*batch"]


METRICS = Parity._fields[1:]


def shares_of(counts: Shares) -> Shares:
    return counts / counts.sum(axis=-1, keepdims=True)


def largest_gap(counts: Shares, expected: Shares) -> Any:
    """The largest gap between a group's share of the counts and its expected share."""
    return abs(shares_of(counts) - expected).max(axis=-1)


def one_hot(codes: Int[Array, "*batch"], groups: int) -> Array:
    return codes[..., None] == jnp.arange(groups, dtype=codes.dtype).reshape(*[1] * codes.ndim, groups)


def count_groups(codes: Int[Array, "*batch k"], groups: int) -> tuple[Int[Array, "*batch k"], Array]:
    members = one_hot(codes, groups)
    seen = jnp.cumsum(members, axis=-2, dtype=jnp.int32)
    return jnp.sum(jnp.where(members, seen - 1, 0), axis=-1, dtype=jnp.int32), seen[..., -1, :]


def list_parity(
    codes: Int[Array, "*batch k"],
    expected: Float[Array, "*#batch groups"],
    *,
    all_labelled: bool = False,
    count: CountGroups = count_groups,
) -> Parity:
    """The parity of lists of group codes, best first. `all_labelled` promises that no code is −1."""
    k, groups, dtype = codes.shape[-1], expected.shape[-1], expected.dtype
    expected = jnp.broadcast_to(expected, (*codes.shape[:-1], groups))
    earlier, counts = count(codes, groups)
    shares, log_expected = shares_of(counts.astype(dtype)), jnp.log(expected)

    def along(values: np.ndarray) -> Array:
        return jnp.asarray(values, dtype).reshape(*[1] * (codes.ndim - 1), k)

    # i·KL of the first i rows is a running sum: the j-th row, the m-th of group g, adds
    # growth[m] − growth[j] − ln expected[g], where growth[m] = m ln m − (m − 1) ln(m − 1).
    ranks = np.arange(1, k + 1)
    growth, discount = np.diff(ranks * np.log(ranks), prepend=0), 1 / np.log2(ranks + 1)
    own_log = jnp.take_along_axis(log_expected, jnp.maximum(codes, 0).astype(jnp.int32), -1, mode="promise_in_bounds")
    gains = take(jnp.asarray(growth, dtype), earlier) - own_log
    if all_labelled:
        influence = np.cumsum((discount / ranks)[::-1])[::-1] / discount.sum()
        ndkl = jnp.sum((gains - along(growth)) * along(influence), axis=-1)
    else:
        position = jnp.maximum(jnp.cumsum(codes >= 0, axis=-1, dtype=jnp.int32) - 1, 0)
        weight = jnp.where(codes >= 0, take(jnp.asarray(discount, dtype), position), 0)
        running = jnp.cumsum(jnp.where(codes >= 0, gains - take(jnp.asarray(growth, dtype), position), 0), axis=-1)
        terms = jnp.where(codes >= 0, weight * running / (position + 1).astype(dtype), 0)
        ndkl = terms.sum(axis=-1) / weight.sum(axis=-1)
    skew = jnp.where(shares == 0, 0, jnp.log(shares) - log_expected)
    return Parity(
        shares=shares,
        dp=largest_gap(counts.astype(dtype), expected),
        max_skew=jnp.maximum(skew.max(axis=-1), 0),
        ndkl=jnp.maximum(ndkl, 0),
        kl=jnp.maximum(jnp.sum(shares * skew, axis=-1), 0),
    )


def overlap(
    rows: Int[Array, "*batch k"], baseline: Int[Array, "*batch last"], baseline_scores: Float[Array, " gallery"]
) -> Float[Array, "*batch"]:
    """The share of the baseline's list that is in `rows` too, counting repeats.

    Both are lists of one resampled gallery, and the baseline's is its top k, with ties going to the lower row. So a
    row is wholly in it if it comes before its last row, and only that row and its repeats need be given.
    """
    last = baseline[..., -1:]
    scores, cut = take(baseline_scores, rows), take(baseline_scores, last)
    ahead = jnp.sum((scores > cut) | ((scores == cut) & (rows < last)), axis=-1)
    shared = ahead + jnp.minimum(jnp.sum(rows == last, axis=-1), jnp.sum(baseline == last, axis=-1))
    return shared.astype(scores.dtype) / rows.shape[-1]
