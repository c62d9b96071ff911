"""Sums over the rows that one replicate counts. Under `vmap`, each reads the gallery once for all the replicates."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from wring_jax.kernels.batching import Widths, batched_call, map_in_batches
from wring_jax.kernels.covariance import symmetric, upper_blocks
from wring_jax.kernels.vectors import matmul, take
from wring_jax.ranking.gallery import MOST_COPIES, Gallery, Side, sum_tiles
from wring_jax.ranking.select import top_scores, width_for

Counts = UInt8[Array, " rows"]

_LEAST_SORTED_ROWS, _LONGEST_RUN = 4096, 2048
# Five replicates that each draw a fifth of the rows draw two thirds between them. A sixth saves little.
_TOGETHER, _COVARIANCE_RUN = 5, 512
_ADDED_AT_ONCE = 5
# float32 counts this many rows exactly, even if each counts 255 times.
_COUNTED_AT_ONCE = 2**16


def _members(codes: Int[Array, " rows"], groups: int, dtype: jnp.dtype) -> Float[Array, "rows groups"]:
    return (codes.astype(jnp.int32)[:, None] == jnp.arange(groups, dtype=jnp.int32)[None]).astype(dtype)


def group_sizes(codes: Int[Array, " rows"], groups: int, counts: Counts) -> Int[Array, " groups"]:
    def of_tile(tile: tuple[Array, Array], is_new: Array) -> Array:
        weights = jnp.where(is_new, tile[1], 0).astype(jnp.float32)
        return matmul(weights, _members(tile[0], groups, weights.dtype)).astype(jnp.int32)

    return sum_tiles(of_tile, (codes, counts), _COUNTED_AT_ONCE)


def _sum_by_group(
    summand: Callable[[Array, Array], Any], codes: Int[Array, " rows"], groups: int, run: int
) -> tuple[Callable[[Array, Any], Any], Int[Array, ""]]:
    """A step that adds `summand(index, is_member)` of one run of a group's rows to its sums; and the runs' number."""
    numbers = jnp.arange(len(codes), dtype=jnp.int32)
    order = jax.lax.sort_key_val(codes.astype(jnp.int32).astype(jnp.uint32), numbers)[1]
    sizes = group_sizes(codes, groups, jnp.ones(len(codes), jnp.uint8))
    runs = (sizes + run - 1) // run
    ends, last_runs = jnp.cumsum(sizes), jnp.cumsum(runs)

    def add_run(number: Array, sums: Any) -> Any:
        group = jnp.minimum(jnp.sum(last_runs <= number, dtype=jnp.int32), groups - 1)
        start = ends[group] - sizes[group] + (number - last_runs[group] + runs[group]) * run
        places = start + jnp.arange(run, dtype=jnp.int32)
        terms = summand(take(order, jnp.minimum(places, len(order) - 1)), places < ends[group])
        return jax.tree.map(lambda total, term: total.at[group].add(term), sums, terms)

    return add_run, last_runs[-1]


def _group_sums(gallery: Gallery, codes: Array, groups: int, counts: Counts) -> Float[Array, "groups dim"]:
    rows, scales = gallery
    if len(rows) < _LEAST_SORTED_ROWS:
        return matmul(_members(codes, groups, rows.dtype).T * (counts.astype(rows.dtype) * scales)[None], rows)

    def weighted_sum(index: Array, is_member: Array) -> Array:
        return matmul(jnp.where(is_member, take(counts, index), 0).astype(rows.dtype), gallery.unit(index))

    # That product meets each row once for every group. Runs of rows from one group meet it once.
    run = min(max(len(rows) // (6 * groups), 64), _LONGEST_RUN)
    add_run, _ = _sum_by_group(weighted_sum, codes, groups, run)
    zeros = jnp.zeros((groups, rows.shape[1]), rows.dtype)
    numbers = jnp.arange(len(rows) // run + groups, dtype=jnp.int32)  # a fixed number, so that it has a gradient
    return jax.lax.scan(lambda sums, number: (add_run(number, sums), None), zeros, numbers)[0]


def group_means(
    gallery: Gallery, codes: Int[Array, " rows"], counts: Counts, groups: int
) -> tuple[Float[Array, "groups dim"], Int[Array, " groups"]]:
    """Each group's mean unit row, or zero if it has none; and its size."""
    sizes = group_sizes(codes, groups, counts)
    sums = _group_sums(gallery, codes, groups, counts)
    return sums / jnp.maximum(sizes, 1).astype(sums.dtype)[:, None], sizes


