"""What a debiaser computes, as pure functions: the edit of some queries, and the order of one query's candidates."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.audit.evidence import nearest_directions, scores_of
from wring_jax.data.concepts import Concept
from wring_jax.errors import InputError
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.vectors import dot, unit
from wring_jax.methods import registry
from wring_jax.methods.base import Evidence, Method
from wring_jax.methods.groups import spans
from wring_jax.methods.needs import directions_of
from wring_jax.methods.precomputed import Fitted
from wring_jax.methods.running import run_edit, run_rerank


def short_name(method: Method) -> str:
    return registry.describe(method).replace(":mean", "")


def edit_queries(fitted: Fitted, queries: Float[Array, "queries dim"], strength: Float[Array, ""] | None) -> Edited:
    """The edit of unit queries, as vectors that rank the unedited images."""
    method, state, evidence = fitted
    with jax.default_matmul_precision("highest"):
        if directions_of(method) == "query-text":
            evidence = replace(evidence, directions=evidence.rewrites)
        elif directions_of(method) == "nearest":
            evidence = replace(evidence, directions=_nearest(method, evidence, queries))
        edited = run_edit(method, state, queries, evidence, None if strength is None else strength[None])
        vectors, flags = edited.vectors[0], edited.flags[0]
        if not method.edits_images:
            return Edited(vectors, flags)
        if (folded := method.as_query(state, vectors)) is None:
            raise InputError(f"{short_name(method)} edits images in a way that no query vector can stand for.")
        return Edited(folded if strength is None else strength * folded + (1 - strength) * vectors, flags)


def _nearest(method: Method, evidence: Evidence, queries: Array) -> Float[Array, "queries groups dim"]:
    rows, weights, members = evidence.reference
    concepts = tuple(
        Concept.unnamed(jnp.where(members[:, span].any(axis=1), members[:, span].argmax(axis=1), -1), groups)
        for span, groups in zip(spans(evidence.sizes), evidence.sizes, strict=True)
    )
    scores = scores_of(rows, method.anchors(queries, evidence))
    return nearest_directions(method, rows, scores, concepts, weights.astype(jnp.uint8))


def order_candidates(
    fitted: Fitted, query: Float[Array, " dim"], rows: Float[Array, "candidates dim"], strength: Float[Array, ""]
) -> Int[Array, " top_k"]:
    query, rows = unit(query), unit(rows)
    scores = dot(rows, query)
    ranked = jnp.argsort(-scores, stable=True)
    with jax.default_matmul_precision("highest"):
        features = fitted.method.row_features(fitted.state, rows)
        return run_rerank(fitted, query, scores[ranked], ranked, features, strength)
