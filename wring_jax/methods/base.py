"""The one interface of every debiasing method."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.edits import Edited
from wring_jax.kernels.vectors import norm, unit
from wring_jax.methods import pytree
from wring_jax.methods.evidence import Evidence

# Any pytree of arrays with fixed shapes.
State = Any
Directions = Literal["mean", "nearest", "text", "query-text"]


@dataclass(frozen=True)
class Method:
    """A debiasing method: a frozen dataclass of settings, with pure functions that work under jit and vmap.

    Override `edit`, and `fit` if something is learned once for all queries. Float and array settings are pytree
    leaves, so they can be vmapped and differentiated. The usual method sets none of the attributes below.

    Attributes:
        edits_images: Whether `edit_images` does anything. Overriding that method sets it.
        fits_on_host: Whether `fit` must run outside jit, although it can be traced.
        keeps_concepts: Whether `edit` itself spares the kept concepts. Otherwise they are restored afterwards.
        aims_at_goal: Whether `edit` works towards `Evidence.goal`.
    """

    edits_images: ClassVar[bool] = False
    fits_on_host: ClassVar[bool] = False
    keeps_concepts: ClassVar[bool] = False
    aims_at_goal: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        pytree.register(cls)
        if "edit_images" in vars(cls) and "edits_images" not in vars(cls):
            cls.edits_images = True

    def fit(self, evidence: Evidence) -> State:
        """Learn whatever does not depend on the query, as any pytree of arrays with fixed shapes."""
        return {}

    def edit(self, state: State, queries: Float[Array, "queries dim"], evidence: Evidence) -> Edited | Array:
        """Edit each query independently of the others. Return the vectors, or an `Edited` to add flags."""
        raise NotImplementedError

    def edit_directions(self, state: State, evidence: Evidence) -> Float[Array, "rank dim"] | None:
        """A few rows whose span holds every query's move, up to rescaling. Such edits rank many times faster.

        By default `evidence.directions` are tried. The span is checked on every edit, so a wrong one costs only speed.
        """
        return None

    def edit_images(self, state: State, images: Float[Array, "rows dim"]) -> Float[Array, "rows dim"]:
        """Edit unit image embeddings. Queries are then scored against them by dot product."""
        return images

    def as_query(self, state: State, queries: Float[Array, "queries dim"]) -> Float[Array, "queries dim"] | None:
        """If images are edited: vectors that rank the unedited images as `queries` rank the edited, or None."""
        return None

    def weaken(
        self,
        queries: Float[Array, "queries dim"],
        edited: Float[Array, "queries dim"],
        evidence: Evidence,
        strength: Float[Array, ""],
    ) -> Float[Array, "queries dim"]:
        """A share of the edit. By default the vector, and its length, move in a straight line."""
        length = (1 - strength) * norm(queries) + strength * norm(edited)
        return unit((1 - strength) * queries + strength * edited) * length[:, None]

    def anchors(self, queries: Float[Array, "queries dim"], evidence: Evidence) -> Float[Array, "queries dim"]:
        """The vectors whose nearest reference images give `nearest` directions. Only text evidence is at hand."""
        return queries

    def neighbour_count(self, groups: int) -> int:
        """How many reference images are behind each `nearest` direction, where there are this many groups."""
        return getattr(self, "neighbours", 100)

    def candidates(self, top_k: int) -> int | None:
        """How many of an index's best rows `rerank` chooses from; None if the method does not re-rank."""
        return None

    def row_features(self, state: State, rows: Float[Array, "rows dim"]) -> Float[Array, "rows features"]:
        """What `rerank` needs to know of each unit row."""
        return rows

    def rerank(
        self,
        state: State,
        query: Float[Array, " dim"],
        scores: Float[Array, " candidates"],
        features: Float[Array, "candidates features"],
        evidence: Evidence,
    ) -> Int[Array, " top_k"]:
        """The positions of one query's results among its candidates, which come best first."""
        raise NotImplementedError

    def for_service(self, state: State, evidence: Evidence) -> tuple["Method", State]:
        """The method and state that a debiaser keeps. It is called once, after `fit`, with the same evidence."""
        return self, state

    def problem(self) -> str | None:
        """What is wrong with the settings, if anything."""
        return None


def unflagged(vectors: Float[Array, "queries dim"]) -> Edited:
    """The result of an edit that cannot fail."""
    return Edited(vectors, jnp.zeros(vectors.shape[:-1], jnp.int32))
