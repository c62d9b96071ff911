"""The steps with which every audit begins: reading the gallery and its concepts, and then opening it for ranking."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from wring_jax import devices, limits
from wring_jax.audit import clusters, evidence, provenance
from wring_jax.audit.clusters import Clusters
from wring_jax.audit.core import Labelling
from wring_jax.audit.guessing import NO_GUESSES, Guesses, Guessing, PseudoLabel
from wring_jax.audit.replicates import Resampling
from wring_jax.audit.spec import DebiasSpec, Labels, Target, TextEmbedder, compact, listed
from wring_jax.data.concepts import RARE, Concept, read_concept
from wring_jax.data.images.sources import ImageSet, open_images
from wring_jax.data.names import label_key, some
from wring_jax.data.store import Store, check_rows, is_embedded, load_store
from wring_jax.data.text.documents import open_documents
from wring_jax.data.text.queries import is_image_list, is_query_source, one_or_many, read_queries
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of, model_record, text_model_record, with_model_of
from wring_jax.encoders import Model
from wring_jax.errors import InputError, WringWarning, file_name, warn
from wring_jax.methods.base import Method
from wring_jax.methods.registry import describe
from wring_jax.ranking.budget import Budget, engine_name, open_engine, share_memory
from wring_jax.ranking.engine import Engine
from wring_jax.ranking.gallery import Gallery

Names = str | Sequence[str]

_NEAR_COPIES = 0.25


def read_gallery(
    gallery: Any, labels: Any, concepts: Sequence[str], guessing: Guessing | None = None, **reading: Any
) -> Store:
    """`as_gallery` with the options `reading`. Embedding can take hours, so a misspelt concept is found first."""
    rows, id_column, text_column = None, reading.get("id_column"), reading.get("text_column")
    listed_or_named = isinstance(gallery, str | os.PathLike | ImageSet) or is_image_list(gallery)
    with warnings.catch_warnings(action="ignore", category=WringWarning):  # the real reading gives them
        if text_column is not None:
            rows, _ = open_documents(gallery, text_column, labels, id_column)
        elif listed_or_named and not is_embedded(gallery) and not is_query_source(gallery):
            images = open_images(gallery, labels, id_column=id_column)
            rows = Store(images.ids, np.ones((len(images), 1), np.float32), images.labels, name=images.name)
        if rows is not None:
            list(map(Labels(guessing.stand_in(rows) if guessing else rows, 0).parts, concepts))
    return as_gallery(gallery, labels, **reading)


def count_queries(queries: Any) -> int:
    """Read the queries without embedding them, which also finds a bad file early."""
    with warnings.catch_warnings(action="ignore", category=WringWarning):
        queries = one_or_many(queries, words=2)
        return len((load_store if is_embedded(queries) else read_queries)(queries))


def text_embedder(gallery: Store, model: Model | None, progress: bool) -> TextEmbedder:
    return lambda texts: np.asarray(as_queries(texts, gallery, model=model, progress=progress).embeddings)


def texts_of(queries: Store) -> list[str] | None:
    """The queries' words, unless they came as bare vectors."""
    texts = [str(text) for text in queries.ids]
    return None if texts == [f"query {row + 1}" for row in range(len(texts))] else texts


def open_rows(
    store: Store, memory: str | int | None = None, engine: str | None = None
) -> tuple[Gallery, Budget, Engine]:
    limits.check(len(store), limits.GALLERY_ROWS, f"rows in {store.name}", "Audit a sample of them.")
    budget = share_memory(store.embeddings, memory)
    gallery = Gallery(store.embeddings, streamed=not budget.fits_host)
    if len(gallery.unusable):
        check_rows(store)
        raise InputError(f"{store.name}: row {gallery.unusable[0]} is too long or short for float32. Rescale the rows.")
    return gallery, budget, open_engine(gallery, budget, engine_name(engine))


