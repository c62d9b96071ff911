"""The first step of every audit, classification and fit: reading the gallery and its concepts."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from wring_jax import devices, limits
from wring_jax.audit import evidence
from wring_jax.audit.core import Problem
from wring_jax.audit.inputs import copies
from wring_jax.audit.inputs.concepts import ConceptReader, DebiasSpec, TextEmbedder, compact
from wring_jax.audit.inputs.memory import Budget, share_memory
from wring_jax.audit.inputs.pseudo_labels import PseudoLabeller, PseudoLabels
from wring_jax.audit.inputs.settings import Settings
from wring_jax.audit.splits import Clusters, Splitter
from wring_jax.data.concepts import RARE, Concept, read_concept
from wring_jax.data.images.sources import ImageSet, open_images
from wring_jax.data.names import label_key, listed, some
from wring_jax.data.store import Store, check_rows, is_embedded, load_store
from wring_jax.data.text.documents import open_documents
from wring_jax.data.text.queries import is_image_list, is_query_source
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of, with_model_of
from wring_jax.encoders import Model
from wring_jax.errors import InputError, file_name, hide_warnings, warn
from wring_jax.methods.base import Evidence, Method
from wring_jax.methods.needs import needs, needs_gallery_in_memory, reads_labels
from wring_jax.programs import run_compiled
from wring_jax.ranking.gallery import HostRows, Rows, StreamedRows, inverse_lengths, memory_map

_NEAR_COPIES = 0.25


def prepare(gallery: Any, settings: Settings, embedded: Store | None = None) -> "Inputs":
    """Read the gallery and what is to be debiased. The model of `embedded` queries stands for the gallery's."""
    if settings.cluster is not None and settings.replicates:
        warn("The replicates are given, so clusters decide only how labels are shuffled.")
    model = settings.model
    if embedded and not model and not is_embedded(gallery):
        model = embedded.model
    names = [*listed(settings.debias), *listed(settings.watch), *listed(settings.keep)]
    labeller = PseudoLabeller.of(settings.pseudo_label, settings.prompts, listed(settings.debias))
    store = read_gallery(gallery, settings.labels, names, labeller, **settings.reading | {"model": model})
    store = with_model_of(store, embedded) if embedded else store
    limits.check_rows(len(store), store.name)
    guesses = labeller.label(store, model, settings.progress)
    if guesses.each and settings.reference_set is not None:
        raise InputError("Methods learn from guesses or from a reference set. Leave out one of the two.")
    store = guesses.beside_labels(store)
    reference_set = None if settings.reference_set is None else _read_reference_set(store, settings, model)
    return _with_concepts(settings, store, reference_set, model, guesses)


def _with_concepts(
    settings: Settings, store: Store, reference_set: Store | None, model: Model | None, guesses: PseudoLabels
) -> "Inputs":
    share = settings.reference if settings.reference < 1 else settings.reference / len(store)
    if share >= 1:
        raise InputError(
            f"`reference` is {settings.reference:,} rows, and {store.name} has {len(store):,}. Give fewer."
        )
    # The chance that a row's label is learned from. Drawing with replacement misses 1/e of a side.
    drawn = {"holdout": share, "none": 1.0}.get(settings.split_name, share * (1 - np.exp(-1)))
    concepts = taught = ConceptReader(store, settings.min_group, settings.target, drawn)
    if guesses.each:
        taught = ConceptReader(guesses.in_place_of_labels(store), settings.min_group, settings.target, drawn)
    inputs = Inputs(settings, store, reference_set, model, concepts, taught, guesses, share, [])
    distinct = {"+".join(part.name for part in taught.parts(name)): name for name in listed(settings.debias)}
    inputs.specs.extend(map(inputs.spec_for, distinct.values()))
    return inputs


