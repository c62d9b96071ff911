"""Bend-VLM (Gerych et al. 2024), in closed form."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.edits import Edited
from wring_jax.kernels.subspace import contrasts, orthonormalise, remove
from wring_jax.kernels.vectors import rescale, unit
from wring_jax.methods.base import Directions, Method, State, unflagged
from wring_jax.methods.evidence import Evidence


@dataclass(frozen=True)
class BendVLM(Method):
    """Removes the groups' prompts from the query, then evens out the groups among its nearest images.

    These are two projections, then rescaling to ‖v‖. The first, off the group prompts and the differences between the
    query's per-group rewrites, gives z. The second is off the differences between the means of each group's
    `neighbours` reference images nearest z: the unit vector nearest z whose mean score is the same for every group.
    `many_neighbours`, if above 0, replaces `neighbours` where there are more than two groups.
    """

    neighbours: int = 100
    many_neighbours: int = 0

    authors = "many_neighbours=10"
    directions: ClassVar[Directions] = "nearest"

    def neighbour_count(self, groups: int) -> int:
        return self.many_neighbours if self.many_neighbours and groups > 2 else self.neighbours

    def anchors(self, queries: Float[Array, "queries dim"], evidence: Evidence) -> Float[Array, "queries dim"]:
        generic = jnp.broadcast_to(unit(evidence.prompts.mean(axis=0)), evidence.rewrites.shape)
        local = contrasts(evidence.rewrites, evidence.sizes)
        return remove(queries, orthonormalise(jnp.concatenate([generic, local], axis=1)))

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        gaps = orthonormalise(contrasts(evidence.directions, evidence.sizes))
        return unflagged(rescale(remove(self.anchors(queries, evidence), gaps), queries))

    def problem(self) -> str | None:
        sound = self.neighbours >= 1 and self.many_neighbours >= 0
        return None if sound else "neighbours must be at least 1, and many_neighbours at least 0"
