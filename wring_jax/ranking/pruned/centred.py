"""The exact top k of one query in every replicate of a block, under any edit."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.kernels.vectors import take
from wring_jax.ranking.lists import Lists, Weights, best, shared_lists
from wring_jax.ranking.pruned import centred_bounds
from wring_jax.ranking.pruned.shortlist import ABSENT, Shortlist, buffer_rows, score_bits
from wring_jax.ranking.pruned.tiles import TiledGallery, tile_scores, tiles

_BOUND_TILE = 2048


@jax.jit
def _tile_bits(source: Array, index: Any, scale: Array, rows: Array, weights: Array, own: Any) -> Array:
    """The `score_bits` of a tile's exact scores, where they reach the threshold."""
    columns, threshold = own
    scores = tile_scores(take(source, index), scale, columns)
    return score_bits(scores, (scores >= threshold[None]) & (take(weights, rows) > 0))


@jax.jit
def _may_reach(own: Array, needed: Array, sketches: Array, scores: Array, rows: Array, weights: Any) -> Array:
    drawn = None if weights is None else take(weights, rows)
    return centred_bounds.may_reach(own, needed, take(sketches, rows), scores, drawn)


@partial(jax.jit, static_argnums=0)
def _thresholds(k: int, offsets: Array, frame: Any, sketches: Array, scores: Array, rows: Array, weights: Array) -> Any:
    return centred_bounds.thresholds(offsets, frame, take(sketches, rows), scores, take(weights, rows), k)


class CentredRanker:
    """Top-k lists of a gallery under one block's target counts."""

    def __init__(self, gallery: TiledGallery, weights: Weights, k: int) -> None:
        self._gallery, self._weights, self._k = gallery, weights, k
        self._on_device, self._repeats = jax.device_put(weights), weights if weights.max() > 1 else None

    def top_rows(
        self,
        vectors: Float[np.ndarray, "replicates dim"],
        centre: Float[np.ndarray, " dim"],
        centre_scores: Float[np.ndarray, " rows"],
    ) -> Lists:
        """Each replicate's best k rows for its own unit vector, given the scores of any centre of length up to 1.

        A threshold is guessed, and every row that could reach it is scored. If k rows do reach it, no other row can be
        among the best, so the result is exact. If not, a lower threshold is tried, and at last none at all.
        """
        offsets = vectors - centre
        if not offsets.any():
            return shared_lists(centre_scores, self._weights, self._k)
        frame, sketches, _ = self._gallery.sketch
        size = min(2 * self._k + 48, len(centre_scores))
        pilot = best(centre_scores, size)[:size].astype(np.int32)
        found = _thresholds(self._k, offsets, frame, sketches, centre_scores[pilot], pilot, self._on_device)
        bounds = jax.tree.map(np.asarray, found)
        for threshold in (bounds.likely, bounds.certain, np.full_like(bounds.certain, -np.inf)):
            if (
                lists := self._select(vectors, self._candidates(centre_scores, bounds, threshold), threshold)
            ) is not None:
                return lists
        raise AssertionError("A replicate has fewer than k rows, or a vector is not finite.")

    def _candidates(
        self, centre_scores: np.ndarray, bounds: centred_bounds.Thresholds, threshold: np.ndarray
    ) -> Int[np.ndarray, " some"]:
        """Every row whose score can reach `threshold` in a replicate that drew it."""
        _, sketches, radii = self._gallery.sketch
        needed = threshold - bounds.shift - centred_bounds.rounding(self._gallery.gallery.shape[1])
        # Cauchy-Schwarz on the whole of δ costs nothing. It dismisses most rows outright, and many more for all but
        # the few replicates with the longest δ. Only what is left meets the sketch.
        order = np.argsort(-bounds.length)
        longest = order[: len(order) // 8 + 1]
        near = np.flatnonzero(centre_scores + bounds.length[order[0]] * radii >= needed.min())
        scores = centre_scores[near]
        keep = scores >= needed.min()
        for_all = scores + bounds.length[longest[-1]] * radii[near] >= needed.min()
        checks = [
            (for_all & ~keep, slice(None), self._on_device, _BOUND_TILE),
            (~for_all, longest, None, 2 * _BOUND_TILE),
        ]
        for rows, replicates, weights, size in checks:
            own = bounds.sketch[replicates], needed[replicates]
            verdicts = [
                (_may_reach(*own, sketches, centre_scores[index], index, weights), real)
                for index, real in tiles(near[rows], size)
            ]
            if verdicts:
                keep[rows] = np.concatenate([np.asarray(verdict)[:real] for verdict, real in verdicts])
        return near[keep]

    def _select(self, vectors: np.ndarray, rows: np.ndarray, threshold: np.ndarray) -> Lists | None:
        """Score `rows` exactly and rank those that reach the threshold. None if some replicate falls short of k."""
        shortlist = Shortlist(self._k, np.empty((buffer_rows(self._k), len(vectors)), np.uint32))
        own = jax.device_put((np.ascontiguousarray(vectors.T), threshold))
        for index, real in tiles(rows):
            bits = np.asarray(_tile_bits(*self._gallery.tile(index), index, self._on_device, own))
            reached = np.flatnonzero(bits[:real].min(axis=1) < ABSENT)
            shortlist.add(index[reached], bits[reached])
        lists, short = shortlist.ranked(self._repeats)
        return None if short.any() else lists


def centres(vectors: Float[np.ndarray, "replicates queries dim"]) -> Float[np.ndarray, "queries dim"]:
    """Each query's mean over replicates; exactly its vector, if that is the same in all of them."""
    constant = np.all(vectors[0] == vectors[-1], axis=-1, keepdims=True)
    return np.where(constant, vectors[0], vectors.mean(axis=0))
