"""The random forest by which `sfid` and `spd` find telling coordinates and images that look like no group."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import spans

_HELD_OUT = 0.25


class ForestSummary(NamedTuple):
    """Each coordinate's importance, and the mean of the held-out rows on which the forest is unsure."""

    importances: Float[np.ndarray, " dim"]
    neutral: Float[np.ndarray, " dim"]
    flags: Int[Array, ""]


def seed_of(evidence: Evidence) -> int:
    return int(jax.random.bits(evidence.key, dtype=jnp.uint32))


def fit_forest(rows: np.ndarray, groups: np.ndarray, weights: np.ndarray | None, trees: int, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(trees, random_state=seed, n_jobs=-1).fit(rows, groups, sample_weight=weights)


def forest_summary(evidence: Evidence, trees: int, confidence: float) -> ForestSummary:
    """Learn the reference side's groups, with several concepts taken as their intersections."""
    rows, weights, members = map(np.asarray, evidence.reference)
    members = members[:, : sum(evidence.sizes)]
    usable = np.all([members[:, span].any(axis=1) for span in spans(evidence.sizes)], axis=0) & (weights > 0)
    groups, seed = np.unique(members, axis=0, return_inverse=True)[1].reshape(-1), seed_of(evidence)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(usable))
    held_out, train = np.split(order, [int(_HELD_OUT * len(order))])

    importances, unsure = np.zeros(rows.shape[1]), held_out[:0]
    if len(held_out):
        forest = fit_forest(rows[train], groups[train], weights[train], trees, seed)
        importances = forest.feature_importances_
        unsure = held_out[forest.predict_proba(rows[held_out]).max(axis=1) < confidence]
    neutral = weights[unsure] @ rows[unsure] / max(weights[unsure].sum(), 1)
    return ForestSummary(importances, neutral, flag_if(len(unsure) == 0, Flag.NO_UNSURE_ROWS))
