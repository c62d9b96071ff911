"""`fit`: a method, fitted once on a whole gallery."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wring_jax import __version__
from wring_jax.audit import choosing, evidence
from wring_jax.audit.clusters import row_hashes
from wring_jax.audit.editing import evidence_on_host, single_threaded_lapack
from wring_jax.audit.evidence import Block, ReferenceSides, SomeRows
from wring_jax.audit.guessing import Guessing, PseudoLabel
from wring_jax.audit.replicates import check_whole
from wring_jax.audit.request import check_fits, open_rows, read_gallery, text_embedder
from wring_jax.audit.spec import DebiasSpec, Labels, Target, listed
from wring_jax.deploy import asking
from wring_jax.deploy.debiaser import Debiaser, short_name
from wring_jax.deploy.storage import FORMAT_VERSION
from wring_jax.embedding.inputs import model_record
from wring_jax.encoders import Model
from wring_jax.errors import InputError, warn
from wring_jax.kernels.flags import FATAL, Flag, explain
from wring_jax.methods import pytree, registry
from wring_jax.methods.base import Directions, Evidence, Method, State
from wring_jax.progress import progress_bar
from wring_jax.ranking.engine import Engine, items
from wring_jax.ranking.gallery import Gallery

# Enough hashes of rows to tell what share of them another gallery has, to about two points.
_ROW_HASHES = 1024

_fit = jax.jit(lambda method, facts: method.fit(facts))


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
    words: asking.ExtraWords = None,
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
    chosen = evidence.with_directions(registry.get(method), choosing.checked_directions(directions))
    evidence.check_for_retrieval(chosen, registry.describe(chosen))
    if len(names := listed(debias)) != 1:
        raise InputError(f"A debiaser is for one debiasing, and {len(names)} are named. Join concepts as gender+race.")
    if len(choosing.listed_depths(top_k)) > 1:
        raise InputError(f"A debiaser is for one depth, and top_k is {top_k!r}. Give one number.")
    choosing.strengths_of(strength)
    check_whole("seed", seed, 0)
    guessing = Guessing.of(pseudo_label, prompts, names)
    store = read_gallery(
        gallery,
        labels,
        [*names, *listed(keep)],
        guessing,
        id_column=id_column,
        embedding_column=embedding_column,
        text_column=text_column,
        model=model,
        skip_corrupt=skip_corrupt,
        progress=progress,
    )
    guesses = guessing.guess(store, model, progress)
    known, embed = Labels(guesses.in_place_of_labels(store), min_group, target), text_embedder(store, model, progress)
    spec = known.spec(names[0], listed(keep), embed, prompts)
    words, (depth,) = asking.checked_words(_groups(spec), words), choosing.settle_depths(top_k, len(store), store.name)
    rows, _, engine = open_rows(store, memory)

    def fit_for(spec: DebiasSpec) -> Debiaser:
        sources = replace(spec.sources(depth, seed), guess=guesses.probe(spec))
        own = evidence.prepared(chosen, sources, 2, store.embeddings.shape)
        if target and not own.aims_at_goal:
            raise InputError(f"{short_name(own)} cannot aim at target shares. Use the method tuned, or give no target.")
        check_fits({short_name(own): own}, engine)
        labelled = np.any([codes >= 0 for codes in sources.codes], axis=0)
        hashes = np.resize(np.unique(row_hashes(rows, np.flatnonzero(labelled))), _ROW_HASHES)
        hashes = hashes if evidence.reads_labels(own, spec.kept) else hashes[:0]
        own, state, facts = _fitted(own, spec.with_text(sources, [own], lambda: None), engine, labelled, progress)
        if own.edits_images and own.as_query(state, jnp.ones_like(facts.means[:1])) is None:
            raise InputError(f"{short_name(own)} edits images in a way that no query vector can stand for. Use leace.")
        problem = int(state.get("flags", 0)) & FATAL if isinstance(state, dict) else 0
        if problem or not all(np.isfinite(part).all() for part in jax.tree.leaves(state)):
            cause = explain(problem or Flag.NOT_FINITE)
            raise InputError(f"{store.name}: {registry.describe(own)} cannot be fitted: {cause}. Try another method.")
        record = {
            "format": "debiaser",
            "version": FORMAT_VERSION,
            "written_by": __version__,
            "method": registry.describe(own, complete=True),
            "concepts": _groups(spec),
            "kept": {concept.name: list(concept.groups) for concept in spec.kept},
            "phrases": spec.phrases if evidence.reads_rewrites(own) else [],
            "top_k": facts.top_k,
            "strength": float(strength),
            "seed": int(seed),
            "dimensions": store.embeddings.shape[1],
            "model": model_record(store, model)["name"],
            "revision": store.revision,
            "matched": store.matched,
        }
        return Debiaser(own, record, state, facts, hashes)

    whole, narrower = fit_for(spec), {}
    for rest in asking.remainders(_groups(spec)):
        try:
            found = fit_for(known.spec(rest, listed(keep), embed, prompts))
            narrower[rest] = replace(found, _evidence=replace(found._evidence, gallery=None), _fitted_rows=None)
        except InputError as error:
            warn(f"Queries that should be debiased only for {rest} will pass unedited. {error}")
    return replace(
        whole, record=whole.record | {"words": words, "pseudo_labels": guesses.record(store)}, _narrower=narrower
    )


def _groups(spec: DebiasSpec) -> dict[str, list[str]]:
    return {concept.name: list(concept.groups) for concept in spec.concepts}


class _Counted:
    """Rows on the host, which advance a progress bar as their tiles are read."""

    def __init__(self, rows: Gallery | SomeRows, advance: Callable[[float], None]) -> None:
        self._rows, self._advance, self.shape = rows, advance, rows.shape

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, part: Any) -> np.ndarray:
        rows = self._rows[part]
        self._advance(len(rows) if isinstance(part, slice) else 0)
        return rows


def _fitted(
    method: Method, sources: evidence.Sources, engine: Engine, labelled: np.ndarray, progress: bool
) -> tuple[Method, State, Evidence]:
    """The method as it is served, its state, and the evidence that its edit reads."""
    # `nearest` directions are found when the queries come, among the labelled rows.
    nearest = evidence.directions_of(method) == "nearest"
    fitting = (
        pytree.with_attributes(method, fit_needs=(*method.fit_needs, "reference"), directions="mean")
        if nearest
        else method
    )
    sides = labelled[:, None].astype(np.uint8), np.ones((len(labelled), 1), np.uint8)
    block = Block(np.zeros(1, np.uint32), *sides, int(labelled.sum()))
    (own,) = items(ReferenceSides(engine, sources, block, None).of(fitting))
    facts, streamed = evidence_on_host(fitting, sources, engine.rows if evidence.is_slow(fitting) else None, own)
    facts = replace(facts, key=jax.random.key(sources.key), directions=None if nearest else facts.directions)
    # The reference side is read for its mean and again for its covariance.
    reads = 2 * int(labelled.sum()) + len(labelled) * (facts.gallery is not None)
    with (
        single_threaded_lapack(),
        jax.default_matmul_precision("highest"),
        progress_bar("Fitting", reads, progress and streamed) as advance,
    ):
        given = jax.tree.map(
            lambda leaf: _Counted(leaf, advance) if isinstance(leaf, Gallery | SomeRows) else leaf, facts
        )
        state = method.fit(given) if method.fits_on_host or streamed else _fit(method, given)
        method, state = method.for_service(state, given)
    reference = facts.reference if nearest or "reference" in method.edit_needs else None
    gallery = facts.gallery if "gallery" in method.edit_needs else None
    facts = jax.tree.map(
        lambda leaf: leaf[:], replace(facts, key=None, guess=None, moments=None, reference=reference, gallery=gallery)
    )
    return method, jax.device_get(state), jax.device_get(facts)
