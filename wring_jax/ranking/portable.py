"""The top k and its counts in plain JAX, for any device. These functions define the kernel's results."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8, UInt32

from wring_jax.kernels.vectors import matmul, take
from wring_jax.ranking.batching import map_in_chunks

_NUMBERS_AT_ONCE = 2**24


def _in_batches(function: Callable[[Array], Any], count: int, size: int) -> Any:
    """`function(i)` for each i under `count`, as many at once as fit if each needs `size` numbers."""
    return map_in_chunks(function, count, max(_NUMBERS_AT_ONCE // size, 1))


def _top_of_list(scores: Float[Array, " rows"], counts: UInt8[Array, " rows"], k: int) -> tuple[Array, Array]:
    lowest = jnp.finfo(scores.dtype).min
    scores = jnp.where(scores > lowest, jnp.where(scores == 0, 0, scores), lowest)  # -0 ties with 0
    best, rows = jax.lax.top_k(jnp.where(counts > 0, scores, -jnp.inf), min(k, len(scores)))
    ends = jnp.cumsum(take(counts, rows), dtype=jnp.int32)
    # Each row marks the place where its copies end, and a running sum of the marks numbers the entries.
    entries = jnp.cumsum(jnp.zeros(k, jnp.int32).at[ends].add(1, mode="drop"), dtype=jnp.int32)
    best, rows = (take(values, jnp.minimum(entries, len(rows) - 1)) for values in (best, rows))
    is_filled = entries < len(ends)
    return jnp.where(is_filled & (best > lowest), best, -jnp.inf), jnp.where(is_filled, rows, -1)


def top_k(
    base: Float[Array, "#replicates queries rows"],
    thin: Float[Array, "replicates rank rows"],
    steps: Float[Array, "replicates lists rank"],
    counts: UInt8[Array, "#replicates rows"],
    k: int,
) -> tuple[Float[Array, "replicates lists k"], Int[Array, "replicates lists k"]]:
    """The best scores and rows of each list, in which `base[list % queries] + steps[list] @ thin` scores the rows.

    A row stands as often as it counts, and ties go to the lower row. NaN ranks as -inf. Past the last row that
    counts, a list holds the row -1.
    """
    (replicates, lists, rank), queries = steps.shape, base.shape[1]

    def of_replicate(replicate: Array) -> tuple[Array, Array]:
        own_base, own_counts = base[replicate % len(base)], counts[replicate % len(counts)]

        def of_list(number: Array) -> tuple[Array, Array]:
            scores = own_base[number % queries]
            if rank:
                scores += matmul(steps[replicate, number], thin[replicate])
            return _top_of_list(scores, own_counts, k)

        return _in_batches(of_list, lists, base.shape[2])

    return jax.lax.map(of_replicate, jnp.arange(replicates, dtype=jnp.int32))


def argsort(keys: UInt32[Array, "lists size"]) -> Int[Array, "lists size"]:
    """A stable sort's order."""
    return jax.lax.sort_key_val(keys, jax.lax.broadcasted_iota(jnp.int32, keys.shape, 1))[1]


def count_groups(
    codes: Int[Array, " rows"], lists: Int[Array, "lists k"], groups: int, dtype: Any = jnp.float32
) -> tuple[Int[Array, "lists groups"], Float[Array, "lists groups"], Float[Array, " lists"]]:
    """Each group's count; and the means, over a list's prefixes, of each group's share and of the shares' entropy.

    Rows with no group are passed over, and the prefix of i rows has the weight 1/log₂(i + 1).
    """

    def of_list(number: Array) -> tuple[Array, Array, Array]:
        listed = jnp.where(lists[number] < 0, -1, codes[lists[number]].astype(jnp.int32))
        members = listed[:, None] == jnp.arange(groups, dtype=jnp.int32)[None]
        counts = jnp.cumsum(members, axis=0, dtype=jnp.int32)
        length = jnp.maximum(counts.sum(axis=1, dtype=jnp.int32), 1).astype(dtype)
        weights = jnp.where(members.any(axis=1), 1 / jnp.log2(length + 1), 0)
        weights, shares = weights / weights.sum(), counts.astype(dtype) / length[:, None]
        entropies = -jnp.sum(shares * jnp.log(jnp.where(counts > 0, shares, 1)), axis=1)
        return counts[-1], matmul(weights, shares), matmul(weights, entropies)

    return _in_batches(of_list, len(lists), 4 * lists.shape[1] * groups)


def count_common(
    lists: Int[Array, "replicates variants queries k"], others: Int[Array, "replicates queries k"], rows: int
) -> Int[Array, "replicates variants queries"]:
    """How many entries each variant's list has in common with its query's other list, counting repeats."""

    def copies(listed: Array) -> Array:
        return jnp.zeros(rows, jnp.int32).at[listed].add(1, mode="drop", wrap_negative_indices=False)

    def of_query(number: Array) -> Array:
        replicate, query = jnp.divmod(number, lists.shape[2])
        common = jnp.minimum(jax.vmap(copies)(lists[replicate, :, query]), copies(others[replicate, query])[None])
        return common.sum(axis=1, dtype=jnp.int32)

    replicates, variants, queries, _ = lists.shape
    counts = _in_batches(of_query, replicates * queries, (variants + 1) * rows)
    return counts.reshape(replicates, queries, variants).swapaxes(1, 2)