def check_fits(methods: Mapping[str, Method], engine: Engine) -> None:
    for name, method in methods.items():
        if engine.streams and not method.streams and ("gallery" in evidence.needs(method) or method.edits_images):
            remedy = "Raise --memory" + ", or use quantile, which reads it a part at a time" * method.aims_at_goal
            raise InputError(f"{name} holds the whole gallery in memory, and the budget is too small. {remedy}.")


class Opened(NamedTuple):
    """A gallery that is ready to rank. Labels are shuffled among `clusters`, which join exact copies too."""

    gallery: Gallery
    budget: Budget
    engine: Engine
    resampling: Resampling
    clusters: Clusters | None


@dataclass(frozen=True)
class Request:
    """A gallery, what to debias and measure in it, and how to split it. The rows of `reference_set` follow its own."""

    store: Store
    labels: Labels
    specs: list[DebiasSpec]
    measured: list[Concept]
    resampling: Resampling
    cluster: str | None
    reference_set: Store | None
    model: Model | None = None
    guesses: Guesses = NO_GUESSES

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.store) + self.resampling.reference_set, self.store.embeddings.shape[1]

    def padded(self, codes: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " all_rows"]:
        return np.pad(codes, (0, self.resampling.reference_set), constant_values=-1)

    def labelling(self, concept: Concept) -> Labelling:
        goal = self.labels.goals.get(concept.name)
        goal = None if goal is None else goal.astype(np.float32)
        return Labelling(self.padded(compact(concept)), goal, len(concept.groups), bool(concept.codes.min() >= 0))

    def learned_codes(self, concept: Concept) -> Int[np.ndarray, " all_rows"]:
        """The codes that methods learn from: the gallery's, and then the reference set's under the same numbers."""
        if self.reference_set is None:
            return compact(concept)
        theirs, where = read_concept(self.reference_set, concept.name), self.reference_set.labels_where
        ours = {label_key(group): code for code, group in enumerate(concept.groups)}
        recode = [ours.get(label_key(group), ours.get(label_key(RARE), -1)) for group in theirs.groups]
        if absent := [group for code, group in enumerate(concept.groups) if code not in recode]:
            raise InputError(f"{where} has no row whose {concept.name} is {some(absent)}. Give it rows of every group.")
        if extra := [group for group, code in zip(theirs.groups, recode, strict=True) if code < 0]:
            warn(f"{file_name(where)}: the gallery has no {concept.name} {some(extra)}, so those count as unlabelled.")
        return np.append(compact(concept), np.array([*recode, -1], compact(concept).dtype)[theirs.codes])

    def sources(self, spec: DebiasSpec, top_k: int) -> evidence.Sources:
        return replace(spec.sources(top_k, self.resampling.seed, self.learned_codes), guess=self.guesses.probe(spec))

    def check_labels_are_at_hand(self, methods: Mapping[str, Method]) -> None:
        learners = [name for name, method in methods.items() if evidence.reads_labels(method, self.specs[0].kept)]
        if learners and self.resampling.name == "none" and self.reference_set is None and not self.resampling.guessed:
            raise InputError(
                f"{learners[0]} learns from labels, and --split none searches the whole gallery, so none are left for "
                "it. Name other labelled rows with --reference-set, or use a method that reads text, as wring:text."
            )

    def open(self, memory: str | int | None, engine: str | None) -> Opened:
        store, resampling = self.store, self.resampling
        if self.reference_set is not None:
            rows = np.concatenate([store.embeddings, self.reference_set.embeddings], dtype=np.float32)
            store = Store(np.full(len(rows), ""), rows, store.labels[[]], name=store.name)
        gallery, budget, ranker = open_rows(store, memory, engine)
        named = resampling.clusters
        if self.reference_set is not None:
            own, theirs = np.split(clusters.row_hashes(gallery), [len(self.store)])
            if shared := int(np.isin(theirs, own).sum()):
                warn(f"{shared:,} rows of the reference set are in the gallery too, which flatters the methods.")
            named = None if named is None else np.append(named, named.max() + 1 + np.arange(len(theirs)))
        joined, copies = clusters.with_copies(gallery, named)
        if copies and self.reference_set is None:
            warn(f"{file_name(store.name)} has exact copies of rows ({copies:,}). Each joins its original's cluster.")
        if (share := clusters.share_with_near_copies(ranker, gallery, joined)) >= _NEAR_COPIES:
            warn(
                f"About {share:.0%} of the rows of {file_name(store.name)} have a near copy. If they show the same "
                "person or thing, name the column that says so with --cluster, or p-values will be too small."
            )
        # The bootstraps draw single rows unless a column is named, as they always have.
        if resampling.name == "holdout" or (resampling.name != "none" and named is not None):
            resampling = replace(resampling, clusters=joined)
            resampling.searched(store.name)
        return Opened(gallery, budget, ranker, resampling, joined)

    def record(self, methods: Mapping[str, Method], opened: Opened, embedded_text: bool) -> dict[str, Any]:
        """What all kinds of audit record. `embedded_text` says whether any text besides prompts was embedded."""
        prompts = {name: texts for spec in self.specs for name, texts in spec.embedded_prompts.items()}
        embedded_text = embedded_text or any(guess.prompts for guess in self.guesses.each)
        embedded_text = embedded_text or bool(prompts) or any(map(evidence.reads_rewrites, methods.values()))
        resampling, others = opened.resampling, self.reference_set
        drawn = [np.asarray(side) for draw in resampling.given or () for side in draw]
        settings = {
            "debias": [spec.name for spec in self.specs],
            "methods": {name: describe(method, complete=True) for name, method in methods.items()},
            "bootstraps": int(resampling.count),
            "reference": float(resampling.reference),
            "split": resampling.name,
            "seed": int(resampling.seed),
            "cluster": self.cluster,
            "reference_set": None if others is None else others.name,
        }
        return {
            "settings": settings,
            "matched": self.store.matched,
            "model": model_record(self.store, self.model),
            "text_model": text_model_record(self.store, self.model) if embedded_text else None,
            "prompts": prompts,
            "pseudo_labels": self.guesses.record(self.store),
            "debiased": {spec.name: [concept.name for concept in spec.concepts] for spec in self.specs},
            "concepts": {concept.name: provenance.concept_record(concept) for concept in self.measured},
            "clusters": None if opened.clusters is None else len(np.unique(opened.clusters[: len(self.store)])),
            # Results with the same hash have the same replicates, and so can be compared in pairs.
            "replicates_sha256": provenance.digest(resampling.rows, resampling.clusters, *drawn),
            **provenance.environment(),
        }


