"""The exact top k of one query in every replicate of a block. Repeats count, and ties go to the lower row."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from wring_jax import devices
from wring_jax.audit.gallery import Gallery, take, tiles
from wring_jax.audit.replicates import MOST_COPIES
from wring_jax.kernels import topk
from wring_jax.kernels.vectors import matmul

Weights = UInt8[np.ndarray, "rows replicates"]
Lists = Int[np.ndarray, "replicates k"]

_BOUND_TILE = 2048
_COUNT_BITS = MOST_COPIES.bit_length()


def _low_bits(rows: int) -> int:
    return rows.bit_length() + _COUNT_BITS


def most_replicates(rows: int) -> int:
    """A sort key has 32 bits for the score, and 32 that the replicate, the row and its count share."""
    return 2 ** (32 - _low_bits(rows))


def _best(scores: Float[np.ndarray, " rows"], count: int) -> Int[np.ndarray, " best"]:
    """The `count` best rows and any that tie with them, in row order."""
    cut = max(len(scores) - count, 0)
    return np.flatnonzero(scores >= np.partition(scores, cut)[cut])


def best_first(
    scores: Float[np.ndarray, " some"],
    rows: Int[np.ndarray, " some"],
    weights: Weights,
    wanted: Int[np.ndarray, " replicates"] | int,
) -> tuple[Int[np.ndarray, " pool"], UInt8[np.ndarray, "pool replicates"]]:
    """For scores that all replicates share: the best of `rows` in order, and how many of each a replicate takes."""
    density = max(weights[rows[:64]].mean(), 0.01)
    count = int((np.max(wanted) + 5 * np.max(wanted) ** 0.5) / density) + 16
    while True:
        pool = _best(scores, count)
        pool = rows[pool[np.argsort(-scores[pool], kind="stable")]]
        drawn = weights[pool]
        found = drawn.sum(axis=0, dtype=np.int32)
        if len(pool) == len(rows) or np.all(found >= wanted):
            break
        count = int(count * max(1.3, 1.1 * np.max(wanted / np.maximum(found, 1))))
    room = wanted - np.cumsum(drawn, axis=0, dtype=np.int32) + drawn
    taken = np.minimum(np.maximum(room, 0), drawn).astype(np.uint8)
    used = np.flatnonzero(taken.any(axis=1))
    return pool[used], taken[used]


def spelled_out(pool: Int[np.ndarray, " pool"], taken: UInt8[np.ndarray, "pool replicates"]) -> Lists:
    repeated = np.repeat(np.tile(pool.astype(np.int32), taken.shape[1]), taken.T.ravel())
    return repeated.reshape(taken.shape[1], -1)


def _keys(source: Array, index: Any, scale: Array, rows: Array, weights: Array, own: Any) -> tuple[Array, Array]:
    """Exact scores of a tile, as keys that sort by replicate, falling score and row, and end in the row's count."""
    columns, floor, firsts = own
    # Leftover columns would be summed in another order, and so round differently in blocks of other widths.
    whole = jax.lax.optimization_barrier(jnp.pad(columns, ((0, 0), (0, -len(floor) % 16))))
    scores, copies = matmul(take(source, index), whole)[:, : len(floor)] * scale[:, None], take(weights, rows)
    keys = topk.descending_bits(scores).astype(jnp.uint64) << _low_bits(len(weights))
    keys |= firsts[None] | (rows.astype(jnp.uint64) << _COUNT_BITS)[:, None] | copies.astype(jnp.uint64)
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
        self._low_bits = _low_bits(len(gallery))
        self._firsts = np.arange(weights.shape[1], dtype=np.uint64) << np.uint64(32 + self._low_bits)

    def shared(self, scores: Float[np.ndarray, " rows"]) -> Lists:
        """Each replicate's best k rows, when all give the rows the same scores."""
        return spelled_out(*best_first(scores, np.arange(len(scores)), self._weights, self._k))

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
            return self.shared(centre_scores)
        frame, sketches, _ = self._gallery.sketch
        size = min(2 * self._k + 48, len(centre_scores))
        pilot = _best(centre_scores, size)[:size].astype(np.int32)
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
        found = [np.empty(0, np.uint64)]
        with jax.enable_x64():
            own = devices.split(np.ascontiguousarray(vectors.T), axis=1), *devices.split((floor, self._firsts))
            for index, real in tiles(rows):
                keys, reached = map(np.asarray, _tile_keys(*self._gallery.tile(index), index, self._sharded, own))
                found.append(keys.ravel().take(np.flatnonzero(reached[:real])))
                if sum(map(len, found)) > 4 * len(vectors) * self._k + 2**20:  # a weak floor must not fill the memory
                    keys, starts, lengths = self._sorted(found)
                    found = [keys[np.arange(len(keys)) - np.repeat(starts, lengths) < self._k]]

        keys, starts, lengths = self._sorted(found)
        tails = keys.astype(np.int32) & (2**self._low_bits - 1)
        copies = tails & MOST_COPIES
        if not lengths.all() or (totals := np.add.reduceat(copies, starts, dtype=np.int32)).min() < self._k:
            return None
        repeated = np.repeat(tails >> _COUNT_BITS, copies)
        return np.lib.stride_tricks.sliding_window_view(repeated, self._k)[np.cumsum(totals) - totals]

    def _sorted(self, parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys in order, with where each replicate's begin and how many it has. NumPy sorts far faster than XLA."""
        keys = np.concatenate(parts)
        keys.sort()
        starts = np.searchsorted(keys, self._firsts)
        return keys, starts, np.diff(starts, append=len(keys))


def centres(vectors: Float[np.ndarray, "replicates queries dim"]) -> Float[np.ndarray, "queries dim"]:
    """Each query's mean over replicates; exactly its vector, if that is the same in all of them."""
    constant = np.all(vectors[0] == vectors[-1], axis=-1, keepdims=True)
    return np.where(constant, vectors[0], vectors.mean(axis=0))
