"""The closed-form balance of fairness and utility of Lian et al. (2026, arXiv 2603.12998)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.subspace import contrasts, cutoff, orthonormalise, remove
from wring_jax.kernels.vectors import norm, unit
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence


@dataclass(frozen=True)
class TradeOff(Method):
    """Shrinks the part of each query and image that tells the groups apart to about two fifths.

    D spans the differences of the groups' unit mean prompts. A unit vector has parts of lengths a in D and b outside.
    They are given the lengths α and √(1 − α²), where the share α/a that remains of the first equals the loss of
    cosine with the original, as a share of projection's loss. With `images` false, only the queries are edited.
    """

    images: bool = True

    @property
    def edits_images(self) -> bool:  # type: ignore[override]
        return self.images

    def fit(self, evidence: Evidence) -> State:
        return {"basis": orthonormalise(unit(contrasts(unit(evidence.prompts.mean(axis=0)), evidence.sizes)))}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Array:
        return _balanced(unit(queries), state["basis"]) * norm(queries)[:, None]

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        return _balanced(images, state["basis"]) if self.images else images


def _balanced(rows: Float[Array, "rows dim"], basis: Float[Array, "rank dim"]) -> Float[Array, "rows dim"]:
    outside = remove(rows, basis)
    a, b = norm(rows - outside)[:, None], norm(outside)[:, None]
    # The paper's E = a + (1 − b)/a is a times this ratio, which stays exact where a is near 0.
    ratio = (2 + b) / (1 + b)
    remains = (ratio - b * jnp.sqrt(ratio**2 - 1)) / jnp.maximum((a * ratio) ** 2 + b**2, cutoff(rows))
    edited = remains * (rows - outside) + jnp.sqrt(1 - (remains * a) ** 2) * unit(outside)
    return jnp.where(b > cutoff(rows), edited, rows)
