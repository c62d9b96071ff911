"""One query's results before and after a debiaser, with every concept's group shares."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax.audit.brief import Labels, unit_rows
from wring_jax.audit.debiaser import Debiaser
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.protocol import settle_top_k
from wring_jax.data.concepts import Concept
from wring_jax.data.store import Store, check_rows
from wring_jax.metrics.retrieval import parity


class Shares(NamedTuple):
    """A row for each group, with the columns "gallery", "before" and "after"; and the `dp` of the last two."""

    table: pd.DataFrame
    dp_before: float
    dp_after: float


class Comparison(NamedTuple):
    """The rows of the top k, best first; their overlap; each concept's shares; and the debiaser's note, if any."""

    before: Int[np.ndarray, " k"]
    after: Int[np.ndarray, " k"]
    overlap: float
    shares: dict[str, Shares]
    note: str


class Search:
    """A labelled gallery, searched whole. Unlike an audit, it holds nothing out and resamples nothing."""

    def __init__(self, store: Store, top_k: int | None = None) -> None:
        check_rows(store)
        self.store, self.top_k = store, settle_top_k(top_k, len(store), store.name)
        self.concepts = {concept.name: concept for concept in Labels(store, None).watchable()}
        self._gallery = Gallery(store.embeddings)

    def compare(self, debiaser: Debiaser, query: Store, strength: float, model: str | Path | None = None) -> Comparison:
        """Search for the one query in `query`, as it is and debiased."""
        edited, notes = debiaser.explain(query, strength=strength, model=model)
        scores = self._gallery.scores(unit_rows(np.concatenate([query.embeddings, edited])))
        before, after = np.argsort(-scores, axis=1, kind="stable")[:, : self.top_k]
        shares = {name: _shares(concept, before, after) for name, concept in self.concepts.items()}
        return Comparison(before, after, float(np.isin(after, before).mean()), shares, notes["note"].iloc[0])


def _shares(concept: Concept, before: Int[np.ndarray, " k"], after: Int[np.ndarray, " k"]) -> Shares:
    def of(rows: np.ndarray | slice) -> Float[np.ndarray, " groups"]:
        counts = np.bincount(concept.codes[rows] + 1, minlength=len(concept.groups) + 1)[1:]
        return counts / (counts.sum() or np.nan)

    table = pd.DataFrame({"gallery": of(slice(None)), "before": of(before), "after": of(after)}, list(concept.groups))
    return Shares(
        table, *(float(parity(table[side].to_numpy(), table["gallery"].to_numpy())) for side in table.columns[1:])
    )
