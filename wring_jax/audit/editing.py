"""One method over a block of replicates, as a compiled vmap that the devices share."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from threadpoolctl import threadpool_limits

from wring_jax import devices
from wring_jax.audit.evidence import ReferenceSide, directions_of, is_slow, needs
from wring_jax.audit.replicates import Block
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.kernels.vectors import unit
from wring_jax.methods.base import Evidence, Method, Searched, State
from wring_jax.methods.running import run_edit

# Few enough replicates at once that their edits stay in the processor's cache.
_STEP = 10


class Edits(NamedTuple):
    """Unit vectors, with the query itself wherever a flag is fatal; and each replicate's state if images are edited."""

    vectors: Float[np.ndarray, "strengths replicates queries dim"]
    flags: Int[np.ndarray, "strengths replicates queries"]
    states: list[State]


def _assemble(common: Evidence, own: dict[str, Any]) -> Evidence:
    """One replicate's evidence. The key travels as a seed and a replicate number, the gallery as rows and counts."""
    own = {**own, "key": jax.random.fold_in(jax.random.key(common.key), own["key"])}
    if "gallery" in own:
        own["gallery"] = Searched(jnp.asarray(common.gallery), own["gallery"].astype(jnp.float32))
    return replace(common, **own)


def _edit_replicates(method: Method, common: Evidence, queries: Array, strengths: Any, own: Any, states: Any) -> Any:
    def one(own: dict[str, Any], state: State | None) -> Any:
        evidence = _assemble(common, own)
        state = method.fit(evidence) if state is None else state
        vectors, flags = run_edit(method, state, queries, evidence, strengths)
        vectors = jnp.where((flags & FATAL == 0)[..., None], vectors, queries[None])
        untouched = jnp.all(vectors == queries[None], axis=-1, keepdims=True)
        return (
            (vectors, flags, state)
            if method.edits_images
            else (jnp.where(untouched, vectors, unit(vectors)), flags, {})
        )

    return jax.vmap(one)(own, states)


_edit = devices.compile_sharded(_edit_replicates, (None, None, None, None, 0, 0))
anchors_of = jax.jit(lambda method, queries, evidence: method.anchors(queries, evidence))


@contextmanager
def single_threaded_lapack() -> Iterator[None]:
    """OpenBLAS's threads spin while they wait, which beside XLA's on a busy machine made a fit 100 times slower."""
    import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, and only a loaded library can be limited.

    with threadpool_limits(1, "blas"):
        yield


def levels_of(strengths: tuple[float, ...]) -> Float[np.ndarray, " strengths"] | None:
    """The strengths for `run_edit`. With the full one alone, no weakening is compiled."""
    return None if strengths == (1,) else np.array(strengths, np.float32)


def edit_block(
    method: Method,
    common: Evidence,
    side: ReferenceSide,
    block: Block,
    queries: Float[np.ndarray, "queries dim"],
    strengths: tuple[float, ...],
) -> Edits:
    """`common.key` holds the seed, and `common.gallery` the unit rows if the method needs them."""
    width, kind, groups = block.target.shape[1], directions_of(method), sum(common.sizes)
    own = {"key": np.minimum(block.numbers.start + np.arange(width), block.numbers[-1]).astype(np.uint32)}
    own["means"] = side.means
    if kind == "mean":
        own["directions"] = side.means[:, :groups]
    elif kind == "nearest":
        anchors = np.asarray(anchors_of(method, queries, replace(common, gallery=None)))
        own["directions"] = side.nearest(side.gallery.scores(anchors), groups, getattr(method, "neighbours", 100))
    elif kind == "query-text":
        common = replace(common, directions=common.rewrites)

    shared = devices.replicated((method, common, queries, levels_of(strengths)))
    step = devices.padded(1 if is_slow(method) else min(_STEP, width))
    shape = (len(strengths), width, len(queries))
    edits = Edits(np.empty((*shape, queries.shape[1]), np.float32), np.empty(shape, np.int32), [{}] * width)
    with single_threaded_lapack() if method.fit_needs else nullcontext():
        for start in range(0, width, step):
            # The last step overlaps the one before, to keep one shape.
            part = slice(min(start, width - step), start + step)
            batch: dict[str, Any] = {name: values[part] for name, values in own.items()}
            if "reference" in needs(method):
                batch["reference"] = side.rows(part)
            if "gallery" in needs(method):
                batch["gallery"] = block.target[:, part].T
            fitted = None
            if method.fits_on_host:
                each = [method.fit(_assemble(common, _pick(batch, index))) for index in range(step)]
                fitted = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
            vectors, flags, states = jax.device_get(_edit(*shared, batch, fitted))
            edits.vectors[:, part], edits.flags[:, part] = vectors.swapaxes(0, 1), flags.swapaxes(0, 1)
            edits.states[part] = [_pick(states, index) for index in range(step)]

    if kind in ("mean", "nearest") or "reference" in needs(method) or common.kept or not needs(method):
        edits.flags[:, side.lacks_a_group] = Flag.MISSING_GROUP
    return edits


def _pick(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
