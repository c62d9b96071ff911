"""The methods that edit a query inside the span of the group directions."""

from dataclasses import dataclass
from typing import ClassVar

from jaxtyping import Array, Float

from wring_jax.kernels import edits
from wring_jax.kernels.edits import Edited, Sign
from wring_jax.kernels.subspace import concept_subspace
from wring_jax.methods.base import Directions, Method, State
from wring_jax.methods.evidence import Evidence


@dataclass(frozen=True)
class SubspaceMethod(Method):
    """`directions` overrides the audit's choice. `neighbours` is the number of images behind a `nearest` direction."""

    directions: Directions | None = None
    neighbours: int = 100

    def problem(self) -> str | None:
        return "neighbours must be at least 1" if self.neighbours < 1 else None


@dataclass(frozen=True)
class Projection(SubspaceMethod):
    """Removes the part of the query that lies along the groups' directions.

    v − Pv (Bolukbasi et al. 2016; Chuang et al. 2023).
    """

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return edits.project(queries, concept_subspace(evidence.directions, evidence.sizes))


@dataclass(frozen=True)
class Difference(SubspaceMethod):
    """Removes only the part of the query that tells the groups apart.

    v − Pv + (v·w) w.
    """

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return edits.difference(queries, concept_subspace(evidence.directions, evidence.sizes))


@dataclass(frozen=True)
class Wring(SubspaceMethod):
    """Rotates the query among the groups' directions until it is equally near to each.

    v − Pv + ‖Pv‖ w (Gerych et al., Equation 2). A strength under 1 is a partial rotation.
    """

    sign: ClassVar[Sign] = "paper"

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return edits.wring(queries, concept_subspace(evidence.directions, evidence.sizes), self.sign)

    def weaken(
        self,
        queries: Float[Array, "queries dim"],
        edited: Float[Array, "queries dim"],
        evidence: Evidence,
        strength: Float[Array, ""],
    ) -> Float[Array, "queries dim"]:
        return edits.wring(queries, concept_subspace(evidence.directions, evidence.sizes), self.sign, strength).vectors


@dataclass(frozen=True)
class WringNearest(Wring):
    """Rotates the query as WRING does, by the shorter way round.

    v − Pv + sign(v·w) ‖Pv‖ w.
    """

    sign: ClassVar[Sign] = "nearest"
