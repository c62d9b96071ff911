"""The exact top k of one query in every replicate of a block. Repeats count, and ties go to the lower row."""

from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from wring_jax import devices
from wring_jax.audit.gallery import Gallery, take, tiles
from wring_jax.kernels import topk
from wring_jax.kernels.vectors import matmul

Weights = UInt8[np.ndarray, "rows replicates"]
Lists = Int[np.ndarray, "replicates k"]

_BOUND_TILE = 2048


def most_replicates(rows: int) -> int:
    """A sort key has 32 bits for the score, and 32 that the replicate and the row share."""
    return 2 ** (32 - rows.bit_length())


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
    count = int(np.max(wanted) * 1.5) + 64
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


def _score_tile(source: Array, index: Array | None, scale: Array, vectors: Array, floor: Array, weights: Array) -> Any:
    scores = matmul(take(source, index), vectors) * scale[:, None]
    return topk.descending_bits(scores), (scores >= floor[None]) & (weights > 0)


_score = devices.compile_sharded(_score_tile, (None, None, None, 1, 0, 1), 1)
_may_reach = devices.compile_sharded(lambda *parts: topk.may_reach(*parts)[None], (0, 0, None, None, 1))


@cache
def _floors(k: int) -> Any:
    return devices.compile_sharded(lambda *parts: topk.floors(*parts, k), (0, None, None, None, 1))


def _candidates(
    gallery: Gallery, centre_scores: np.ndarray, weights: Weights, bounds: topk.Floors, floor: np.ndarray
) -> Int[np.ndarray, " candidates"]:
    """Every row whose score can reach `floor` in a replicate that drew it."""
    _, sketches, radii = gallery.sketch
    needed = floor - bounds.shift - topk.rounding(gallery.rows.shape[1])
    # Cauchy-Schwarz on the whole of δ costs nothing, and dismisses most rows before the sketch is read.
    near = np.flatnonzero(centre_scores + bounds.length.max() * radii >= needed.min())
    keep = centre_scores[near] >= needed.min()
    own = devices.split((bounds.sketch, needed))
    verdicts = [
        (_may_reach(*own, sketches[index], centre_scores[index], weights[index]), real)
        for index, real in tiles(near[~keep], min(_BOUND_TILE, len(gallery)))
    ]
    if verdicts:
        keep[~keep] = np.concatenate([np.asarray(verdict).any(axis=0)[:real] for verdict, real in verdicts])
    return near[keep]


def _select(
    gallery: Gallery, vectors: np.ndarray, rows: np.ndarray, floor: np.ndarray, weights: Weights, k: int
) -> Lists | None:
    """Score `rows` exactly and rank those that reach the floor. None if that leaves some replicate short of k."""
    replicates, row_bits = len(vectors), len(gallery).bit_length()
    firsts = np.arange(replicates, dtype=np.uint64) << np.uint64(32 + row_bits)
    columns, floor = devices.split(np.ascontiguousarray(vectors.T), axis=1), devices.split(floor)

    def sort(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        keys = np.concatenate(parts)
        keys.sort()
        starts = np.searchsorted(keys, firsts)
        return keys, starts, np.diff(starts, append=len(keys))

    found = [np.empty(0, np.uint64)]
    for index, real in tiles(rows):
        bits, reached = map(np.asarray, _score(*gallery.tile(index), columns, floor, weights[index]))
        cells = np.flatnonzero(reached[:real])
        position = cells // replicates
        keys = bits.ravel().take(cells).astype(np.uint64) << np.uint64(row_bits)
        keys |= firsts.take(cells - position * replicates)
        keys |= index.astype(np.uint64).take(position)
        found.append(keys)
        if sum(map(len, found)) > 4 * replicates * k + 2**20:  # a weak floor must not fill the memory
            keys, starts, lengths = sort(found)
            found = [keys[np.arange(len(keys)) - np.repeat(starts, lengths) < k]]

    keys, starts, lengths = sort(found)
    if not lengths.all():
        return None
    ranked = keys.view(np.int64) & (2**row_bits - 1)
    copies = weights.ravel().take(ranked * replicates + (keys >> np.uint64(32 + row_bits)).view(np.int64))
    totals = np.add.reduceat(copies, starts, dtype=np.intp)
    if totals.min() < k:
        return None
    repeated = np.repeat(ranked.astype(np.int32), copies)
    return np.lib.stride_tricks.sliding_window_view(repeated, k)[np.cumsum(totals) - totals]


def top_rows(
    gallery: Gallery,
    vectors: Float[np.ndarray, "replicates dim"],
    centre: Float[np.ndarray, " dim"],
    centre_scores: Float[np.ndarray, " rows"],
    weights: Weights,
    k: int,
) -> Lists:
    """Each replicate's best k rows for its own unit vector, given the gallery's scores for any centre of length ≤ 1.

    A floor is guessed, and every row that could reach it is scored. If k rows do reach it, no other row can be among
    the best, so the result is exact. If not, a lower floor is tried, and at last none, which scores every row.
    """
    if np.array_equal(vectors, np.broadcast_to(centre, vectors.shape)):
        return spelled_out(*best_first(centre_scores, np.arange(len(gallery)), weights, k))
    frame, sketches, _ = gallery.sketch
    size = min(2 * k + 256, len(gallery))
    pilot = _best(centre_scores, size)[:size]
    found = _floors(k)(vectors - centre, frame, sketches[pilot], centre_scores[pilot], weights[pilot])
    bounds = topk.Floors(*map(np.asarray, found))
    for floor in (bounds.likely, bounds.certain, np.full_like(bounds.certain, -np.inf)):
        rows = _candidates(gallery, centre_scores, weights, bounds, floor)
        if (lists := _select(gallery, vectors, rows, floor, weights, k)) is not None:
            return lists
    raise AssertionError("A replicate has fewer than k rows, or a vector is not finite.")


def centres(vectors: Float[np.ndarray, "replicates queries dim"]) -> Float[np.ndarray, "queries dim"]:
    """Each query's mean over replicates; exactly its vector, if that is the same in all of them."""
    constant = np.all(vectors[0] == vectors[-1], axis=-1, keepdims=True)
    return np.where(constant, vectors[0], vectors.mean(axis=0))