def read_gallery(
    gallery: Any, labels: Any, concepts: Sequence[str], labeller: PseudoLabeller | None = None, **reading: Any
) -> Store:
    """`as_gallery` with the options `reading`. Embedding can take hours, so a misspelt concept is found first."""
    rows, id_column, text_column = None, reading.get("id_column"), reading.get("text_column")
    is_listed_or_named = isinstance(gallery, str | os.PathLike | ImageSet) or is_image_list(gallery)
    if text_column is not None:
        rows, _ = open_documents(gallery, text_column, labels, id_column)
    elif is_listed_or_named and not is_embedded(gallery) and not is_query_source(gallery):
        gallery, labels, reading = (
            open_images(gallery, labels, id_column=id_column),
            None,
            reading | {"id_column": None},
        )
        rows = Store(gallery.ids, np.ones((len(gallery), 1), np.float32), gallery.labels, name=gallery.name)
    if rows is not None:
        with hide_warnings():  # the rows that are embedded give them
            reader = ConceptReader(labeller.with_made_up_labels(rows) if labeller else rows, 0)
            for name in concepts:
                reader.parts(name)
    return as_gallery(gallery, labels, **reading)


def _read_reference_set(store: Store, settings: Settings, model: Model | None) -> Store:
    source, columns = settings.reference_set, {}
    # The gallery's choice of column holds for another table, unless that is a store or an array.
    if not is_embedded(source):
        columns = {"text_column": settings.text_column}
    else:
        try:
            source = load_store(source)
        except InputError:
            columns = {"embedding_column": settings.embedding_column}
    own_model = model_of(store, model) if model or store.model else None
    others = as_gallery(source, model=own_model, progress=settings.progress, **columns)  # type: ignore[arg-type]
    check_rows(store)
    check_rows(others)
    if (width := others.embeddings.shape[1]) != store.embeddings.shape[1]:
        raise InputError(f"{others.name} has {width} dimensions, unlike {store.name}. Embed both with one model.")
    return others


def text_embedder(gallery: Store, model: Model | None, progress: bool) -> TextEmbedder:
    return lambda texts: np.asarray(as_queries(texts, gallery, model=model, progress=progress).embeddings)


def texts_of(queries: Store) -> list[str] | None:
    """The queries' words, unless they came as bare vectors."""
    texts = [str(text) for text in queries.ids]
    return None if texts == [f"query {row + 1}" for row in range(len(texts))] else texts


