"""`rerank`: reorder an index's candidates so that every prefix is balanced.

Related: Geyik et al. 2019 and Kong et al. 2023, which assume that each candidate's group is known or guessed outright.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.balance import balanced_order
from wring_jax.kernels.edits import Edited
from wring_jax.kernels.probe import Probe, logits, memberships, probabilities
from wring_jax.kernels.vectors import dot, matmul
from wring_jax.methods.base import Method, State, unflagged
from wring_jax.methods.evidence import Evidence, Searched
from wring_jax.methods.groups import probe_of, reference_moments, wanted_shares
from wring_jax.methods.sides import total


@dataclass(frozen=True)
class Rerank(Method):
    """Leaves the query alone, and reorders the best results so that even the first page is balanced.

    The candidates are the index's best `pool`, or three times k if that is more. With p a candidate's memberships by a
    probe, t the wanted shares and d the sum of p − t so far, the next is the one with the largest
    score − `weight`·‖d + p − t‖². Scores are in standard deviations of the query's scores over the reference side.
    Kept concepts are held at the shares that they had in the index's own top k.
    """

    weight: float = 0.5
    pool: int = 100

    keeps_concepts = True
    aims_at_goal = True

    def fit(self, evidence: Evidence) -> State:
        moments, sizes = reference_moments(evidence), evidence.sizes + evidence.kept
        probe = probe_of(evidence, moments)
        shares = total(evidence.gallery, _member_sums, probe, sizes=sizes) / evidence.gallery.weights.sum()
        return probe._asdict() | {"covariance": moments.covariance, "wanted": wanted_shares(evidence, shares)}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return unflagged(queries)

    def candidates(self, top_k: int) -> int:
        return max(self.pool, 3 * top_k)

    def row_features(self, state: State, rows: Float[Array, "rows dim"]) -> Float[Array, "rows all_groups"]:
        """The probe's logits."""
        return logits(Probe(state["slopes"], state["intercepts"]), rows)

    def rerank(
        self,
        state: State,
        query: Float[Array, " dim"],
        scores: Float[Array, " candidates"],
        features: Float[Array, "candidates all_groups"],
        evidence: Evidence,
    ) -> Int[Array, " top_k"]:
        members, k = probabilities(features, evidence.sizes + evidence.kept), evidence.top_k
        is_found = scores[:k, None] > -jnp.inf  # a list shorter than k is padded
        wanted = members[:k].mean(axis=0, where=is_found).at[: sum(evidence.sizes)].set(state["wanted"])
        spread = jnp.sqrt(dot(matmul(query, state["covariance"]), query) + 1e-20)
        return balanced_order((scores - scores[0]) / spread, members - wanted[None], self.weight, k)

    def problem(self) -> str | None:
        return None if self.weight >= 0 and self.pool >= 1 else "weight must be at least 0, and pool at least 1"


def _member_sums(tile: Searched, probe: Probe, sizes: tuple[int, ...]) -> Float[Array, " groups"]:
    return matmul(tile.weights, memberships(probe, tile.rows, sizes))