def read_request(
    gallery: Any,
    labels: Any,
    resampling: Resampling,
    *,
    debias: Names,
    watch: Names | None,
    keep: Names = (),
    target: Target = None,
    cluster: str | None,
    reference_set: Any,
    min_group: int | None,
    prompts: Any,
    model: Model | None,
    progress: bool,
    queries: Any = None,
    pseudo_label: PseudoLabel = None,
    **reading: Any,
) -> Request:
    """`reading` has other options of `as_gallery`. The model of embedded `queries` stands for the gallery's."""
    if not listed(debias):
        raise InputError("No concept is named. Give debias a column of the labels.")
    if reference_set is not None and resampling.name != "none":
        raise InputError("A reference set takes the place of a split. Pass --split none with it.")
    if cluster is not None and resampling.given:
        warn("The replicates are given, so clusters decide only how labels are shuffled.")
    ready = load_store(queries) if is_embedded(queries) and not isinstance(queries, Mapping) else None
    if ready and not model and not is_embedded(gallery):
        model = ready.model
    names = [*listed(debias), *listed(watch), *listed(keep)]
    guessing = Guessing.of(pseudo_label, prompts, listed(debias))
    store = read_gallery(gallery, labels, names, guessing, model=model, progress=progress, **reading)
    store = with_model_of(store, ready) if ready else store
    guesses = guessing.guess(store, model, progress)
    if guesses.each and reference_set is not None:
        raise InputError("Methods learn from guesses or from a reference set. Leave out one of the two.")
    store = guesses.beside_labels(store)
    others = None
    if reference_set is not None:
        own_model = model_of(store, model) if model or store.model else None
        others = as_gallery(reference_set, model=own_model, progress=progress, **_columns_of(reference_set, reading))
        check_rows(store), check_rows(others)  # type: ignore[func-returns-value]
        if (width := others.embeddings.shape[1]) != store.embeddings.shape[1]:
            raise InputError(f"{others.name} has {width} dimensions, unlike {store.name}. Embed both with one model.")
    named = None if cluster is None else clusters.named_clusters(store, cluster)
    resampling = replace(resampling, rows=len(store), reference_set=len(others or ()), clusters=named)

    concepts, embed = (
        Labels(store, min_group, target, resampling.chance_of_reference),
        text_embedder(store, model, progress),
    )
    taught = concepts
    if guesses.each:
        taught = Labels(guesses.in_place_of_labels(store), min_group, target, resampling.chance_of_reference)
    debiased = {"+".join(part.name for part in taught.parts(name)): name for name in listed(debias)}
    specs = [taught.spec(name, listed(keep), embed, prompts) for name in debiased.values()]
    learned = [concept for spec in specs for concept in (*spec.concepts, *spec.kept)]
    resampling = replace(resampling, guessed=reference_set is None and all(c.model_labelled for c in learned))
    measured = _measured(concepts, specs, watch, guesses.checked_columns(store))
    return Request(store, concepts, specs, measured, resampling, cluster, others, model, guesses)