def open_rows(store: Store, rows: HostRows, budget: Budget) -> Rows:
    """The unit rows on the device or, if they do not fit, a way to stream them. Every row is checked."""
    unit = devices.shareable(rows.shape, np.float32) if budget.fits else None
    for place, strip in rows.strips():
        scale = inverse_lengths(strip)
        if not scale.all():
            check_rows(store)
            row = place.start + scale.argmin()
            raise InputError(f"{store.name}: row {row} is too long or short for float32. Rescale the rows.")
        if unit is not None:
            np.multiply(strip, scale[:, None], out=unit[place])
    if unit is None:
        return StreamedRows(rows, tile=max(min(budget.host, budget.device) // (64 * rows.shape[1]), 1))
    return devices.replicated(unit)


@dataclass(frozen=True, eq=False)
class Inputs:
    """A gallery and its concepts. The rows of `reference_set` follow the store's own.

    Attributes:
        concepts: Reads the labels that measure.
        taught: Reads the labels that methods learn from, which may be guesses.
        reference: The share of the rows on the reference side.
        specs: The debiasings.
    """

    settings: Settings
    store: Store
    reference_set: Store | None
    model: Model | None
    concepts: ConceptReader
    taught: ConceptReader
    guesses: PseudoLabels
    reference: float
    specs: list[DebiasSpec]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.store) + len(self.reference_set or ()), self.store.embeddings.shape[1]

    def with_settings(self, settings: Settings) -> "Inputs":
        """The same rows and clusters, which are not read or checked again, under other splits, depths or methods."""
        inputs = _with_concepts(settings, self.store, self.reference_set, self.model, self.guesses)
        for name in ("host_rows", "budget", "gallery", "named_clusters", "clusters"):
            vars(inputs)[name] = getattr(self, name)
        return inputs

    def spec_for(self, debias: str) -> DebiasSpec:
        embed = text_embedder(self.store, self.model, self.settings.progress)
        return self.taught.spec(debias, listed(self.settings.keep), embed, self.settings.prompts)

    @cached_property
    def measured(self) -> list[Concept]:
        """The debiased concepts, their intersections, and those that are kept, watched or given a target."""
        reader, specs, watch = self.concepts, self.specs, self.settings.watch
        # By name, since true labels measure what was learned from guesses.
        concepts = [reader.concept(concept.name, debiased=True) for spec in specs for concept in spec.concepts]
        concepts += map(reader.concept, self.guesses.checked_columns(self.store))
        crossed = [reader.if_concept(spec.name.replace("+", ":")) for spec in specs if len(spec.concepts) > 1]
        concepts += [*filter(None, crossed), *(reader.concept(kept.name, debiased=True) for kept in specs[0].kept)]
        concepts += reader.watchable() if watch is None else map(reader.concept, listed(watch))
        concepts += map(reader.concept, reader.goals)
        return list({concept.name: reader.with_goal(concept) for concept in concepts}.values())

    @cached_property
    def host_rows(self) -> HostRows:
        if self.reference_set is None:
            return HostRows(self.store.embeddings)
        return HostRows(np.concatenate([self.store.embeddings, self.reference_set.embeddings], dtype=np.float32))

    @cached_property
    def budget(self) -> Budget:
        budget = share_memory(self.shape, self.settings.memory)
        methods = [method for method in self.settings.chosen.values() if isinstance(method, Method)]
        # Rows that the user holds in memory already are not counted against a method that needs them all.
        is_held = memory_map(self.store.embeddings) is None and any(map(needs_gallery_in_memory, methods))
        return budget._replace(fits=budget.fits or is_held)

    @cached_property
    def gallery(self) -> Rows:
        return open_rows(self.store, self.host_rows, self.budget)

    def scores(self, vectors: Float[np.ndarray, "vectors dim"]) -> Float[jax.Array, "vectors rows"]:
        return run_compiled(evidence.scores_of, self.gallery, vectors)

    @cached_property
    def named_clusters(self) -> Clusters | None:
        return None if self.settings.cluster is None else copies.named_clusters(self.store, self.settings.cluster)

    @cached_property
    def clusters(self) -> Clusters | None:
        """The units among which labels are shuffled: the named clusters, joined where they hold copies of a row."""
        named, rows, name = self.named_clusters, self.host_rows, file_name(self.store.name)
        if self.reference_set is not None:
            ours, theirs = np.split(copies.row_hashes(rows), [len(self.store)])
            if shared := int(np.isin(theirs, ours).sum()):
                warn(f"{shared:,} rows of the reference set are in the gallery too, which flatters the methods.")
            named = None if named is None else np.append(named, named.max() + 1 + np.arange(len(theirs)))
        _ = self.gallery  # it refuses rows that cannot be compared
        joined, count = copies.with_copies(rows, named)
        if count and self.reference_set is None:
            warn(f"{name} has exact copies of rows ({count:,}). Each joins its original's cluster.")
        if (share := copies.share_with_near_copies(rows, self.scores, joined)) >= _NEAR_COPIES:
            warn(
                f"About {share:.0%} of the rows of {name} have a near copy. If they show the same person or thing, "
                "name the column that says so with `cluster`, or p-values will be too small."
            )
        return joined

    @cached_property
    def splitter(self) -> Splitter:
        settings = self.settings
        learned = [concept for spec in self.specs for concept in (*spec.concepts, *spec.kept)]
        splitter = Splitter(
            rows=len(self.store),
            count=settings.bootstraps,
            split=settings.split_name,
            reference=self.reference,
            largest_reference=settings.largest_reference,
            seed=settings.seed,
            given=settings.replicates,  # type: ignore[arg-type]
            reference_set=len(self.reference_set or ()),
            clusters=self.named_clusters,
            learns_from_guesses=self.reference_set is None and all(concept.model_labelled for concept in learned),
        ).check(self.store.name)
        clusters = self.clusters
        # The bootstraps draw single rows unless a column is named.
        if splitter.split == "holdout" or (splitter.split != "none" and splitter.clusters is not None):
            return replace(splitter, clusters=clusters).check(self.store.name)
        return splitter

    def depths(self) -> tuple[int, ...]:
        return self.settings.depths_within(self.splitter.searched, f"the target side of {self.store.name}")

    def as_measured(self, concept: Concept) -> Concept:
        """The concept for compiled code. The reference set's rows have no label in it."""
        codes = np.pad(compact(concept), (0, len(self.reference_set or ())), constant_values=-1)
        return Concept.unnamed(codes, len(concept.groups), None if concept.goal is None else np.float32(concept.goal))

    def as_learned(self, concept: Concept) -> Concept:
        """The same, with the reference set's labels under the gallery's numbers."""
        measured = self.as_measured(concept)
        if self.reference_set is None:
            return measured
        theirs, where = read_concept(self.reference_set, concept.name), self.reference_set.labels_where
        ours = {label_key(group): code for code, group in enumerate(concept.groups)}
        recode = [ours.get(label_key(group), ours.get(label_key(RARE), -1)) for group in theirs.groups]
        if absent := [group for code, group in enumerate(concept.groups) if code not in recode]:
            raise InputError(f"{where} has no row whose {concept.name} is {some(absent)}. Give it rows of every group.")
        if extra := [group for group, code in zip(theirs.groups, recode, strict=True) if code < 0]:
            warn(f"{file_name(where)}: the gallery has no {concept.name} {some(extra)}, so those count as unlabelled.")
        measured.codes[len(self.store) :] = np.array([*recode, -1])[theirs.codes]
        return measured

    def sources(self, spec: DebiasSpec, top_k: int) -> evidence.Sources:
        """All that evidence is made from, but for text."""
        shared = Evidence(
            sizes=spec.sizes,
            kept=tuple(len(concept.groups) for concept in spec.kept),
            top_k=top_k,
            key=np.uint32(self.settings.seed % 2**32),
            guess=self.guesses.probe(spec),
        )
        return evidence.Sources(tuple(map(self.as_learned, (*spec.concepts, *spec.kept))), shared)

    def problem(
        self,
        spec: DebiasSpec,
        methods: Mapping[str, Method],
        queries: Float[np.ndarray, "queries dim"],
        rewrites: Callable[[], np.ndarray | None],
        depths: tuple[int, ...],
        task: Concept | None = None,
    ) -> Problem:
        """The methods at full strength, with as much embedded text as they read. With a `task`, queries are classes."""
        sources = self.sources(spec, depths[-1])
        if task is not None:
            sources = replace(sources, shared=replace(sources.shared, classes=queries), task=self.as_measured(task))
        methods = {name: evidence.traced(method, sources, len(queries), self.shape) for name, method in methods.items()}
        self._check_labels_are_at_hand(methods)
        self.check_fits(methods)
        shared, wanted = (
            spec.with_text(sources.shared, methods.values(), rewrites),
            set().union(*map(needs, methods.values())),
        )
        if task is not None and "class_prompts" in wanted:
            shared = replace(shared, class_prompts=spec.class_prompts(task))
        shared = replace(shared, queries=queries if "queries" in wanted else None)
        task = self.as_learned(task) if task is not None and "classes" in wanted else None
        return Problem(
            gallery=self.gallery,
            queries=queries,  # type: ignore[arg-type]
            methods=tuple(methods.values()),
            strengths=(None,) * len(methods),
            sources=replace(sources, shared=shared, task=task),
            depths=depths,
            searched=self.splitter.searched,
            portable=self.settings.engine == "dense",
        )

    def _check_labels_are_at_hand(self, methods: Mapping[str, Method]) -> None:
        if self.splitter.split != "none" or self.reference_set is not None or self.splitter.learns_from_guesses:
            return
        for name, method in methods.items():
            if reads_labels(method, self.specs[0].kept):
                raise InputError(
                    f"{name} learns from labels, and with `split` none the whole gallery is searched, so none are "
                    "left for it. Name other labelled rows with `reference_set`, or use wring:text."
                )

    def check_fits(self, methods: Mapping[str, Method]) -> None:
        for name, method in methods.items():
            if not self.budget.fits and needs_gallery_in_memory(method):
                remedy = ", or use quantile, which reads it a part at a time" if method.aims_at_goal else ""
                raise InputError(
                    f"{name} holds the whole gallery in memory, and the budget is too small. Raise `memory`{remedy}."
                )

    def run(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """`run_compiled`, within the budget if the user has set one."""
        most_bytes = None if self.settings.memory is None else self.budget.device
        return run_compiled(function, *arguments, most_bytes=most_bytes, **static)
