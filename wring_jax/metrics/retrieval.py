"""Measures of a ranked list, along the last axis. A group code of −1 is a row with no label, and is passed over."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.ranking.top_rows import GroupCounts, count_groups

Shares = Any  # (*batch, groups), in JAX or NumPy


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


def parity_of(counted: GroupCounts, expected: Float[Array, "*#batch groups"]) -> Parity:
    counts = counted.counts.astype(expected.dtype)
    expected = jnp.broadcast_to(expected, counts.shape)
    shares, log_expected = shares_of(counts), jnp.log(expected)
    skew = jnp.where(shares == 0, 0, jnp.log(shares) - log_expected)
    # A prefix's KL is its cross-entropy less its entropy, and the first is linear in the shares.
    cross_entropy = -jnp.sum(jnp.where(counts == 0, 0, counted.prefix_shares * log_expected), axis=-1)
    return Parity(
        shares=shares,
        dp=largest_gap(counts, expected),
        max_skew=jnp.maximum(skew.max(axis=-1), 0),
        ndkl=jnp.maximum(cross_entropy - counted.prefix_entropy, 0),
        kl=jnp.maximum(jnp.sum(shares * skew, axis=-1), 0),
    )


def list_parity(codes: Int[Array, "*batch k"], expected: Float[Array, "*#batch groups"]) -> Parity:
    """The parity of lists of group codes, best first."""
    groups = expected.shape[-1]
    counted = count_groups(codes.astype(jnp.int32), jnp.arange(groups, dtype=jnp.int32), groups, expected.dtype)
    return parity_of(counted, expected)
