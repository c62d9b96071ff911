"""The scan for side effects that needs no labels: which text concepts the results gained or lost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float

from wring_jax.kernels.vectors import matmul
from wring_jax.metrics.significance import LEVEL, Design
from wring_jax.ranking.engine import Engine, Lists

# The model labels an image with a concept when it is in this top share of the gallery for the concept's text.
PRESENT_SHARE = 0.1
# With fewer replicates, their spread says too little to call anything significant.
LEAST_REPLICATES = 5
_STRIP = 8192


class Vocabulary(NamedTuple):
    names: list[str]
    present: Bool[np.ndarray, "strips concepts strip"]

    @classmethod
    def label(
        cls, engine: Engine, rows: int, names: list[str], vectors: Float[np.ndarray, "concepts dim"]
    ) -> "Vocabulary":
        strips = -(-rows // _STRIP)
        present = np.zeros((len(names), rows + -rows % strips), bool)
        for start in range(0, len(names), 32):
            scores = np.asarray(engine.scores(vectors[start : start + 32]))[:, :rows]
            present[start : start + 32, :rows] = scores > np.quantile(scores, 1 - PRESENT_SHARE, axis=1, keepdims=True)
        return cls(names, np.ascontiguousarray(present.reshape(len(names), strips, -1).swapaxes(0, 1)))


@jax.jit
def concept_changes(
    present: Bool[Array, "strips concepts strip"],
    lists: Lists,
    before: Lists | None,
    usable: Bool[Array, "queries replicates"],
) -> Float[Array, "concepts replicates"]:
    """Each concept's share of the lists less its share of `before`, summed over the usable queries."""

    def net_counts(rows: Array, before: Array | None, usable: Array) -> Array:
        weights = jnp.broadcast_to(usable[:, None], rows.shape).astype(jnp.float32)
        counts = jnp.zeros(len(present) * present.shape[2], jnp.float32).at[rows].add(weights)
        return counts if before is None else counts.at[before].add(-weights)

    counts = jax.vmap(net_counts, 1, 1)(lists, before, usable).reshape(len(present), present.shape[2], -1)
    sums = jax.lax.map(lambda strip: matmul(strip[0].astype(jnp.float32), strip[1]), (present, counts))
    return sums.sum(axis=0) / lists.shape[-1]


def scan_table(
    names: list[str],
    before: Float[np.ndarray, " concepts"],
    changes: Float[np.ndarray, "replicates concepts"],
    design: Design,
) -> pd.DataFrame:
    """Each concept's change in its share of the top k, largest first, Bonferroni-corrected over the vocabulary."""
    change, _, *tested, count = design.estimate(changes.T, family=max(len(names), 2))
    low, high, p_value = np.where(count >= LEAST_REPLICATES, tested, np.nan)
    table = pd.DataFrame({"concept": names, "before": before, "change": change})
    table = table.assign(low=low, high=high, p_value=p_value, significant=p_value < LEVEL)
    return table.assign(labels="model-labelled").iloc[np.argsort(-np.abs(change), kind="stable")]
