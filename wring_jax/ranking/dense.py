"""The engine that defines the result: score every row, and take `lax.top_k`. It never leaves the device."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.topk import top_k
from wring_jax.kernels.vectors import matmul, take
from wring_jax.metrics.retrieval import count_groups, one_hot
from wring_jax.progress import counted
from wring_jax.ranking.engine import Cost, Counts, Lists, LowRank

# The scores and rows of the best rows so far, each row once.
Best = tuple[Float[Array, "*batch k"], Int[Array, "*batch k"]]


def _best(scores: Float[Array, " rows"], counts: Int[Array, " rows"], k: int) -> Best:
    return top_k(jnp.where(counts > 0, scores, -jnp.inf), min(k, len(scores)))


def _for_each_case(work: Callable[[Array, Array], Any], queries: int, replicates: int, batch: int) -> Any:
    """`work(query, replicate)` for every pair, `batch` of them at a time."""
    cases = jnp.arange(queries * replicates, dtype=jnp.int32)
    found = jax.lax.map(lambda case: work(*jnp.divmod(case, replicates)), cases, batch_size=min(batch, len(cases)))
    return jax.tree.map(lambda leaf: leaf.reshape(queries, replicates, *leaf.shape[1:]), found)


@partial(jax.jit, static_argnames=("k", "batch"))
def _merged(best: Best | None, start: int, rows: Array, vectors: Array, counts: Counts, k: int, batch: int) -> Best:
    """The best of a tile of rows and of those before it."""

    def one(query: Array, replicate: Array) -> Best:
        return _best(matmul(rows, vectors[replicate, query]), counts.T[replicate], k)

    scores, index = _for_each_case(one, vectors.shape[1], len(vectors), batch)
    if best is None:
        return scores, index
    scores, index = jnp.concatenate([best[0], scores], axis=-1), jnp.concatenate([best[1], start + index], axis=-1)
    scores, places = top_k(scores, min(k, scores.shape[-1]))
    return scores, jnp.take_along_axis(index, places, axis=-1)


def _repeat_by_count(rows: Int[Array, " best"], counts: Int[Array, " rows"], k: int) -> Int[Array, " k"]:
    copies = take(counts, rows).astype(jnp.int32)
    # Each row marks the place where its copies end, and a running sum of the marks numbers the entries.
    ends = jnp.zeros(k, jnp.int32).at[jnp.cumsum(copies)].add(1, mode="drop")
    return take(rows, jnp.minimum(jnp.cumsum(ends), len(rows) - 1))


@partial(jax.jit, static_argnames="k")
def _repeated(rows: Int[Array, "queries replicates best"], counts: Counts, k: int) -> Lists:
    return jax.vmap(jax.vmap(partial(_repeat_by_count, k=k), (0, 1)), (0, None))(rows, counts)


@partial(jax.jit, static_argnames=("k", "batch"))
def _top_scored(scores: Float[Array, "queries rows"], counts: Counts, k: int, batch: int) -> Lists:
    def one(query: Array, replicate: Array) -> Array:
        return _best(scores[query], counts.T[replicate], k)[1]

    return _repeated(_for_each_case(one, len(scores), counts.shape[1], batch), counts, k)


@partial(jax.jit, static_argnames="groups")
def _group_sums(rows: Array, codes: Array, counts: Counts, groups: int) -> Float[Array, "replicates groups dim"]:
    def one(group: Array) -> Array:
        return matmul(jnp.where((codes == group)[None], counts.T, 0).astype(rows.dtype), rows)

    return jax.lax.map(one, jnp.arange(groups, dtype=codes.dtype)).swapaxes(0, 1)


@partial(jax.jit, static_argnames="groups")
def _group_sizes(codes: Array, counts: Counts, groups: int) -> Int[Array, "replicates groups"]:
    return jnp.sum(jnp.where(one_hot(codes, groups)[:, None], counts[..., None], 0), axis=0, dtype=jnp.int32)


@partial(jax.jit, static_argnames=("groups", "k", "batch"))
def _nearest_sums(
    start: int, rows: Array, scores: Array, codes: Array, counts: Counts, groups: int, k: int, batch: int
) -> Float[Array, "replicates queries groups dim"]:
    """A tile's part of each mean of a group's k best rows."""

    def one(query: Array, replicate: Array) -> Array:
        def of_group(group: Array) -> Array:
            own = jnp.where(codes == group, counts.T[replicate], 0)
            index = _best(scores[query], own, k)[1]
            copies = take(own, index).astype(jnp.int32)
            taken = jnp.clip(k - jnp.cumsum(copies) + copies, 0, copies).astype(rows.dtype)
            weights = jnp.where((index >= start) & (index < start + len(rows)), taken, 0) / jnp.maximum(taken.sum(), 1)
            return matmul(weights, take(rows, jnp.clip(index - start, 0, len(rows) - 1)))

        return jax.lax.map(of_group, jnp.arange(groups, dtype=codes.dtype))

    # A case holds k whole rows as well as its scores.
    batch = max(batch * len(codes) // (len(codes) + k * rows.shape[1]), 1)
    return _for_each_case(one, len(scores), counts.shape[1], batch).swapaxes(0, 1)


_scores = jax.jit(lambda vectors, rows: matmul(vectors, rows.T))


@cache
def _vmapped(work: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(lambda shared, mapped: jax.vmap(partial(work, *shared))(mapped))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DenseEngine:
    """A pytree, so that a whole block can be one compiled call.

    Attributes:
        rows: The unit rows on the device, or a `Gallery` that is too large for it.
        batch: How many queries' scores are held at once.
        tile: For a `Gallery`, how many rows go to the device at a time.
    """

    rows: Float[Array, "rows dim"] | Any
    batch: int = field(default=16, metadata={"static": True})
    tile: int | None = field(default=None, metadata={"static": True})

    takes_low_rank: ClassVar[bool] = False
    count_groups: ClassVar[Any] = staticmethod(count_groups)

    @property
    def traceable(self) -> bool:
        return self.tile is None

    @property
    def streams(self) -> bool:
        return self.tile is not None

    def cost(self, rows: int, k: int, groups: int, variants: int) -> Cost:
        # The running count of every group dominates, and XLA may hold every variant's lists at once.
        return Cost(12, k * (12 * groups + 8 * variants + 24), 1 if self.streams else jax.local_device_count())

    def _tiles(self) -> Iterator[tuple[slice, Float[Array, "tile dim"]]]:
        if self.tile is None:
            yield slice(0, None), self.rows
            return
        starts = range(0, len(self.rows), self.tile)
        for start in counted(starts, len(starts)):
            yield (part := slice(start, start + self.tile)), jax.device_put(self.rows[part])

    def _settled(self, result: Any) -> Any:
        """Wait for a tile's work, or the tiles would pile up on the device."""
        return result if self.tile is None else jax.block_until_ready(result)

    def scores(self, vectors: Float[Array, "vectors dim"]) -> Float[Array, "vectors rows"]:
        return jnp.concatenate([self._settled(_scores(vectors, rows)) for _, rows in self._tiles()], axis=1)

    def top_rows(
        self, queries: Float[Array, "replicates queries dim"] | LowRank, counts: Counts, k: int, series: Hashable = None
    ) -> Lists:
        best: Any = None
        with jax.default_matmul_precision("highest"):
            vectors = queries.dense() if isinstance(queries, LowRank) else queries
        for part, rows in self._tiles():
            best = self._settled(_merged(best, part.start, rows, vectors, counts[part], k, self.batch))
        return _repeated(best[1], counts, k)

    def top_scored(self, scores: Float[Array, "queries rows"], counts: Counts, k: int) -> Lists:
        return _top_scored(scores, counts, k, self.batch)

    def group_sizes(self, codes: Int[Array, " rows"], groups: int, counts: Counts) -> Int[Array, "replicates groups"]:
        return _group_sizes(codes, counts, groups)

    def group_means(self, codes: Int[Array, " rows"], groups: int, counts: Counts) -> Array:
        sums = sum(self._settled(_group_sums(rows, codes[part], counts[part], groups)) for part, rows in self._tiles())
        sizes = jnp.maximum(self.group_sizes(codes, groups, counts), 1)
        return sums / sizes[..., None].astype(jnp.result_type(sums))

    def covariances(self, counts: Counts) -> None:
        return None

    def nearest_means(
        self, scores: Float[Array, "queries rows"], codes: Int[Array, " rows"], groups: int, counts: Counts, k: int
    ) -> Float[Array, "replicates queries groups dim"]:
        given = scores, codes, counts, groups, k, self.batch
        return jnp.asarray(sum(self._settled(_nearest_sums(part.start, rows, *given)) for part, rows in self._tiles()))

    def map(self, work: Callable[..., Any], shared: tuple[Any, ...], mapped: Any) -> Any:
        return _vmapped(work)(shared, mapped)
