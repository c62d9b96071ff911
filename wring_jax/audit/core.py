"""One replicate of an audit, as three pure functions: `edit` the queries, `select` their results, and `measure` those.

A block of replicates is each of them under `vmap`. The operations of `ranking` then serve the block in one call.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wring_jax.audit.evidence import Sources, evidence_for
from wring_jax.audit.splits import Split
from wring_jax.kernels.covariance import scores_of
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.kernels.vectors import matmul, unit
from wring_jax.methods.base import State
from wring_jax.methods.evidence import Evidence
from wring_jax.methods.precomputed import Fitted, Served
from wring_jax.methods.running import run_edit, run_image_edit, run_rerank
from wring_jax.methods.survey import Surveyed
from wring_jax.metrics.retrieval import Parity, codes_of, count_common, list_parity, shares_of
from wring_jax.ranking.gallery import Gallery, Side
from wring_jax.ranking.select import Depth, Span, Top, top_rows, top_scores
from wring_jax.ranking.sums import group_sizes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    """A method, with all that it takes that is the same in every replicate.

    Attributes:
        supplied: What it reads of `evidence.SUPPLIED`.
        strengths: None stands for the full edit alone.
        k: The depth, as an array so that another compiles nothing. `fixed_k` has it for a method that needs a number.
    """

    surveyed: Surveyed
    sources: Sources
    supplied: dict[str, Any]
    strengths: Float[Array, " strengths"] | None
    k: Depth
    fixed_k: int | None = field(default=None, metadata={"static": True})

    def evidence(self, split: Split, sums: dict[str, Any]) -> Evidence:
        evidence = evidence_for(self.surveyed, self.sources, split, self.fixed_k or self.k, (self.supplied | sums).get)
        return evidence if "directions" in self.surveyed.reads else replace(evidence, directions=None)


class Edits(NamedTuple):
    """A method's edits at each strength: unit vectors, unless images are edited. An edit that failed is the query.

    `span` has rows within which the edits may have moved the queries.
    """

    vectors: Float[Array, "strengths queries dim"]
    flags: Int[Array, "strengths queries"]
    span: Float[Array, "rank dim"] | None
    state: State


def edit(task: Task, split: Split, sums: dict[str, Any], state: State = None) -> Edits:
    """Fit the method on a replicate's evidence, unless it was fitted on the host, and edit the queries."""
    method, queries, evidence = task.surveyed.method, task.sources.queries, task.evidence(split, sums)
    with jax.default_matmul_precision("highest"):
        state = state if task.surveyed.on_host else method.fit(evidence)
        vectors, flags = run_edit(method, state, queries, evidence, task.strengths)
        span = method.edit_directions(state, evidence)
    if task.surveyed.reads_labels:
        flags = jnp.where(jnp.any(sums["means"][1] == 0), jnp.int32(Flag.MISSING_GROUP), flags)
    vectors = jnp.where((flags & FATAL == 0)[..., None], vectors, queries[None])
    if not method.edits_images:  # a query that has not moved keeps its last bits, and so its list
        vectors = jnp.where(jnp.all(vectors == queries[None], axis=-1, keepdims=True), vectors, unit(vectors))
    if span is None and evidence.directions is not None and evidence.directions.ndim == 2:
        kept = [evidence.means[sum(evidence.sizes) : sum(evidence.sizes + evidence.kept)]] if "means" in sums else []
        span = jnp.concatenate([evidence.directions, *kept])
    return Edits(vectors, flags, span, state)


def select(
    gallery: Gallery,
    unedited: tuple[Float[Array, "queries dim"], Float[Array, "rows queries"]] | None,
    k: Depth,
    vectors: Sequence[Float[Array, "_ queries dim"]],
    span: Float[Array, "rank dim"] | None,
    target: Side,
    width: int,
) -> list[Top]:
    """The results of several methods' edits, in one pass over the gallery.

    With the `unedited` queries and their scores, edits that keep to `span` are ranked many times sooner.
    """
    together = jnp.concatenate([jax.lax.collapse(each, 0, 2) for each in vectors])
    within = None if unedited is None or span is None else Span(*unedited, span)
    top = top_rows(gallery, together, target, k, width, within)
    ends = np.cumsum([len(each) for each in vectors])[:-1]
    parts = (jnp.split(lists.reshape(-1, vectors[0].shape[1], width), ends) for lists in top)
    return [Top(*part) for part in zip(*parts, strict=True)]


def edited_scores(task: Task, edits: Edits, level: Int[Array, ""] | int = 0) -> Float[Array, "rows queries"]:
    """Every row's score after the edit, at one of its strengths."""
    method, vectors = task.surveyed.method, edits.vectors[level]
    if not method.edits_images:
        return task.sources.gallery.scores(vectors)
    strength = None if task.strengths is None else task.strengths[level]
    with jax.default_matmul_precision("highest"):
        return scores_of(run_image_edit(method, edits.state, task.supplied["gallery"], strength), vectors)


