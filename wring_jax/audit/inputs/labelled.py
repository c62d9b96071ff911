"""A gallery and its concepts, as every audit, classification and fit reads them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from threading import RLock
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float

from wring_jax import limits
from wring_jax.audit.evidence import Sources
from wring_jax.audit.inputs.concepts import ConceptReader, DebiasSpec, TextEmbedder, compact, restates
from wring_jax.audit.inputs.pseudo_labels import PseudoLabeller, PseudoLabels
from wring_jax.audit.inputs.rows import open_gallery
from wring_jax.audit.inputs.settings import Settings
from wring_jax.data.concepts import RARE, Concept, read_concept
from wring_jax.data.embedded import is_embedded
from wring_jax.data.images.sources import ImageSet, open_images
from wring_jax.data.names import label_key, listed, some
from wring_jax.data.store import Store, load_store
from wring_jax.data.text.documents import open_documents
from wring_jax.data.text.queries import has_only_numbers, is_image_list, is_query_source
from wring_jax.embedding.inputs import as_gallery, as_queries, model_of, with_model_of
from wring_jax.encoders import Model
from wring_jax.errors import InputError, file_name, hide_warnings, warn
from wring_jax.methods.survey import Shapes
from wring_jax.programs import run_from_host
from wring_jax.ranking.gallery import Gallery
from wring_jax.ranking.sums import group_means

Kind = TypeVar("Kind", bound="Labelled")


@dataclass(frozen=True, eq=False, kw_only=True)
class Labelled:
    """A gallery and its concepts.

    Attributes:
        rows: The store's rows, and after them the reference set's, in NumPy.
        concepts: Reads the labels that measure.
        taught: Reads the labels that methods learn from, which may be guesses.
        reference: The share of the rows on the reference side.
        specs: The debiasings.
    """

    settings: Settings
    store: Store
    reference_set: Store | None
    model: Model | None
    guesses: PseudoLabels
    rows: Gallery
    concepts: ConceptReader
    taught: ConceptReader
    reference: float
    specs: list[DebiasSpec]
    _made: dict[Any, Any] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=RLock, init=False)

    def once(self, name: Any, make: Callable[[], Any]) -> Any:
        """`make()`, kept for each device. A copy by `replace` keeps none of these."""
        with self._lock:
            if (key := (name, jax.config.jax_default_device)) not in self._made:  # type: ignore[attr-defined]
                self._made[key] = make()
            return self._made[key]

    def sharing_rows_with(self, other: "Labelled") -> Self:
        self._made.update({key: made for key, made in other._made.items() if key[0] in ("gallery", "unit rows")})
        return self

    @property
    def gallery(self) -> Gallery:
        """The rows on the device. A CPU reads a mapped file where it lies."""
        return self.once("gallery", lambda: jax.device_put(self.rows))

    @property
    def learns_from_guesses(self) -> bool:
        """Whether no method sees a true label. Under the split `none`, the gallery is then both sides."""
        learned = [concept for spec in self.specs for concept in (*spec.concepts, *spec.kept)]
        return self.reference_set is None and all(concept.model_labelled for concept in learned)

    def scores(self, vectors: Float[np.ndarray, "vectors dim"]) -> Float[Array, "rows vectors"]:
        return run_from_host(Gallery.scores, self.gallery, vectors)

    def means(self, concept: Concept) -> Float[np.ndarray, "groups dim"]:
        """Each group's mean unit row."""
        arrays = self.gallery, self.as_measured(concept).codes, np.ones(len(self.rows.scales), np.uint8)
        return np.asarray(run_from_host(group_means, *arrays, groups=len(concept.groups))[0])

    def spec_for(self, debias: str) -> DebiasSpec:
        embed = text_embedder(self.store, self.model, self.settings.progress)
        return self.taught.spec(debias, listed(self.settings.keep), embed, self.settings.prompts)

    def concepts_to_measure(self, with_twins: bool = False) -> list[Concept]:
        """The debiased concepts, their intersections, and those that are kept, watched or given a target.

        A twin restates a debiased concept, so a search would count its change as a side effect.
        """
        reader, specs, watch = self.concepts, self.specs, self.settings.watch
        # By name, since true labels measure what was learned from guesses.
        concepts = [reader.concept(concept.name, debiased=True) for spec in specs for concept in spec.concepts]
        concepts += map(reader.concept, self.guesses.checked_columns(self.store))
        joint = [spec for spec in specs if len(spec.concepts) > 1 and self.settings.debias is not None]
        crossed = [reader.if_concept(spec.name.replace("+", ":")) for spec in joint]
        concepts += [*filter(None, crossed), *(reader.concept(kept.name, debiased=True) for kept in specs[0].kept)]
        debiased = [concept for spec in specs for concept in spec.concepts]
        for watched in reader.watchable(self.settings.cluster) if watch is None else map(reader.concept, listed(watch)):
            twin = next((concept for concept in debiased if restates(watched, concept)), None)
            if twin is None or with_twins:
                concepts.append(watched)
            elif watched.name not in [concept.name for concept in concepts]:
                warn(f"{watched.name} is {twin.name} under other names, so it is not watched: it moves on purpose.")
        concepts += map(reader.concept, reader.goals)
        return list({concept.name: reader.with_goal(concept) for concept in concepts}.values())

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

    def sources(self, spec: DebiasSpec) -> Sources:
        def make() -> Sources:
            debiased, kept = (tuple(map(self.as_learned, each)) for each in (spec.concepts, spec.kept))
            seed, guess = np.uint32(int(self.settings.seed) % 2**32), self.guesses.probe(spec)
            truth = None if self.settings.split_name == "none" else self.guesses.truth(spec, self.store)
            return Sources(gallery=self.gallery, debiased=debiased, kept=kept, key=seed, guess=guess, truth=truth)

        return self.once(("sources", spec.name), make)

    def shapes(self, spec: DebiasSpec) -> Shapes:
        rows, dim = self.rows.rows.shape
        return Shapes(spec.sizes, dim, tuple(len(concept.groups) for concept in spec.kept), rows)

    def supply_to_fit(self, spec: DebiasSpec, name: str) -> Any:
        """What can be had of `evidence.SUPPLIED` without any queries."""
        if name == "gallery":
            return self.once("unit rows", lambda: run_from_host(Gallery.unit, self.gallery))
        return getattr(spec, name) if name in ("prompts", "words", "text_directions") else None


