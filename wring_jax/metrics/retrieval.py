"""Measures of a ranked list, along the last axis. A group code of −1 is a row with no label, and is passed over."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.kernels.batching import Widths, map_in_batches
from wring_jax.kernels.vectors import take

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


def codes_of(codes: Int[Array, " rows"], lists: Int[Array, "*batch k"]) -> Int[Array, "*batch k"]:
    """The groups of lists of rows, in which -1 is an empty place."""
    return jnp.where(lists < 0, -1, take(codes, jnp.maximum(lists, 0)))


def _ndkl(codes: Int[Array, "*batch k"], expected: Float[Array, "*batch groups"]) -> Float[Array, "*batch"]:
    """n·KL of the first n rows is Σ c ln c − n ln n − Σ c ln e over the groups, and a row changes one term of each."""
    (*batch, k), groups, dtype = codes.shape, expected.shape[-1], expected.dtype
    lengths = np.arange(1.0, k + 1)
    growth, weights, total_weights = (
        jnp.asarray(np.append(0, table), dtype)
        for table in (
            np.diff(lengths * np.log(lengths), prepend=0),
            1 / np.log2(lengths + 1) / lengths,
            np.cumsum(1 / np.log2(lengths + 1)),
        )
    )
    codes, log_expected = codes.reshape(-1, k).T, jnp.log(expected).reshape(-1, groups).T
    names, counter = jnp.arange(groups, dtype=codes.dtype)[None, :, None], jnp.int16 if k < 2**15 else jnp.int32

    def add(so_far: tuple[Array, ...], places: Int[Array, "places lists"]) -> tuple[tuple[Array, ...], None]:
        counts, length, divergence, total = so_far
        is_member, is_labelled = places[:, None] == names, places >= 0
        counts = counts[None] + jnp.cumsum(is_member, axis=0, dtype=counter)
        length = length[None] + jnp.cumsum(is_labelled, axis=0, dtype=counter)
        own_count, own_log = (jnp.where(is_member, each, 0).sum(axis=1) for each in (counts, log_expected[None]))
        steps = jnp.where(is_labelled, take(growth, own_count) - take(growth, length) - own_log, 0)
        divergence = divergence[None] + jnp.cumsum(steps, axis=0)
        total += jnp.where(is_labelled, take(weights, length) * divergence, 0).sum(axis=0)
        return (counts[-1], length[-1], divergence[-1], total), None

    def in_steps_of(places: int) -> Array:
        steps = jnp.pad(codes, ((0, -k % places), (0, 0)), constant_values=-1).reshape(-1, places, codes.shape[1])
        counts, zeros = jnp.zeros(log_expected.shape, counter), jnp.zeros(codes.shape[1], dtype)
        _, length, _, total = jax.lax.scan(add, (counts, counts[0], zeros, zeros), steps)[0]
        return total / take(total_weights, length)

    return jnp.maximum(Widths(1, 32).choose(in_steps_of), 0).reshape(batch)


def list_parity(
    codes: Int[Array, "*batch k"],
    expected: Float[Array, "*#batch groups"],
    unordered: Int[Array, "*batch k"] | None = None,
) -> Parity:
    """The parity of lists of group codes, best first. Given the same codes in any order, only NDKL reads the first."""
    groups, members = expected.shape[-1], codes if unordered is None else unordered
    is_member = members[..., None, :] == jnp.arange(groups, dtype=members.dtype).reshape(*[1] * (codes.ndim - 1), -1, 1)
    counts = is_member.sum(axis=-1, dtype=jnp.int32).astype(expected.dtype)
    expected, shares = jnp.broadcast_to(expected, counts.shape), shares_of(counts)
    skew = jnp.where(shares == 0, 0, jnp.log(shares) - jnp.log(expected))
    return Parity(
        shares=shares,
        dp=largest_gap(counts, expected),
        max_skew=jnp.maximum(skew.max(axis=-1), 0),
        ndkl=_ndkl(codes, expected),
        kl=jnp.maximum(jnp.sum(shares * skew, axis=-1), 0),
    )


def count_common(
    lists: Int[Array, "queries k"], others: Int[Array, "queries k"], rows: int, has_repeats: bool
) -> Float[Array, " queries"]:
    """How many entries each list has in common with its query's other list, in a gallery of `rows` rows."""

    def copies(listed: Array, of: Array) -> Array:
        table = jnp.zeros(rows, jnp.int8).at[listed].add(1, mode="drop", wrap_negative_indices=False)
        return jnp.maximum(codes_of(table, of), 0).astype(jnp.float32)

    def of_query(query: Array) -> Array:
        theirs = copies(others[query], lists[query])
        if not has_repeats:
            return theirs.sum()
        return jnp.minimum(theirs / jnp.maximum(copies(lists[query], lists[query]), 1), 1).sum().round()

    return map_in_batches(of_query, len(lists), Widths.of(16 * rows))
