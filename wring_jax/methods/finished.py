"""A fix that is already made, in the form of a method, so that an audit can measure it."""

from dataclasses import dataclass, replace
from typing import Any

from jaxtyping import Array, Float, Int

from wring_jax.kernels.edits import Edited
from wring_jax.methods.base import Evidence, Method, State


@dataclass(frozen=True)
class Finished(Method):
    """Queries that are edited already. They are the same in every replicate, and learn nothing from it."""

    edited: Edited

    keeps_concepts = True

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return self.edited


@dataclass(frozen=True)
class FinishedReranker(Finished):
    """The same, with a fitted method that reorders their results: `fitted` is that method, its state and evidence."""

    fitted: tuple[Method, State, Evidence] | Any

    edit_needs = ("top_k",)

    def candidates(self, top_k: int) -> int | None:
        return self.fitted[0].candidates(top_k)

    def row_features(self, state: State, rows: Float[Array, "rows dim"]) -> Float[Array, "rows features"]:
        return self.fitted[0].row_features(self.fitted[1], rows)

    def rerank(
        self,
        state: State,
        query: Float[Array, " dim"],
        scores: Float[Array, " candidates"],
        features: Float[Array, "candidates features"],
        evidence: Evidence,
    ) -> Int[Array, " top_k"]:
        method, own_state, own_evidence = self.fitted
        return method.rerank(own_state, query, scores, features, replace(own_evidence, top_k=evidence.top_k))