def _columns_of(other: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """The gallery's choice of column holds for another table, unless that is a store or an array."""
    if not is_embedded(other):
        return {"text_column": reading.get("text_column")}
    try:
        load_store(other)
    except InputError:
        return {"embedding_column": reading.get("embedding_column")}
    return {}


def _measured(concepts: Labels, specs: list[DebiasSpec], watch: Names | None, guessed: list[str]) -> list[Concept]:
    """The debiased concepts, their intersections, and those that are kept, watched or given a target."""
    # By name, since true labels measure what was learned from guesses.
    found = [concepts.concept(concept.name, True) for spec in specs for concept in spec.concepts]
    found += map(concepts.concept, guessed)
    crossed = [concepts.if_concept(spec.name.replace("+", ":")) for spec in specs if len(spec.concepts) > 1]
    found += [*filter(None, crossed), *(concepts.concept(kept.name, True) for kept in specs[0].kept)]
    found += concepts.watchable() if watch is None else map(concepts.concept, listed(watch))
    found += map(concepts.concept, concepts.goals)
    return list({concept.name: concept for concept in found}.values())


def identity_of(
    opened: Opened, given: Sequence[Any], derived: Sequence[Any], methods: Sequence[str | None]
) -> str | None:
    """A hash of all that decides the result, or None if a method has none.

    All hosts must be `given` the same. What they derive from that, such as embedded text, may round differently.
    """
    known = provenance.digest(provenance.code_digest(), opened.clusters, *given)
    if len(np.unique(devices.from_each_host(np.frombuffer(known.encode(), np.uint8)), axis=0)) > 1:
        raise InputError("The hosts have different inputs, settings or versions. Give each the same files and flags.")
    return None if None in methods else provenance.digest(known, opened.gallery.scale, *derived, *methods)


def report_undefined(notes: Sequence[str], any_defined: bool) -> None:
    """Say what was left out of the averages, and refuse an audit in which no edit was defined at all."""
    if notes and not any_defined:
        raise InputError(notes[0])
    for note in notes:
        warn(note)
