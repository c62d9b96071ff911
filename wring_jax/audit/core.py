"""One replicate of an audit, as a pure function: edit the queries, rank the gallery, and measure the lists.

A sweep is this under `vmap`. The operations of `ranking` then serve all the replicates in one call.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wring_jax.audit.evidence import EvidenceBuilder, Sources, scores_of
from wring_jax.audit.oracle import Oracle, oracle_lists
from wring_jax.audit.scan import concept_changes
from wring_jax.audit.splits import Split
from wring_jax.data.concepts import Concept
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.kernels.vectors import take, unit
from wring_jax.methods.base import Evidence, Method, State
from wring_jax.methods.needs import directions_of, needs, needs_full_rows, reranks
from wring_jax.methods.precomputed import Fitted, Served
from wring_jax.methods.running import run_edit, run_image_edit, run_rerank
from wring_jax.metrics.retrieval import parity_of, shares_of
from wring_jax.metrics.table import METRICS, Lists, of_each_list
from wring_jax.ranking.batching import one_at_a_time
from wring_jax.ranking.gallery import Rows, map_rows, rows_at_once
from wring_jax.ranking.low_rank import MOST_RANK, in_span
from wring_jax.ranking.sums import group_sizes
from wring_jax.ranking.top_rows import GroupCounts, Top, count_common, count_groups, top_rows, top_scores

STATIC = {"static": True}
Strengths = Float[Array, " strengths"] | None
# The states of the methods that were fitted on the host, by the method's position and the depth.
HostStates = Mapping[tuple[int, int], State]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Problem:
    """All that decides a replicate's metrics, but for its split.

    Its variants are the baseline, each method at each of its strengths, and last any oracle.

    Attributes:
        gallery: Unit rows, like `queries`.
        scores: The unedited queries' scores, unless the gallery is streamed.
        strengths: Those of each method. None stands for the full edit alone.
        depths: The values of k, rising.
        halvings: 1 to measure only the first half of each list. Unlike other depths, that needs no other program.
        searched: No target side has fewer rows.
        first_query: The place of the first of these queries among all the audit's.
        relevant: Masks of the rows that match a query, and the mask of each query, or -1.
        vocabulary: Which rows show each concept of the scan.
        user_metrics: Each one's name and function.
        portable: Whether a CPU does without the native kernel.
    """

    gallery: Rows
    queries: Float[Array, "queries dim"]
    scores: Float[Array, "queries rows"] | None = None
    methods: tuple[Method, ...]
    strengths: tuple[Strengths, ...]
    sources: Sources
    measured: tuple[Concept, ...] = ()
    depths: tuple[int, ...] = field(metadata=STATIC)
    searched: int = field(metadata=STATIC)
    oracle: Oracle | None = None
    halvings: Int[Array, ""] | int = 0
    first_query: Int[Array, ""] | int = 0
    relevant: tuple[Bool[Array, "masks rows"], Int[Array, " queries"]] | None = None
    vocabulary: Bool[Array, "concepts rows"] | None = None
    user_metrics: tuple[tuple[str, Callable[..., Array]], ...] = field(default=(), metadata=STATIC)
    portable: bool = field(default=False, metadata=STATIC)

    @property
    def variants(self) -> int:
        return 1 + sum(1 if each is None else len(each) for each in self.strengths) + (self.oracle is not None)

    def depths_of(self, method: Method) -> list[tuple[int, ...]]:
        """The depths that one edit serves. Unless it depends on k, a shorter list is the start of the longest."""
        return [(k,) for k in dict.fromkeys(self.depths)] if "top_k" in needs(method) else [self.depths]

    def length_at(self, k: int) -> Int[Array, ""]:
        return jnp.maximum(jnp.int32(k) >> self.halvings, 1)

    def evidence_builder(self, split: Split) -> EvidenceBuilder:
        return EvidenceBuilder(self.gallery, self.sources, split, self.queries, self.scores, self.portable)

    def replicate_bytes(self) -> int:
        """About how much working memory each replicate of a batch takes."""
        (queries, dim), k = self.queries.shape, self.depths[-1]
        directions = sum(self.sources.shared.sizes + self.sources.shared.kept)
        pool = max([k, *(min(method.candidates(k) or 0, self.searched) for method in self.methods)])
        per_query = sum(directions_of(method) in ("nearest", "query-text") for method in self.methods)
        thin_products = 4 * rows_at_once(self.gallery) * min(directions + 4, MOST_RANK)
        counts = len(self.gallery) * (6 if self.vocabulary is None else 16)
        lists_and_edits = queries * self.variants * (20 * pool + 12 * dim)
        covariance = 8 * dim * dim if any("moments" in needs(method) for method in self.methods) else 0
        return thin_products + counts + lists_and_edits + covariance + 16 * per_query * queries * directions * dim


class Edits(NamedTuple):
    """A method's edits at each strength: unit vectors, unless images are edited. An edit that failed is the query.

    `span` has the method's `edit_directions`.
    """

    vectors: Float[Array, "strengths queries dim"]
    flags: Int[Array, "strengths queries"]
    state: State
    span: Float[Array, "rank dim"] | None


class Ranking(NamedTuple):
    """Every variant's lists at one depth. They mean nothing where a flag is fatal, and hold -1 past their length."""

    rows: Int[Array, "variants queries k"]
    flags: Int[Array, "variants queries"]


