"""LEACE (Belrose et al. 2023), moved from the images to the query."""

from dataclasses import dataclass, field

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import dual, shrunk, solve
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.moments import Moments
from wring_jax.kernels.vectors import matmul, rescale
from wring_jax.methods.base import Method, State, unflagged
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import mean_gaps, reference_moments

AUTOMATIC = -1.0


@dataclass(frozen=True)
class Leace(Method):
    """Gives every group the same mean score, with the least change to the scores.

    The edit is v − UDᵀv, rescaled to ‖v‖. D holds the differences of the group means, Σ is the reference covariance
    shrunk towards a multiple of I, and U = Σ⁻¹D(DᵀΣ⁻¹D)⁻¹. The differences of kept concepts are held where they were.
    `shrinkage` runs from 0 to 1; by default it is estimated from the reference side.
    """

    shrinkage: float = field(default=AUTOMATIC, metadata={"static at default": True})

    keeps_concepts = True

    def fit(self, evidence: Evidence) -> State:
        return self._eraser(evidence, reference_moments(evidence))

    def _eraser(self, evidence: Evidence, moments: Moments) -> State:
        gaps, debiased = mean_gaps(evidence)
        return {"levers": dual(solved(moments, self.shrinkage, gaps), gaps), "gaps": gaps[:debiased]}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return unflagged(rescale(erased(state, queries), queries))

    def edit_directions(self, state: State, evidence: Evidence) -> Float[Array, "rank dim"]:
        return state["levers"]

    def problem(self) -> str | None:
        return None if 0 <= self.shrinkage <= 1 or self.shrinkage == AUTOMATIC else "shrinkage must be from 0 to 1"


def solved(moments: Moments, shrinkage: float, rows: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
    """The rows times the inverse of the shrunk covariance."""
    if isinstance(shrinkage, float) and shrinkage == AUTOMATIC:
        return moments.solved(rows)
    spread = shrunk(moments.covariance, jnp.where(shrinkage < 0, moments.shrinkage, shrinkage))
    # The test is on the setting, which vmap does not batch, so that only one branch runs.
    return solve(spread, rows, (shrinkage >= 0) & (shrinkage < 1e-3))


def erased(state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"]:
    return queries - matmul(matmul(queries, state["gaps"].T), state["levers"][: len(state["gaps"])])
