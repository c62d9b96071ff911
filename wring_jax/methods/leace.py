"""LEACE (Belrose et al. 2023), moved from the images to the query."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import covariance, dual, ledoit_wolf, shrunk, solve
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.vectors import matmul, rescale
from wring_jax.methods.base import Evidence, Method, Need, State, unflagged
from wring_jax.methods.groups import mean_gaps

AUTOMATIC = -1.0


@dataclass(frozen=True)
class Leace(Method):
    """v − UDᵀv, rescaled to ‖v‖: the least change in scores that gives every group the same mean score.

    D holds the differences of the group means, Σ is the reference covariance shrunk towards a multiple of I, and
    U = Σ⁻¹D(DᵀΣ⁻¹D)⁻¹. The differences of kept concepts are held where they were. `shrinkage` runs from 0 to 1;
    by default it is estimated from the reference side.
    """

    shrinkage: float = AUTOMATIC

    fit_needs: ClassVar[tuple[Need, ...]] = ("reference",)
    keeps_concepts = True

    def fit(self, evidence: Evidence) -> State:
        rows, weights, _ = evidence.reference
        spread = covariance(rows, weights)
        # Ledoit and Wolf allow for noise in Σ alone, and Σ⁻¹ also magnifies the noise in D: hence the root.
        shrinkage = jnp.where(self.shrinkage < 0, jnp.sqrt(ledoit_wolf(rows, weights, spread)), self.shrinkage)
        gaps, debiased = mean_gaps(evidence)
        # The test is on the setting, which vmap does not batch, so that only one branch runs.
        solved = solve(shrunk(spread, shrinkage), gaps, (self.shrinkage >= 0) & (self.shrinkage < 1e-3))
        return {"levers": dual(solved, gaps), "gaps": gaps[:debiased]}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return unflagged(rescale(erased(state, queries), queries))

    def problem(self) -> str | None:
        return None if 0 <= self.shrinkage <= 1 or self.shrinkage == AUTOMATIC else "shrinkage must be from 0 to 1"


def erased(state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"]:
    return queries - matmul(matmul(queries, state["gaps"].T), state["levers"][: len(state["gaps"])])
