"""From edits to lists of results: by the engine alone, among edited images, or by re-ranking."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.audit.editing import Edits, Strengths
from wring_jax.audit.evidence import Replicate, Sources, assemble
from wring_jax.kernels.flags import FATAL
from wring_jax.kernels.vectors import matmul, take
from wring_jax.methods.base import Evidence, Method, State
from wring_jax.methods.running import run_image_edit
from wring_jax.ranking.engine import Counts, Either, Engine, Lists, LowRank, concatenate, one_at_a_time
from wring_jax.ranking.gallery import Gallery

_TILE = 8192


@jax.jit
def edited_scores(
    method: Method, state: State, rows: Array, vectors: Float[Array, "queries dim"], strength: Array | None = None
) -> Float[Array, "queries rows"]:
    with jax.default_matmul_precision("highest"):
        return matmul(vectors, run_image_edit(method, state, rows, strength).T)


@jax.jit
def _features(method: Method, state: State, rows: Float[Array, "rows dim"]) -> Float[Array, "rows features"]:
    with jax.default_matmul_precision("highest"):
        return method.row_features(state, rows)


def reordered(
    method: Method,
    state: State,
    evidence: Evidence,
    features: Float[Array, "rows features"],
    strength: Array | None,
    query: Float[Array, " dim"],
    scores: Float[Array, " pool"],
    candidates: Int[Array, " pool"],
) -> Int[Array, " k"]:
    """One query's results, chosen among its candidates. A weaker fix gives the scores more say."""
    weighted = scores if strength is None else scores / jnp.maximum(strength, 1e-6)
    with jax.default_matmul_precision("highest"):
        chosen = take(candidates, method.rerank(state, query, weighted, take(features, candidates), evidence))
    return chosen if strength is None else jnp.where(strength > 0, chosen, candidates[: evidence.top_k])


@jax.jit
def _reranked(
    method: Method,
    sources: Sources,
    own: Replicate,
    state: State,
    features: Array,
    strength: Array | None,
    each_query: Any,
) -> Int[Array, "queries k"]:
    evidence = assemble(method, sources, None, replace(own, reference=None, target=None))
    return jax.vmap(partial(reordered, method, state, evidence, features, strength))(*each_query)


def each_strength(
    engine: Engine,
    method: Method,
    sources: Sources,
    replicates: Replicate,
    edits: Edits,
    strengths: Strengths,
    counts: Counts,
    searched: int,
) -> Iterator[Lists]:
    """The lists of edits that are vectors. No replicate has fewer than `searched` rows."""
    k, pool = sources.top_k, method.candidates(sources.top_k)

    def among_edited_images(item: Any) -> Either:
        state, vectors, own_counts = item
        scores = edited_scores(method, state, engine.rows, vectors, strength)
        return engine.top_scored(scores, own_counts[:, None], k)[:, 0]

    def reranked(item: Any) -> Either:
        state, vectors, own, candidates = item
        rows, starts = engine.rows, range(0, len(engine.rows), _TILE)
        tiles = (rows[start : start + _TILE] for start in starts) if isinstance(rows, Gallery) else [rows]
        features = concatenate([jax.block_until_ready(_features(method, state, tile)) for tile in tiles])
        scores = engine.scores(vectors)[np.arange(len(candidates), dtype=np.int32)[:, None], candidates]
        return _reranked(method, sources, own, state, features, strength, (vectors, scores, candidates))

    assert edits.vectors is not None
    for level, vectors in enumerate(edits.vectors.swapaxes(0, 1)):
        strength = None if strengths is None else strengths[level]
        if method.edits_images:
            yield one_at_a_time(among_edited_images, (edits.state, vectors, counts.T)).swapaxes(0, 1)
        elif pool is not None:
            candidates = engine.top_rows(vectors, counts, min(max(pool, k), searched)).swapaxes(0, 1)
            yield one_at_a_time(reranked, (edits.state, vectors, replicates, candidates)).swapaxes(0, 1)
        else:
            yield engine.top_rows(vectors, counts, k)


def share_a_basis(first: Edits, second: Edits) -> bool:
    return np.shape(first.basis) == np.shape(second.basis) and np.allclose(first.basis, second.basis, 0, 5e-7)  # type: ignore[arg-type]


def as_low_rank(queries: Float[Either, "queries dim"], edits: list[Edits]) -> LowRank:
    """Edits that share a basis, which one pass over the gallery ranks together."""
    steps, flags = (concatenate([getattr(each, name) for each in edits], axis=1) for name in ("steps", "flags"))
    return LowRank(queries, edits[0].basis, steps, flags & FATAL == 0)