def select_own(task: Task, split: Split, sums: dict[str, Any], edits: Edits, width: int) -> Top:
    """The results of a method that edits the images, or reorders an index's candidates."""

    def at(level: Array) -> Int[Array, "queries width"]:
        if task.surveyed.method.edits_images:
            return top_scores(edited_scores(task, edits, level), split.target, task.k, width).ranked
        with jax.default_matmul_precision("highest"):
            rows = _reranked(task, split.target, task.evidence(split, sums), edits, level)
        return jnp.pad(rows, ((0, 0), (0, width - rows.shape[1])), constant_values=-1)

    ranked = jax.lax.map(at, jnp.arange(len(edits.vectors), dtype=jnp.int32))
    return Top(ranked, ranked)


def _reranked(task: Task, target: Side, evidence: Evidence, edits: Edits, level: Array) -> Int[Array, "queries k"]:
    method, k, vectors = task.surveyed.method, evidence.top_k, edits.vectors[level]
    pool = min(max(method.candidates(k) or k, k), target.size)
    # A reranker seldom moves the query, and then its candidates come from the scores at hand.
    is_unmoved = jnp.all(vectors == task.sources.queries)
    scores = jax.lax.cond(is_unmoved, lambda: task.supplied["scores"], lambda: edited_scores(task, edits, level))
    candidates = top_scores(scores, target, pool, pool).ranked
    own_scores = jnp.take_along_axis(scores.T, candidates, axis=1, mode="promise_in_bounds")
    strength = None if task.strengths is None else task.strengths[level]

    def reranked_by(fitted: Fitted) -> Array:
        features = fitted.method.row_features(fitted.state, task.supplied["gallery"])
        each_query = jax.vmap(partial(run_rerank, fitted), (0, 0, 0, None, None))
        return each_query(vectors, own_scores, candidates, features, strength)

    if not isinstance(method, Served):
        return reranked_by(Fitted(method, edits.state, evidence))
    rows = candidates[:, :k]
    for number, fitted in enumerate(method.rerankers):
        fitted = fitted._replace(evidence=replace(fitted.evidence, top_k=k))
        rows = jnp.where((method.reranked_by == number)[:, None], reranked_by(fitted), rows)  # type: ignore[index]
    return rows


class Labels(NamedTuple):
    """What lists are measured by.

    Attributes:
        codes: In stacks, each of which is compiled once. Its concepts are padded with empty groups to the same number.
        goals: The shares wanted, or NaN for those of the target side.
        relevant: The rows that match each query, and whether that is known of it.
        vocabulary: Which rows show each word of the scan.
    """

    codes: Sequence[Int[Array, "_ rows"]]
    goals: Sequence[Float[Array, "_ _"]]
    relevant: tuple[Bool[Array, "queries rows"], Bool[Array, " queries"]] | None = None
    vocabulary: Bool[Array, "words rows"] | None = None


class Measured(NamedTuple):
    """Of the lists of several edits. `parity` has the axes concept, edit and query."""

    parity: Parity
    expected: Float[Array, "concepts groups"]
    overlap: Float[Array, "edits queries"]
    precision: Float[Array, "edits queries"]
    recall: Float[Array, "edits queries"]


def measure(
    labels: Labels, k: Depth, target: Side, tops: Sequence[Top], baseline: Int[Array, "queries width"]
) -> Measured:
    """The groups in lists of k rows, and how many of those the unedited queries' lists have too.

    Each of `tops` has a first axis for its edits. They are joined only as group codes, which are far smaller than rows.
    """
    dtype, groups = labels.goals[0].dtype, max(goals.shape[1] for goals in labels.goals)
    ranked, unordered = zip(*tops, strict=True)

    def of_concept(codes: Array, goal: Array) -> tuple[Parity, Array]:
        def joined(lists: Sequence[Array]) -> Array:
            return jnp.concatenate([codes_of(codes, each) for each in lists])

        sizes = group_sizes(codes, len(goal), target.counts).astype(dtype)
        expected = jnp.where(jnp.isnan(goal), shares_of(sizes), goal)
        in_any_order = None if ranked[0] is unordered[0] else joined(unordered)
        parity = list_parity(joined(ranked), expected[None, None], in_any_order, k)
        padding = 0, groups - len(goal)
        return parity._replace(shares=jnp.pad(parity.shares, ((0, 0), (0, 0), padding))), jnp.pad(expected, padding)

    length = jnp.asarray(k).astype(dtype)
    common = count_common(unordered, baseline, len(target.counts), target.has_repeats).astype(dtype)
    # XLA divides by a rounded reciprocal, which would give an unchanged list some turnover.
    overlap = jnp.where(common == length, 1, common / length)
    precision = recall = jnp.full_like(overlap, jnp.nan)
    if labels.relevant is not None:
        (masks, has_rule), rows = labels.relevant, jnp.concatenate(unordered)
        matches = jnp.take_along_axis(masks[None], jnp.maximum(rows, 0), axis=2) & (rows >= 0)
        found = jnp.where(has_rule[None], matches.sum(axis=2, dtype=jnp.int32).astype(dtype), jnp.nan)
        precision = found / (rows >= 0).sum(axis=2, dtype=jnp.int32).astype(dtype)
        recall = found / matmul(masks.astype(dtype), target.counts.astype(dtype))[None]
    stacks = map(jax.vmap(of_concept), labels.codes, labels.goals)
    parity, expected = jax.tree.map(lambda *each: jnp.concatenate(each), *stacks)
    return Measured(parity, expected, overlap, precision, recall)
