"""Iterative nullspace projection (Ravfogel et al. 2020), fitted on the reference images."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.classifier import logistic
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.nullspace import inlp
from wring_jax.kernels.subspace import remove
from wring_jax.methods.base import Method, State, unflagged
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.groups import spans


@dataclass(frozen=True)
class INLP(Method):
    """Removes, one after another, the directions by which a classifier can tell the groups apart.

    v − QᵀQv, where Q gathers the normals of logistic classifiers, each fitted with the earlier ones projected out.
    It stops after `rounds`, or once the gap between the groups' means is under `tolerance` times its first value.
    `c` weighs the loss against ½‖w‖². Editing the query gives the scores that projecting the images would.
    """

    rounds: int = 35
    c: float = 1.0
    tolerance: float = 1e-3

    def fit(self, evidence: Evidence) -> State:
        rows, weights, members = evidence.reference
        bases: list[Array] = []
        for groups in spans(evidence.sizes):
            rows = remove(rows, bases[-1]) if bases else rows
            weighted = (weights[:, None] * members[:, groups]).astype(rows.dtype)
            rounds = min(self.rounds, rows.shape[1])
            bases.append(inlp(rows, weighted, partial(logistic, c=self.c), rounds, self.tolerance).basis)
        return {"basis": jnp.concatenate(bases)}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return unflagged(remove(queries, state["basis"]))

    def problem(self) -> str | None:
        sound = self.rounds >= 1 and self.c > 0 and 0 < self.tolerance < 1
        return None if sound else "rounds and c must be positive, and tolerance between 0 and 1"
