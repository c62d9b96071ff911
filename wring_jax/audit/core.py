"""The audit of one block of replicates: edit the queries, rank the gallery, and measure the lists.

`evaluate_block` is a pure function. With the dense engine it can be traced whole, by jit, vmap or grad.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wring_jax.audit import searching
from wring_jax.audit.editing import Edits, Strengths, edit_block
from wring_jax.audit.evidence import STATIC, Block, ReferenceSides, Sources, needs
from wring_jax.audit.oracle import oracle_lists
from wring_jax.audit.scan import concept_changes
from wring_jax.kernels.flags import FATAL
from wring_jax.kernels.vectors import take
from wring_jax.methods.base import Method
from wring_jax.metrics.retrieval import CountGroups, Parity, list_parity, overlap
from wring_jax.ranking.engine import Either, Engine, Lists
from wring_jax.ranking.lists import MOST_COPIES


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Labelling:
    """A concept to measure: each row's group, and the shares wanted if they are not the target side's own."""

    codes: Int[Either, " rows"]
    goal: Float[Either, " groups"] | None
    groups: int = field(metadata=STATIC)
    all_labelled: bool = field(default=False, metadata=STATIC)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Problem:
    """All that decides an audit's metrics, but for the gallery and the replicates.

    Its variants are the baseline, each method at each strength, and last any oracle.

    Attributes:
        queries: Unit vectors.
        strengths: None stands for the full edit alone.
        depths: The values of k, rising.
        searched: No target side has fewer rows.
        oracle: The positions in `measured` of the concepts that the oracle balances, if it is to run.
        relevant: Masks of the rows that match a query, and the mask of each query, or -1.
        vocabulary: Which rows show each concept of the scan, in strips of rows.
        lists_kept: The number of replicates whose lists are returned.
    """

    queries: Float[Either, "queries dim"]
    methods: tuple[Method, ...]
    sources: Sources
    measured: tuple[Labelling, ...]
    depths: tuple[int, ...] = field(metadata=STATIC)
    searched: int = field(metadata=STATIC)
    strengths: Strengths = None
    oracle: tuple[int, ...] = field(default=(), metadata=STATIC)
    relevant: tuple[Bool[Either, "masks rows"], Int[Either, " queries"]] | None = None
    vocabulary: Bool[Either, "strips concepts strip"] | None = None
    lists_kept: int = field(default=0, metadata=STATIC)

    @property
    def levels(self) -> int:
        return 1 if self.strengths is None else len(self.strengths)

    @property
    def variants(self) -> int:
        return 1 + len(self.methods) * self.levels + bool(self.oracle)


class Measured(NamedTuple):
    """One variant's metrics at one depth. They mean nothing where a flag is fatal."""

    parity: tuple[Parity, ...]
    overlap: Float[Either, "queries replicates"]
    precision: Float[Either, "queries replicates"]
    flags: Int[Either, "queries replicates"]
    lists: Int[Either, "queries kept k"]
    scan: Float[Either, "concepts replicates"] | None = None


class _Ranked(NamedTuple):
    variant: int
    depths: tuple[int, ...]
    lists: Lists
    flags: Int[Either, "queries replicates"] | None = None


def _rank_methods(engine: Engine, problem: Problem, block: Block, sides: ReferenceSides) -> Iterator[_Ranked]:
    """The lists of each method and strength. Edits that share a basis wait for each other, and are ranked together."""
    waiting: list[tuple[tuple[int, ...], list[int], list[Edits]]] = []
    for index, method in enumerate(problem.methods):
        variants = [1 + index * problem.levels + level for level in range(problem.levels)]
        replicates, sources = sides.of(method), problem.sources
        if "gallery" in method.edit_needs:
            sources = replace(sources, scores=sides.scores.T if engine.streams else jnp.asarray(sides.scores.T))
        # Unless an edit depends on k, a shorter list is the start of the longest.
        for depths in [(k,) for k in problem.depths] if "top_k" in needs(method) else [problem.depths]:
            given = engine, method, replace(sources, top_k=depths[-1]), replicates
            edits = edit_block(*given, problem.queries, problem.strengths, engine.takes_low_rank)
            if edits.vectors is not None:
                each = searching.each_strength(*given, edits, problem.strengths, block.target, problem.searched)
                for level, lists in enumerate(each):
                    yield _Ranked(variants[level], depths, lists, edits.flags[:, level].T)
            elif same := [
                group for group in waiting if group[0] == depths and searching.share_a_basis(group[2][0], edits)
            ]:
                same[0][1].extend(variants), same[0][2].append(edits)  # type: ignore[func-returns-value]
            else:
                waiting.append((depths, [*variants], [edits]))
    for depths, variants, group in waiting:
        lists = engine.top_rows(
            searching.as_low_rank(problem.queries, group), block.target, depths[-1], tuple(variants)
        )
        flags = [each.flags[:, level].T for each in group for level in range(problem.levels)]
        for variant, own, own_flags in zip(
            variants, lists.reshape(len(flags), -1, *lists.shape[1:]), flags, strict=True
        ):
            yield _Ranked(variant, depths, own, own_flags)