def nearest_means(
    gallery: Gallery,
    scores: Float[Array, "rows queries"],
    codes: Int[Array, " rows"],
    groups: int,
    side: Side,
    neighbours: int,
) -> Float[Array, "queries groups dim"]:
    """For each query, the mean of each group's unit rows that score highest; or zero if it has none."""
    neighbours = min(neighbours, len(codes) * (MOST_COPIES if side.has_repeats else 1))

    def add(sums: Array, some: Int[Array, " few"]) -> tuple[Array, None]:
        # Written out, so that XLA adds each row as it reads it.
        for index in some:
            sums += jnp.where(index >= 0, gallery.unit(jnp.maximum(index, 0)), 0)
        return sums, None

    def mean_of(index: Int[Array, " neighbours"]) -> Array:
        parts = jnp.pad(index, (0, -len(index) % _ADDED_AT_ONCE), constant_values=-1).reshape(-1, _ADDED_AT_ONCE)
        sums = jax.lax.scan(add, jnp.zeros_like(gallery.rows[0]), parts)[0]
        return sums / jnp.maximum(jnp.sum(index >= 0, dtype=jnp.int32), 1).astype(sums.dtype)

    def of_group(group: Array) -> Array:
        top = top_scores(scores, side.within(codes.astype(jnp.int32) == group), neighbours, width_for(neighbours))
        lists = top.unordered[:, :neighbours]
        return map_in_batches(lambda query: mean_of(lists[query]), len(lists), Widths(1, len(lists)))

    return jax.lax.map(of_group, jnp.arange(groups, dtype=jnp.int32)).swapaxes(0, 1)


def shares_moments(gallery: Gallery) -> bool:
    """Whether `moments` is worth its sort: the products must dominate, and the covariances be small beside the rows."""
    return len(gallery.rows) >= max(32_768, 64 * gallery.rows.shape[1])


def moments(gallery: Gallery, counts: Counts) -> tuple[Float[Array, " dim"], Float[Array, "dim dim"]]:
    """The mean and covariance of unit rows that count once or not at all.

    Under `vmap`, a few replicates at a time share the outer products of the rows that they have in common.
    """

    def of_batch(gallery: Gallery, counts: Array) -> tuple[Array, Array]:
        rows, together = gallery.rows, min(_TOGETHER, len(counts))
        bits = 2 ** jnp.arange(together, dtype=jnp.int32)
        draws = (bits[:, None] & jnp.arange(1, 2**together, dtype=jnp.int32)[None]) > 0
        # Sums about a point near every mean lose nothing when the mean is taken out.
        centre = gallery.unit(jnp.arange(0, len(rows), -(-len(rows) // _LONGEST_RUN), dtype=jnp.int32)).mean(axis=0)

        def sums(index: Array, is_member: Array) -> Any:
            deviations = jnp.where(is_member[:, None], gallery.unit(index) - centre[None], 0)
            return matmul(jnp.ones(len(index), rows.dtype), deviations), upper_blocks(deviations)

        def of_some(some: Array) -> tuple[Array, Array]:
            drawn_by = jnp.sum(some.astype(jnp.int32) * bits[:, None], axis=0, dtype=jnp.int32)
            add_run, runs = _sum_by_group(sums, drawn_by - 1, 2**together - 1, _COVARIANCE_RUN)
            shapes = jax.eval_shape(sums, jnp.zeros(1, jnp.int32), jnp.ones(1, bool))
            zeros = jax.tree.map(lambda leaf: jnp.zeros((2**together - 1, *leaf.shape), leaf.dtype), shapes)
            sizes = jnp.maximum(some.sum(axis=1, dtype=jnp.int32), 1).astype(rows.dtype)
            weights = draws.astype(rows.dtype) / sizes[:, None]
            totals = jax.lax.fori_loop(jnp.int32(0), runs, add_run, zeros)
            offsets, blocks = jax.tree.map(lambda total: jnp.tensordot(weights, total, 1, precision="highest"), totals)
            return centre[None] + offsets, jax.vmap(symmetric)(blocks) - offsets[:, :, None] * offsets[:, None]

        padded = jnp.pad(counts, ((0, -len(counts) % together), (0, 0))).reshape(-1, together, len(rows))
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[: len(counts)], jax.lax.map(of_some, padded))

    return batched_call(of_batch, gallery, counts)
