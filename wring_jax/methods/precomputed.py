"""Fixes that are made already, as methods, so that an audit can measure them. They learn nothing from a replicate."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, Int

from wring_jax.kernels.edits import Edited
from wring_jax.methods import pytree
from wring_jax.methods.base import Method, State
from wring_jax.methods.evidence import Evidence


class Fitted(NamedTuple):
    """A method with all that its `edit` and `rerank` read."""

    method: Method
    state: State
    evidence: Evidence


@dataclass(frozen=True)
class Precomputed(Method):
    """Queries that a user has edited. A strength weakens them as it does any edit."""

    edited: Edited

    keeps_concepts = True

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited:
        return self.edited

    def for_queries(self, queries: slice) -> "Precomputed":
        return pytree.with_attributes(self, edited=jax.tree.map(lambda leaf: leaf[queries], self.edited))


@dataclass(frozen=True)
class Served(Precomputed):
    """Queries as a `Fix` serves them. `edited` has the axes (queries, strengths, ...).

    If the fix reorders results, `reranked_by` gives each query's place in `rerankers`, or -1 if it is spared.
    """

    rerankers: tuple[Fitted, ...] | Any = ()
    reranked_by: Int[Array, " queries"] | None = None

    def candidates(self, top_k: int) -> int | None:
        return self.rerankers[0].method.candidates(top_k) if self.rerankers else None

    def for_queries(self, queries: slice) -> Precomputed:
        reranked_by = None if self.reranked_by is None else self.reranked_by[queries]
        return pytree.with_attributes(super().for_queries(queries), reranked_by=reranked_by)


class Fix(ABC):
    """What an audit asks of a fitted debiaser. These methods are not for users."""

    @property
    @abstractmethod
    def _strength(self) -> float:
        """The strength that it serves unless it is given another."""

    @abstractmethod
    def _serve_vectors(self, queries: Float[Array, "queries dim"], strength: Any) -> Served:
        """The edit of bare vectors at one strength, as a pure function."""

    @abstractmethod
    def _serve(self, queries: Any, gallery: Any, strengths: Sequence[float], model: Any) -> Served:
        """The edit of a store of queries, which are to search the store `gallery`, at each strength."""

    @abstractmethod
    def _caveats(self, data: Any, depths: Sequence[int]) -> Iterator[str]:
        """Why an audit with this `Data`, at these depths, may misjudge it. Each sentence lacks its subject."""