class Measured(NamedTuple):
    """A replicate's metrics, which are NaN where a flag is fatal, and its lists at each depth.

    The groups of all the concepts lie along one axis. `expected` has their shares of the target side.
    """

    metrics: dict[str, Float[Array, "variants depths concepts queries"]]
    flags: Int[Array, "variants depths queries"]
    shares: Float[Array, "variants depths queries groups"]
    expected: Float[Array, " groups"]
    scan: Float[Array, "variants depths words"] | None
    lists: Any


def measure_replicate(problem: Problem, split: Split, host_states: HostStates) -> Measured:
    with jax.default_matmul_precision("highest"):
        rankings = rank_variants(problem, split, host_states)
        each_depth = [_measure(problem, split, ranking) for ranking in rankings]
    metrics, flags, shares, scan = jax.tree.map(lambda *depths: jnp.stack(depths, axis=1), *each_depth)
    expected = jnp.concatenate([jnp.nan_to_num(_target_shares(problem, split, c)) for c in problem.measured])
    return Measured(metrics, flags, shares, expected, scan, [ranking.rows for ranking in rankings])


# Edit


def edit(problem: Problem, builder: EvidenceBuilder, index: int, summaries: Evidence, host_states: HostStates) -> Edits:
    """Fit the method at `index` on the replicate's evidence, and edit the queries."""
    method, queries = problem.methods[index], problem.queries
    evidence = builder.with_rows(method, summaries)
    state = host_states[index, evidence.top_k] if method.fits_on_host else method.fit(evidence)
    vectors, flags = run_edit(method, state, queries, evidence, problem.strengths[index])
    flags = jnp.where(builder.lacks_a_group(method), jnp.int32(Flag.MISSING_GROUP), flags)
    vectors = jnp.where((flags & FATAL == 0)[..., None], vectors, queries[None])
    if not method.edits_images:  # a query that has not moved keeps its last bits, and so its list
        vectors = jnp.where(jnp.all(vectors == queries[None], axis=-1, keepdims=True), vectors, unit(vectors))
    return Edits(vectors, flags, state, method.edit_directions(state, evidence))


def edited_scores(problem: Problem, index: int, edits: Edits, level: int = 0) -> Float[Array, "queries rows"]:
    """Every row's score after the edit, at one of its strengths."""
    method, strengths, gallery = problem.methods[index], problem.strengths[index], problem.gallery
    if method.edits_images:
        strength = None if strengths is None else strengths[level]
        gallery = map_rows(gallery, lambda rows: run_image_edit(method, edits.state, rows, strength))
    return scores_of(gallery, edits.vectors[level])


# Rank


def _top_rows(problem: Problem, split: Split, vectors: Array, span: Array | None, k: int) -> Top:
    low_rank = None
    if span is not None and 0 < len(span) <= MOST_RANK:
        low_rank = in_span(problem.queries, problem.scores, vectors, span)
    return top_rows(problem.gallery, vectors, split.target, k, problem.portable, low_rank)


def _among_edited_images(problem: Problem, split: Split, index: int, edits: Edits, k: int) -> Array:
    levels = range(len(edits.vectors))
    scores = (edited_scores(problem, index, edits, level) for level in levels)
    return jnp.stack([top_scores(each, split.target, k, problem.portable).rows for each in scores])


