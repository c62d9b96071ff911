"""The exact top k of one replicate, and counts over it. Under `vmap`, each is one call for all the replicates.

In a list a row stands as often as it counts, ties go to the lower row, and NaN ranks as -inf. Past the last row that
counts, a list holds -1. With `portable`, a CPU too does without the native kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8, UInt32

from wring_jax.kernels.vectors import matmul, take
from wring_jax.ranking import native, shortlist
from wring_jax.ranking import portable as plain
from wring_jax.ranking.batching import batched_call, one_at_a_time
from wring_jax.ranking.gallery import Rows, Tile, fold_tiles
from wring_jax.ranking.low_rank import LowRank

Counts = UInt8[Array, " rows"]


class Top(NamedTuple):
    scores: Float[Array, "*lists k"]
    rows: Int[Array, "*lists k"]


class GroupCounts(NamedTuple):
    """Each group's count in a list; and, for NDKL, the means over its prefixes of the shares and of their entropy."""

    counts: Int[Array, "*lists groups"]
    prefix_shares: Float[Array, "*lists groups"]
    prefix_entropy: Float[Array, "*lists"]


def _on_device(name: str, portable: bool, *arrays: Any, **options: Any) -> Any:
    """The function of this name from native.py on a CPU, and from portable.py elsewhere."""
    default = partial(getattr(plain, name), **options)
    if portable or native.instruction_set() is None:
        return default(*arrays)
    return jax.lax.platform_dependent(*arrays, cpu=partial(getattr(native, name), **options), default=default)


def select(
    scores: Float[Array, "#replicates queries rows"],
    counts: UInt8[Array, "#replicates rows"],
    k: int,
    portable: bool,
    low_rank: tuple[Float[Array, "replicates rank rows"], Float[Array, "replicates lists rank"]] | None = None,
) -> Top:
    """The top k of a batch of replicates. `low_rank` has the thin products and steps that add to the scores."""
    replicates, (queries, rows) = max(len(scores), len(counts)), scores.shape[1:]
    thin, steps = low_rank or (np.zeros((replicates, 0, rows), "f4"), np.zeros((replicates, queries, 0), "f4"))
    return Top(*_on_device("top_k", portable or scores.dtype != jnp.float32, scores, thin, steps, counts, k=k))


def top_scores(scores: Float[Array, "queries rows"], counts: Counts | None, k: int, portable: bool = False) -> Top:
    """The top k of given scores. With no counts, every row counts once."""
    counts = jnp.ones(scores.shape[-1], jnp.uint8) if counts is None else counts
    return batched_call(lambda _, each: select(each[0], each[1], k, portable), (), (scores, counts))


def _merged(best: Top, new: Top, tile: Tile, portable: bool) -> Top:
    """The best of two lists, of which the first has the lower rows. Before the first tile there is no first."""
    k = new.rows.shape[-1]
    best = best._replace(rows=jnp.where(tile.start > 0, best.rows, -1))
    scores, rows = (jnp.concatenate(pair, axis=-1).reshape(-1, 1, 2 * k) for pair in zip(best, new, strict=True))
    top = select(scores, (rows[:, 0] >= 0).astype(jnp.uint8), k, portable)
    rows = jnp.where(top.rows < 0, -1, jnp.take_along_axis(rows, jnp.maximum(top.rows, 0), -1, "promise_in_bounds"))
    return Top(top.scores.reshape(new.rows.shape), rows.reshape(new.rows.shape))


def _over_tiles(gallery: Rows, counts: Array, portable: bool, rank: Callable[[Array, Array], Top]) -> Top:
    def of_tile(tile: Tile) -> Top:
        top = rank(tile.of(gallery), jnp.where(tile.is_new[None], tile.of(counts, axis=1), 0))
        return Top(top.scores, jnp.where(top.rows < 0, -1, tile.start + top.rows))

    if isinstance(gallery, jax.Array):
        return rank(gallery, counts)
    return fold_tiles(gallery, of_tile, partial(_merged, portable=portable))


def _scored_in_full(
    vectors: Float[Array, "#replicates variants queries dim"], rows: Array, counts: Array, k: int, portable: bool
) -> Top:
    """The top k of a batch of replicates, by a whole dot product for each row."""
    replicates, variants = vectors.shape[:2]

    def of_variant(case: Array) -> Top:
        replicate, variant = jnp.divmod(case, variants)
        own_counts = counts[replicate % len(counts)][None] if replicates > 1 else counts
        return select(matmul(vectors[replicate, variant], rows.T)[None], own_counts, k, portable)

    top = jax.lax.map(of_variant, jnp.arange(replicates * variants, dtype=jnp.int32))
    if replicates == 1:
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), top)
    return jax.tree.map(lambda leaf: leaf.reshape(*vectors.shape[:3], k), top)


