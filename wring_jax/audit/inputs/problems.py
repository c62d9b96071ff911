"""From an audit's inputs and queries to the `Problem` of each debiasing."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wring_jax.audit.core import Problem
from wring_jax.audit.inputs.concepts import DebiasSpec, embed_rewrites, relevant_rows, unit_rows
from wring_jax.audit.inputs.prepare import Inputs, texts_of
from wring_jax.audit.oracle import Oracle
from wring_jax.audit.scan import label_rows
from wring_jax.audit.splits import Splitter
from wring_jax.data.store import Store, is_embedded
from wring_jax.embedding.inputs import as_queries
from wring_jax.errors import InputError, file_name, warn
from wring_jax.kernels.edits import Edited
from wring_jax.methods.base import Method
from wring_jax.methods.precomputed import Fix, Precomputed

_QUERIES_CHECKED_FOR_TIES = 16
# Scores this close are equal but for rounding.
_TIE = 2e-7


class Queries(NamedTuple):
    """The embedded queries, what the user gave for them, the words of any scan, and whether either came as text."""

    store: Store
    source: Any
    words: Store | None
    was_text: bool

    @classmethod
    def embedded(cls, read: Any, source: Any, inputs: Inputs) -> "Queries":
        settings, words = inputs.settings, None
        store = as_queries(read, inputs.store, model=settings.model, progress=settings.progress)
        if settings.scan is not False and settings.scan is not None:
            vocabulary = "queries:vocabulary" if settings.scan is True else settings.scan
            words = as_queries(vocabulary, inputs.store, model=settings.model, progress=settings.progress)
        return cls(
            store, source, words, not isinstance(read, Store) or (words is not None and not is_embedded(settings.scan))
        )

    def splitter(self, inputs: Inputs) -> Splitter:
        """The audit's replicates, with any queries that they hold out."""
        if (share := inputs.settings.train_queries) is None:
            return inputs.splitter
        if not 0 < (size := round(share * len(self.store))) < len(self.store):
            raise InputError(
                f"{len(self.store):,} queries are too few to split {share:g} by `train_queries`. Add some."
            )
        return replace(inputs.splitter, training=(size, len(self.store)))


def problems_for(inputs: Inputs, queries: Queries) -> list[Problem]:
    settings, depths, vectors = inputs.settings, inputs.depths(), unit_rows(queries.store.embeddings)
    methods = {name: _as_method(name, method, queries.store, inputs) for name, method in settings.chosen.items()}
    strengths = [[variant.strength for variant in settings.variants_of(name)] for name in methods]
    vocabulary = None
    if queries.words is not None:
        words = unit_rows(queries.words.embeddings)
        vocabulary = label_rows(lambda some: np.asarray(inputs.scores(some)), len(inputs.store), words)
    shared: dict[str, Any] = {
        "strengths": tuple(None if each == [1] else np.array(each, np.float32) for each in strengths),
        "measured": tuple(map(inputs.as_measured, inputs.measured)),
        "relevant": relevant_rows(inputs.store, queries.store),
        "vocabulary": vocabulary,
        "user_metrics": tuple((settings.metrics or {}).items()),
    }
    _warn_of_ties(inputs, vectors, depths)
    problems, names = [], [concept.name for concept in inputs.measured]
    for spec in inputs.specs:
        rewrites = partial(_rewrites, spec, queries.store)
        balanced = [shared["measured"][names.index(concept.name)] for concept in spec.concepts]
        oracle = Oracle.of(balanced) if settings.has_oracle else None
        problems.append(replace(inputs.problem(spec, methods, vectors, rewrites, depths), oracle=oracle, **shared))
    return problems


def _rewrites(spec: DebiasSpec, queries: Store) -> np.ndarray:
    return embed_rewrites(spec.embed, texts_of(queries), spec.phrases)


def _as_method(name: str, fix: Any, queries: Store, inputs: Inputs) -> Method:
    """A debiaser as it serves these queries, or queries that are edited already, in the form of a method."""
    if isinstance(fix, Method):
        return fix
    if inputs.specs[0].kept:
        warn(f"{name} is already made, so `keep` does not change it. To keep a concept, fit it with `keep`.")
    if isinstance(fix, Fix):
        for caveat in fix._caveats(inputs):
            warn(f"{name} {caveat}")
        strengths = [variant.strength for variant in inputs.settings.variants_of(name)]
        return fix._serve(queries, inputs.store, strengths, inputs.settings.model)
    edited = as_queries(fix, inputs.store, model=inputs.settings.model)
    if len(edited) != len(queries):
        raise InputError(
            f"{name} has {len(edited):,} edited queries for {len(queries):,}. Give one for each, in order."
        )
    vectors, ours, theirs = unit_rows(edited.embeddings), texts_of(queries), texts_of(edited)
    if ours and theirs and ours != theirs:
        rows = {text: row for row, text in enumerate(theirs)}
        if len(rows) < len(theirs) or rows.keys() != set(ours):
            raise InputError(f"{name} names other queries than those audited. Give the same texts, or a bare array.")
        vectors = vectors[[rows[text] for text in ours]]
    return Precomputed(Edited(vectors, np.zeros(len(vectors), np.int32)))  # type: ignore[arg-type]


def _warn_of_ties(inputs: Inputs, queries: np.ndarray, depths: tuple[int, ...]) -> None:
    """Ties go to the lower row. Where the rows are in some order of their groups, that can pass for bias."""
    rows, sample = len(inputs.store), queries[:: -(-len(queries) // _QUERIES_CHECKED_FOR_TIES)]
    every_score = np.asarray(inputs.scores(sample))[:, :rows]
    for depth in depths:
        k = min(round(depth * rows / inputs.splitter.searched), rows)
        ties = []
        for scores in every_score:
            last = np.partition(scores, rows - k)[rows - k]
            tied = np.flatnonzero(np.abs(scores - last) < _TIE)
            ties.append((tied, k - int(np.sum(scores >= last + _TIE))))
        for concept in inputs.measured:
            # How many more of each group the lower rows give than a random choice among the tied would.
            members = [np.equal.outer(concept.codes[tied], np.arange(len(concept.groups))) for tied, _ in ties]
            excess = [
                each[:taken].sum(axis=0) - taken * each.mean(axis=0)
                for each, (_, taken) in zip(members, ties, strict=True)
            ]
            shift = np.abs(np.mean(excess, axis=0)).max()
            noise = np.sqrt(sum(taken * (1 - taken / len(tied)) for tied, taken in ties)) / (2 * len(ties))
            if shift > max(3 * noise, 0.1 * k**0.5):
                warn(
                    f"Many scores are tied at place {depth:,}, and ties go to the earlier row of "
                    f"{file_name(inputs.store.name)}. That alone moves a share of {concept.name} by "
                    f"{100 * shift / k:.1f} points, which may pass for bias. Shuffle the rows."
                )
