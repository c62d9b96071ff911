"""`fit`: a method, fitted once on a whole gallery."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from wring_jax import __version__
from wring_jax.audit.evidence import SUPPLIED, Sums, compiled, evidence_for
from wring_jax.audit.inputs.concepts import DebiasSpec, Target, unit_rows
from wring_jax.audit.inputs.copies import row_hashes
from wring_jax.audit.inputs.labelled import Labelled, read
from wring_jax.audit.inputs.pseudo_labels import PseudoLabel
from wring_jax.audit.inputs.settings import Settings, listed_depths
from wring_jax.audit.loop import single_threaded_lapack
from wring_jax.audit.splits import Split
from wring_jax.data.names import listed
from wring_jax.data.store import Store
from wring_jax.deploy import named_groups
from wring_jax.deploy.debiaser import Debiaser
from wring_jax.deploy.file import FORMAT_VERSION, SAME_ROW
from wring_jax.deploy.serving import short_name
from wring_jax.embedding.inputs import as_queries, model_record, open_queries
from wring_jax.encoders import Model
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method, State
from wring_jax.methods.custom import is_custom
from wring_jax.methods.evidence import Evidence, made_when_read, noting, only
from wring_jax.methods.survey import Surveyed, survey, survey_fitted, with_sources
from wring_jax.programs import run_once
from wring_jax.ranking.gallery import Side

# Enough hashes of rows to tell what share of them another gallery has, to about two points.
_ROW_HASHES = 1024
_ROWS_SAMPLED = 16


def fit(
    gallery: Any,
    *,
    debias: str,
    method: str | Method | Callable[..., Any] = "wring-nearest",
    queries: Any = None,
    labels: Any = None,
    id_column: str | None = None,
    embedding_column: str | None = None,
    text_column: str | None = None,
    directions: Directions = "mean",
    top_k: int | None = None,
    strength: float = 1.0,
    keep: str | Sequence[str] = (),
    target: Target = None,
    min_group: int | None = None,
    prompts: Any = None,
    pseudo_label: PseudoLabel = None,
    words: named_groups.ExtraWords = None,
    seed: int = 0,
    model: Model | None = None,
    skip_corrupt: bool = False,
    progress: bool = False,
) -> Debiaser:
    """Fit a method on every labelled row of a gallery. The arguments are those of `run_audit`.

    Rare groups are pooled as in an audit with the default split. Rows with no label still count as part of the gallery
    that `tuned` balances. `words` are stored, and tell more queries that ask for a group: see `Debiaser.apply`.
    `queries` are for a method that learns from them, through `Evidence.queries`. With `pseudo_label`, every true label
    corrects the guesses.

    >>> from wring_jax import load_demo
    >>> gallery, queries = load_demo()
    >>> fit(gallery, debias="colour", method="leace").apply(queries).shape == queries.embeddings.shape
    True
    """
    # No split is drawn. The default one stays in the settings, since it decides which groups are rare.
    settings = Settings.of(locals(), methods={"fitted": registry.get(method)})
    if len(names := listed(debias)) != 1:
        raise InputError(f"A debiaser is for one debiasing, and {len(names)} are named. Join concepts as gender+race.")
    if len(listed_depths(top_k)) > 1:
        raise InputError(f"A debiaser is for one depth, and `top_k` is {top_k!r}. Give one number.")
    opened = None if queries is None else open_queries(queries)
    labelled, training = read(gallery, settings, opened if isinstance(opened, Store) else None), None
    if opened is not None:
        training = unit_rows(as_queries(opened, labelled.store, model=model, progress=progress).embeddings)
    groups = _groups(labelled.specs[0])
    pooled = {concept.name: list(concept.pooled) for concept in labelled.specs[0].concepts if concept.pooled}
    words = named_groups.checked_words(named_groups.with_pooled(groups, pooled), words)
    whole, narrower = _fit_debiaser(labelled, labelled.specs[0], training), {}
    for rest in named_groups.remainders(groups):
        try:
            part = _fit_debiaser(labelled, labelled.spec_for(rest), training)
        except InputError as error:
            raise InputError(f"A query that names a group may need debiasing for {rest} alone. {error}") from None
        narrower[rest] = replace(part, _evidence=replace(part._evidence, gallery=None), _fitted_rows=None)
    record = whole.record | {"words": words, "pooled": pooled, "pseudo_labels": labelled.guesses.record(labelled.store)}
    return replace(whole, record=record, _narrower=narrower)


def _groups(spec: DebiasSpec) -> dict[str, list[str]]:
    return {concept.name: list(concept.groups) for concept in spec.concepts}


def _fit_debiaser(labelled: Labelled, spec: DebiasSpec, queries: Float[np.ndarray, "queries dim"] | None) -> Debiaser:
    settings, store = labelled.settings, labelled.store
    (top_k,) = settings.depths_within(len(store), store.name)
    surveyed = survey(settings.chosen["fitted"], labelled.shapes(spec)._replace(top_k=top_k))
    name = short_name(surveyed.method)
    if settings.target and not surveyed.method.aims_at_goal:
        raise InputError(f"{name} cannot aim at target shares. Use the method tuned, or give no target.")
    is_labelled = np.any([concept.codes >= 0 for concept in (*spec.concepts, *spec.kept)], axis=0)
    served, state, evidence = _fit_for_service(
        labelled, spec, surveyed, _whole_evidence(labelled, spec, surveyed, is_labelled, top_k, queries)
    )
    if queries is not None and "queries" not in served.reads:
        warn(f"{name} does not learn from queries, so `queries` changes nothing.")
    method = served.method
    if method.edits_images and method.as_query(state, jnp.ones_like(evidence.means[:1])) is None:
        raise InputError(f"{name} edits images in a way that no query vector can stand for. Use leace.")
    problem = int(state.get("flags", 0)) & FATAL if isinstance(state, dict) else 0
    if problem or not all(np.isfinite(part).all() for part in jax.tree.leaves(state)):
        cause = explain(problem or Flag.NOT_FINITE)
        raise InputError(f"{store.name}: {registry.describe(method)} cannot be fitted: {cause}. Try another method.")
    model = model_record(store, settings.model)
    record = {
        "format": "debiaser",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "method": registry.describe(method, complete=True),
        "concepts": _groups(spec),
        "kept": {concept.name: list(concept.groups) for concept in spec.kept},
        "phrases": spec.phrases if "rewrites" in served.reads else [],
        "top_k": evidence.top_k,
        "strength": settings.strengths_of("fitted")[0],
        "seed": int(settings.seed),
        "dimensions": store.embeddings.shape[1],
        "model": model["name"],
        "revision": model["revision"],
        "matched": store.matched,
        "rows_in_state": is_custom(method) and _has_rows(state, labelled),
    }
    hashes = np.resize(np.unique(row_hashes(np.asarray(labelled.rows.rows), np.flatnonzero(is_labelled))), _ROW_HASHES)
    return Debiaser(method, record, state, evidence, hashes if served.reads_labels else hashes[:0])


def _has_rows(state: State, labelled: Labelled) -> bool:
    """Whether a state holds rows of the gallery, as a user's method may, judging by a sample of each array."""
    rows, scales = map(np.asarray, labelled.rows)
    for leaf in jax.tree.leaves(state):
        if np.ndim(leaf) == 2 and np.shape(leaf)[1] == rows.shape[1] and len(leaf):
            sample = np.asarray(leaf[:: -(-len(leaf) // _ROWS_SAMPLED)], np.float32)
            if (rows @ sample.T * scales[:, None] > SAME_ROW * np.linalg.norm(sample, axis=1)).any():
                return True
    return False


def _fit(method: Method, evidence: Evidence) -> State:
    with jax.default_matmul_precision("highest"):
        return method.fit(evidence)


def _whole_evidence(
    labelled: Labelled,
    spec: DebiasSpec,
    surveyed: Surveyed,
    is_labelled: np.ndarray,
    top_k: int,
    queries: Float[np.ndarray, "queries dim"] | None,
) -> Evidence:
    """The evidence with every labelled row on the reference side, and every row on the target side."""
    sources, supply = labelled.sources(spec), partial(labelled.supply_to_fit, spec)
    sides: Any = [(each.astype(np.uint8), int(each.sum())) for each in (is_labelled, np.ones_like(is_labelled))]
    split = sources.correct(Split(jnp.uint32(0), Side(*sides[0]), Side(*sides[1])), compiled)
    sums = Sums(sources, split, supply, compiled)

    def fetch(name: str) -> Any:
        if name == "queries":
            if queries is None:
                raise InputError(f"{short_name(surveyed.method)} learns from queries. Give wj.fit some as `queries`.")
            return queries
        return supply(name) if name in SUPPLIED else sums.get(surveyed, name)

    evidence = replace(evidence_for(surveyed, sources, split, top_k, fetch, compiled), key=jax.random.key(sources.key))
    return made_when_read(evidence.sizes, evidence.kept, cache(partial(getattr, evidence)))


def _fit_for_service(
    labelled: Labelled, spec: DebiasSpec, surveyed: Surveyed, evidence: Evidence
) -> tuple[Surveyed, State, Evidence]:
    """The method as it is served, with all that it read; its state; and the evidence that a debiaser keeps."""
    method, read = surveyed.method, set(surveyed.reads)
    with single_threaded_lapack() if surveyed.reads_rows else nullcontext(), jax.default_matmul_precision("highest"):
        if surveyed.on_host:
            state = method.fit(noting(evidence, read))
        else:
            state = run_once(_fit, method, only(evidence, read | {"means"}))
        method, state = jax.block_until_ready(method.for_service(state, noting(evidence, read)))
    shapes, in_service = labelled.shapes(spec)._replace(top_k=evidence.top_k), frozenset[str]()
    if is_custom(method) or read & {"gallery", "reference", "nearest"}:
        in_service |= survey_fitted(
            method, state, shapes.evidence(method), shapes.floats(shapes.queries, shapes.dim)
        ).reads
    reads = with_sources(method, read | in_service, shapes.kept)
    # Of the rows, it keeps only what its edit reads. `nearest` directions are found among the labelled ones.
    names = {"top_k", "means", "goal", "targeted"} | reads & {"directions", "prompts", "words"}
    names |= in_service & {"reference", "gallery", "queries"} | ({"reference"} if "nearest" in reads else set())
    return Surveyed(method, reads), jax.device_get(state), jax.device_get(only(evidence, names))
