"""One method's edit of the queries, in every replicate of a block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from threadpoolctl import threadpool_limits

from wring_jax import devices
from wring_jax.audit.evidence import Replicate, SomeRows, Sources, assemble, is_slow, reads_labels
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.kernels.subspace import combine, coordinates, orthonormalise
from wring_jax.kernels.vectors import dot, unit
from wring_jax.methods.base import Evidence, Method, State
from wring_jax.methods.leace import Leace
from wring_jax.methods.running import run_edit
from wring_jax.ranking.engine import MOST_RANK, Either, Engine, items, one_at_a_time, stack
from wring_jax.ranking.gallery import Gallery

Strengths = Float[Either, " strengths"] | None
# How far, relative to its length, float32 rounding can take an edit out of its span.
_ROUNDING = 2e-6


class Edits(NamedTuple):
    """A replicate's edits; or a block's, along a first axis. Where a flag is fatal, the edit is the query itself.

    They are `vectors` of unit length (unless images are edited) or, where `exact`, along `query + steps @ basis`.
    `state` is kept if the method needs it to rank.
    """

    flags: Int[Either, "strengths queries"]
    vectors: Float[Either, "strengths queries dim"] | None = None
    basis: Float[Either, "rank dim"] | None = None
    steps: Float[Either, "strengths queries rank"] | None = None
    exact: Bool[Either, ""] | None = None
    state: State = None


@contextmanager
def single_threaded_lapack() -> Iterator[None]:
    """OpenBLAS's threads spin while they wait, which beside XLA's on a busy machine made a fit 100 times slower."""
    import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, and only a loaded library can be limited.

    with threadpool_limits(1, "blas"):
        yield


def ranks_by_itself(method: Method) -> bool:
    return method.edits_images or method.candidates(1) is not None


@jax.jit
def _in_span(
    queries: Array, vectors: Array, flags: Array, untouched: Array, directions: Float[Array, "rank dim"]
) -> Edits:
    """The edits as steps in the span of `directions`. An edit may also rescale its query."""
    basis = orthonormalise(unit(directions))
    old, new = coordinates(queries, basis), coordinates(vectors, basis)
    old_rest, new_rest = (queries - combine(old, basis))[None], vectors - combine(new, basis)
    scale = dot(new_rest, old_rest) / dot(old_rest, old_rest)
    error = new_rest - scale[..., None] * old_rest
    exact = untouched | ((scale > 0) & (dot(error, error) <= (_ROUNDING * scale) ** 2))
    steps = jnp.where(untouched[..., None], 0, new / scale[..., None] - old[None])
    return Edits(flags, basis=basis, steps=steps, exact=exact.all())


@jax.jit
def _usable(queries: Array, vectors: Array, flags: Array, group_sizes: Array | None) -> tuple[Array, Array, Array]:
    """The edits with the query in place of each that failed, their flags, and which of them equal their query."""
    if group_sizes is not None:
        flags = jnp.where(jnp.any(group_sizes == 0), jnp.int32(Flag.MISSING_GROUP), flags)
    vectors = jnp.where((flags & FATAL == 0)[..., None], vectors, queries[None])
    return vectors, flags, jnp.all(vectors == queries[None], axis=-1)


def _edit(
    method: Method,
    evidence: Evidence,
    queries: Array,
    strengths: Strengths,
    own: Replicate,
    fitted: Any,
    low_rank: bool,
) -> Edits:
    with jax.default_matmul_precision("highest"):
        (state,) = fitted or (method.fit(evidence),)
        vectors, flags = run_edit(method, state, queries, evidence, strengths)
        directions = method.edit_directions(state, evidence) if low_rank else None
    sizes = own.group_sizes if reads_labels(method, evidence.kept) else None
    vectors, flags, untouched = _usable(queries, vectors, flags, sizes)
    if directions is not None and len(directions) <= MOST_RANK:
        return _in_span(queries, vectors, flags, untouched, directions)
    if not method.edits_images:
        vectors = jnp.where(untouched[..., None], vectors, unit(vectors))
    return Edits(flags, vectors, state=state if ranks_by_itself(method) else None)


def _replicate(
    method: Method, sources: Sources, rows: Any, queries: Array, strengths: Strengths, own: Replicate, low_rank: bool
) -> Edits:
    return _edit(method, assemble(method, sources, rows, own), queries, strengths, own, None, low_rank)


_WORK = {low_rank: partial(_replicate, low_rank=low_rank) for low_rank in (False, True)}
_compiled_edit, _compiled_replicate = (jax.jit(work, static_argnames="low_rank") for work in (_edit, _replicate))
_compiled_assemble = jax.jit(assemble)


def evidence_on_host(method: Method, sources: Sources, rows: Any, own: Replicate) -> tuple[Evidence, bool]:
    """A replicate's evidence outside jit, and whether it reads rows as it goes, so that it must stay outside."""
    evidence = (assemble if isinstance(rows, Gallery) else _compiled_assemble)(method, sources, rows, own)
    return evidence, any(isinstance(leaf, Gallery | SomeRows) for leaf in jax.tree.leaves(evidence))


def _on_host(
    method: Method, sources: Sources, rows: Any, queries: Array, strengths: Strengths, own: Replicate, low_rank: bool
) -> Edits:
    evidence, streamed = evidence_on_host(method, sources, rows, own)
    fitted = (method.fit(evidence),) if method.fits_on_host else None
    edit: Any = _edit if streamed else _compiled_edit
    return edit(method, evidence, jnp.asarray(queries), strengths, own, fitted, low_rank=low_rank)


def _in_pairs(work: Callable[[Replicate], Edits], replicates: Replicate) -> Edits:
    """Two at a time, since much of a fit runs on one core. The first runs alone, so that it is compiled once."""
    first, *others = items(replicates)
    return stack([jax.device_get(work(first)), *devices.in_threads(lambda own: jax.device_get(work(own)), others, 2)])


def edit_block(
    engine: Engine,
    method: Method,
    sources: Sources,
    replicates: Replicate,
    queries: Float[Either, "queries dim"],
    strengths: Strengths,
    low_rank: bool = False,
) -> Edits:
    """The edits as vectors or, if `low_rank` allows it and the method's `edit_directions` hold, as steps."""
    low_rank = low_rank and not ranks_by_itself(method)
    if is_slow(method):
        work: Any = _on_host if method.fits_on_host or isinstance(engine.rows, Gallery) else _compiled_replicate
        with single_threaded_lapack():
            given = method, sources, engine.rows, queries, strengths
            paired = isinstance(method, Leace) and not (engine.traceable or engine.streams)
            edits = (_in_pairs if paired else one_at_a_time)(partial(work, *given, low_rank=low_rank), replicates)
    else:
        edits = engine.map(_WORK[low_rank], (method, sources, None, queries, strengths), replicates)
    if edits.exact is not None and not edits.exact.all():
        return edit_block(engine, method, sources, replicates, queries, strengths)
    return edits
