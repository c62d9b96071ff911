"""What methods are told. Evidence is put together here and nowhere else.

Labels reach a method only through the reference side's counts. The target side contributes its counts alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.audit.correcting import Truth, corrected
from wring_jax.audit.splits import Codes, Split
from wring_jax.data.concepts import Concept
from wring_jax.kernels.batching import Widths, chunked_call
from wring_jax.kernels.probe import Probe
from wring_jax.kernels.vectors import take
from wring_jax.methods.base import Method
from wring_jax.methods.custom import is_custom
from wring_jax.methods.evidence import Evidence, Reference, Searched, made_when_read
from wring_jax.methods.survey import DIRECTIONS, TEXT, Surveyed, directions_of
from wring_jax.metrics.retrieval import one_hot
from wring_jax.programs import run_once
from wring_jax.ranking.gallery import Gallery, Side
from wring_jax.ranking.sums import group_means, moments, nearest_means, shares_moments

# Here, so that reading labels does not import JAX.
jax.tree_util.register_dataclass(Concept)

# These are the same in every replicate, and whoever runs the methods supplies them by name. "queries" are all of the
# audit's, and "gallery" has the unit rows.
SUPPLIED = TEXT | {"classes", "class_prompts", "queries", "gallery", "scores"}
Supply = Callable[[str], Any]
# `call(function, shared, each, **static)` is `function(*shared, *each, **static)`, where `each` is a replicate's own.
Call = Callable[..., Any]


def directly(function: Callable[..., Any], shared: tuple[Any, ...], each: tuple[Any, ...], **static: Any) -> Any:
    return function(*shared, *each, **static)


def compiled(function: Callable[..., Any], shared: tuple[Any, ...], each: tuple[Any, ...], **static: Any) -> Any:
    return run_once(function, *shared, *each, **static)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Sources:
    """What evidence is made from, besides a split and what is supplied.

    Attributes:
        debiased: The concepts, with the codes that methods may learn from; like `kept`, and a classification's `task`.
        key: A random key, or a seed.
        queries: The unit queries to edit, if they are known yet.
    """

    gallery: Gallery
    debiased: tuple[Concept, ...]
    kept: tuple[Concept, ...] = field(default=())
    task: Concept | None = None
    key: Any
    guess: Probe | None = None
    truth: Truth | None = None
    queries: Float[Array, "queries dim"] | Any = None

    @property
    def sizes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The number of groups in each debiased concept, and in each kept one."""
        return tuple(len(c.groups) for c in self.debiased), tuple(len(c.groups) for c in self.kept)

    def correct(self, split: Split, call: Call) -> Split:
        """The split, with any guesses corrected by its true labels."""
        if self.truth is None:
            return split
        return split._replace(
            corrected=call(corrected, (self.gallery, self.debiased + self.kept, self.truth), (split,))
        )

    def labels_for(self, surveyed: Surveyed) -> tuple[Concept, ...]:
        task = (self.task,) if self.task is not None and "classes" in surveyed.reads else ()
        return *self.debiased, *self.kept, *task


def _relabelled(concepts: tuple[Concept, ...], codes: Codes) -> tuple[Concept, ...]:
    pairs = zip(concepts, chain(codes, repeat(None)), strict=False)
    return tuple(concept if own is None else replace(concept, codes=own) for concept, own in pairs)


def _for_codes(codes: Codes, function: Callable[[], Any]) -> Any:
    """Replicates share a pass over the gallery only if they have the same codes. Otherwise few are taken at once."""
    return chunked_call(lambda _: function(), Widths(1, 4)) if codes else function()


def _means(
    gallery: Gallery, labels: tuple[Concept, ...], counts: Array, codes: Codes
) -> tuple[Array, Int[Array, " all_groups"]]:
    def of_each() -> list[tuple[Array, Array]]:
        return [group_means(gallery, c.codes, counts, len(c.groups)) for c in _relabelled(labels, codes)]

    means, sizes = zip(*_for_codes(codes, of_each), strict=True)
    return jnp.concatenate(means), jnp.concatenate(sizes)


def anchor_scores(method: Method, gallery: Gallery, queries: Array, text: Evidence) -> Float[Array, "rows queries"]:
    return gallery.scores(method.anchors(queries, text))


def nearest_directions(
    gallery: Gallery, scores: Array, concepts: tuple[Concept, ...], side: Side, codes: Codes = (), *, neighbours: int
) -> Float[Array, "queries groups dim"]:
    """For each query, the mean of each group's rows on this side that score highest."""
    means = [
        nearest_means(gallery, scores, c.codes, len(c.groups), side, neighbours) for c in _relabelled(concepts, codes)
    ]
    return jnp.concatenate(means, axis=1)


