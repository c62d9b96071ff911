"""The one interface of every debiasing method, and all that a method may know."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from wring_jax.kernels.edits import Edited
from wring_jax.kernels.probe import Probe
from wring_jax.kernels.vectors import norm, unit
from wring_jax.methods import pytree

# Any pytree of arrays with fixed shapes.
State = Any
Directions = Literal["mean", "nearest", "text", "query-text"]
Need = Literal[
    "means",
    "directions",
    "reference",
    "gallery",
    "prompts",
    "words",
    "rewrites",
    "classes",
    "class_prompts",
    "top_k",
    "queries",
    "moments",
]


class Reference(NamedTuple):
    """The labelled side of a replicate: unit rows, how often each was drawn (0 for padding), and their groups.

    `members` has a 0/1 column for each group of each debiased concept, then of each kept concept. A row with no
    label for a concept is zero in all of that concept's columns. For a method that needs "classes", a column for
    each class comes last.
    """

    rows: Float[Array, "reference dim"]
    weights: Float[Array, " reference"]
    members: Float[Array, "reference all_groups"]


class Searched(NamedTuple):
    """The gallery that will be searched: unit rows, and how often each counts. It has no place for labels."""

    rows: Float[Array, "rows dim"]
    weights: Float[Array, " rows"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a method is told. A field that the method does not name in its needs is None.

    Attributes:
        sizes: The number of groups in each debiased concept. "groups" below is their sum.
        kept: The number of groups in each concept that must be left alone.
        top_k: How many results of each query matter.
        key: The source of any randomness.
        means: The reference side's mean of each group: debiased concepts, then kept ones.
        goal: The share of the results wanted for each group: the user's target, or else its share of the labelled rows.
        targeted: Whether each group's goal is a target that the user set.
        directions: A direction for each group, shared or for each query.
        reference: The labelled rows.
        moments: The mean and covariance of `reference`.
        queries: Unit queries to learn from: those that `train_queries` holds out, or else the audited ones.
        gallery: The rows to be searched.
        guess: Where a model guessed the labels, the probe by which it did so; NaN for the groups of other concepts.
        scores: In `edit`, the unedited queries' scores over `gallery`, if an audit has them at hand.
        prompts: Unit text embeddings; along a row of the first axis, the prompts of a concept differ only in the group.
        words: Unit text embeddings of the word for each group, or of all the user's prompts for the groups.
        rewrites: Unit text embeddings of each query rewritten to name each group.
        classes: In a classification task, the unit text embedding of each class.
        class_prompts: As `prompts`, for a task's classes. It is None unless the user's prompts describe them.
    """

    sizes: tuple[int, ...] = field(metadata={"static": True})
    kept: tuple[int, ...] = field(default=(), metadata={"static": True})
    top_k: int = field(default=0, metadata={"static": True})
    key: PRNGKeyArray | Any = None
    means: Float[Array, "all_groups dim"] | Any = None
    goal: Float[Array, " groups"] | Any = None
    targeted: Bool[Array, " groups"] | Any = False
    directions: Float[Array, "*queries groups dim"] | Any = None
    reference: Reference | Any = None
    gallery: Searched | Any = None
    scores: Float[Array, "rows queries"] | Any = None
    prompts: Float[Array, "prompts groups dim"] | Any = None
    words: Float[Array, "words dim"] | Any = None
    rewrites: Float[Array, "queries groups dim"] | Any = None
    classes: Float[Array, "classes dim"] | Any = None
    class_prompts: Float[Array, "prompts classes dim"] | Any = None
    guess: Probe | Any = None
    moments: tuple[Float[Array, " dim"], Float[Array, "dim dim"]] | Any = None
    queries: Float[Array, "training dim"] | Any = None


@dataclass(frozen=True)
class Method:
    """A debiasing method: a frozen dataclass of settings, with pure functions that work under jit and vmap.

    Override `edit`, and `fit` if something is learned once for all queries. Float and array settings are pytree
    leaves, so they can be vmapped and differentiated. The usual method sets none of the attributes below.

    Attributes:
        fit_needs: The fields of `Evidence` that `fit` reads. Those left out are found by tracing it.
        edit_needs: The fields that `edit` reads. A saved debiaser carries these.
        edits_images: Whether `edit_images` does anything. Overriding that method sets it.
        fits_on_host: Whether `fit` must run outside jit.
        keeps_concepts: Whether `edit` itself spares the kept concepts. Otherwise they are restored afterwards.
        aims_at_goal: Whether `edit` works towards `Evidence.goal`.
        streams: Whether rows are read only a tile at a time, so that the gallery need not fit in memory.
    """

    fit_needs: ClassVar[tuple[Need, ...]] = ()
    edit_needs: ClassVar[tuple[Need, ...]] = ()
    edits_images: ClassVar[bool] = False
    fits_on_host: ClassVar[bool] = False
    keeps_concepts: ClassVar[bool] = False
    aims_at_goal: ClassVar[bool] = False
    streams: ClassVar[bool] = False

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