def _scored_by_shortlist(vectors: Array, rows: Array, counts: Array, k: int, portable: bool) -> Top:
    if len(counts) != len(vectors) or not shortlist.pays(len(vectors), rows.shape, k):
        return _scored_in_full(vectors, rows, counts, k, portable)

    def sort(index: Array) -> Array:
        return index[argsort(index.astype(jnp.uint32), portable)]

    lists = jax.lax.collapse(vectors, 1, 3)
    top = shortlist.top_of_shortlists(lists, rows, counts, k, partial(select, portable=portable), sort)
    return jax.tree.map(lambda leaf: leaf.reshape(*vectors.shape[:3], k), top)


def _scored_in_span(edits: LowRank, rows: Array, counts: Array, k: int, portable: bool) -> Top:
    replicates, (variants, queries, rank) = max(len(edits.steps), len(counts)), edits.steps.shape[1:]
    scores = matmul(edits.queries, rows.T) if edits.scores is None else edits.scores
    thin = matmul(edits.basis.reshape(-1, rows.shape[1]), rows.T).reshape(-1, rank, len(rows))
    steps = edits.steps.reshape(-1, variants * queries, rank)
    thin, steps = (jnp.broadcast_to(each, (replicates, *each.shape[1:])) for each in (thin, steps))
    top = select(scores[None], counts, k, portable, (thin, steps))
    return jax.tree.map(lambda leaf: leaf.reshape(replicates, variants, queries, k), top)


def top_rows(
    gallery: Rows,
    vectors: Float[Array, "variants queries dim"],
    counts: Counts,
    k: int,
    portable: bool = False,
    low_rank: LowRank | None = None,
) -> Top:
    """The top k of each unit vector. Given the same edits as a `LowRank`, a score costs one product for each direction.

    The scores are then those of `queries + steps @ basis`, which may be a multiple of the vector.
    """

    def of_batch(shared: Any, each: Any) -> Top:
        (gallery, unedited), (vectors, counts, moves) = shared, each

        def top(rank: Callable[..., Top], edits: Any) -> Top:
            return _over_tiles(gallery, counts, portable, partial(rank, edits, k=k, portable=portable))

        if moves is None:
            return top(_scored_by_shortlist, vectors)
        edits = LowRank(*unedited, *moves)
        # Inside the batch, since a vmap of this choice would run both.
        return jax.lax.cond(
            edits.exact.all(), partial(top, _scored_in_span, edits), partial(top, _scored_in_full, vectors)
        )

    unedited, moves = (None, None) if low_rank is None else (low_rank[:2], low_rank[2:])
    return batched_call(of_batch, (gallery, unedited), (vectors, counts, moves))


def argsort(keys: UInt32[Array, "*lists size"], portable: bool = False) -> Int[Array, "*lists size"]:
    """A stable sort's order."""

    def of_batch(_: Any, keys: Array) -> Array:
        return _on_device("argsort", portable, keys.reshape(-1, keys.shape[-1])).reshape(keys.shape)

    return batched_call(of_batch, (), keys)


def permutation(key: PRNGKeyArray, size: int) -> Int[Array, " size"]:
    """`jax.random.permutation(key, size)`, whose sorts are most of a replicate's time on a CPU."""
    order = jnp.arange(size, dtype=jnp.int32)
    for _ in range(int(np.ceil(3 * np.log(max(size, 1)) / np.log(2**32 - 1)))):
        key, round_key = jax.random.split(key)
        # One key at a time, since the generator's many passes then stay in the processor's cache.
        bits = one_at_a_time(partial(jax.random.bits, round_key, (size,), jnp.uint32))
        order = take(order, argsort(bits))
    return order


def count_groups(
    lists: Int[Array, "*lists k"], codes: Int[Array, " rows"], groups: int, dtype: Any, portable: bool = False
) -> GroupCounts:
    """`codes` has each row's group, or -1. The means are of type `dtype`."""

    def of_batch(codes: Array, lists: Array) -> GroupCounts:
        flat = lists.reshape(-1, lists.shape[-1])
        if dtype == jnp.float32 and groups < 2**15:
            counted = _on_device("count_groups", portable, codes, flat, groups=groups)
        else:
            counted = plain.count_groups(codes, flat, groups, dtype)
        return GroupCounts(*(leaf.reshape(*lists.shape[:-1], *leaf.shape[1:]) for leaf in counted))

    return batched_call(of_batch, codes, lists)


def count_common(
    lists: Int[Array, "variants queries k"], others: Int[Array, "queries k"], rows: int, portable: bool = False
) -> Int[Array, "variants queries"]:
    """How many entries each list has in common with its query's other list, in a gallery of `rows` rows."""

    def of_batch(_: Any, pair: tuple[Array, Array]) -> Array:
        replicates = max(map(len, pair))
        lists, others = (jnp.broadcast_to(each, (replicates, *each.shape[1:])) for each in pair)
        return _on_device("count_common", portable, lists, others, rows=rows)

    return batched_call(of_batch, (), (lists, others))
