"""The `Engine` interface over the pruning rankers. Its lists equal the dense engine's, but for ties within rounding."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from wring_jax import devices
from wring_jax.ranking.engine import Cost, Counts, Lists, LowRank, items
from wring_jax.ranking.gallery import Gallery
from wring_jax.ranking.lists import best_first, shared_lists
from wring_jax.ranking.pruned.centred import CentredRanker, centres
from wring_jax.ranking.pruned.covariances import means_and_covariances
from wring_jax.ranking.pruned.low_rank import LowRankRanker
from wring_jax.ranking.pruned.shortlist import buffer_rows
from wring_jax.ranking.pruned.tiles import TiledGallery

_compiled = cache(jax.jit)
_LEAST_SHARED_ROWS = 32_768


def count_groups(codes: Int[Array, "*batch k"], groups: int) -> tuple[Int[Array, "*batch k"], Array]:
    """As `metrics.retrieval.count_groups`, by a scan, which on a CPU is several times as fast as a cumulative sum."""
    names = jnp.arange(groups, dtype=codes.dtype).reshape(groups, *[1] * (codes.ndim - 1))
    start = jnp.zeros((groups, *codes.shape[:-1]), jnp.int16 if codes.shape[-1] < 2**15 else jnp.int32)

    def step(seen: Array, code: Array) -> tuple[Array, Array]:
        own = jnp.take_along_axis(seen, jnp.maximum(code, 0)[None], 0, mode="promise_in_bounds")[0]
        return seen + (code[None] == names).astype(seen.dtype), own

    seen, earlier = jax.lax.scan(step, start, jnp.moveaxis(codes, -1, 0))
    return jnp.moveaxis(earlier, 0, -1), jnp.moveaxis(seen, 0, -1)


@dataclass
class RankingCache:
    """What one block hands on to the next. Any probe gives exact lists, so the first block's serve for all."""

    scores: tuple[Any, np.ndarray] | None = None
    threshold_probes: dict[Hashable, np.ndarray] = field(default_factory=dict)
    _bits: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))

    def shortlist_buffers(self, cases: int, k: int, replicates: int) -> UInt32[np.ndarray, "cases room replicates"]:
        """The memory is used again, since fresh pages take about as long to supply as to sort."""
        size = cases * buffer_rows(k) * replicates
        if len(self._bits) < size:
            self._bits = np.empty(size, np.uint32)
        return self._bits[:size].reshape(cases, -1, replicates)


def _each_list(lists_of: Callable[[int], np.ndarray], queries: int, counts: Counts, k: int) -> Lists:
    lists = devices.shareable((queries, counts.shape[1], k), np.int32)
    devices.in_threads(lambda query: np.copyto(lists[query], lists_of(query)), range(queries))
    return lists


def _members(codes: Int[np.ndarray, " rows"], groups: int) -> list[Int[np.ndarray, " _"]]:
    return [np.flatnonzero(codes == group) for group in range(groups)]