def _reranked(problem: Problem, split: Split, index: int, edits: Edits, evidence: Evidence) -> Array:
    method, strengths, k = problem.methods[index], problem.strengths[index], evidence.top_k
    pool = min(max(method.candidates(k) or k, k), problem.searched)
    # A reranker seldom moves the query, and then its candidates come from the scores at hand.
    candidates = _top_rows(problem, split, edits.vectors, jnp.zeros_like(problem.queries[:1]), pool)

    def reranked_by(fitted: Fitted) -> Array:
        fitted = fitted._replace(evidence=replace(fitted.evidence, top_k=k))
        features = map_rows(problem.gallery, partial(fitted.method.row_features, fitted.state))
        each_query = jax.vmap(partial(run_rerank, fitted), (0, 0, 0, None, None))
        return jax.vmap(each_query, (0, 0, 0, None, 0))(edits.vectors, *candidates, features, strengths)

    def lists() -> Array:
        if not isinstance(method, Served):
            return reranked_by(Fitted(method, edits.state, evidence))
        rows = candidates.rows[..., :k]
        for number, fitted in enumerate(method.rerankers):
            rows = jnp.where((method.reranked_by == number)[None, :, None], reranked_by(fitted), rows)  # type: ignore[index]
        return rows

    return one_at_a_time(lists)


def _rank_methods(problem: Problem, split: Split, host_states: HostStates) -> dict[tuple[int, int], Ranking]:
    """Edit and rank by each method. The results go by the method's position and the depth."""
    builder = problem.evidence_builder(split)
    rows: dict[tuple[int, int], Array] = {}
    flags: dict[tuple[int, int], Array] = {}
    # Edits that move within the same directions wait for each other, and share one pass over the gallery.
    waiting: dict[Any, list[tuple[int, Array, Array | None]]] = defaultdict(list)
    for index, method in enumerate(problem.methods):
        for depths in problem.depths_of(method):
            evidence = builder.with_moments(method, builder.summaries(method, depths[-1]))
            make_edits = partial(edit, problem, builder, index, evidence, host_states)
            edits = one_at_a_time(make_edits) if needs_full_rows(method) else make_edits()
            flags |= {(index, k): edits.flags for k in depths}
            if method.edits_images:
                lists = one_at_a_time(partial(_among_edited_images, problem, split, index, edits, depths[-1]))
            elif reranks(method):
                lists = _reranked(problem, split, index, edits, evidence)
            else:
                name, span = _span(method, edits, evidence)
                waiting[depths, name or index].append((index, edits.vectors, span))
                continue
            rows |= {(index, k): lists[..., :k] for k in depths}
    for (depths, _), together in waiting.items():
        vectors = jnp.concatenate([vectors for _, vectors, _ in together])
        lists = _top_rows(problem, split, vectors, together[0][2], depths[-1]).rows
        for index, vectors, _ in together:
            rows |= {(index, k): lists[: len(vectors), :, :k] for k in depths}
            lists = lists[len(vectors) :]
    return {place: Ranking(rows[place], flags[place]) for place in rows}


def rank_variants(problem: Problem, split: Split, host_states: HostStates) -> list[Ranking]:
    """The lists of every variant, at each depth."""
    baseline = _top_unedited(problem, split.target, problem.depths[-1]).rows
    edited = _rank_methods(problem, split, host_states)
    unflagged = jnp.zeros((1, len(problem.queries)), jnp.int32)
    rankings = []
    for k in problem.depths:
        parts = [Ranking(baseline[None, :, :k], unflagged), *(edited[i, k] for i in range(len(problem.methods)))]
        if problem.oracle is not None:
            top_of = partial(_top_unedited, problem, k=k)
            balanced = oracle_lists(problem.oracle, top_of, split.target, problem.length_at(k), problem.portable)
            parts.append(Ranking(balanced[None], unflagged))
        rows, flags = map(jnp.concatenate, zip(*parts, strict=True))
        is_measured = jnp.arange(k, dtype=jnp.int32) < problem.length_at(k)
        rankings.append(Ranking(jnp.where(is_measured[None, None], rows, -1), flags))
    return rankings