class Sums:
    """The sums over a reference side, or over each of a block's. Each is made once, when a method first reads it."""

    def __init__(self, sources: Sources, split: Split, supply: Supply, call: Call) -> None:
        self._sources, self._taught, self._supply, self._call = sources, split.taught, supply, call
        self._made: dict[Any, Any] = {}

    def read_by(self, surveyed: Surveyed) -> dict[str, Any]:
        names = surveyed.reads & {"nearest", "moments"} | ({"means"} if surveyed.varies else set())
        return {name: self.get(surveyed, name) for name in names}

    def get(self, surveyed: Surveyed, name: str) -> Any:
        sources, method, (side, codes) = self._sources, surveyed.method, self._taught
        if name == "means":
            labels = sources.labels_for(surveyed)
            return self._once(len(labels), _means, (sources.gallery, labels), (side.counts, codes))
        if name == "moments":
            # A user's subclass may change the rows before it reads their moments.
            is_shared = shares_moments(sources.gallery) and not side.has_repeats and not is_custom(method)
            return self._once(name, moments, (sources.gallery,), (side.counts,)) if is_shared else None
        if sources.queries is None:  # a debiaser finds its nearest rows when its queries come
            return None
        sizes, kept = sources.sizes
        neighbours, has_anchors = method.neighbour_count(max(sizes)), type(method).anchors is not Method.anchors
        scores = self._supply("scores")
        if has_anchors:
            text = {each: self._supply(each) for each in surveyed.reads & (TEXT - {"text_directions"})}
            arguments = method, sources.gallery, sources.queries, Evidence(sizes=sizes, kept=kept, **text)
            scores = run_once(anchor_scores, *arguments)
        shared, key = (sources.gallery, scores, sources.debiased), (neighbours, has_anchors and id(method))
        return self._once(key, nearest_directions, shared, (side, codes), neighbours=neighbours)

    def _once(self, key: Any, function: Callable[..., Any], shared: tuple[Any, ...], own: Any, **static: Any) -> Any:
        if key not in self._made:
            self._made[key] = self._call(function, shared, own, **static)
        return self._made[key]


def _reference(gallery: Gallery, labels: tuple[Concept, ...], side: Side, codes: Codes) -> Reference:
    """The rows that were drawn, padded to one length with weight 0."""
    (index,) = jnp.nonzero(side.counts, size=side.size)
    is_drawn, dtype = jnp.arange(side.size, dtype=index.dtype) < jnp.count_nonzero(side.counts), gallery.rows.dtype
    members = jnp.concatenate(
        [one_hot(take(c.codes, index), len(c.groups)) for c in _relabelled(labels, codes)], axis=1
    )
    rows, weights = (
        jnp.where(is_drawn[:, None], gallery.unit(index), 0),
        jnp.where(is_drawn, take(side.counts, index), 0),
    )
    return Reference(rows, weights.astype(dtype), (members & is_drawn[:, None]).astype(dtype))


def _goal(concepts: tuple[Concept, ...], means: Array, sizes: Int[Array, " all_groups"]) -> Float[Array, " groups"]:
    goals, start = [], 0
    for concept in concepts:
        own_sizes = jnp.maximum(sizes[start : (start := start + len(concept.groups))].astype(means.dtype), 1e-6)
        goals.append(own_sizes / own_sizes.sum() if concept.goal is None else concept.goal.astype(means.dtype))
    return jnp.concatenate(goals)


def evidence_for(
    surveyed: Surveyed, sources: Sources, split: Split, top_k: Any, fetch: Supply, call: Call = directly
) -> Evidence:
    """A replicate's evidence. `fetch` gives what is supplied and the sums, by name."""
    sizes, kept = sources.sizes

    def directions() -> Any:
        found = fetch(source := DIRECTIONS[directions_of(surveyed.method)])
        return found[0][: sum(sizes)] if source == "means" else found

    def key() -> Array:
        is_key = jnp.issubdtype(sources.key.dtype, jax.dtypes.prng_key)
        return jax.random.fold_in(sources.key if is_key else jax.random.key(sources.key), split.number)

    makers: dict[str, Callable[[], Any]] = {
        "top_k": lambda: top_k,
        "key": key,
        "means": lambda: fetch("means")[0],
        "goal": lambda: call(_goal, (sources.debiased,), fetch("means")),
        "targeted": lambda: jnp.asarray([c.goal is not None for c in sources.debiased for _ in c.groups]),
        "directions": directions,
        "reference": lambda: call(_reference, (sources.gallery, sources.labels_for(surveyed)), split.taught),
        "gallery": lambda: Searched(
            fetch("gallery"), jnp.asarray(split.target.counts.astype(sources.gallery.rows.dtype))
        ),
        "queries": lambda: take(jnp.asarray(fetch("queries")), split.training),
        "guess": lambda: sources.guess if split.corrected is None else split.corrected.guess,
    }
    return made_when_read(sizes, kept, lambda name: makers[name]() if name in makers else fetch(name))
