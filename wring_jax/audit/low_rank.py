"""The exact top k of edits that share a few directions, in one pass over the gallery.

If a replicate's queries all move within one basis, a row's new score is its old score plus a thin product:

    (query + steps @ basis)·x = query·x + steps·(basis x).

So every drawn row is scored, for a few operations each, and those that reach a guessed floor are sorted. If k rows
reach it, the list is exact. If not, it is made again with no floor.
"""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from wring_jax import devices
from wring_jax.audit.gallery import Gallery, take, tiles
from wring_jax.audit.lists import Shortlist, Weights, best, sort_keys
from wring_jax.kernels.vectors import matmul

Bases = Float[np.ndarray, "replicates rank dim"]
Steps = Float[np.ndarray, "variants replicates queries rank"]
Scores = Float[np.ndarray, "queries rows"]

_STRIP = 2048
_KEYS = 32_768
_RETRIED_TOGETHER = 4
# The count above a floor varies by about 1.3 √k between replicates. Few lists in a million fall this far short.
_SPARE = 6
# More than the rounding of one score, which two compiled programs may add up differently.
_ROUNDING = 1e-5


def landmarks(
    gallery: Gallery, weights: Weights, k: int, scores: Scores, bases: Bases, steps: Steps
) -> Float[np.ndarray, "variants queries dim"]:
    """For each list, the mean of the rows that the average replicate ranks a little past k; NaN if there are none.

    Its score under any one replicate is a good floor for that replicate.
    """
    place = int((k + _SPARE * k**0.5 + 2) * len(weights) / weights[:, 0].sum())
    reach = min(place // 8 + 1, 128)
    found = np.full((len(steps), len(scores), bases.shape[-1]), np.nan, np.float32)
    if place + reach > len(gallery):
        return found
    moves = np.tensordot(steps, bases, ([1, 3], [0, 1])) / len(bases)
    axes = np.linalg.svd(moves.reshape(-1, moves.shape[-1])[:64], full_matrices=False)[2][: bases.shape[1]]
    along, thin = moves @ axes.T, gallery.scores(axes)

    def fill(case: tuple[int, int]) -> None:
        typical = scores[case[1]] + along[case] @ thin
        rows = best(typical, place + reach)
        found[case] = gallery.unit_rows(rows[np.argsort(-typical[rows])[place - reach : place + reach]]).mean(axis=0)

    devices.in_threads(fill, np.ndindex(found.shape[:2]))
    return found


def _thin_products(rows: Array, scale: Array, bases: Array, drawn: Array) -> Float[Array, "replicates drawn rank"]:
    products = (matmul(bases.reshape(-1, rows.shape[1]), rows.T) * scale[None]).reshape(*bases.shape[:2], -1)
    return jax.vmap(take)(products.swapaxes(1, 2), drawn)


def _reaching(old: Array, thin: Array, drawn: Array, copies: Array, steps: Array, floors: Array) -> Bool[Array, "..."]:
    """Which of each replicate's drawn rows reach each query's floor."""
    scores = take(old, drawn)
    for axis in range(thin.shape[-1]):
        scores += thin[:, :, axis, None] * steps[:, None, axis]
    return (scores >= floors[:, None] - _ROUNDING) & (copies > 0)[..., None]


def _keys(
    old: Array, thin: Array, drawn: Array, copies: Array, steps: Array, floors: Array, found: Array, start: Any, size: int
) -> Array:
    """The keys of the entries that `_reaching` found. Any that only came close count for nothing."""
    width, rank, queries = drawn.shape[1], *steps.shape[1:]
    place = jax.lax.div(found, np.uint32(queries))
    query, replicate, row = found - place * queries, jax.lax.div(place, np.uint32(width)), take(drawn.ravel(), place)
    scores = take(old.ravel(), row.astype(jnp.uint32) * queries + query)
    for axis in range(rank):
        scores += take(thin.ravel(), place * rank + axis) * take(steps.ravel(), (replicate * rank + axis) * queries + query)
    counts = jnp.where(scores >= take(floors.ravel(), replicate * queries + query), take(copies.ravel(), place), 0)
    return sort_keys(query, scores, start + row, counts, size)


_strip_products = devices.compile_sharded(_thin_products, (None, None, 0, 0))
_strip_reaching = devices.compile_sharded(_reaching, (None, 0, 0, 0, 0, 0))
_found_keys = jax.jit(_keys, static_argnames="size")


def _drawn(
    weights: UInt8[np.ndarray, "strip replicates"], width: int
) -> tuple[Int[np.ndarray, "replicates width"], UInt8[np.ndarray, "replicates width"]]:
    """The rows that each replicate drew, then some that it did not; and their counts."""
    counts = np.ascontiguousarray(weights.T)
    order = np.argsort(counts == 0, axis=1, kind="stable")[:, :width]
    return order.astype(np.int32), np.take_along_axis(counts, order, axis=1)


def _one_pass(
    gallery: Gallery, weights: Weights, k: int, scores: Scores, bases: Bases, steps: Steps, floors: np.ndarray
) -> tuple[Int[np.ndarray, "variants replicates queries k"], Bool[np.ndarray, "variants replicates queries"]]:
    strips = list(gallery.strips(_STRIP))
    fullest = max(np.count_nonzero(weights[strip], axis=0).max() for strip, _ in strips)
    width = fullest + -fullest % 128
    shortlists = {case: Shortlist(len(gallery), len(scores), k) for case in np.ndindex(floors.shape[:2])}
    sharded = devices.split(bases)
    by_variant = [jax.device_get(devices.split(pair)) for pair in zip(steps.swapaxes(2, 3).copy(), floors, strict=True)]

    def sift(strip: slice, repeated: int) -> None:
        counts = weights[strip].copy()
        counts[:repeated] = 0
        drawn, copies = _drawn(counts, width)
        thin = np.asarray(_strip_products(gallery.read(strip), gallery.scale[strip], sharded, drawn))
        old = scores[:, strip].T.copy()
        for variant, own in enumerate(by_variant):
            reached = np.asarray(_strip_reaching(old, thin, drawn, copies, *own))
            found = np.flatnonzero(reached)
            with jax.enable_x64():
                parts = [
                    _found_keys(old, thin, drawn, copies, *own, index.view(np.uint32), strip.start, size=len(gallery))
                    for index, _ in tiles(found, _KEYS)
                ]
            keys = np.concatenate([np.empty(0, np.uint64), *parts])
            ends = np.searchsorted(found, reached[0].size * np.arange(len(bases) + 1))
            for replicate, (start, stop) in enumerate(pairwise(ends)):
                shortlists[variant, replicate].add(keys[start:stop])

    lists, short = np.empty((*floors.shape, k), np.int32), np.empty(floors.shape, bool)

    def finish(case: tuple[int, int]) -> None:
        lists[case], short[case] = shortlists.pop(case).ranked()

    devices.in_threads(lambda strip: sift(*strip), strips)
    devices.in_threads(finish, list(shortlists))
    return lists, short


def top_rows(
    gallery: Gallery,
    weights: Weights,
    k: int,
    queries: Float[np.ndarray, "queries dim"],
    scores: Scores,
    bases: Bases,
    steps: Steps,
    marks: Float[np.ndarray, "variants queries dim"],
) -> Int[np.ndarray, "variants replicates queries k"]:
    """The best k rows for every `query + steps @ basis`, given the queries' own scores and any `landmarks`."""
    floors = np.vecdot(marks, queries)[:, None] + np.vecdot(steps, marks[:, None] @ bases.mT) - _ROUNDING
    lists, short = _one_pass(gallery, weights, k, scores, bases, steps, np.where(np.isnan(floors), -np.inf, floors))
    for again, _ in tiles(np.flatnonzero(short.any(axis=(0, 2))), devices.padded(_RETRIED_TOGETHER)):
        floors = np.where(short[:, again], -np.inf, np.inf).astype(np.float32)
        redone, _ = _one_pass(gallery, weights[:, again], k, scores, bases[again], steps[:, again], floors)
        lists[:, again] = np.where(short[:, again, :, None], redone, lists[:, again])
    return lists
