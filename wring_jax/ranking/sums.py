"""Sums over the rows that one replicate counts. Under `vmap`, each reads the gallery once for all the replicates."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.vectors import matmul, take
from wring_jax.ranking.gallery import Rows, Tile, sum_tiles, take_rows
from wring_jax.ranking.top_rows import Counts, argsort, top_scores

_RUN = 512
# float32 counts this many rows exactly, even if each counts 255 times.
_COUNTED_AT_ONCE = 2**16


def _members(codes: Int[Array, " rows"], groups: int, dtype: jnp.dtype) -> Float[Array, "rows groups"]:
    return (codes.astype(jnp.int32)[:, None] == jnp.arange(groups, dtype=jnp.int32)[None]).astype(dtype)


def group_sizes(codes: Int[Array, " rows"], groups: int, counts: Counts) -> Int[Array, " groups"]:
    def of_tile(tile: Tile) -> Array:
        weights = jnp.where(tile.is_new, tile.of(counts), 0).astype(jnp.float32)
        return matmul(weights, _members(tile.of(codes), groups, weights.dtype)).astype(jnp.int32)

    return sum_tiles(codes, of_tile, _COUNTED_AT_ONCE)


def _group_sums(rows: Array, codes: Array, groups: int, counts: Counts, portable: bool) -> Float[Array, "groups dim"]:
    if groups == 2 or len(rows) < 8 * _RUN:
        return matmul(_members(codes, groups, rows.dtype).T * counts.astype(rows.dtype)[None], rows)
    # That product meets each row once for every group. Runs of rows from one group meet it once.
    order = argsort(codes.astype(jnp.int32).astype(jnp.uint32), portable)
    sizes = group_sizes(codes, groups, jnp.ones(len(codes), jnp.uint8))
    runs = (sizes + _RUN - 1) // _RUN
    ends, last_runs = jnp.cumsum(sizes), jnp.cumsum(runs)

    def add_run(sums: Array, run: Array) -> tuple[Array, None]:
        group = jnp.minimum(jnp.sum(last_runs <= run), groups - 1)
        start = ends[group] - sizes[group] + (run - last_runs[group] + runs[group]) * _RUN
        places = start + jnp.arange(_RUN, dtype=jnp.int32)
        index = take(order, jnp.minimum(places, len(order) - 1))
        weights = jnp.where(places < ends[group], take(counts, index), 0).astype(rows.dtype)
        return sums.at[group].add(matmul(weights, take(rows, index))), None

    numbers = jnp.arange(len(rows) // _RUN + groups, dtype=jnp.int32)
    return jax.lax.scan(add_run, jnp.zeros((groups, rows.shape[1]), rows.dtype), numbers)[0]


def group_means(
    gallery: Rows, codes: Int[Array, " rows"], counts: Counts, groups: int, portable: bool = False
) -> tuple[Float[Array, "groups dim"], Int[Array, " groups"]]:
    """Each group's mean row, or zero if it has none; and its size."""

    def of_tile(tile: Tile) -> Array:
        return _group_sums(
            tile.of(gallery), tile.of(codes), groups, jnp.where(tile.is_new, tile.of(counts), 0), portable
        )

    sizes = group_sizes(codes, groups, counts)
    return sum_tiles(gallery, of_tile) / jnp.maximum(sizes, 1).astype(gallery.dtype)[:, None], sizes


def nearest_means(
    gallery: Rows,
    scores: Float[Array, "queries rows"],
    codes: Int[Array, " rows"],
    groups: int,
    counts: Counts,
    neighbours: int,
    portable: bool = False,
) -> Float[Array, "queries groups dim"]:
    """For each query, the mean of each group's rows that score highest; or zero if it has none."""

    def of_group(group: Array) -> Array:
        lists = top_scores(scores, jnp.where(codes.astype(jnp.int32) == group, counts, 0), neighbours, portable).rows

        def of_query(index: Array) -> Array:
            rows = jnp.where((index >= 0)[:, None], take_rows(gallery, jnp.maximum(index, 0)), 0)
            return rows.sum(axis=0) / jnp.maximum(jnp.sum(index >= 0), 1).astype(rows.dtype)

        return jax.lax.map(of_query, lists)

    return jax.lax.map(of_group, jnp.arange(groups, dtype=jnp.int32)).swapaxes(0, 1)
