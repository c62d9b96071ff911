"""Scores of edits that share a few directions, and a bound on them.

If a replicate's queries all move within one basis, a row's new score is its old score plus a thin product:

    (query + c basis)·x = query·x + c·T,   where T = basis x.

Over replicates, write c = c̄ + e for one query and T = T̄ + D for one row. Then by Cauchy-Schwarz

    c·T = c̄·T̄ + c·D + e·T̄ ≤ c̄·T̄ + max‖c‖ max‖D‖ + max‖e‖ ‖T̄‖,

which costs as much for all the replicates as a score does for one. A "case" is one query under one variant.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wring_jax.kernels.vectors import matmul, take

# More than the float32 error of a score or its bound, for each unit of the step's length.
ROUNDING = 1e-5


class Reach(NamedTuple):
    """For each case, c̄, max‖c‖ and max‖e‖ side by side, and the lowest threshold. T is measured from `origin`."""

    terms: Float[Array, "rank+2 cases"] | Any
    threshold: Float[Array, " cases"] | Any
    origin: Float[Array, "rank replicates"] | Any


def reach_of(
    steps: Float[np.ndarray, "cases replicates rank"],
    thresholds: Float[np.ndarray, "cases replicates"],
    origin: Float[np.ndarray, "replicates rank"],
) -> Reach:
    """Any origin gives a true bound, and the thin products of the gallery's mean give a tight one."""
    typical = steps.mean(axis=1)
    longest, farthest = (np.linalg.norm(each, axis=-1).max(axis=1) for each in (steps, steps - typical[:, None]))
    threshold = np.min(thresholds - np.vecdot(steps, origin[None]), axis=1) - ROUNDING * (1 + longest)
    return Reach(np.vstack([typical.T, longest, farthest]), threshold, origin.T)


def may_reach(
    old: Float[Array, "rows cases"], thin: Float[Array, "rows rank replicates"], reach: Reach
) -> Bool[Array, "rows cases"]:
    """Whether the bound lets the row reach the case's threshold in any replicate."""
    centred = [thin[:, axis] - reach.origin[None, axis] for axis in range(thin.shape[1])]
    typical = list((thin.mean(axis=2) - reach.origin.mean(axis=1)[None]).T)
    squares = sum((each - middle[:, None]) ** 2 for each, middle in zip(centred, typical, strict=True))
    # Floats that are not negative have the order of their bits, and XLA finds the largest integer far faster.
    spread = jax.lax.bitcast_convert_type(jax.lax.bitcast_convert_type(squares, jnp.int32).max(axis=1), jnp.float32)
    lengths = jnp.sqrt(spread), jnp.sqrt(sum(middle**2 for middle in typical))
    return old + matmul(jnp.stack([*typical, *lengths], axis=1), reach.terms) >= reach.threshold[None]


def pair_scores(
    old: Float[Array, "rows queries"],
    thin: Float[Array, "rows rank replicates"],
    steps: Float[Array, "cases rank replicates"],
    rows: Int[Array, " pairs"],
    cases: Int[Array, " pairs"],
) -> Float[Array, "pairs replicates"]:
    """The scores of some pairs of a row and a case. Cases go through the queries in turn."""
    rank, replicates = thin.shape[1:]
    scores = take(old.ravel(), rows * old.shape[1] + cases % old.shape[1])[:, None]
    # A gather for each axis lets XLA fuse them all into one loop.
    thin, steps = thin.reshape(-1, replicates), steps.reshape(-1, replicates)
    for axis in range(rank):
        scores = scores + take(thin, rows * rank + axis) * take(steps, cases * rank + axis)
    return scores
