"""The subspace methods, run in the coordinates of the few vectors that they read.

Projection and WRING depend on inner products alone, and move a query only within the span of the group directions.
So each case is edited as a vector with one coordinate for each of those, and one for the rest of the query.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax import devices
from wring_jax.audit.brief import Brief
from wring_jax.audit.editing import levels_of
from wring_jax.audit.evidence import ReferenceSide, common_evidence, directions_of
from wring_jax.audit.plan import MOST_QUERIES
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.methods.base import Evidence, Method
from wring_jax.methods.running import run_edit
from wring_jax.methods.subspace import Difference, Projection, Wring, WringNearest

_MOST_RANK = 24


class Span(NamedTuple):
    """Orthonormal bases, one for all queries or one for each. In them, the queries, then any means and directions."""

    bases: Float[np.ndarray, "replicates #queries rank dim"]
    queries: Float[np.ndarray, "replicates queries rank+1"]
    vectors: Float[np.ndarray, "replicates #queries vectors rank+1"]


class Moves(NamedTuple):
    """Each edit points along `query + steps @ basis`. The steps are zero wherever a flag is fatal."""

    steps: Float[np.ndarray, "strengths replicates queries rank"]
    flags: Int[np.ndarray, "strengths replicates queries"]


def rank_of(method: Method, brief: Brief) -> int | None:
    """How many vectors the method's span has, or None if the method is not to be run in one."""
    kind, groups = directions_of(method), sum(brief.sizes)
    # A user's subclass may read more than inner products.
    if type(method) not in (Projection, Difference, Wring, WringNearest) or kind not in ("mean", "nearest"):
        return None
    kept = sum(len(concept.groups) for concept in brief.kept)
    rank = groups + kept + (groups if kept and kind == "nearest" else 0)
    return rank if rank <= _MOST_RANK else None


def span_of(
    side: ReferenceSide,
    common: Evidence,
    queries: Float[np.ndarray, "queries dim"],
    scores: Float[np.ndarray, "queries rows"],
    neighbours: int | None,
) -> Span:
    """The span of the group means or, given `neighbours`, of each query's `nearest` directions."""
    # The means come first, so that their coordinates are the same for every query.
    parts = [side.means[:, None]] if common.kept or neighbours is None else []
    if neighbours is not None:
        parts.append(side.nearest(scores, sum(common.sizes), neighbours))
    replicates, own, _, dim = parts[-1].shape
    count = sum(part.shape[2] for part in parts)
    rank, exact = min(count, dim), queries.astype(float)
    shapes = (own, rank, dim), (len(queries), rank + 1), (own, count, rank + 1)
    span = Span(*(np.zeros((replicates, *shape), np.float32) for shape in shapes))
    squares = np.vecdot(exact, exact)

    def fill(replicate: int) -> None:
        each = [np.broadcast_to(part[replicate], (own, *part.shape[2:])) for part in parts]
        basis, triangle = np.linalg.qr(np.concatenate(each, axis=1, dtype=float).mT)
        signs = np.copysign(1, np.linalg.diagonal(triangle))[..., None]  # so that like spans have like bases
        basis, span.vectors[replicate, ..., :-1] = basis.mT * signs, (triangle * signs).mT
        inside = (exact.reshape(own, -1, dim) @ basis.mT).reshape(-1, rank)
        outside = np.sqrt(np.maximum(squares - np.vecdot(inside, inside), 0))
        span.bases[replicate], span.queries[replicate] = basis, np.column_stack([inside, outside])

    devices.in_threads(fill, range(replicates))
    return span


@jax.jit
def _edit(method: Method, common: Evidence, strengths: Array | None, queries: Array, vectors: Array) -> Edited:
    groups, shared = sum(common.sizes), vectors.ndim == 2
    directions = vectors[:groups] if shared else vectors[:, -groups:]
    means = (vectors if shared else vectors[0])[: groups + sum(common.kept)] if common.kept else None
    return run_edit(method, {}, queries, replace(common, directions=directions, means=means), strengths)


def _edit_replicates(
    method: Method, common: Evidence, strengths: tuple[float, ...], queries: np.ndarray, vectors: np.ndarray
) -> Iterator[np.ndarray]:
    """The edits and their flags. Queries are padded to one number, so rounding does not depend on a sweep's groups."""
    count = queries.shape[1]
    padded = np.minimum(np.arange(MOST_QUERIES), count - 1)
    vectors = vectors[:, 0] if directions_of(method) == "mean" else vectors[:, padded]
    shared = jax.device_put((method, replace(common, key=None), levels_of(strengths)))
    edits = [_edit(*shared, *own) for own in zip(queries[:, padded], vectors, strict=True)]
    return (np.stack(each, axis=1)[:, :, :count] for each in zip(*edits, strict=True))


def compile_ahead(method: Method, brief: Brief, top_k: int, strengths: tuple[float, ...], dim: int) -> None:
    """Compile the method's edit, if it runs in a span, while other threads do work that frees the interpreter."""
    if count := rank_of(method, brief):
        blank = np.zeros((1, 1, count, min(count, dim) + 1), np.float32)
        _edit_replicates(method, common_evidence(brief, method, top_k), strengths, blank[:, :, 0], blank)


def edit_in_span(
    method: Method, common: Evidence, side: ReferenceSide, span: Span, strengths: tuple[float, ...]
) -> Moves:
    edited, flags = _edit_replicates(method, common, strengths, span.queries, span.vectors)
    flags[:, side.lacks_a_group] = Flag.MISSING_GROUP
    # An edit may also rescale its query, which the coordinate outside the span reveals.
    outside, defined = edited[..., -1:], (flags & FATAL == 0)[..., None]
    scale = np.divide(span.queries[..., -1:], outside, out=np.ones_like(outside), where=defined & (outside > 0))
    return Moves(np.where(defined, scale * edited - span.queries, 0)[..., :-1], flags)


def moved_queries(
    queries: Float[np.ndarray, "queries dim"], span: Span, steps: Float[np.ndarray, "replicates queries rank"]
) -> Float[np.ndarray, "replicates queries dim"]:
    """The edits as unit vectors, with the query itself where it has not moved."""
    vectors = (steps[:, :, None] @ span.bases)[:, :, 0]
    vectors += queries
    vectors /= np.where(steps.any(axis=-1), np.sqrt(np.vecdot(vectors, vectors)), 1)[..., None]
    return vectors
