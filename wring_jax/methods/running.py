"""What happens around every method's edit: its strength, the kept concepts, the check of its result, reranking."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax import limits
from wring_jax.errors import InputError
from wring_jax.kernels.covariance import dual
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import FATAL, Flag, flag_if
from wring_jax.kernels.subspace import cutoff, orthonormalise, remove
from wring_jax.kernels.vectors import matmul, norm, rescale, take, unit
from wring_jax.methods.base import Method, State, unflagged
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import mean_gaps
from wring_jax.methods.precomputed import Fitted, Served


def _restore_kept(
    queries: Float[Array, "queries dim"], edited: Float[Array, "queries dim"], evidence: Evidence
) -> Float[Array, "queries dim"]:
    """Put back the kept groups' mean-score gaps by the shortest move that is orthogonal to what was debiased."""
    gaps, debiased = mean_gaps(evidence)
    fixed = orthonormalise(unit(gaps[:debiased] if evidence.directions is None else evidence.directions))

    def one(query: Array, vector: Array, basis: Array) -> Array:
        moves = dual(remove(gaps[debiased:], basis), gaps[debiased:])
        return rescale(vector + matmul(matmul(gaps[debiased:], query - vector), moves), vector)

    return jax.vmap(one, (0, 0, 0 if fixed.ndim == 3 else None))(queries, edited, fixed)


def checked(name: str, result: Edited | Array | None, queries: Float[Array, "queries dim"]) -> Edited:
    if result is None:
        raise InputError(f"{name} returned None. Return one edited vector for each query.")
    vectors, flags = result if isinstance(result, tuple) else unflagged(jnp.asarray(result))
    if vectors.shape != queries.shape:
        raise InputError(
            f"{name} returned shape {vectors.shape} for queries of shape {queries.shape}. "
            "Return one edited vector for each query."
        )
    return Edited(vectors.astype(queries.dtype), flags)


@jax.jit
def _flagged(edited: Edited, queries: Float[Array, "queries dim"]) -> Edited:
    vectors, flags = edited
    problems = flag_if(~jnp.all(jnp.isfinite(vectors), axis=-1), Flag.NOT_FINITE)
    problems |= flag_if(norm(vectors) <= cutoff(queries) * norm(queries), Flag.NOTHING_LEFT)
    return Edited(vectors, jnp.where(flags & FATAL, flags, flags | problems))


def run_edit(
    method: Method,
    state: State,
    queries: Float[Array, "queries dim"],
    evidence: Evidence,
    strengths: Float[Array, " strengths"] | None = None,
) -> Edited:
    """The edit at each strength (by default, the full one alone), as arrays of shape (strengths, queries, ...)."""
    if isinstance(method, Served):
        return Edited(*(jnp.swapaxes(part, 0, 1) for part in method.edited))
    edited, flags = checked(type(method).__name__, method.edit(state, queries, evidence), queries)

    def finish(vectors: Array) -> Edited:
        if evidence.kept and not method.keeps_concepts:
            vectors = _restore_kept(queries, vectors, evidence)
        return _flagged(Edited(vectors, flags), queries)

    def at(strength: Array) -> Edited:
        weakened = finish(jnp.where(strength == 1, edited, method.weaken(queries, edited, evidence, strength)))
        return weakened._replace(vectors=jnp.where(strength == 0, queries, weakened.vectors))

    return jax.vmap(finish)(edited[None]) if strengths is None else jax.vmap(at)(strengths)


def run_image_edit(
    method: Method, state: State, images: Float[Array, "rows dim"], strength: Float[Array, ""] | None = None
) -> Float[Array, "rows dim"]:
    edited = method.edit_images(state, images)
    return edited if strength is None else (1 - strength) * images + strength * edited


def run_rerank(
    fitted: Fitted,
    query: Float[Array, " dim"],
    scores: Float[Array, " pool"],
    candidates: Int[Array, " pool"],
    features: Float[Array, "rows features"],
    strength: Float[Array, ""] | None,
) -> Int[Array, " k"]:
    """One query's results, chosen among its candidates. A weaker fix gives the scores more say."""
    method, state, evidence = fitted
    limits.check(evidence.top_k, limits.RERANKED_DEPTH, "results to reorder", "Lower `top_k`.")
    weighted = scores if strength is None else scores / jnp.maximum(strength, 1e-6)
    chosen = take(candidates, method.rerank(state, query, weighted, take(features, candidates), evidence))
    return chosen if strength is None else jnp.where(strength > 0, chosen, candidates[: evidence.top_k])
