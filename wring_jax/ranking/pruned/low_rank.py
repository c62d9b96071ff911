"""The exact top k of edits that share a few directions, in one pass over the gallery.

Each list has a guessed threshold. In each strip of the gallery, a bound dismisses most pairs of a row and a case (see
`low_rank_bounds.py`), the rest are scored, and the scores that reach a threshold are kept for sorting. If k rows
reach it, the list is exact. If not, it is made again from all the scores.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from wring_jax import devices
from wring_jax.kernels.vectors import take
from wring_jax.ranking.lists import Lists, Weights, best, shared_lists
from wring_jax.ranking.pruned import low_rank_bounds as bounds
from wring_jax.ranking.pruned.shortlist import Shortlist, score_bits
from wring_jax.ranking.pruned.tiles import TiledGallery, tile_scores, tiles

_STRIP, _PAIRS, _KEPT_PAIRS = 2048, 8192, 2048
# The count above a threshold varies between replicates by about 1.3 √k if rows repeat, and else by 0.7 √k.
_SPARE_WITH_REPEATS, _SPARE = 6, 3


@jax.jit
def _strip_products(rows: Array, scale: Array, scores: Array, bases: Array, reach: bounds.Reach) -> Any:
    """A strip's thin products, and the pairs that the bound leaves."""
    products = tile_scores(rows, scale, bases.reshape(len(bases), -1)).reshape(len(rows), *bases.shape[1:])
    return products, bounds.may_reach(jnp.tile(scores, (1, len(reach.threshold) // scores.shape[1])), products, reach)


@jax.jit
def _pairs_reach(
    old: Array, products: Array, steps: Array, thresholds: Array, pairs: Int[Array, " pairs"]
) -> Bool[Array, " pairs"]:
    rows, cases = jnp.divmod(pairs, len(steps))
    excess = bounds.pair_scores(old, products, steps, rows, cases) - take(thresholds, cases)
    return jnp.any(excess >= -bounds.ROUNDING, axis=1)


@jax.jit
def _pair_bits(
    old: Array, products: Array, steps: Array, thresholds: Array, pairs: Int[Array, " pairs"], counts: Array
) -> UInt32[Array, "pairs replicates"]:
    """The `score_bits` of the rows that are drawn and reach the threshold."""
    rows, cases = jnp.divmod(pairs, len(steps))
    scores = bounds.pair_scores(old, products, steps, rows, cases)
    return score_bits(scores, (scores >= take(thresholds, cases)) & (take(counts, rows) > 0))


class LowRankRanker:
    """The best k rows for every `query + steps @ basis` that is `wanted`. Cases go through the queries in turn."""

    def __init__(
        self,
        gallery: TiledGallery,
        weights: Weights,
        k: int,
        queries: Float[np.ndarray, "queries dim"],
        scores: Float[np.ndarray, "queries rows"],
        bases: Float[np.ndarray, "replicates rank dim"],
        steps: Float[np.ndarray, "cases replicates rank"],
        wanted: Bool[np.ndarray, "cases replicates"],
    ) -> None:
        self._gallery, self._weights, self._k, self._scores, self._wanted = gallery, weights, k, scores, wanted
        self._queries = np.tile(queries, (len(steps) // len(queries), 1))
        # An edit that nobody wants is replaced by a typical one, so that it does not loosen the bound.
        used = wanted.max(axis=0)
        self._bases = np.where(used[:, None, None], bases, bases[used.argmax()])
        typical = np.sum(steps * wanted[..., None], axis=1) / np.maximum(wanted.sum(axis=1, dtype="f4"), 1)[:, None]
        self._typical, self._steps = typical, np.where(wanted[..., None], steps, typical[:, None])
        self._repeats = weights if weights.max() > 1 else None
        self._shortlists: list[Shortlist] = []

    def threshold_probes(self) -> Float[np.ndarray, "cases dim"]:
        """For each case, the mean of the rows that a typical replicate ranks a little past k; NaN if there are none.

        Its score in any one replicate is a good threshold for that replicate.
        """
        gallery, k = self._gallery, self._k
        spare = _SPARE if self._repeats is None else _SPARE_WITH_REPEATS
        place = int((k + spare * k**0.5 + 2) * len(gallery) / self._weights[:, 0].sum())
        half = min(place // 8 + 1, 128)
        if place + half > len(gallery):
            return np.full_like(self._queries, np.nan)
        products = gallery.scores(self._bases.mean(axis=0))

        def threshold_probe(case: int) -> Float[np.ndarray, " dim"]:
            scores = self._scores[case % len(self._scores)] + self._typical[case] @ products
            rows = best(scores, place + half)
            return gallery.gallery[rows[np.argsort(-scores[rows])[place - half : place + half]]].mean(axis=0)

        return np.stack(devices.in_threads(threshold_probe, range(len(self._steps))))

    def collect_candidates(
        self, threshold_probes: Float[np.ndarray, "cases dim"], buffers: UInt32[np.ndarray, "cases room replicates"]
    ) -> None:
        """Collect, from the whole gallery, the rows that reach the thresholds which these probes give."""
        gallery, cases, replicates = self._gallery.gallery, *self._wanted.shape
        self._shortlists = [Shortlist(self._k, buffer) for buffer in buffers]
        moved = np.vecdot(self._steps, np.tensordot(threshold_probes, self._bases, (1, 2)))
        thresholds = np.vecdot(threshold_probes, self._queries)[:, None] + moved - bounds.ROUNDING
        thresholds = np.where(self._wanted, np.where(np.isnan(thresholds), -np.inf, thresholds), np.inf)
        origin = self._bases @ gallery[:: len(gallery) // 256 + 1].mean(axis=0)
        reach = bounds.reach_of(self._steps, thresholds, origin)

        # The replicates fill whole vector registers.
        extra = -replicates % 8

        def widened(array: Any, **how: Any) -> Array:
            padding = [(0, 0)] * (array.ndim - 1) + [(0, extra)]
            return jax.device_put(np.pad(np.ascontiguousarray(array), padding, **how))

        bases, steps = widened(self._bases.T, mode="edge"), widened(self._steps.mT, mode="edge")
        own = steps, widened(thresholds, constant_values=np.inf)
        reach = reach._replace(origin=widened(reach.origin, mode="edge"))

        def collect_strip(strip: tuple[slice, int]) -> None:
            rows, repeated = strip
            old = jax.device_put(self._scores[:, rows].T.copy())
            products, alive = _strip_products(gallery.read(rows), gallery.scale[rows], old, bases, reach)
            given, counts = (old, products, *own), widened(self._weights[rows])
            pairs = np.flatnonzero(np.asarray(alive)[repeated:]).astype(np.int32) + repeated * cases
            verdicts = [(_pairs_reach(*given, tile.view(np.uint32)), real) for tile, real in tiles(pairs, _PAIRS)]
            if verdicts:
                pairs = pairs[np.concatenate([np.asarray(each)[:real] for each, real in verdicts])]
            pairs = pairs[np.argsort((pairs % cases).astype(np.uint16), kind="stable")]
            for tile, real in tiles(pairs, _KEPT_PAIRS):
                bits = np.asarray(_pair_bits(*given, tile.view(np.uint32), counts))[:, :replicates]
                row, case = np.divmod(tile[:real], cases)
                row += rows.start
                for first, last in pairwise([*np.flatnonzero(np.diff(case, prepend=-1)).tolist(), real]):
                    self._shortlists[case[first]].add(row[first:last], bits[first:last])

        devices.in_threads(collect_strip, gallery.strips(_STRIP if replicates <= 128 else _STRIP // 2))

    def top_rows(self, case: int) -> Lists:
        """The lists of a case, after `collect_candidates`. Those that were not wanted hold row 0."""
        lists, short = self._shortlists[case].ranked(self._repeats)
        lists[short] = 0
        for again, real in tiles(np.flatnonzero(short & self._wanted[case]), 8):
            vectors = self._queries[case] + (self._steps[case, again, None] @ self._bases[again])[:, 0]
            for replicate, scores in zip(again[:real], self._gallery.scores(vectors), strict=False):
                lists[replicate] = shared_lists(scores, self._weights[:, [replicate]], self._k)[0]
        return lists
