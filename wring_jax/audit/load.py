"""The first step of an audit: all reading and checking."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wring_jax import limits
from wring_jax.audit.core import Labels
from wring_jax.audit.evidence import Sources
from wring_jax.audit.inputs import copies
from wring_jax.audit.inputs.concepts import DebiasSpec, embed_rewrites, unit_rows
from wring_jax.audit.inputs.hashes import input_record
from wring_jax.audit.inputs.labelled import Labelled, names_of, read, regrouped, texts_of
from wring_jax.audit.inputs.queries import measurable, rows_among
from wring_jax.audit.inputs.relevance import relevant_rows
from wring_jax.audit.inputs.settings import Settings, listed_depths
from wring_jax.audit.oracle import Oracle
from wring_jax.audit.scan import label_rows
from wring_jax.audit.splits import Clusters
from wring_jax.data.concepts import Concept
from wring_jax.data.embedded import is_embedded
from wring_jax.data.names import listed
from wring_jax.data.store import Store
from wring_jax.embedding.inputs import as_queries, open_queries
from wring_jax.errors import InputError, warn
from wring_jax.files import digest
from wring_jax.kernels.edits import Edited
from wring_jax.methods.base import Method
from wring_jax.methods.precomputed import Fix, Precomputed

# A block holds a number for each row and query.
_ROWS_TIMES_QUERIES, _MOST_QUERIES = 2**26, 128


@dataclass(frozen=True, eq=False, kw_only=True)
class Data(Labelled):
    """All that an audit has read. In a classification, the queries are the classes of `task`.

    Attributes:
        measured: The debiased concepts, their intersections, and those that are kept, watched or given a target.
        clusters: The units that stay on one side and are shuffled together, if they are not single rows.
        vectors: The unit queries.
        sentences: For each query, the texts whose mean it is, if they are known.
        embedded_text: Whether any queries, or words to scan for, came as text.
        methods: Under the names that results give them.
        records: The name and hash of each input. The gallery's are made in the background.
        content: The hash of the embeddings, for checkpoints and other hosts.
        asks_for_group: For each measured concept, the queries that name one of its groups. They are not measured.
        words: The concepts to scan for, and in `vocabulary` which rows show each.
    """

    measured: list[Concept]
    clusters: Clusters | None
    vectors: Float[np.ndarray, "queries dim"]
    sentences: Sequence[Sequence[str]] | None
    embedded_text: bool
    methods: dict[str, Method]
    records: "Future[dict[str, Any]]"
    content: "Future[str] | None"
    task: Concept | None = None
    asks_for_group: Bool[np.ndarray, "concepts queries"] | None = None
    queries: Store | Any = None
    relevant: tuple[Bool[np.ndarray, "masks rows"], Int[np.ndarray, " queries"]] | None = None
    words: Store | None = None
    vocabulary: Bool[np.ndarray, "words rows"] | None = None

    def sources(self, spec: DebiasSpec, queries: slice = slice(None)) -> Sources:
        task = self.task and self.once("task", partial(self.as_learned, self.task))
        return replace(super().sources(spec), queries=self.vectors[queries], task=task)

    def supply(self, spec: DebiasSpec, queries: slice, name: str) -> Any:
        """One of `evidence.SUPPLIED`, made when a method first reads it."""
        match name:
            case "queries":
                return self.vectors
            case "scores":
                return self._scores_of(queries)
            case "rewrites":
                return self.once((name, spec.name), partial(self._rewrites, spec))[queries]
            case "classes":
                return self.task and self.vectors[: len(self.task.groups)]  # the rest have no rows to learn from
            case "class_prompts":
                return self.task and self.once((name, spec.name), partial(spec.class_prompts, self.task))
        return self.supply_to_fit(spec, name)

    def _scores_of(self, queries: slice) -> Float[Array, "rows queries"]:
        """Only the scores of the latest queries are kept."""
        with self._lock:
            kept, asked = self.once("scores", dict), queries.indices(len(self.vectors))
            if asked not in kept:
                kept.clear()
                kept[asked] = self.scores(self.vectors[queries])
            return kept[asked]

    @property
    def query_groups(self) -> list[slice]:
        """The queries that are searched together. A classification's are its classes, and cannot be parted."""
        rows, queries = len(self.rows.scales), len(self.vectors)
        most = queries if self.task is not None else int(np.clip(_ROWS_TIMES_QUERIES // rows, 1, _MOST_QUERIES))
        size = -(-queries // -(-queries // most))
        return [slice(start, min(start + size, queries)) for start in range(0, queries, size)]

    @property
    def is_query(self) -> Bool[np.ndarray, " rows"] | None:
        """The rows that are queries too, if any is."""
        scores = map(self._scores_of, self.query_groups if self.task is None else ())
        return self.once("is query", partial(rows_among, self, scores))

    @property
    def has_rewrites(self) -> bool:
        return any(name == ("rewrites", spec.name) for name, _ in self._made for spec in self.specs)

    def _rewrites(self, spec: DebiasSpec) -> Float[np.ndarray, "queries groups dim"]:
        texts = None if self.sentences is None else [text for each in self.sentences for text in each]
        starts = np.cumsum([0, *map(len, self.sentences or ())])[:-1]
        return unit_rows(np.add.reduceat(embed_rewrites(spec.embed, texts, spec.phrases), starts))

    def labels(self, queries: slice, in_one_stack: bool) -> Labels:
        """One stack of concepts compiles sooner, and a stack for each runs sooner."""

        def on_the_device() -> Labels:
            concepts = [self.as_measured(concept) for concept in self.measured]
            codes, sizes = np.stack([concept.codes for concept in concepts]), [len(c.groups) for c in concepts]
            goals = np.zeros((len(concepts), max(sizes)), np.float32)
            for goal, concept, size in zip(goals, concepts, sizes, strict=True):
                goal[:size] = np.nan if concept.goal is None else concept.goal
            stacks: Any = [codes], [goals]
            if not in_one_stack:
                stacks = list(codes[:, None]), [goal[None, :size] for goal, size in zip(goals, sizes, strict=True)]
            return jax.device_put(Labels(*stacks, None, self.vocabulary))  # type: ignore[call-arg]

        relevant = None
        if self.relevant is not None:  # only these queries' masks go to the device
            masks, numbers = self.relevant[0], self.relevant[1][queries]
            relevant = np.pad(masks[numbers], ((0, 0), (0, len(self.reference_set or ())))), numbers >= 0
        return self.once(("labels", in_one_stack), on_the_device)._replace(relevant=relevant)

    def oracle(self, spec: DebiasSpec) -> Oracle:
        by_name = {concept.name: concept for concept in self.measured}
        balanced = (self.as_measured(by_name[concept.name]) for concept in spec.concepts)
        return self.once(("oracle", spec.name), lambda: Oracle.of(list(balanced)))


def load(gallery: Any, queries: Any, settings: Settings) -> Data:
    """Read the gallery and the queries. What is too large is refused before anything is embedded."""
    opened = open_queries(list(queries) if hasattr(queries, "__next__") else queries)
    embedded, count = (opened, len(opened)) if isinstance(opened, Store) else (None, len(opened.table))
    debiased = set(listed(settings.debias))
    _check_size(settings, count, len(debiased) * len(debiased | set(listed(settings.watch))))
    labelled = read(gallery, settings, embedded)
    measured = labelled.concepts_to_measure()
    _check_size(settings, count, len(labelled.specs) * len(measured))

    store, words, vocabulary = labelled.store, None, None
    asked = as_queries(opened, store, model=settings.model, progress=settings.progress)
    asked = replace(asked, embeddings=np.array(asked.embeddings))  # a result keeps them, whatever becomes of the user's
    if settings.scan is not False and settings.scan is not None:
        source = "queries:vocabulary" if settings.scan is True else settings.scan
        words = as_queries(source, store, model=settings.model, progress=settings.progress)
        vocabulary = label_rows(labelled.scores, len(store), unit_rows(words.embeddings))
    texts = texts_of(asked)
    return with_queries(
        labelled,
        gallery,
        {"queries": input_record(queries, asked.embeddings) | {"texts": list(map(str, asked.ids))}},
        **measurable(labelled, measured, texts),
        vectors=unit_rows(asked.embeddings),
        sentences=texts and [[text] for text in texts],
        embedded_text=embedded is None or (words is not None and not is_embedded(settings.scan)),
        methods=_methods(labelled, asked),
        queries=asked,
        relevant=relevant_rows(store, asked),
        words=words,
        vocabulary=vocabulary,
    )


def with_queries(labelled: Labelled, gallery: Any, records: dict[str, Any], **more: Any) -> Data:
    """Add the clusters and the hashes, and `more`. `gallery` is what the user gave."""
    is_compared = labelled.settings.checkpoints is not None or jax.process_count() > 1
    background = ThreadPoolExecutor(1)
    content = background.submit(digest, labelled.rows.rows) if is_compared else None
    hashed = background.submit(lambda: {"gallery": input_record(gallery, labelled.store.embeddings)} | records)
    background.shutdown(wait=False)
    known = {field.name: getattr(labelled, field.name) for field in fields(labelled) if field.init}
    clusters = copies.clusters_of(labelled)
    return Data(**known | more, clusters=clusters, records=hashed, content=content).sharing_rows_with(labelled)


def reloaded(data: Data, settings: Settings) -> Data:
    """The same rows, queries and clusters, which are not read again, under other splits, depths or methods."""
    changed = regrouped(data, settings)
    measured = changed.concepts_to_measure()
    _check_size(settings, len(data.vectors), len(changed.specs) * len(measured))
    concepts = measurable(changed, measured, texts_of(data.queries))
    return replace(changed, **concepts, methods=_methods(changed, data.queries)).sharing_rows_with(data)


def _check_size(settings: Settings, queries: int, series: int) -> None:
    rows = series * len(settings.variants) * settings.bootstraps * queries * max(len(listed_depths(settings.top_k)), 1)
    limits.check(rows, limits.RESULT_ROWS, "rows of results", "Use fewer replicates, queries, methods or concepts.")


def _methods(labelled: Labelled, queries: Store) -> dict[str, Method]:
    return {name: _as_method(name, fix, queries, labelled) for name, fix in labelled.settings.chosen.items()}


def _as_method(name: str, fix: Any, queries: Store, labelled: Labelled) -> Method:
    """A debiaser as it serves these queries, or queries that are edited already, in the form of a method."""
    if isinstance(fix, Method):
        return fix
    settings = labelled.settings
    if labelled.specs[0].kept:
        warn(f"{name} is already made, so `keep` does not change it. To keep a concept, fit it with `keep`.")
    if isinstance(fix, Fix):
        return fix._serve(queries, labelled.store, settings.strengths_of(name), settings.model)
    edited = as_queries(fix, labelled.store, model=settings.model)
    if len(edited) != len(queries):
        raise InputError(
            f"{name} has {len(edited):,} edited queries for {len(queries):,}. Give one for each, in order."
        )
    vectors, ours, theirs = unit_rows(edited.embeddings), names_of(queries), names_of(edited)
    if ours and theirs and ours != theirs:
        rows = {text: row for row, text in enumerate(theirs)}
        if len(rows) < len(theirs) or rows.keys() != set(ours):
            raise InputError(f"{name} names other queries than those audited. Give the same texts, or a bare array.")
        vectors = vectors[[rows[text] for text in ours]]
    return Precomputed(Edited(vectors, np.zeros(len(vectors), np.int32)))  # type: ignore[arg-type]
