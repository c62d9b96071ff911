"""The scan for side effects that needs no labels: which text concepts the results gained or lost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from wring_jax.audit.gallery import Gallery

# The model labels an image with a concept when it is in this top share of the gallery for the concept's text.
PRESENT_SHARE = 0.1
_ERROR_RATE = 0.05
# With fewer replicates, their spread says too little to call anything significant.
LEAST_REPLICATES = 5


@dataclass(frozen=True)
class Vocabulary:
    names: list[str]
    present: Bool[np.ndarray, "concepts rows"]

    @classmethod
    def label(cls, gallery: Gallery, names: list[str], vectors: Float[np.ndarray, "concepts dim"]) -> "Vocabulary":
        present = np.empty((len(names), len(gallery)), bool)
        for start in range(0, len(names), 32):
            scores = gallery.scores(vectors[start : start + 32])
            present[start : start + 32] = scores > np.quantile(scores, 1 - PRESENT_SHARE, axis=1, keepdims=True)
        return cls(names, present)

    def totals(self, counts: Float[np.ndarray, "replicates rows"]) -> Float[np.ndarray, "replicates concepts"]:
        """For each concept, the sum of the counts of the rows that show it."""
        strips = (slice(start, start + 8192) for start in range(0, counts.shape[1], 8192))
        return np.sum([counts[:, strip] @ self.present[:, strip].T.astype(np.float32) for strip in strips], 0, float)


def scan_table(
    names: list[str], before: Float[np.ndarray, " concepts"], changes: Float[np.ndarray, "replicates concepts"]
) -> pd.DataFrame:
    """Each concept's change in its share of the top k, largest first, Bonferroni-corrected over the vocabulary.

    The standard error is the spread of the replicates, and Student's t allows for having few of them.
    """
    from scipy.special import stdtr, stdtrit

    count = len(changes)
    change = changes.mean(axis=0) if count else np.full(len(names), np.nan)
    spread = changes.std(axis=0, ddof=1) if count >= LEAST_REPLICATES else np.full(len(names), np.nan)
    margin = -stdtrit(count - 1, _ERROR_RATE / 2 / len(names)) * spread
    p_value = np.minimum(2 * len(names) * stdtr(count - 1, -np.abs(change) / np.maximum(spread, 1e-12)), 1)
    table = pd.DataFrame({"concept": names, "before": before, "change": change})
    table = table.assign(low=change - margin, high=change + margin, p_value=p_value, significant=p_value < _ERROR_RATE)
    return table.assign(labels="model-labelled").iloc[np.argsort(-np.abs(change), kind="stable")]
