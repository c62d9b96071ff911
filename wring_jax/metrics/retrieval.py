"""Measures of a ranked list, along the last axis. A group code of −1 is a row with no label, and is passed over."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wring_jax.kernels.batching import Widths, batched_call, in_memory, map_in_batches
from wring_jax.kernels.vectors import take

_FEW_GROUPS = 16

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


def undefined_unless(defined: Bool[Array, "*batch"], measured: Parity) -> Parity:
    shares, *metrics = measured
    return Parity(jnp.where(defined[..., None], shares, jnp.nan), *(jnp.where(defined, m, jnp.nan) for m in metrics))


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


def _over_groups(values: Float[Array, "groups lists"]) -> Float[Array, " lists"]:
    """Written out, a sum over a few groups is several times quicker on a CPU."""
    return reduce(jnp.add, values) if len(values) <= _FEW_GROUPS else values.sum(axis=0)


@jax.jit
def _down_the_lists(
    codes: Int[Array, "width lists"], expected: Float[Array, "groups lists"], k: Int[Array, ""]
) -> tuple[Array, Array]:
    """Each group's count, and NDKL. It goes down all the lists at once, so that they fill the vector lanes."""
    (width, lists), names = codes.shape, jnp.arange(len(expected), dtype=codes.dtype)[:, None]
    log_expected = jnp.log(jnp.where(expected == 0, 1, expected))

    def members(place: Int[Array, " lists"]) -> Float[Array, "groups lists"]:
        return (place[None] == names).astype(expected.dtype)

    def terms(counts: Float[Array, "groups lists"], place: Int[Array, " lists"]) -> tuple[Array, Array]:
        """A prefix's weighted KL, and its weight."""
        length = jnp.maximum(_over_groups(counts), 1)
        kl = _over_groups(counts * (jnp.log(jnp.maximum(counts, 1) / length[None]) - log_expected)) / length
        return jnp.where(place >= 0, kl / jnp.log(length + 1), 0), jnp.where(place >= 0, 1 / jnp.log(length + 1), 0)

    def add(so_far: Any, places: Int[Array, "places lists"]) -> Any:
        if len(places) == 1:  # with an axis of length 1, a CPU would take the logarithms one at a time
            counts = so_far[0] + members(places[0])
            total, weight = terms(counts, places[0])
        else:
            running = so_far[0][None] + jnp.cumsum(jax.vmap(members)(places), axis=0)
            counts, (total, weight) = running[-1], (each.sum(axis=0) for each in jax.vmap(terms)(running, places))
        return counts, so_far[1] + total, so_far[2] + weight

    def in_steps_of(places: int) -> tuple[Array, ...]:
        steps = jnp.pad(codes, ((0, -width % places), (0, 0)), constant_values=-1).reshape(-1, places, lists)
        zeros, needed = jnp.zeros_like(expected), jnp.minimum(-(-k // places), len(steps))
        return jax.lax.fori_loop(0, needed, lambda step, so_far: add(so_far, steps[step]), (zeros, zeros[0], zeros[0]))

    counts, total, weight = Widths(1, 32).choose(in_steps_of)
    is_unexpected = jnp.any((counts > 0) & (expected == 0), axis=0)
    return counts, jnp.where(is_unexpected, jnp.inf, jnp.maximum(total / weight, 0))


def _counted(
    codes: Int[Array, "*batch width"], expected: Float[Array, "*batch groups"], k: Int[Array, ""]
) -> tuple[Array, Array]:
    def of_batch(k: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        batch = max(map(len, pair)), *pair[0].shape[1:-1]
        codes, expected = (
            jnp.broadcast_to(each, (*batch, each.shape[-1])).reshape(-1, each.shape[-1]) for each in pair
        )
        counts, ndkl = _down_the_lists(in_memory(codes).T, expected.T, k)
        return counts.T.reshape(*batch, -1), ndkl.reshape(batch)

    return batched_call(of_batch, k, (codes, expected))


def list_parity(
    codes: Int[Array, "*batch width"],
    expected: Float[Array, "*#batch groups"],
    unordered: Int[Array, "*batch width"] | None = None,
    k: Int[Array, ""] | int | None = None,
) -> Parity:
    """The parity of lists of group codes, best first. Given the same codes in any order, only NDKL reads the first.

    `k` saves time where all the places after it are empty.
    """
    k = jnp.int32(codes.shape[-1] if k is None else k)
    expected = jnp.broadcast_to(expected, (*codes.shape[:-1], expected.shape[-1]))
    counts, ndkl = _counted(codes, expected, k)
    counts = counts if unordered is None else _counted(unordered, expected, k)[0]
    shares = shares_of(counts)
    skew = jnp.where(shares == 0, 0, jnp.log(shares) - jnp.log(expected))
    measured = Parity(
        shares=shares,
        dp=largest_gap(counts, expected),
        max_skew=jnp.maximum(skew.max(axis=-1), 0),
        ndkl=ndkl,
        kl=jnp.maximum(jnp.sum(shares * skew, axis=-1), 0),
    )
    # On a CPU, jax 0.10's `max` of a large array passes over NaN. A sum does not.
    return undefined_unless(~jnp.isnan(measured.kl), measured)


def count_common(
    lists: Sequence[Int[Array, "_ queries k"]], others: Int[Array, "queries k"], rows: int, has_repeats: bool
) -> Float[Array, "lists queries"]:
    """How many entries each list has in common with its query's other list, in a gallery of `rows` rows."""

    def copies(listed: Array, of: Array) -> Array:
        table = jnp.zeros(rows, jnp.int8).at[listed].add(1, mode="drop", wrap_negative_indices=False)
        return jnp.where(of < 0, 0, take(table, jnp.maximum(of, 0))).astype(jnp.float32)

    def of_query(query: Array) -> Array:
        own = jnp.concatenate([each[:, query] for each in lists])
        theirs = copies(others[query], own)
        if not has_repeats:
            return theirs.sum(axis=1)
        return jnp.minimum(theirs / jnp.maximum(jax.vmap(copies)(own, own), 1), 1).sum(axis=1).round()

    return map_in_batches(of_query, len(others), Widths.of(16 * rows)).T
