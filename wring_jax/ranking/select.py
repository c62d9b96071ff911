"""The exact top k of one replicate. Under `vmap`, it is one call for all the replicates.

`_by_definition` says what it is, and serves small work, since it compiles at once. Larger work takes four steps:

1. Shortlist the rows that could be in any replicate's list (shortlist.py).
2. Find each list's threshold among those, and the rows that reach it (threshold.py).
3. Put these in order (order.py). Under `jit` that costs nothing unless the order is read.
4. Check that no row outside the shortlist could have got in. If one could, go by the definition.

A row stands in a list as often as it counts, ties go by a fixed scramble of the rows, and NaN ranks as -inf. `k` may be
traced: a list is `width` long, and holds -1 after k places or after the last row that counts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt8

from wring_jax.kernels.batching import Widths, batched_call, in_memory, map_in_batches
from wring_jax.kernels.vectors import take
from wring_jax.ranking.gallery import Gallery, Side
from wring_jax.ranking.order import by_key, scrambled_rows
from wring_jax.ranking.scores import MOST_RANK, Fixed, LowRank, Scores, dense, low_rank
from wring_jax.ranking.shortlist import Shortlists, room_for, shortlists
from wring_jax.ranking.threshold import ABSENT, WORD, keys_of, pack, pick, positions, scores_from, top_mask

Depth = Int[Array, ""] | int

_SMALL_WORK, _LEAST_REPLICATES = 2**21, 8
# Longer lists come from so many rows that a row's place leaves too few bits of a word to sort by.
_WIDEST = 2**14
_SCORES_AT_ONCE, _REDONE_AT_ONCE = 2**24, 32


class Top(NamedTuple):
    """The same rows twice: best first, and in any order."""

    ranked: Int[Array, "*lists width"]
    unordered: Int[Array, "*lists width"]


class Span(NamedTuple):
    """Directions within which edits may have moved these unit queries, whose scores are at hand."""

    queries: Float[Array, "queries dim"]
    scores: Float[Array, "rows queries"]
    directions: Float[Array, "rank dim"]


def width_for(k: int) -> int:
    """Lists have a few lengths, so that few shapes are compiled."""
    return max(1 << (k - 1).bit_length(), 16)


def is_small(replicates: int, lists: int, rows: int) -> bool:
    """Whether the definition is done before the four steps would have compiled, or has too few replicates to share."""
    return replicates * lists * rows <= _SMALL_WORK or replicates < _LEAST_REPLICATES


def _suits_a_threshold(values: Array, width: int) -> bool:
    return values.dtype == jnp.float32 and width <= _WIDEST and width == width_for(width)


def top_scores(scores: Float[Array, "rows lists"], side: Side, k: Depth, width: int) -> Top:
    """The top k of given scores."""

    def of_batch(k: Array, each: tuple[Array, Side]) -> Top:
        scores, side = each
        if len(scores) == 1:
            return _of_fixed(scores[0], side, k, width)
        return _of_each_replicate(lambda place: scores[place].T, scores.shape[::2], side, k, width)

    return _with_repeats(batched_call(of_batch, jnp.int32(k), (scores, side)), side, k)


def top_rows(
    gallery: Gallery, vectors: Float[Array, "lists dim"], side: Side, k: Depth, width: int, span: Span | None = None
) -> Top:
    """The top k of unit vectors. With a `span`, they are edits of its queries in turn, and any span is safe."""
    is_low_rank = span is not None and 0 < len(span.directions) <= MOST_RANK

    def of_batch(shared: Any, each: Any) -> Top:
        (gallery, unedited, k), (vectors, side, directions) = shared, each
        if len(vectors) == 1 and len(side.counts) > 1:
            return _of_fixed(gallery.scores(vectors[0]), side, k, width)

        def in_full(some: Array) -> Array:
            return gallery.scores(some).T  # as a product's right side, the whole gallery would be copied

        def make_scores() -> Scores:
            if not is_low_rank:
                return dense(gallery, vectors)
            each_span = jnp.broadcast_to(directions, (len(vectors), *directions.shape[1:]))
            return low_rank(gallery, *unedited, vectors, each_span)  # type: ignore[call-arg]

        if is_small(len(vectors), vectors.shape[1], len(gallery.rows)) or not _suits_a_threshold(vectors, width):
            return _of_each_replicate(lambda place: in_full(vectors[place]), vectors.shape[:2], side, k, width)
        return _in_four_steps(make_scores(), lambda numbers, places: in_full(vectors[places, numbers]), side, k, width)

    unedited, directions = (span[:2], span.directions) if span and is_low_rank else (None, None)
    return _with_repeats(
        batched_call(of_batch, (gallery, unedited, jnp.int32(k)), (vectors, side, directions)), side, k
    )


def _by_definition(
    scores: Float[Array, "#lists rows"], counts: UInt8[Array, "#lists rows"], k: Array, width: int
) -> Int[Array, "lists width"]:
    rows, lowest = scores.shape[1], jnp.finfo(scores.dtype).min
    scores = jnp.where(scores > lowest, jnp.where(scores == 0, 0, scores), lowest)  # -0 ties with 0
    order = scrambled_rows(rows)
    scrambled = jnp.where(counts > 0, scores, -jnp.inf).at[:, order].get(mode="promise_in_bounds")
    best, places = jax.lax.top_k(scrambled, min(width, rows))
    is_listed = (best > -jnp.inf) & (jnp.arange(best.shape[1], dtype=jnp.int32)[None] < k)
    return jnp.pad(
        jnp.where(is_listed, take(order, places), -1), ((0, 0), (0, width - best.shape[1])), constant_values=-1
    )


def _of_each_replicate(
    scores_of: Callable[[Array], Float[Array, "lists rows"]], shape: tuple[int, ...], side: Side, k: Array, width: int
) -> Top:
    """`shape` counts the replicates, or is 1 if all have the same scores, and then the lists."""
    counts, at_once = side.counts, max(_SCORES_AT_ONCE // (shape[1] * side.counts.shape[1]), 1)

    def of_replicate(place: Array) -> Array:
        own_counts = counts[place] if len(counts) > 1 else counts[0]
        return _by_definition(scores_of(place), own_counts[None], k, width)

    ranked = map_in_batches(of_replicate, max(shape[0], len(counts)), Widths(at_once, at_once))
    return Top(ranked, ranked)


def _of_fixed(scores: Float[Array, "rows lists"], side: Side, k: Array, width: int) -> Top:
    rows, lists = scores.shape
    if is_small(len(side.counts), lists, rows) or not _suits_a_threshold(scores, width):
        return _of_each_replicate(lambda _: scores.T, (1, lists), side, k, width)
    return _in_four_steps(Fixed(scores), lambda numbers, _: scores[:, numbers].T, side, k, width)


def _in_four_steps(
    scores: Scores, in_full: Callable[[Array, Array], Float[Array, "some rows"]], side: Side, k: Array, width: int
) -> Top:
    """`in_full` gives every row's score for some pairs of a list and a replicate."""
    lists, rows, is_counted = len(scores.shifts), side.counts.shape[1], side.counts.T > 0
    replicates, room = max(scores.shifts.shape[1], len(side.counts)), room_for(scores, side, width)
    if 2 * room < rows:
        short = shortlists(scores, is_counted.any(axis=1), room)
    else:
        short = Shortlists(
            scrambled_rows(rows, WORD)[None], jnp.full(1, rows, jnp.int32), jnp.full(1, -jnp.inf, jnp.float32)
        )

    def of_list(number: Array) -> tuple[Top, Bool[Array, " replicates"]]:
        index, length, cut = (each[number % len(each)] for each in short)
        is_present = take(is_counted, index) & (jnp.arange(len(index), dtype=jnp.int32) < length)[:, None]
        keys = keys_of(scores.of(number, index))
        ranked, unordered, count, last = (_of_one_order if keys.shape[1] == 1 else _of_own_orders)(
            keys, is_present, k, width
        )
        is_listed = jnp.arange(width, dtype=jnp.int32)[:, None] < count[None]
        is_over_cut = (cut < jnp.inf) & (count == k) & (scores_from(last) + scores.shifts[number] >= cut)
        top = Top(*(jnp.where(is_listed, in_memory(take(index, places)), -1).T for places in (ranked, unordered)))
        return top, (cut == -jnp.inf) | is_over_cut

    top, is_exact = map_in_batches(of_list, lists, Widths.of(8 * short.rows.shape[1] * replicates))
    if isinstance(scores, LowRank):
        is_exact &= scores.is_inside
    at_once = max(min(_SCORES_AT_ONCE // 4 // rows, _REDONE_AT_ONCE), 1)
    turns = -(-lists * replicates // at_once)
    failed = [each.reshape(turns, at_once) for each in jnp.nonzero(~is_exact, size=turns * at_once)]

    def redo(turn: Array, top: Top) -> Top:
        numbers, places = (each[turn] for each in failed)
        ranked = _by_definition(in_full(numbers, places), side.counts[places % len(side.counts)], k, width)
        return Top(*(each.at[numbers, places].set(ranked) for each in top))

    top = jax.lax.fori_loop(jnp.int32(0), -(-jnp.sum(~is_exact, dtype=jnp.int32) // at_once), redo, top)
    return Top(*(each.swapaxes(0, 1) for each in top))


def _of_own_orders(
    keys: Int[Array, "rows replicates"], is_present: Bool[Array, "rows replicates"], k: Array, width: int
) -> tuple[Array, Array, Array, Array]:
    """The places of each replicate's top k, best first and in any order; their number; and the lowest of their keys."""
    keys = jnp.where(is_present, keys, ABSENT)
    chosen = top_mask(keys, k)
    places, count = positions(pack(chosen), width)
    return by_key(keys, places, count), places, count, keys.min(axis=0, where=chosen, initial=-(ABSENT + 1))


def _of_one_order(
    keys: Int[Array, "rows 1"], is_present: Bool[Array, "rows replicates"], k: Array, width: int
) -> tuple[Array, Array, Array, Array]:
    """The same where all replicates have the same keys: one sort serves them, and each takes its first k rows."""
    order = jax.lax.sort_key_val(~keys[:, 0], jnp.arange(len(keys), dtype=jnp.int32))[1]
    ranks, count = positions(pack(take(is_present, order)), width)
    places, count = in_memory(take(order, ranks)), jnp.minimum(count, k)
    last = pick(places, jnp.maximum(count - 1, 0)[None])[0]
    return places, places, count, take(keys[:, 0], last)


def _with_repeats(top: Top, side: Side, k: Depth) -> Top:
    """From the best k distinct rows to the best k places."""
    if not side.has_repeats:
        return top

    def of_list(rows: Int[Array, " width"]) -> Array:
        ends = jnp.cumsum(jnp.where(rows < 0, 0, take(side.counts, jnp.maximum(rows, 0))), dtype=jnp.int32)
        # Each row marks the place where its copies end, and a running sum of the marks numbers the entries.
        entries = jnp.cumsum(jnp.zeros_like(rows).at[ends].add(1, mode="drop"), dtype=jnp.int32)
        is_listed = jnp.arange(len(rows), dtype=jnp.int32) < jnp.minimum(ends[-1], k)
        return jnp.where(is_listed, take(rows, jnp.minimum(entries, len(rows) - 1)), -1)

    ranked = jax.vmap(of_list)(top.ranked)
    return Top(ranked, ranked)
