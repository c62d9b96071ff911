"""Subspace projection debiasing (Zhao et al. 2025, arXiv 2511.18123)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.edits import Edited
from wring_jax.kernels.subspace import remove
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.forest import forest_summary
from wring_jax.methods.inlp import INLP

_nullspace = jax.jit(INLP.fit)


@dataclass(frozen=True)
class SPD(Method):
    """Gives every image the same neutral value along the directions that tell the groups apart.

    x − UᵀU(x − m). U holds the orthonormal normals of `rounds` rounds of INLP, and m is the mean of the held-out
    reference rows whose top class probability, by a random forest, is under `confidence`.
    """

    rounds: int = 5
    c: float = 1.0
    trees: int = 100
    confidence: float = 0.7

    def fit(self, evidence: Evidence) -> State:
        _, neutral, flags = forest_summary(evidence, self.trees, self.confidence)
        state = _nullspace(INLP(self.rounds, self.c), Evidence(sizes=evidence.sizes, reference=evidence.reference))
        return state | {"neutral": jnp.asarray(neutral), "flags": flags}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return Edited(queries, jnp.broadcast_to(state["flags"], queries.shape[:1]))

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        return remove(images - state["neutral"][None], state["basis"]) + state["neutral"][None]

    def as_query(self, state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"]:
        # The neutral part adds the same amount to every image's score.
        return remove(queries, state["basis"])

    def problem(self) -> str | None:
        return None if min(self.rounds, self.trees, self.c) > 0 else "rounds, c and trees must be positive"
