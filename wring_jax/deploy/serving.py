"""What a debiaser computes, as pure functions: the edit of some queries, and the order of one query's candidates."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from wring_jax.audit.evidence import anchor_scores, nearest_directions
from wring_jax.data.concepts import Concept
from wring_jax.data.store import Store
from wring_jax.encoders.checkpoint import EDITED
from wring_jax.errors import InputError
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import FATAL
from wring_jax.kernels.vectors import dot, scaled_norm, unit
from wring_jax.methods import registry
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import spans
from wring_jax.methods.precomputed import Fitted
from wring_jax.methods.running import run_edit, run_rerank
from wring_jax.methods.survey import Surveyed, directions_of, survey_fitted
from wring_jax.ranking.gallery import Gallery, Side


class Seeded(NamedTuple):
    """A `Fitted` with a seed in place of its key. A key takes as long to make, or to pass, as a query to edit."""

    method: Method
    state: State
    evidence: Evidence
    seed: UInt32[ArrayLike, ""]

    def fitted(self) -> Fitted:
        return Fitted(self.method, self.state, replace(self.evidence, key=jax.random.key(self.seed)))


def short_name(method: Method) -> str:
    return registry.describe(method).replace(":mean", "")


def placeholder_gallery(record: dict[str, Any]) -> Store:
    """One made-up row of the debiaser's width and model, against which queries are checked."""
    row = np.full((1, record["dimensions"]), 0.5, np.float32)
    return Store(
        np.array([""]), row, pd.DataFrame(), record["model"], record["revision"], name="the debiaser's gallery"
    )


def require_model(record: dict[str, Any], model: Any) -> None:
    """Refuse to look for a local model on the Hub, where its folder's name may be a stranger's."""
    if not model and (record["revision"] or "").startswith(f"{EDITED}+"):
        raise InputError(f"The debiaser's model is {record['model']} with changed weights. Give that one as `model`.")
    if not model and (record["revision"] or "").startswith("local+") and not Path(record["model"]).is_dir():
        raise InputError(
            f"The debiaser's model is the folder {record['model']}, which is not here. Give its path as `model`."
        )


def surveyed(seeded: Seeded, queries: int, dtype: Any = np.float32) -> Surveyed:
    """What a debiaser's method reads, and for a user's its identity."""
    method, state, evidence = seeded.fitted()
    dim = evidence.means.shape[-1]
    for_each_query = jax.ShapeDtypeStruct((queries, sum(evidence.sizes), dim), dtype)
    directions = for_each_query if directions_of(method) in ("nearest", "query-text") else evidence.directions
    evidence = replace(evidence, directions=directions, rewrites=for_each_query)
    return survey_fitted(method, state, evidence, jax.ShapeDtypeStruct((queries, dim), dtype))


def edit_vectors(seeded: Seeded, vectors: Float[Array, "*batch dim"], strength: Float[Array, ""] | None) -> Edited:
    """The edit of vectors of any length, which is NaN where it is undefined."""
    queries = vectors.reshape(-1, vectors.shape[-1])
    edited, flags = edit_unit_queries(seeded, unit(queries), strength)
    edited = jnp.where((flags & FATAL == 0)[:, None], edited * scaled_norm(queries)[:, None], jnp.nan)
    return Edited(edited.reshape(vectors.shape), flags.reshape(vectors.shape[:-1]))


def edit_unit_queries(
    seeded: Seeded, queries: Float[Array, "queries dim"], strength: Float[Array, ""] | None
) -> Edited:
    """The edit of unit queries, as vectors that rank the unedited images."""
    method, state, evidence = seeded.fitted()
    with jax.default_matmul_precision("highest"):
        if directions_of(method) == "query-text":
            evidence = replace(evidence, directions=evidence.rewrites)
        elif directions_of(method) == "nearest" and evidence.reference is not None:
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
    gallery, side = Gallery(rows, jnp.ones_like(weights)), Side(weights.astype(jnp.uint8), len(rows))
    scores = anchor_scores(method, gallery, queries, evidence)
    return nearest_directions(gallery, scores, concepts, side, neighbours=method.neighbour_count(max(evidence.sizes)))


def order_candidates(
    seeded: Seeded,
    query: Float[Array, " dim"],
    rows: Float[Array, "candidates dim"],
    count: Int[Array, ""],
    strength: Float[Array, ""],
) -> Int[Array, " top_k"]:
    """The rows after the first `count` are padding, and come last."""
    query, rows = unit(query), unit(rows)
    scores = jnp.where(jnp.arange(len(rows)) < count, dot(rows, query), -jnp.inf)
    ranked = jnp.argsort(-scores, stable=True)
    with jax.default_matmul_precision("highest"):
        features = seeded.method.row_features(seeded.state, rows)
        return run_rerank(seeded.fitted(), query, scores[ranked], ranked, features, strength)
