"""`fit`: a method, fitted once on a whole gallery."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wring_jax import __version__
from wring_jax.audit.evidence import EvidenceBuilder, Sources, traced
from wring_jax.audit.inputs.concepts import DebiasSpec, Target
from wring_jax.audit.inputs.copies import row_hashes
from wring_jax.audit.inputs.prepare import Inputs, open_rows, prepare
from wring_jax.audit.inputs.pseudo_labels import PseudoLabel
from wring_jax.audit.inputs.settings import Settings, listed_depths
from wring_jax.audit.splits import Split
from wring_jax.audit.sweep import single_threaded_lapack
from wring_jax.data.names import listed
from wring_jax.deploy import named_groups, serving
from wring_jax.deploy.debiaser import Debiaser
from wring_jax.deploy.file import FORMAT_VERSION
from wring_jax.deploy.serving import short_name
from wring_jax.embedding.inputs import model_record
from wring_jax.encoders import Model
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods import custom, needs, pytree, registry
from wring_jax.methods.base import Directions, Evidence, Method, State
from wring_jax.methods.precomputed import Fitted
from wring_jax.progress import progress_bar
from wring_jax.ranking.gallery import Rows, StreamedRows

# Enough hashes of rows to tell what share of them another gallery has, to about two points.
_ROW_HASHES = 1024


def fit(
    gallery: Any,
    *,
    debias: str,
    method: str | Method | Callable[..., Any] = "wring",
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
    memory: str | int | None = None,
    model: Model | None = None,
    skip_corrupt: bool = False,
    progress: bool = False,
) -> Debiaser:
    """Fit a method on every labelled row of a gallery. The arguments are those of `run_audit`.

    Rows with no label still count as part of the gallery that `tuned` balances. `words` are stored, and tell
    more queries that ask for a group: see `Debiaser.apply`.

    >>> from wring_jax import load_demo
    >>> gallery, queries = load_demo()
    >>> fit(gallery, debias="colour", method="leace").apply(queries).shape == queries.embeddings.shape
    True
    """
    settings = Settings.of(locals(), methods={"fitted": registry.get(method)}, split="none")
    needs.check_for_retrieval(chosen := settings.chosen["fitted"], registry.describe(chosen))
    if len(names := listed(debias)) != 1:
        raise InputError(f"A debiaser is for one debiasing, and {len(names)} are named. Join concepts as gender+race.")
    if len(listed_depths(top_k)) > 1:
        raise InputError(f"A debiaser is for one depth, and `top_k` is {top_k!r}. Give one number.")
    inputs = prepare(gallery, settings)
    groups = _groups(inputs.specs[0])
    pooled = {concept.name: list(concept.pooled) for concept in inputs.specs[0].concepts if concept.pooled}
    words = named_groups.checked_words(named_groups.with_pooled(groups, pooled), words)
    whole, narrower = _fit_debiaser(inputs, inputs.specs[0]), {}
    for rest in named_groups.remainders(groups):
        try:
            part = _fit_debiaser(inputs, inputs.spec_for(rest))
            narrower[rest] = replace(part, _evidence=replace(part._evidence, gallery=None), _fitted_rows=None)
        except InputError as error:
            warn(f"Queries that should be debiased only for {rest} will pass unedited. {error}")
    record = whole.record | {"words": words, "pooled": pooled, "pseudo_labels": inputs.guesses.record(inputs.store)}
    return replace(whole, record=record, _narrower=narrower)


def _groups(spec: DebiasSpec) -> dict[str, list[str]]:
    return {concept.name: list(concept.groups) for concept in spec.concepts}


def _fit_debiaser(inputs: Inputs, spec: DebiasSpec) -> Debiaser:
    settings, store = inputs.settings, inputs.store
    (top_k,) = settings.depths_within(len(store), store.name)
    sources = inputs.sources(spec, top_k)
    method = traced(settings.chosen["fitted"], sources, 2, inputs.shape)
    name = short_name(method)
    if settings.target and not method.aims_at_goal:
        raise InputError(f"{name} cannot aim at target shares. Use the method tuned, or give no target.")
    if "queries" in needs.needs(method):
        raise InputError(
            f"{name} learns from queries, and a debiaser is fitted without any. Give them as its settings."
        )
    inputs.check_fits({name: method})
    is_labelled = np.any([concept.codes >= 0 for concept in sources.labels], axis=0)
    sources = replace(sources, shared=spec.with_text(sources.shared, [method], lambda: None))
    method, state, evidence = _fit_on_every_row(inputs, method, sources, is_labelled)
    if method.edits_images and method.as_query(state, jnp.ones_like(evidence.means[:1])) is None:
        raise InputError(f"{name} edits images in a way that no query vector can stand for. Use leace.")
    problem = int(state.get("flags", 0)) & FATAL if isinstance(state, dict) else 0
    if problem or not all(np.isfinite(part).all() for part in jax.tree.leaves(state)):
        cause = explain(problem or Flag.NOT_FINITE)
        raise InputError(f"{store.name}: {registry.describe(method)} cannot be fitted: {cause}. Try another method.")
    record = {
        "format": "debiaser",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "method": registry.describe(method, complete=True),
        "concepts": _groups(spec),
        "kept": {concept.name: list(concept.groups) for concept in spec.kept},
        "phrases": spec.phrases if needs.reads_rewrites(method) else [],
        "top_k": evidence.top_k,
        "strength": float(settings.strength),
        "seed": int(settings.seed),
        "dimensions": inputs.shape[1],
        "model": model_record(store, settings.model)["name"],
        "revision": store.revision,
        "matched": store.matched,
    }
    hashes = np.resize(np.unique(row_hashes(inputs.host_rows, np.flatnonzero(is_labelled))), _ROW_HASHES)
    return Debiaser(method, record, state, evidence, hashes if needs.reads_labels(method, spec.kept) else hashes[:0])


def _make_evidence(method: Method, gallery: Rows, sources: Sources, split: Split) -> Evidence:
    builder = EvidenceBuilder(gallery, sources, split, queries=None, scores=None, portable=False)
    with jax.default_matmul_precision("highest"):
        evidence = builder.with_rows(method, builder.summaries(method, sources.shared.top_k))
    return replace(evidence, key=jax.random.key(sources.shared.key))


def _fit(method: Method, evidence: Evidence) -> State:
    with jax.default_matmul_precision("highest"):
        return method.fit(evidence)


def _for_service(method: Method, state: State, evidence: Evidence) -> tuple[Method, State]:
    with jax.default_matmul_precision("highest"):
        return method.for_service(state, evidence)


def _rows_for(inputs: Inputs, method: Method) -> Rows:
    """The gallery. It is streamed if the method can do with that, and a copy of its labelled rows may not fit."""
    if method.streams and 2 * 4 * math.prod(inputs.shape) > inputs.budget.device:
        return open_rows(inputs.store, inputs.host_rows, inputs.budget._replace(fits=False))
    return inputs.gallery


def _with_rows_read(side: Any) -> Any:
    """A side of the evidence, with its rows read if they were streamed."""
    return side._replace(rows=side.rows[:]) if side and isinstance(side.rows, StreamedRows) else side


def _fit_on_every_row(inputs: Inputs, method: Method, sources: Sources, is_labelled: np.ndarray) -> Fitted:
    """The method as it is served, its state, and the evidence that its edit reads."""
    # `nearest` directions are found when the queries come, among the labelled rows.
    is_nearest = needs.directions_of(method) == "nearest"
    reader = pytree.with_attributes(method, fit_needs=(*method.fit_needs, "reference")) if is_nearest else method
    counts: Any = is_labelled.astype(np.uint8), np.ones(len(is_labelled), np.uint8)
    split = Split(np.uint32(0), counts[0], counts[1], int(is_labelled.sum()))  # type: ignore[arg-type]
    rows = _rows_for(inputs, method)
    is_slow = isinstance(rows, StreamedRows)
    with single_threaded_lapack(), progress_bar("Fitting", 3, inputs.settings.progress and is_slow) as advance:
        evidence = jax.block_until_ready(inputs.run(_make_evidence, reader, rows, sources, split))
        advance(1)
        state = _fit(method, evidence) if method.fits_on_host else inputs.run(_fit, method, evidence)
        jax.block_until_ready(state)
        advance(1)
        if custom.is_custom(method):  # it may use NumPy
            method, state = _for_service(method, state, evidence)
        elif type(method).for_service is not Method.for_service:
            method, state = inputs.run(_for_service, method, state, evidence)
            method = pytree.with_plain_numbers(method)
        advance(1)
    if method.fits_on_host:  # what its edit reads can be found only with the state at hand
        method = serving.traced(Fitted(method, state, evidence), 2).method
    reference = _with_rows_read(evidence.reference) if is_nearest or "reference" in method.edit_needs else None
    gallery = _with_rows_read(evidence.gallery) if "gallery" in method.edit_needs else None
    evidence = replace(evidence, key=None, guess=None, moments=None, reference=reference, gallery=gallery)
    return Fitted(method, *jax.device_get((state, evidence)))
