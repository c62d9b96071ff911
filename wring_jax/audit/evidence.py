"""What methods are told. Evidence is put together here and nowhere else.

Labels reach a method only through the reference side's counts. The target side contributes its counts alone.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from wring_jax.audit.splits import Split
from wring_jax.data.concepts import Concept
from wring_jax.errors import InputError
from wring_jax.kernels.vectors import matmul, take
from wring_jax.methods import custom
from wring_jax.methods.base import Evidence, Method, Reference, Searched
from wring_jax.methods.needs import directions_of, needs, reads_labels, reads_rewrites
from wring_jax.methods.registry import describe
from wring_jax.metrics.retrieval import one_hot
from wring_jax.ranking.gallery import Rows, StreamedRows, map_rows, subset
from wring_jax.ranking.sums import group_means, moments, nearest_means, shares_moments

# Here, so that reading labels does not import JAX.
jax.tree_util.register_dataclass(Concept)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sources:
    """What evidence is made from, as far as it is the same in every replicate.

    Attributes:
        labels: The debiased concepts and then the kept ones, with the codes that methods may learn from.
        shared: The evidence that no image enters. Its `directions` are those from text, its `key` may be a seed, and
            its `queries` are all the audit's.
        task: In a classification, each row's class.
    """

    labels: tuple[Concept, ...]
    shared: Evidence
    task: Concept | None = None

    def labels_for(self, method: Method) -> tuple[Concept, ...]:
        return (*self.labels, self.task) if self.task is not None and "classes" in needs(method) else self.labels


def scores_of(gallery: Rows, vectors: Float[Array, "vectors dim"]) -> Float[Array, "vectors rows"]:
    return map_rows(gallery, lambda rows: matmul(vectors, rows.T), axis=1)


def nearest_directions(
    method: Method, gallery: Rows, scores: Array, concepts: tuple[Concept, ...], counts: Array, portable: bool = False
) -> Float[Array, "queries groups dim"]:
    """For each query, the mean of each group's counted rows that score highest for the method's anchor."""
    neighbours = method.neighbour_count(max(len(concept.groups) for concept in concepts))
    means = [nearest_means(gallery, scores, c.codes, len(c.groups), counts, neighbours, portable) for c in concepts]
    return jnp.concatenate(means, axis=1)


class EvidenceBuilder:
    """Makes one replicate's evidence. A sum over its rows is made once, however many methods read it.

    `scores` are the queries' own, if they are at hand.
    """

    def __init__(
        self, gallery: Rows, sources: Sources, split: Split, queries: Array | None, scores: Array | None, portable: bool
    ) -> None:
        self._gallery, self._sources, self._split = gallery, sources, split
        self._queries, self._scores, self._portable = queries, scores, portable
        self._means: list[tuple[Array, Array]] = []
        self._nearest: dict[Any, Array] = {}

    def _group_means(self, method: Method) -> tuple[Float[Array, "all_groups dim"], Array]:
        labels = self._sources.labels_for(method)
        for concept in labels[len(self._means) :]:
            groups = len(concept.groups)
            self._means.append(group_means(self._gallery, concept.codes, self._split.reference, groups, self._portable))
        means, sizes = zip(*self._means[: len(labels)], strict=True)
        return jnp.concatenate(means), jnp.concatenate(sizes)

    def lacks_a_group(self, method: Method) -> Bool[Array, ""] | bool:
        return reads_labels(method, self._sources.shared.kept) and jnp.any(self._group_means(method)[1] == 0)

    def _nearest_directions(self, method: Method, evidence: Evidence) -> Float[Array, "queries groups dim"] | None:
        if self._queries is None:  # a debiaser finds them when its queries come
            return None
        has_own_anchors = type(method).anchors is not Method.anchors
        name = id(method) if has_own_anchors else (method.neighbour_count(max(evidence.sizes)),)
        if name not in self._nearest:
            scores = self._scores
            if has_own_anchors or scores is None:
                scores = scores_of(self._gallery, method.anchors(self._queries, evidence))
            debiased, counts = self._sources.labels[: len(evidence.sizes)], self._split.reference
            self._nearest[name] = nearest_directions(method, self._gallery, scores, debiased, counts, self._portable)
        return self._nearest[name]

    def _shared_evidence(self, method: Method, top_k: int) -> Evidence:
        shared, wanted = self._sources.shared, needs(method)
        unwanted: Any = dict.fromkeys({"prompts", "words", "classes", "class_prompts", "queries"} - wanted)
        directions = {"text": shared.directions, "query-text": shared.rewrites}.get(directions_of(method) or "")
        rewrites = shared.rewrites if reads_rewrites(method) else None
        return replace(shared, top_k=top_k, directions=directions, rewrites=rewrites, **unwanted)

    def summaries(self, method: Method, top_k: int) -> Evidence:
        """All of the method's evidence but the rows themselves."""
        evidence, split = self._shared_evidence(method, top_k), self._split
        (means, sizes), groups = self._group_means(method), sum(evidence.sizes)
        directions = evidence.directions
        if directions_of(method) == "mean":
            directions = means[:groups]
        elif directions_of(method) == "nearest":
            directions = self._nearest_directions(method, evidence)

        goals, targeted, start = [], [], 0
        for concept, count in zip(self._sources.labels, evidence.sizes, strict=False):
            own_sizes = jnp.maximum(sizes[start : (start := start + count)].astype(means.dtype), 1e-6)
            goals.append(own_sizes / own_sizes.sum() if concept.goal is None else concept.goal.astype(means.dtype))
            targeted.append(jnp.full(count, concept.goal is not None))
        is_key = jnp.issubdtype(evidence.key.dtype, jax.dtypes.prng_key)
        return replace(
            evidence,
            key=jax.random.fold_in(evidence.key if is_key else jax.random.key(evidence.key), split.number),
            means=means,
            goal=jnp.concatenate(goals),
            targeted=jnp.concatenate(targeted),
            directions=directions,
            queries=None if evidence.queries is None else take(evidence.queries, split.training),
        )

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return moments(self._gallery, self._split.reference, self._portable)  # type: ignore[arg-type]

    def with_moments(self, method: Method, evidence: Evidence) -> Evidence:
        """Add the reference side's moments, where a batch of replicates gets them sooner than each method would."""
        # A user's subclass may change the rows before it reads their moments.
        is_wanted = "moments" in needs(method) and not custom.is_custom(method)
        if is_wanted and not self._split.has_repeats and shares_moments(self._gallery):
            return replace(evidence, moments=self._moments)
        return evidence

    def with_rows(self, method: Method, evidence: Evidence) -> Evidence:
        """Add the sides that the method reads whole. These are too large to make for many replicates at once."""
        if "reference" in needs(method):
            evidence = replace(evidence, reference=self._reference(method))
        if "gallery" in needs(method):
            rows: Any = self._gallery
            evidence = replace(evidence, gallery=Searched(rows, self._split.target.astype(rows.dtype)))
        if "gallery" in method.edit_needs and self._scores is not None:
            evidence = replace(evidence, scores=self._scores.T)
        return evidence

    def _reference(self, method: Method) -> Reference:
        """The rows that were drawn, padded to one length with weight 0."""
        counts, size, dtype = self._split.reference, self._split.reference_rows, self._gallery.dtype
        (index,) = jnp.nonzero(counts, size=size)
        is_drawn = jnp.arange(size, dtype=index.dtype) < jnp.count_nonzero(counts)
        labels = self._sources.labels_for(method)
        members = jnp.concatenate([one_hot(take(c.codes, index), len(c.groups)) for c in labels], axis=1)
        rows: Any = subset(self._gallery, index)
        if not (isinstance(rows, StreamedRows) and method.streams):
            rows = jnp.where(is_drawn[:, None], rows[:], 0)
        weights = jnp.where(is_drawn, take(counts, index), 0)
        return Reference(rows, weights.astype(dtype), (members & is_drawn[:, None]).astype(dtype))