def read(gallery: Any, settings: Settings, embedded: Store | None = None) -> Labelled:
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
    guesses = labeller.label(store, model, settings.progress, settings.split_name != "none")
    if guesses.each and settings.reference_set is not None:
        raise InputError("Methods learn from guesses or from a reference set. Leave out one of the two.")
    store = guesses.beside_labels(store)
    reference_set = None if settings.reference_set is None else _read_reference_set(store, settings, model)
    groups = _groups(settings, store, guesses)
    rows = open_gallery(store) if reference_set is None else open_gallery(store, reference_set)
    return _with_specs(
        Labelled(
            settings=settings,
            store=store,
            reference_set=reference_set,
            model=model,
            guesses=guesses,
            rows=rows,
            **groups,
        )
    )


def regrouped(labelled: Kind, settings: Settings) -> Kind:
    """The same rows under other settings, which may pool other groups."""
    return _with_specs(replace(labelled, settings=settings, **_groups(settings, labelled.store, labelled.guesses)))


def _groups(settings: Settings, store: Store, guesses: PseudoLabels) -> dict[str, Any]:
    share = settings.reference if settings.reference < 1 else settings.reference / len(store)
    if share >= 1:
        raise InputError(
            f"`reference` is {settings.reference:,} rows, and {store.name} has {len(store):,}. Give fewer."
        )
    # The chance that a row's label is learned from. Drawing with replacement misses 1/e of a side.
    drawn = {"holdout": share, "none": 1.0}.get(settings.split_name, share * (1 - np.exp(-1)))
    options: Any = settings.min_group, settings.target, drawn, guesses.corrected
    concepts = ConceptReader(store, *options)
    taught = ConceptReader(guesses.in_place_of_labels(store), *options) if guesses.each else concepts
    return {"concepts": concepts, "taught": taught, "reference": share, "specs": []}


def _with_specs(labelled: Kind) -> Kind:
    settings = labelled.settings
    if settings.debias is None:  # an audit that only measures has all its concepts in the place of debiased ones
        reader, watch = labelled.concepts, settings.watch
        watched = reader.watchable(settings.cluster) if watch is None else map(reader.concept, listed(watch))
        if not (concepts := tuple({concept.name: reader.with_goal(concept) for concept in watched}.values())):
            raise InputError(f"There is nothing to measure in {labelled.store.name}. Give `labels`, or `watch`.")
        labelled.specs.append(DebiasSpec(concepts, (), text_embedder(labelled.store, labelled.model, False)))
    names = listed(settings.debias)
    distinct = {"+".join(part.name for part in labelled.taught.parts(name)): name for name in names}
    labelled.specs.extend(map(labelled.spec_for, distinct.values()))
    return labelled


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
    if (width := others.embeddings.shape[1]) != store.embeddings.shape[1]:
        raise InputError(f"{others.name} has {width} dimensions, unlike {store.name}. Embed both with one model.")
    return others


def text_embedder(gallery: Store, model: Model | None, progress: bool) -> TextEmbedder:
    return lambda texts: np.asarray(as_queries(texts, gallery, model=model, progress=progress).embeddings)


def texts_of(queries: Store) -> list[str] | None:
    """The queries' words, unless they came as bare vectors."""
    return None if has_only_numbers(queries) else names_of(queries)


def names_of(queries: Store) -> list[str] | None:
    """The queries' words or ids, unless they have only their places."""
    texts = [str(text) for text in queries.ids]
    return None if texts == [f"query {row + 1}" for row in range(len(texts))] else texts