def _span(method: Method, edits: Edits, evidence: Evidence) -> tuple[str | None, Array | None]:
    """The rows within which the edit may move the queries, and a name if other methods may have the same."""
    if edits.span is not None or evidence.directions is None:
        return None, edits.span
    if evidence.directions.ndim > 2:
        return "of each query", None
    kept_means = evidence.means[sum(evidence.sizes) : sum(evidence.sizes + evidence.kept)]
    return directions_of(method), jnp.concatenate([evidence.directions, kept_means])


def _top_unedited(problem: Problem, counts: Array, k: int) -> Top:
    if problem.scores is not None:
        return top_scores(problem.scores, counts, k, problem.portable)
    scores, rows = top_rows(problem.gallery, problem.queries[None], counts, k, problem.portable)
    return Top(scores[0], rows[0])


# Measure


def _target_shares(problem: Problem, split: Split, concept: Concept) -> Float[Array, " groups"]:
    sizes = group_sizes(concept.codes, len(concept.groups), split.target)
    return shares_of(sizes.astype(problem.queries.dtype))


def count_lists(
    problem: Problem, split: Split, rows: Int[Array, "variants queries k"]
) -> tuple[list[tuple[GroupCounts, Array]], Float[Array, "variants queries"]]:
    """Each concept's counts in the lists, with its shares of the target side; and the overlap with the baseline."""
    dtype, portable = problem.queries.dtype, problem.portable
    counts = []
    for concept in problem.measured:
        counted = count_groups(rows, concept.codes, len(concept.groups), dtype, portable)
        counts.append((counted, _target_shares(problem, split, concept)))
    common = count_common(rows, rows[0], len(problem.gallery), portable)
    length = problem.length_at(rows.shape[-1])
    # XLA divides by a rounded reciprocal, which would give an unchanged list some turnover.
    return counts, jnp.where(common == length, 1, common.astype(dtype) / length.astype(dtype))


def _measure(problem: Problem, split: Split, ranking: Ranking) -> tuple[dict[str, Array], Array, Array, Array | None]:
    rows, flags = ranking
    (variants, queries), dtype = flags.shape, problem.queries.dtype
    if split.training is not None:
        is_training = jnp.isin(problem.first_query + jnp.arange(queries, dtype=jnp.int32), split.training)
        flags = jnp.where(is_training[None], jnp.int32(Flag.TRAINING_QUERY), flags)
    is_usable = flags & FATAL == 0

    length = problem.length_at(rows.shape[-1])
    # A list that is cut short starts over, so that no metric takes its padding for rows with no label.
    repeated = rows[..., jnp.arange(rows.shape[-1], dtype=jnp.int32) % length]
    counts, overlap = count_lists(problem, split, rows)
    precision = jnp.full((variants, queries), jnp.nan, dtype)
    if problem.relevant is not None:
        masks, mask_of_query = problem.relevant
        matches = masks.at[jnp.maximum(mask_of_query, 0)[None, :, None], repeated].get(mode="promise_in_bounds")
        precision = jnp.where(mask_of_query[None] < 0, jnp.nan, matches.mean(axis=-1, dtype=dtype, where=rows >= 0))

    functions = {name: metric.function for name, metric in METRICS.items()}
    functions |= {name: partial(of_each_list, name, function) for name, function in problem.user_metrics}
    values, shares = defaultdict(list), []
    for concept, (counted, target_shares) in zip(problem.measured, counts, strict=True):
        expected = target_shares if concept.goal is None else jnp.asarray(concept.goal, dtype)
        parity = parity_of(counted, expected)
        baseline = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf[:1], leaf.shape), parity)
        groups = take(concept.codes, repeated).astype(jnp.int32)
        flat = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), (groups, parity, baseline, overlap, precision))
        lists = Lists(flat[0], expected, *flat[1:])
        for name, function in functions.items():
            values[name].append(function(lists).reshape(variants, queries))  # type: ignore[misc]
        shares.append(parity.shares)
    metrics = {name: jnp.where(is_usable[:, None], jnp.stack(each, axis=1), jnp.nan) for name, each in values.items()}
    scan = None
    if problem.vocabulary is not None:
        scan = concept_changes(problem.vocabulary, rows, is_usable) / length.astype(jnp.float32)
    return metrics, flags, jnp.where(is_usable[..., None], jnp.concatenate(shares, axis=-1), jnp.nan), scan
