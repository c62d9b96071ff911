"""SPLINCE (Holstege, Ravfogel and Wouters 2025, arXiv 2506.10703)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import dual
from wring_jax.kernels.directions import group_means
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.kernels.subspace import contrasts
from wring_jax.kernels.vectors import matmul
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import mean_gaps, reference_moments
from wring_jax.methods.leace import AUTOMATIC, Leace, solved


@dataclass(frozen=True)
class Splince(Method):
    """Gives every group's images the same mean, and leaves the gaps between the classes' means as they were.

    x − DUᵀ(x − μ). D and Y hold the differences of the groups' means and of the classes', which span Cov(X, Z) and
    Cov(X, Y). Of all U with UᵀD = I and UᵀY = 0, this one moves the images least. There is none if the spans meet.
    `shrinkage` is as for `leace`; the authors use 0, which needs many more labelled rows than dimensions.
    """

    shrinkage: float = AUTOMATIC

    def fit(self, evidence: Evidence) -> State:
        (rows, weights, members), count = evidence.reference, len(evidence.classes)
        gaps, debiased = mean_gaps(evidence)
        both = jnp.concatenate([gaps, contrasts(group_means(rows, weights[:, None] * members[:, -count:]), (count,))])
        moments = reference_moments(evidence)
        readers, gaps = dual(solved(moments, self.shrinkage, both), both)[:debiased], gaps[:debiased]
        residual = matmul(matmul(both, readers.T), gaps) - both.at[debiased:].set(0)
        flags = flag_if(jnp.abs(residual).max() > 1e-2 * jnp.abs(gaps).max(), Flag.SPANS_MEET)
        return {"readers": readers, "gaps": gaps, "mean": moments.mean, "flags": flags}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return Edited(queries, jnp.broadcast_to(state["flags"], queries.shape[:1]))

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        return images - matmul(matmul(images - state["mean"][None], state["readers"].T), state["gaps"])

    def problem(self) -> str | None:
        return Leace(self.shrinkage).problem()