def _rank_oracle(problem: Problem, block: Block, scores: Float[Either, "queries rows"]) -> Iterator[_Ranked]:
    concepts = [problem.measured[index] for index in problem.oracle]
    given = scores, [each.codes for each in concepts], [each.goal for each in concepts], block.target
    for k in problem.depths if concepts else ():
        yield _Ranked(problem.variants - 1, (k,), oracle_lists(*jax.device_get((*given, k))))


@cache
def _measure_with(count_groups: CountGroups) -> Any:
    def measure(concepts: tuple[Labelling, ...], group_sizes: list[Array], masks: Array | None, query: Any) -> Any:
        lists, baseline, scores, mask = query
        parities = []
        for concept, sizes in zip(concepts, group_sizes, strict=True):
            shares = sizes.astype(scores.dtype) / jnp.maximum(sizes.sum(axis=1, keepdims=True), 1).astype(scores.dtype)
            expected = shares if concept.goal is None else concept.goal
            codes = take(concept.codes, lists)
            parities.append(list_parity(codes, expected, all_labelled=concept.all_labelled, count=count_groups))
        precision = jnp.full(len(lists), jnp.nan, scores.dtype)
        if masks is not None:
            precision = jnp.where(mask < 0, jnp.nan, take(masks[mask], lists).mean(axis=1, dtype=scores.dtype))
        return tuple(parities), overlap(lists, baseline, scores), precision

    return measure


def evaluate_block(engine: Engine, problem: Problem, block: Block) -> tuple[list[list[Measured]], list[Either]]:
    """The metrics of each variant at each depth, and each measured concept's group sizes on the target sides."""
    sides = ReferenceSides(engine, problem.sources, block, problem.queries)
    baseline = engine.top_scored(sides.scores, block.target, problem.depths[-1])
    sizes = [engine.group_sizes(concept.codes, concept.groups, block.target) for concept in problem.measured]
    masks, mask_of_query = problem.relevant or (None, None)
    found: list[list[Any]] = [[None] * len(problem.depths) for _ in range(problem.variants)]

    def measure(ranked: _Ranked) -> None:
        flags = 0 * baseline[..., 0] if ranked.flags is None else ranked.flags
        for k in ranked.depths:
            lists, before = ranked.lists[..., :k], baseline[..., :k]
            each_query = lists, before[..., -MOST_COPIES:], sides.scores, mask_of_query
            parity, shared, precision = engine.map(
                _measure_with(engine.count_groups), (problem.measured, sizes, masks), each_query
            )
            usable, kept = flags & FATAL == 0, slice(problem.lists_kept)
            shown = lists.__array_namespace__().where(usable[:, kept, None], lists[:, kept], before[:, kept])
            scan = None
            if problem.vocabulary is not None:
                scan = concept_changes(problem.vocabulary, lists, before if ranked.variant else None, usable)
            found[ranked.variant][problem.depths.index(k)] = Measured(parity, shared, precision, flags, shown, scan)

    measure(_Ranked(0, problem.depths, baseline))
    for ranked in chain(_rank_methods(engine, problem, block, sides), _rank_oracle(problem, block, sides.scores)):
        measure(ranked)
        del ranked  # or its lists would be held while the next are made
    return found, [each.T for each in sizes]
