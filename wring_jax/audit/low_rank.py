"""The exact top k of edits that share a few directions, in one pass over the gallery.

Each list has a guessed floor. In each strip of the gallery, a bound dismisses most pairs of a row and a case (see
`kernels/thin.py`), the rest are scored, and the scores that reach a floor are kept for sorting. If k rows reach it,
the list is exact. If not, it is made again from all the scores.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt64

from wring_jax import devices
from wring_jax.audit.gallery import Gallery, tile_scores, tiles
from wring_jax.audit.lists import Lists, Shortlist, Weights, best, shared_lists, sort_keys
from wring_jax.kernels import thin
from wring_jax.kernels.vectors import take

_STRIP, _PAIRS, _KEPT_PAIRS = 2048, 8192, 2048
# The count above a floor varies by about 1.3 √k between replicates. This many √k is over four times that.
_SPARE = 6


def _strip(rows: Array, scale: Array, scores: Array, bases: Array, reach: thin.Reach) -> Any:
    """A strip's thin products, and the pairs that the bound leaves."""
    products = tile_scores(rows, scale, bases.reshape(len(bases), -1)).reshape(len(rows), *bases.shape[1:])
    return products, thin.may_reach(jnp.tile(scores, (1, len(reach.floor) // scores.shape[1])), products, reach)[None]


def _reached(
    old: Array, products: Array, counts: Array, steps: Array, floors: Array, pairs: Int[Array, " pairs"]
) -> tuple[Array, ...]:
    rows, cases = jnp.divmod(pairs, len(steps))
    scores, copies = thin.pair_scores(old, products, steps, rows, cases), take(counts, rows)
    return rows, scores, copies, scores - take(floors, cases)


def _any_reach(*given: Any) -> Bool[Array, "1 pairs"]:
    *_, excess = _reached(*given)
    return jnp.any(excess >= -thin.ROUNDING, axis=1)[None]


def _keys(replicates: Array, start: Array, gallery: UInt8[Array, "rows 0"], *given: Any) -> UInt64[Array, "pairs some"]:
    """Sort keys, with 0 for a row that is not drawn or is under the floor."""
    rows, scores, copies, excess = _reached(*given)
    keys = sort_keys(replicates[None], scores, (start + rows)[:, None], copies, len(gallery))
    return jnp.where((excess >= 0) & (copies > 0), keys, 0)


_BY_REPLICATE = (None, 2, 1, 2, 1, None)
_strip_products = devices.compile_sharded(_strip, (None, None, None, 2, thin.Reach(None, None, 1)), (2, 0))
_pairs_reach = devices.compile_sharded(_any_reach, _BY_REPLICATE)
_pair_keys = devices.compile_sharded(_keys, (0, None, None, *_BY_REPLICATE), 1)


class ThinRanker:
    """The best k rows for every `query + steps @ basis` that is `wanted`. Cases go through the queries in turn."""

    def __init__(
        self,
        gallery: Gallery,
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
        self._shortlists: list[Shortlist] = []

    def landmarks(self) -> Float[np.ndarray, "cases dim"]:
        """For each case, the mean of the rows that a typical replicate ranks a little past k; NaN if there are none.

        Its score in any one replicate is a good floor for that replicate.
        """
        gallery, k = self._gallery, self._k
        place = int((k + _SPARE * k**0.5 + 2) * len(gallery) / self._weights[:, 0].sum())
        half = min(place // 8 + 1, 128)
        if place + half > len(gallery):
            return np.full_like(self._queries, np.nan)
        products = gallery.scores(self._bases.mean(axis=0))

        def landmark(case: int) -> Float[np.ndarray, " dim"]:
            scores = self._scores[case % len(self._scores)] + self._typical[case] @ products
            rows = best(scores, place + half)
            return gallery.unit_rows(rows[np.argsort(-scores[rows])[place - half : place + half]]).mean(axis=0)

        return np.stack(devices.in_threads(landmark, range(len(self._steps))))

    def sift(self, landmarks: Float[np.ndarray, "cases dim"], rooms: UInt64[np.ndarray, "cases room"]) -> None:
        """Collect, from the whole gallery, the rows that reach the floors which these landmarks give."""
        gallery, cases, replicates = self._gallery, *self._wanted.shape
        self._shortlists = [Shortlist(len(gallery), replicates, self._k, room) for room in rooms]
        moved = np.vecdot(self._steps, np.tensordot(landmarks, self._bases, (1, 2)))
        floors = np.vecdot(landmarks, self._queries)[:, None] + moved - thin.ROUNDING
        floors = np.where(self._wanted, np.where(np.isnan(floors), -np.inf, floors), np.inf)
        origin = self._bases @ gallery.unit_rows(slice(None, None, len(gallery) // 256 + 1)).mean(axis=0)
        reach = thin.reach_of(self._steps, floors, origin)

        # Each device's replicates fill whole vector registers.
        extra = -replicates % (8 * devices.padded(1))

        def widened(array: Any, **how: Any) -> Array:
            padding = [(0, 0)] * (array.ndim - 1) + [(0, extra)]
            return devices.split(np.pad(np.ascontiguousarray(array), padding, **how), array.ndim - 1)

        bases, steps = widened(self._bases.T, mode="edge"), widened(self._steps.mT, mode="edge")
        own = steps, widened(floors, constant_values=np.inf)
        reach = reach._replace(origin=widened(reach.origin, mode="edge"))
        numbers, size = np.arange(replicates + extra, dtype=np.uint32), np.empty((len(gallery), 0), np.uint8)

        def sift_strip(strip: tuple[slice, int]) -> None:
            rows, repeated = strip
            old = devices.replicated(self._scores[:, rows].T.copy())
            products, alive = _strip_products(gallery.read(rows), gallery.scale[rows], old, bases, reach)
            given = old, products, widened(self._weights[rows]), *own
            pairs = np.flatnonzero(np.asarray(alive).max(axis=0)[repeated:]).astype(np.int32) + repeated * cases
            verdicts = [(_pairs_reach(*given, tile.view(np.uint32)), real) for tile, real in tiles(pairs, _PAIRS)]
            if verdicts:
                pairs = pairs[np.concatenate([np.asarray(each)[:, :real].any(axis=0) for each, real in verdicts])]
            pairs = pairs[np.argsort((pairs % cases).astype(np.uint16), kind="stable")]
            with jax.enable_x64():
                for tile, real in tiles(pairs, _KEPT_PAIRS):
                    keys = np.asarray(_pair_keys(numbers, np.uint32(rows.start), size, *given, tile.view(np.uint32)))
                    for case, some in _by_case(tile[:real] % cases, keys[:real]):
                        self._shortlists[case].add(some)

        devices.in_threads(sift_strip, gallery.strips(_STRIP if replicates <= 128 else _STRIP // 2))

    def top_rows(self, case: int) -> Lists:
        """The lists of a case, after `sift`. Those that were not wanted hold row 0."""
        lists, short = self._shortlists[case].ranked()
        lists[short] = 0
        for again, real in tiles(np.flatnonzero(short & self._wanted[case]), 8):
            vectors = self._queries[case] + (self._steps[case, again, None] @ self._bases[again])[:, 0]
            for replicate, scores in zip(again[:real], self._gallery.scores(vectors), strict=False):
                lists[replicate] = shared_lists(scores, self._weights[:, [replicate]], self._k)[0]
        return lists


def _by_case(
    cases: Int[np.ndarray, " pairs"], keys: UInt64[np.ndarray, "pairs replicates"]
) -> Iterator[tuple[int, UInt64[np.ndarray, " some"]]]:
    """Each case's keys other than 0, from pairs that are in the order of their cases."""
    found, firsts = np.flatnonzero(keys > 0), np.flatnonzero(np.diff(cases, prepend=-1))
    kept, ends = keys.take(found), [*np.searchsorted(found, firsts * keys.shape[1]).tolist(), len(found)]
    return zip(cases[firsts].tolist(), (kept[start:stop] for start, stop in pairwise(ends)), strict=True)
