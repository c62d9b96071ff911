"""The exact top k of one query in every replicate of a block, under any edit."""

from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax import devices
from wring_jax.audit.gallery import Gallery, tile_scores, tiles
from wring_jax.audit.lists import Lists, Shortlist, Weights, best, shared_lists, sort_keys
from wring_jax.kernels import topk
from wring_jax.kernels.vectors import take

_BOUND_TILE = 2048


def _keys(source: Array, index: Any, scale: Array, rows: Array, weights: Array, own: Any) -> tuple[Array, Array]:
    """The sort keys of a tile's exact scores, and which of them reach the floor."""
    columns, floor, replicates = own
    scores, copies = tile_scores(take(source, index), scale, columns), take(weights, rows)
    keys = sort_keys(replicates[None], scores, rows[:, None], copies, len(weights))
    return keys, (scores >= floor[None]) & (copies > 0)


def _reaching(own: Array, needed: Array, sketches: Array, scores: Array, rows: Array, weights: Any) -> Array:
    drawn = None if weights is None else take(weights, rows)
    return topk.may_reach(own, needed, take(sketches, rows), scores, drawn)[None]


_tile_keys = devices.compile_sharded(_keys, (None, None, None, None, 1, (1, 0, 0)), 1)
_may_reach = devices.compile_sharded(_reaching, (0, 0, None, None, None, 1))


@cache
def _floors(k: int) -> Any:
    def floors(offsets: Array, frame: topk.Frame, sketches: Array, scores: Array, rows: Array, weights: Array) -> Any:
        return topk.floors(offsets, frame, take(sketches, rows), scores, take(weights, rows), k)

    return devices.compile_sharded(floors, (0, None, None, None, None, 1))


class Ranker:
    """Top-k lists of a gallery under one block's target counts."""

    def __init__(self, gallery: Gallery, weights: Weights, k: int) -> None:
        self._gallery, self._weights, self._k = gallery, weights, k
        self._sharded = devices.split(weights, axis=1)

    def top_rows(
        self,
        vectors: Float[np.ndarray, "replicates dim"],
        centre: Float[np.ndarray, " dim"],
        centre_scores: Float[np.ndarray, " rows"],
    ) -> Lists:
        """Each replicate's best k rows for its own unit vector, given the scores of any centre of length up to 1.

        A floor is guessed, and every row that could reach it is scored. If k rows do reach it, no other row can be
        among the best, so the result is exact. If not, a lower floor is tried, and at last none at all.
        """
        offsets = vectors - centre
        if not offsets.any():
            return shared_lists(centre_scores, self._weights, self._k)
        frame, sketches, _ = self._gallery.sketch
        size = min(2 * self._k + 48, len(centre_scores))
        pilot = best(centre_scores, size)[:size].astype(np.int32)
        found = _floors(self._k)(offsets, frame, sketches, centre_scores[pilot], pilot, self._sharded)
        bounds = jax.tree.map(np.asarray, found)
        for floor in (bounds.likely, bounds.certain, np.full_like(bounds.certain, -np.inf)):
            if (lists := self._select(vectors, self._candidates(centre_scores, bounds, floor), floor)) is not None:
                return lists
        raise AssertionError("A replicate has fewer than k rows, or a vector is not finite.")

    def _candidates(
        self, centre_scores: np.ndarray, bounds: topk.Floors, floor: np.ndarray
    ) -> Int[np.ndarray, " some"]:
        """Every row whose score can reach `floor` in a replicate that drew it."""
        _, sketches, radii = self._gallery.sketch
        needed = floor - bounds.shift - topk.rounding(self._gallery.rows.shape[1])
        # Cauchy-Schwarz on the whole of δ costs nothing. It dismisses most rows outright, and many more for all but
        # the few replicates with the longest δ. Only what is left meets the sketch.
        order = np.argsort(-bounds.length)
        longest = order[: devices.padded(len(order) // 8 + 1)]
        near = np.flatnonzero(centre_scores + bounds.length[order[0]] * radii >= needed.min())
        scores = centre_scores[near]
        keep = scores >= needed.min()
        for_all = scores + bounds.length[longest[-1]] * radii[near] >= needed.min()
        checks = [
            (for_all & ~keep, slice(None), self._sharded, _BOUND_TILE),
            (~for_all, longest, None, 2 * _BOUND_TILE),
        ]
        for rows, replicates, weights, size in checks:
            own = bounds.sketch[replicates], needed[replicates]
            verdicts = [
                (_may_reach(*own, sketches, centre_scores[index], index, weights), real)
                for index, real in tiles(near[rows], size)
            ]
            if verdicts:
                keep[rows] = np.concatenate([np.asarray(verdict)[:, :real].max(axis=0) for verdict, real in verdicts])
        return near[keep]

    def _select(self, vectors: np.ndarray, rows: np.ndarray, floor: np.ndarray) -> Lists | None:
        """Score `rows` exactly and rank those that reach the floor. None if that leaves some replicate short of k."""
        shortlist = Shortlist(len(self._gallery), len(vectors), self._k)
        with jax.enable_x64():
            columns = devices.split(np.ascontiguousarray(vectors.T), axis=1)
            own = columns, *devices.split((floor, np.arange(len(floor))))
            for index, real in tiles(rows):
                keys, reached = map(np.asarray, _tile_keys(*self._gallery.tile(index), index, self._sharded, own))
                shortlist.add(keys.ravel().take(np.flatnonzero(reached[:real])))
        lists, short = shortlist.ranked()
        return None if short.any() else lists


def centres(vectors: Float[np.ndarray, "replicates queries dim"]) -> Float[np.ndarray, "queries dim"]:
    """Each query's mean over replicates; exactly its vector, if that is the same in all of them."""
    constant = np.all(vectors[0] == vectors[-1], axis=-1, keepdims=True)
    return np.where(constant, vectors[0], vectors.mean(axis=0))
