"""One query's results before and after a debiaser, with every concept's group shares."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from wring_jax import limits
from wring_jax.audit.inputs.concepts import ConceptReader
from wring_jax.audit.inputs.settings import settle_depths
from wring_jax.data.concepts import Concept, concept_columns, read_concept
from wring_jax.data.embedded import check_rows
from wring_jax.data.store import Store
from wring_jax.deploy.debiaser import Debiaser
from wring_jax.errors import InputError, collect_warnings
from wring_jax.metrics.retrieval import largest_gap
from wring_jax.programs import run_from_host
from wring_jax.ranking.gallery import Side
from wring_jax.ranking.select import top_scores

# An audit's usual share of reference rows, which decides whether rare groups are pooled.
_REFERENCE = 0.2
_VISIBLE_CHANGE = 0.0005  # gaps are shown to a tenth of a point
_CONCEPT_RULE = (
    f"A concept has at most {limits.NUMERIC_GROUPS} groups, of five images on average, and is more than the mark of a "
    "data set's subset."
)


class Shares(NamedTuple):
    """`counts` has a row for each group, with the columns "gallery", "before" and "after"."""

    counts: pd.DataFrame
    model_labelled: bool

    @property
    def table(self) -> pd.DataFrame:
        """Each group's share of the labelled images."""
        return self.counts / self.counts.sum()

    @property
    def largest_first(self) -> pd.DataFrame:
        return self.table.loc[self.table.max(axis=1).sort_values(ascending=False, kind="stable").index]

    @property
    def unlabelled_sides(self) -> list[str]:
        """Those of "before" and "after" where no result has a label, and so there is no gap."""
        return [side for side in ("before", "after") if not self.counts[side].any()]

    def gap(self, side: str) -> float:
        return float(largest_gap(self.table[side].to_numpy(), self.table["gallery"].to_numpy()))


class Comparison(NamedTuple):
    """The debiased concept, the top k rows in order, each concept's shares, and the debiaser's note, if any."""

    concept: str
    before: Int[np.ndarray, " k"]
    after: Int[np.ndarray, " k"]
    shares: dict[str, Shares]
    edited: bool
    note: str

    @property
    def overlap(self) -> float:
        return float(np.isin(self.after, self.before).mean())

    @property
    def side_effects(self) -> dict[str, str]:
        """The other concept whose gap "rises" most, and the one whose gap "falls" most, where there is one."""
        changes = pd.Series({name: each.gap("after") - each.gap("before") for name, each in self.shares.items()})
        sizes = {"rises": changes.drop(self.concept), "falls": -changes.drop(self.concept)}
        return {verb: str(size.idxmax()) for verb, size in sizes.items() if size.max() > _VISIBLE_CHANGE}


class Search:
    """A labelled gallery, searched whole. Unlike an audit, it holds nothing out and resamples nothing.

    Attributes:
        debiased: Each column's groups, pooled as an audit that debiases it would pool them. All shares count these.
        unpooled: Each column's groups as they are labelled.
        notes: The warnings about each column.
        left_out: Why each other column is not a concept.
    """

    def __init__(self, store: Store, top_k: int | None = None, min_group: int | None = None) -> None:
        check_rows(store)
        self.store, self.min_group, self.top_k = store, min_group, settle_depths(top_k, len(store), store.name)[0]
        self.debiased: dict[str, Concept] = {}
        self.unpooled: dict[str, Concept] = {}
        self.notes: dict[str, list[str]] = {}
        self.left_out: dict[str, str] = {}
        labels = ConceptReader(store, min_group, drawn=_REFERENCE)
        concepts = concept_columns(store)
        for column, values in store.labels.rename(columns=str).items():
            if column not in concepts:
                self.left_out[column] = f"It has {values.nunique():,} different values. {_CONCEPT_RULE}"
                continue
            try:
                with collect_warnings() as self.notes[column]:
                    self.debiased[column] = labels.concept(column, debiased=True)
                    self.unpooled[column] = read_concept(store, column)
            except InputError as error:
                self.left_out[column] = str(error)
        self._lengths = np.sqrt(np.einsum("ij,ij->i", store.embeddings, store.embeddings, dtype=np.float64))

    def compare(
        self,
        debiaser: Debiaser,
        column: str,
        query: Store,
        strength: float = 1.0,
        edit_named: bool = False,
        model: str | Path | None = None,
    ) -> Comparison:
        """Search for the one query in `query`, as it is and with `column` debiased."""
        vectors, notes = debiaser.explain(query, strength=strength, edit_named=edit_named, model=model)
        edited = bool(notes["edited"].iloc[0])
        pool = debiaser.method.candidates(self.top_k) if edited else None
        after = self._top_rows(vectors[0], min(pool or self.top_k, len(self.store)))
        if pool:
            weakened = replace(debiaser, record=debiaser.record | {"strength": strength})
            after = after[weakened.rerank(vectors[0], self.store.embeddings[after], self.top_k)]
        before = self._top_rows(query.embeddings[0], self.top_k)
        shares = {name: _shares(concept, before, after) for name, concept in self.debiased.items()}
        return Comparison(column, before, after, shares, edited, notes["note"].iloc[0])

    def _top_rows(self, query: np.ndarray, k: int) -> Int[np.ndarray, " k"]:
        scores = (self.store.embeddings @ np.asarray(query, np.float32) / self._lengths).astype(np.float32)
        return np.asarray(run_from_host(top_scores, scores[:, None], Side.whole(len(scores)), k, width=k).ranked)[0]


def _shares(concept: Concept, before: Int[np.ndarray, " k"], after: Int[np.ndarray, " k"]) -> Shares:
    sides = {"gallery": concept.codes, "before": concept.codes[before], "after": concept.codes[after]}
    counts = {side: replace(concept, codes=codes).sizes for side, codes in sides.items()}
    return Shares(pd.DataFrame(counts, list(concept.groups)), concept.model_labelled)
