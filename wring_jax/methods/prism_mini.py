"""PRISM-mini (Molahasani et al. 2025)."""

from dataclasses import dataclass

from jaxtyping import Array, Float

from wring_jax.kernels.subspace import orthonormalise, remove
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence


@dataclass(frozen=True)
class PrismMini(Method):
    """Removes from the images whatever lies along the words for the groups.

    x − Px, where P projects on the span of the embedded words. The result is not rescaled.
    """

    def fit(self, evidence: Evidence) -> State:
        return {"basis": orthonormalise(evidence.words)}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Array:
        return queries

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        return remove(images, state["basis"])

    def as_query(self, state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"]:
        return remove(queries, state["basis"])
