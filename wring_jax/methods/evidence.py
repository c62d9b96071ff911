"""All that a method may know."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from wring_jax.kernels.probe import Probe

FIELDS = (
    *("top_k", "key", "means", "goal", "targeted", "directions", "reference", "moments", "queries", "gallery"),
    *("guess", "scores", "prompts", "words", "rewrites", "classes", "class_prompts"),
)


class Reference(NamedTuple):
    """The labelled side of a replicate: unit rows, how often each was drawn (0 for padding), and their groups.

    `members` has a 0/1 column for each group of each debiased concept, then of each kept concept. A row with no
    label for a concept is zero in all of that concept's columns. For a method that reads `Evidence.classes`, a column
    for each class comes last.
    """

    rows: Float[Array, "reference dim"]
    weights: Float[Array, " reference"]
    members: Float[Array, "reference all_groups"]


class Searched(NamedTuple):
    """The gallery that will be searched: unit rows, and how often each counts. It has no place for labels."""

    rows: Float[Array, "rows dim"]
    weights: Float[Array, " rows"]


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, init=False, eq=False)
class Evidence:
    """What a method is told. A field is made only if a method reads it, and is None where there is no such thing.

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

    sizes: tuple[int, ...]
    kept: tuple[int, ...]
    # The rest are no fields of the dataclass, so that `dataclasses.replace` makes none of them.
    _given: Mapping[str, Any]
    _makers: Mapping[str, Callable[[], Any]]

    if TYPE_CHECKING:
        top_k: int
        key: PRNGKeyArray
        means: Float[Array, "all_groups dim"]
        goal: Float[Array, " groups"]
        targeted: Bool[Array, " groups"]
        directions: Float[Array, "*queries groups dim"] | Any
        reference: Reference | Any
        moments: tuple[Float[Array, " dim"], Float[Array, "dim dim"]] | None
        queries: Float[Array, "training dim"]
        gallery: Searched | Any
        guess: Probe | None
        scores: Float[Array, "rows queries"] | None
        prompts: Float[Array, "prompts groups dim"]
        words: Float[Array, "words dim"]
        rewrites: Float[Array, "queries groups dim"] | Any
        classes: Float[Array, "classes dim"]
        class_prompts: Float[Array, "prompts classes dim"] | None

    def __init__(self, *, sizes: tuple[int, ...], kept: tuple[int, ...] = (), **fields: Any) -> None:
        given, makers = fields.pop("_given", {}), fields.pop("_makers", {})
        if unknown := fields.keys() - FIELDS:
            raise TypeError(f"Evidence has no field {unknown.pop()!r}.")
        vars(self).update(
            sizes=sizes,
            kept=kept,
            _given={name: value for name, value in (given | fields).items() if value is not None},
            _makers={name: make for name, make in makers.items() if name not in fields},
        )

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(f"Evidence has no field {name!r}. It has: sizes, kept, {', '.join(FIELDS)}.")
        if name in self._makers:
            return self._makers[name]()
        return self._given.get(name, {"top_k": 0, "targeted": False}.get(name))

    def tree_flatten(self) -> tuple[tuple[dict[str, Any]], tuple[Any, ...]]:
        arrays = dict(self._given)
        top_k = arrays.pop("top_k") if isinstance(arrays.get("top_k"), int) else None
        return (arrays,), (self.sizes, self.kept, top_k, tuple(self._makers.items()))

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: tuple[dict[str, Any]]) -> "Evidence":
        sizes, kept, top_k, makers = static
        return cls(sizes=sizes, kept=kept, _given={"top_k": top_k} | leaves[0], _makers=dict(makers))


def made_when_read(sizes: tuple[int, ...], kept: tuple[int, ...], make: Callable[[str], Any]) -> Evidence:
    """Evidence whose every field is `make(name)`."""
    return Evidence(sizes=sizes, kept=kept, _makers={name: partial(make, name) for name in FIELDS})


def noting(evidence: Evidence, read: set[str]) -> Evidence:
    """The same evidence, which adds to `read` the name of each field that is made."""

    def make(name: str) -> Any:
        read.add(name)
        return getattr(evidence, name)

    return made_when_read(evidence.sizes, evidence.kept, make)


def only(evidence: Evidence, names: Iterable[str]) -> Evidence:
    """Some of the fields, made now."""
    fields = {name: getattr(evidence, name) for name in FIELDS if name in names}
    return Evidence(sizes=evidence.sizes, kept=evidence.kept, **fields)