def _all_evidence(method: Method, sources: Sources, queries: int, shape: tuple[int, ...], dtype: Any) -> Evidence:
    """The shapes of all that a method could be told, whether or not any text is embedded yet."""
    shared, (rows, dim) = sources.shared, shape
    groups, all_groups = sum(shared.sizes), sum(len(concept.groups) for concept in sources.labels_for(method))

    def floats(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    is_per_query = getattr(method, "directions", None) in ("nearest", "query-text")
    return Evidence(
        sizes=shared.sizes,
        kept=shared.kept,
        top_k=shared.top_k,
        key=jax.eval_shape(jax.random.key, 0),
        means=floats(all_groups, dim),
        goal=floats(groups),
        targeted=jax.ShapeDtypeStruct((groups,), np.bool_),
        directions=floats(queries, groups, dim) if is_per_query else floats(groups, dim),
        reference=Reference(floats(rows, dim), floats(rows), floats(rows, all_groups)),
        gallery=Searched(floats(rows, dim), floats(rows)),
        prompts=floats(2, groups, dim),
        words=floats(groups, dim),
        rewrites=floats(queries, groups, dim),
        classes=floats(2, dim) if shared.classes is None and "classes" in needs(method) else shared.classes,
        queries=floats(queries, dim),
        guess=shared.guess,
    )


def traced(method: Method, sources: Sources, queries: int, shape: tuple[int, ...], dtype: Any = np.float32) -> Method:
    """The method, with all of its needs known, for a gallery of this shape."""
    if sources.shared.kept and method.edits_images and not method.keeps_concepts:
        raise InputError(
            f"{describe(method)} edits the images, and a concept is kept by moving the query. "
            "Leave out `keep`, or use a method that edits the query, such as leace."
        )
    if not custom.is_custom(method):
        return method
    vectors: Any = jax.ShapeDtypeStruct((queries, shape[1]), dtype)
    return custom.traced(method, vectors, _all_evidence(method, sources, queries, shape, dtype))
