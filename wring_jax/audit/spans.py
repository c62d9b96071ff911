"""The subspace methods, run in the coordinates of the few vectors that they read.

Projection and WRING depend on inner products alone, and move a query only within the span of the group directions.
So each case is edited as a vector with one coordinate for each of those, and one for the rest of the query.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax import devices
from wring_jax.audit.brief import Brief
from wring_jax.audit.evidence import ReferenceSide, directions_of
from wring_jax.audit.gallery import tiles
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.methods.base import Evidence, Method
from wring_jax.methods.running import run_edit
from wring_jax.methods.subspace import Difference, Projection, Wring, WringNearest

_MOST_RANK = 24
# Every call has this many cases, so neither the compiled code nor its rounding depends on how a sweep is cut up.
_CASES = 512


class Span(NamedTuple):
    """Orthonormal bases, one for all queries or one for each; and the query, directions and means in coordinates."""

    bases: Float[np.ndarray, "replicates #queries rank dim"]
    points: Float[np.ndarray, "replicates queries vectors rank+1"]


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
    side: ReferenceSide, common: Evidence, queries: Float[np.ndarray, "queries dim"], neighbours: int | None
) -> Span:
    """The span of the group means or, given `neighbours`, of each query's `nearest` directions."""
    parts = [] if neighbours is None else [side.nearest(queries, sum(common.sizes), neighbours)]
    if common.kept or not parts:
        parts.append(side.means[:, None])
    replicates, own, _, dim = parts[0].shape
    count = sum(part.shape[2] for part in parts)
    rank, exact = min(count, dim), queries.astype(float)
    span = Span(
        np.empty((replicates, own, rank, dim), np.float32),
        np.zeros((replicates, len(queries), 1 + count, rank + 1), np.float32),
    )

    def fill(replicate: int) -> None:
        each = [np.broadcast_to(part[replicate], (own, *part.shape[2:])) for part in parts]
        basis, triangle = np.linalg.qr(np.concatenate(each, axis=1, dtype=float).mT)
        signs = np.copysign(1, np.linalg.diagonal(triangle))  # so that like spans have like bases
        basis, triangle = basis * signs[:, None], triangle * signs[..., None]
        inside = (exact[:, None] @ basis)[:, 0]
        span.bases[replicate], points = basis.mT, span.points[replicate]
        points[:, 0, :-1], points[:, 1:, :-1] = inside, triangle.mT
        points[:, 0, -1] = np.sqrt(np.maximum(np.vecdot(exact, exact) - np.vecdot(inside, inside), 0))

    devices.in_threads(fill, range(replicates))
    return span


def _edit_cases(method: Method, common: Evidence, strengths: Array | None, points: Array) -> Any:
    groups = sum(common.sizes)

    def one(points: Float[Array, "vectors rank+1"]) -> Any:
        evidence = replace(common, directions=points[1 : 1 + groups], means=points[-groups - sum(common.kept) :])
        return run_edit(method, {}, points[:1], evidence, strengths)

    return jax.vmap(one)(points)


_edit = devices.compile_sharded(_edit_cases, (None, None, None, 0))


def edit_in_span(
    method: Method, common: Evidence, side: ReferenceSide, span: Span, strengths: tuple[float, ...]
) -> Moves:
    cases = span.points.reshape(-1, *span.points.shape[2:])
    shared = devices.replicated((method, common, None if strengths == (1,) else np.array(strengths, np.float32)))
    size = _CASES * devices.padded(1)
    parts = [_edit(*shared, cases[index]) for index, _ in tiles(np.arange(len(cases)), size)]
    edited, flags = (np.concatenate(each)[: len(cases), :, 0].swapaxes(0, 1) for each in zip(*parts, strict=True))
    shape = (len(strengths), *span.points.shape[:2])
    edited, flags = edited.reshape(*shape, -1), flags.reshape(shape).copy()
    flags[:, side.lacks_a_group] = Flag.MISSING_GROUP

    # An edit may also rescale its query, which the coordinate outside the span reveals.
    before, defined = span.points[:, :, 0], (flags & FATAL == 0)[..., None]
    outside = edited[..., -1:]
    scale = np.divide(before[..., -1:], outside, out=np.ones_like(outside), where=defined & (outside > 0))
    return Moves(np.where(defined, scale * edited - before, 0)[..., :-1], flags)


def moved_queries(
    queries: Float[np.ndarray, "queries dim"], span: Span, steps: Float[np.ndarray, "replicates queries rank"]
) -> Float[np.ndarray, "replicates queries dim"]:
    """The edits as unit vectors, with the query itself where it has not moved."""
    vectors = (steps[:, :, None] @ span.bases)[:, :, 0]
    vectors += queries
    vectors /= np.where(steps.any(axis=-1), np.sqrt(np.vecdot(vectors, vectors)), 1)[..., None]
    return vectors