class PrunedEngine:
    takes_low_rank = True
    traceable = False
    count_groups = staticmethod(count_groups)

    def __init__(self, gallery: Gallery, head: int = 64) -> None:
        self._gallery, self._tiled, self._cache = gallery, TiledGallery(gallery, head), RankingCache()

    @property
    def streams(self) -> bool:
        return self._gallery.streamed

    def cost(self, rows: int, k: int, groups: int, variants: int) -> Cost:
        return Cost(3, 4 * k + variants * (4 * k + 4 * buffer_rows(k)), 1)

    @cached_property
    def rows(self) -> Any:
        if self._gallery.streamed:
            return self._gallery
        rows = devices.shareable(self._gallery.shape, np.float32)
        for strip, _ in self._gallery.strips(2048):
            rows[strip] = self._gallery[strip]
        return jax.device_put(rows)

    def scores(self, vectors: Float[np.ndarray, "vectors dim"]) -> Float[np.ndarray, "vectors rows"]:
        """The latest are kept, since every block asks for those of the unedited queries."""
        if self._cache.scores is None or not np.array_equal(self._cache.scores[0], vectors):
            self._cache.scores = None
            self._cache.scores = np.array(vectors), self._tiled.scores(vectors)
        return self._cache.scores[1]

    def top_scored(self, scores: Float[np.ndarray, "queries rows"], counts: Counts, k: int) -> Lists:
        scores = np.asarray(scores)
        return _each_list(lambda query: shared_lists(scores[query], counts, k), len(scores), counts, k)

    def top_rows(
        self,
        queries: Float[np.ndarray, "replicates queries dim"] | LowRank,
        counts: Counts,
        k: int,
        series: Hashable = None,
    ) -> Lists:
        if isinstance(queries, LowRank):
            # One pass over the gallery pays once the lists outnumber the directions two to one.
            if queries.bases.shape[1] <= queries.wanted[0].size / 2:
                return self._top_low_rank(queries, counts, k, series)
            parts = [queries._replace(steps=steps[:, None]).dense() for steps in queries.steps.swapaxes(0, 1)]
            return np.concatenate([self.top_rows(part, counts, k) for part in parts])
        vectors, ranker = np.asarray(queries), CentredRanker(self._tiled, counts, k)
        middle = centres(vectors)
        unedited = self._cache.scores is not None and np.array_equal(self._cache.scores[0], middle)
        scores = self.scores(middle) if unedited else self._tiled.scores(middle)
        return _each_list(lambda q: ranker.top_rows(vectors[:, q], middle[q], scores[q]), len(middle), counts, k)

    def _top_low_rank(self, edit: LowRank, counts: Counts, k: int, series: Hashable) -> Lists:
        steps, wanted = (each.reshape(len(each), -1, *each.shape[3:]).swapaxes(0, 1) for each in edit[2:])
        ranker = LowRankRanker(
            self._tiled, counts, k, edit.queries, self.scores(edit.queries), edit.bases, steps, wanted
        )
        known, name = self._cache.threshold_probes if series else {}, (series, k, hash(edit.queries.tobytes()))
        if name not in known:
            known[name] = ranker.threshold_probes()
        ranker.collect_candidates(known[name], self._cache.shortlist_buffers(len(steps), k, counts.shape[1]))
        return _each_list(ranker.top_rows, len(steps), counts, k)

    def group_sizes(self, codes: Int[np.ndarray, " rows"], groups: int, counts: Counts) -> np.ndarray:
        return np.stack([counts.take(rows, 0).sum(axis=0, dtype=np.int32) for rows in _members(codes, groups)], axis=1)

    def group_means(self, codes: Int[np.ndarray, " rows"], groups: int, counts: Counts) -> np.ndarray:
        means = devices.in_threads(lambda rows: self._tiled.weighted_mean(rows, counts[rows]), _members(codes, groups))
        return np.stack(means, axis=1)

    def covariances(self, counts: Counts) -> tuple[Float[np.ndarray, "replicates dim"], np.ndarray] | None:
        rows, dim = self._gallery.shape
        # Sharing pays where the products dominate, and the covariances take less memory than the gallery.
        if self.streams or rows < max(_LEAST_SHARED_ROWS, 64 * dim) or counts.max() > 1:
            return None
        return means_and_covariances(np.asarray(self.rows), counts)

    def nearest_means(
        self, scores: Float[np.ndarray, "queries rows"], codes: np.ndarray, groups: int, counts: Counts, k: int
    ) -> Float[np.ndarray, "replicates queries groups dim"]:
        means = np.zeros((counts.shape[1], len(scores), groups, self._gallery.shape[1]), np.float32)
        members = [(group, rows) for group, rows in enumerate(_members(codes, groups)) if len(rows)]

        def fill(query: int) -> None:
            for group, rows in members:
                means[:, query, group] = self._tiled.weighted_mean(
                    *best_first(scores[query].take(rows), rows, counts, k)
                )

        devices.in_threads(fill, range(len(scores)))
        return means

    def map(self, work: Callable[..., Any], shared: tuple[Any, ...], mapped: Any) -> Any:
        """One item a call, which keeps its arrays in the processor's cache, and its rounding the same in any block."""
        compiled, given, each = _compiled(work), jax.device_put(shared), items(mapped)
        first, structure = jax.tree.flatten(compiled(*given, each[0]))
        stacked = [np.empty((len(each), *leaf.shape), leaf.dtype) for leaf in first]

        def fill(index: int) -> None:
            leaves = jax.tree.leaves(compiled(*given, each[index])) if index else first
            for whole, leaf in zip(stacked, leaves, strict=True):
                whole[index] = leaf

        devices.in_threads(fill, range(len(each)))
        return jax.tree.unflatten(structure, stacked)
