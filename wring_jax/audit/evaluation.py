"""`evaluate` and `replicate`: one replicate of an audit, as pure functions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from wring_jax.audit import evidence
from wring_jax.audit.core import HostStates, Problem, count_lists, edit, edited_scores, rank_variants
from wring_jax.audit.splits import Split
from wring_jax.data.concepts import Concept
from wring_jax.errors import InputError
from wring_jax.kernels.flags import FATAL, Flag, flag_if
from wring_jax.kernels.vectors import as_floats, dot, matmul, unit
from wring_jax.methods import needs, registry
from wring_jax.methods.base import Directions, Evidence, Method, State, unflagged
from wring_jax.methods.custom import name_of
from wring_jax.methods.precomputed import Fix, Precomputed
from wring_jax.metrics.retrieval import Parity, parity_of
from wring_jax.metrics.scores import check_depth, checked_groups, in_range, undefined_unless
from wring_jax.programs import run_compiled
from wring_jax.ranking.batching import chunked_call
from wring_jax.ranking.top_rows import permutation

# Under vmap, as many replicates are worked on at once as fit in this.
_WORKING_BYTES, _WIDEST = 800_000_000, 50


class Evaluation(NamedTuple):
    """One replicate's metrics for each query. They are NaN where the edit is undefined, and `flags` says why.

    Attributes:
        shares: Each group's share of the top k. `dp`, `max_skew`, `ndkl` and `kl` are those of `metrics.parity`.
        overlap: The share of the top k that the unedited query also returns.
        flags: The bits of the results table's column of that name.
        watched: The same five fields for each watched concept, by name.
    """

    shares: Float[Array, "queries groups"]
    dp: Float[Array, " queries"]
    max_skew: Float[Array, " queries"]
    ndkl: Float[Array, " queries"]
    kl: Float[Array, " queries"]
    overlap: Float[Array, " queries"]
    flags: Int[Array, " queries"]
    watched: dict[str, Parity]


class Replicate(NamedTuple):
    """What happened in one replicate. Where a query's edit is undefined, its numbers are NaN and its rankings -1.

    Attributes:
        reference: Which rows the method could learn from.
        state: What it learned.
        edited: The edited queries, at unit length unless the method edits images.
        scores: Each row's score after the edit, or -inf for a row that is not searched.
        rankings: The top k after the edit.
        baseline: The top k before it.
    """

    reference: Bool[Array, " rows"]
    state: State
    edited: Float[Array, "queries dim"]
    scores: Float[Array, "queries rows"]
    rankings: Int[Array, "queries k"]
    baseline: Int[Array, "queries k"]


def evaluate(
    method: Any,
    gallery: Float[ArrayLike, "rows dim"],
    queries: Float[ArrayLike, "queries dim"],
    groups: Int[ArrayLike, " rows"],
    key: PRNGKeyArray,
    num_groups: int,
    top_k: int,
    *,
    watch: Mapping[str, tuple[Int[ArrayLike, " rows"], int]] | None = None,
    reference: float = 0.2,
    target: Float[ArrayLike, " groups"] | None = None,
    directions: Directions = "mean",
    strength: Float[ArrayLike, ""] | None = None,
) -> Evaluation:
    """Hold out a random reference side, let the method learn from it, and measure the top k of the other rows.

    It works under `jit`, `vmap` and `grad`, and a `vmap` of any width needs the same working memory. A top k has no
    useful gradient: train through the scores of `replicate`.

    Args:
        method: A `Method` or its name, a function `f(queries, directions)`, a debiaser, an array of edited queries,
            or None for no edit.
        gallery: The embeddings to search, of any lengths. If a row is zero or not finite, every result is NaN.
        queries: The queries' embeddings.
        groups: Each row's group from 0, or -1 for no label.
        key: It draws the split and any randomness of the method.
        num_groups: The number of groups. It is static, like `top_k` and `reference`.
        top_k: The number of results.
        watch: Other concepts to measure, each as its `(groups, num_groups)`.
        reference: The share of the rows whose labels the method may use, or their number. With 0 all are searched.
        target: The shares wanted. By default those of the rows searched.
        directions: "mean" or "nearest", for a method that does not say.
        strength: How much of the edit to apply, by the method's own `weaken`. By default all of it, or for a debiaser
            its fitted strength.

    >>> rows = np.random.default_rng(0).normal(size=(500, 8)) + 1
    >>> data = rows, np.eye(8)[:1], rows[:, 0] > 1, jax.random.key(0), 2, 40
    >>> bool(evaluate("wring", *data).dp < evaluate(None, *data).dp)
    True
    """
    problem = _problem(
        method, gallery, queries, groups, key, num_groups, top_k, watch, reference, target, directions, strength
    )
    (parity, *watched), overlap, flags = run_compiled(_evaluate, problem)
    return Evaluation(
        **parity._asdict(), overlap=overlap, flags=flags, watched=dict(zip(watch or {}, watched, strict=True))
    )


def replicate(
    method: Any,
    gallery: Float[ArrayLike, "rows dim"],
    queries: Float[ArrayLike, "queries dim"],
    groups: Int[ArrayLike, " rows"],
    key: PRNGKeyArray,
    num_groups: int,
    top_k: int,
    *,
    watch: Mapping[str, tuple[Int[ArrayLike, " rows"], int]] | None = None,
    reference: float = 0.2,
    target: Float[ArrayLike, " groups"] | None = None,
    directions: Directions = "mean",
    strength: Float[ArrayLike, ""] | None = None,
) -> Replicate:
    """The replicate that `evaluate` measures for the same arguments: its split, state, edits, scores and lists.

    It works under `jit`, `vmap` and `grad`. A gradient through `scores` reaches the method's settings and weights.

    >>> rows = np.random.default_rng(0).normal(size=(500, 8)) + 1
    >>> opened = replicate("wring", rows, np.eye(8)[:1], rows[:, 0] > 1, jax.random.key(0), 2, 40)
    >>> int(opened.reference.sum()), opened.rankings.shape
    (100, (1, 40))
    """
    problem = _problem(
        method, gallery, queries, groups, key, num_groups, top_k, watch, reference, target, directions, strength
    )
    return run_compiled(_replicate, problem)


def _as_method(method: Any, queries: Any, directions: Directions, strength: Any) -> Method:
    if isinstance(method, Fix):
        return method._serve_vectors(jnp.asarray(queries), strength)
    if method is None or isinstance(method, jax.Array | np.ndarray):
        return Precomputed(unflagged(jnp.asarray(queries if method is None else method, queries.dtype)))
    return needs.with_directions(registry.get(method), directions)


def _problem(
    method: Any,
    gallery: Any,
    queries: Any,
    groups: Any,
    key: PRNGKeyArray,
    num_groups: int,
    top_k: int,
    watch: Mapping[str, tuple[Any, int]] | None,
    reference: float,
    target: Any,
    directions: Directions,
    strength: Any,
) -> Problem:
    """The arguments, checked. The rows and queries keep their lengths, and the key has yet to be split."""
    rows, queries = as_floats(*(getattr(each, "embeddings", each) for each in (gallery, queries)))
    if rows.ndim != 2 or queries.shape[1:] != rows.shape[1:]:
        raise InputError(f"gallery has shape {rows.shape} and queries {queries.shape}. Pass (rows, dim) for each.")
    if np.ndim(reference) or not (0 <= reference < 1 or (reference in range(2, len(rows)))):
        raise InputError(f"reference is {reference}. Give a share from 0 to under 1, such as 0.2, or a number of rows.")
    check_depth(top_k, searched := len(rows) - round(reference * len(rows) if reference < 1 else reference))
    goal = None if target is None else jnp.asarray(target, rows.dtype)
    if goal is not None and goal.shape != (num_groups,):
        raise InputError(f"target has shape {goal.shape}. Give a share for each of {num_groups} groups.")
    strength = None if strength is None else jnp.asarray(strength, rows.dtype)
    if strength is not None and strength.ndim:
        raise InputError(f"strength has shape {strength.shape}. Give one number, and sweep several with jax.vmap.")
    concepts = [(groups, num_groups, goal), *((*concept, None) for concept in (watch or {}).values())]
    measured = tuple(Concept.unnamed(checked_groups(codes, len(rows), n), n, shares) for codes, n, shares in concepts)

    typed_key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    sources = evidence.Sources(measured[:1], Evidence(sizes=(num_groups,), top_k=top_k, key=typed_key))
    chosen = evidence.traced(
        _as_method(method, queries, directions, strength), sources, len(queries), rows.shape, rows.dtype
    )
    if needs.reads_text(chosen) or chosen.fits_on_host:
        raise InputError(f"{name_of(chosen)} needs text or the host, so only run_audit can run it.")
    if searched == len(rows) and needs.reads_labels(chosen):
        raise InputError(f"{name_of(chosen)} learns from labels, and reference leaves it no rows. Raise it.")
    needs.check_for_retrieval(chosen, name_of(chosen))
    if strength is None and isinstance(method, Fix):
        strength = jnp.asarray(method._strength, rows.dtype)
    return Problem(
        gallery=rows,
        queries=queries,
        methods=(chosen,),
        strengths=(None if strength is None else strength[None],),
        sources=sources,
        measured=measured,
        depths=(top_k,),
        searched=searched,
    )


def _shared_arrays(problem: Problem) -> tuple[Any, ...]:
    return problem.gallery, problem.queries, [concept.codes for concept in problem.measured]


def _prepared(shared: tuple[Any, ...]) -> tuple[Any, ...]:
    """What all keys share: unit rows and queries, the scores, the codes, and whether every row is sound."""
    # A gallery that the caller closes over is a constant, on which XLA would do slow arithmetic while compiling.
    rows, queries, codes = jax.lax.optimization_barrier(shared)
    squares, queries = dot(rows, rows), unit(queries)

    def rescaled_with_care() -> tuple[Array, Array]:
        return unit(rows), jnp.all(dot(unit(rows), unit(rows)) > 0)

    # `unit` allows for squares that overflow, which costs a second copy of the gallery.
    is_usual = jnp.all((squares > 1e-20) & (squares < 1e30))
    rows, is_sound = jax.lax.cond(is_usual, lambda: (rows / jnp.sqrt(squares)[:, None], is_usual), rescaled_with_care)
    return rows, queries, matmul(queries, rows.T), codes, is_sound


def _with_split(problem: Problem, prepared: tuple[Any, ...]) -> tuple[Problem, Split, Bool[Array, ""]]:
    """The problem as the core takes it, the split that its key draws, and whether its values are sound."""
    rows, queries, scores, codes, is_sound = prepared
    split_key, method_key = jax.random.split(problem.sources.shared.key)
    cut = len(rows) - problem.searched
    reference = (permutation(split_key, len(rows)) < cut).astype(jnp.uint8)
    measured = tuple(replace(concept, codes=own) for concept, own in zip(problem.measured, codes, strict=True))
    for concept in measured:
        is_sound &= in_range(concept.codes, len(concept.groups))
    if (goal := measured[0].goal) is not None:
        is_sound &= (jnp.abs(goal.sum() - 1) < 0.011) & jnp.all(goal >= 0)
    sources = evidence.Sources(measured[:1], replace(problem.sources.shared, key=method_key, queries=queries))
    problem = replace(problem, gallery=rows, queries=queries, scores=scores, sources=sources, measured=measured)
    return problem, Split(jnp.uint32(0), reference, 1 - reference, cut), is_sound


def _evaluate(problem: Problem) -> tuple[list[Parity], Array, Array]:
    def count(prepared: tuple[Any, ...]) -> Any:
        ready, split, is_sound = _with_split(problem, prepared)
        with jax.default_matmul_precision("highest"):
            ((rows, flags),) = rank_variants(ready, split, {})
        counts, overlap = count_lists(ready, split, rows)
        of_the_edit = [(jax.tree.map(lambda leaf: leaf[1], counted), shares) for counted, shares in counts]
        return of_the_edit, overlap[1], flags[1] | flag_if(~is_sound, Flag.NOT_FINITE)

    width = int(np.clip(_WORKING_BYTES // problem.replicate_bytes(), 1, _WIDEST))
    counts, overlap, flags = chunked_call(count, width, _shared_arrays(problem), _prepared)
    is_defined = flags & FATAL == 0
    parities = [
        undefined_unless(is_defined, parity_of(counted, shares if concept.goal is None else concept.goal))  # type: ignore[arg-type]
        for concept, (counted, shares) in zip(problem.measured, counts, strict=True)
    ]
    return parities, jnp.where(is_defined, overlap, jnp.nan), flags


def open_replicate(problem: Problem, split: Split, host_states: HostStates, is_sound: Any = True) -> Replicate:
    """The replicate of a problem's first method, at its first strength and its greatest depth."""
    with jax.default_matmul_precision("highest"):
        builder = problem.evidence_builder(split)
        edits = edit(problem, builder, 0, builder.summaries(problem.methods[0], problem.depths[-1]), host_states)
        scores = jnp.where(split.target[None] > 0, edited_scores(problem, 0, edits), -jnp.inf)
        rows = rank_variants(problem, split, host_states)[-1].rows
    is_defined = ((edits.flags[0] & FATAL == 0) & is_sound)[:, None]
    edited, scores = (jnp.where(is_defined, values, jnp.nan) for values in (edits.vectors[0], scores))
    return Replicate(split.reference > 0, edits.state, edited, scores, jnp.where(is_defined, rows[1], -1), rows[0])


def _replicate(problem: Problem) -> Replicate:
    ready, split, is_sound = _with_split(problem, _prepared(_shared_arrays(problem)))
    return open_replicate(ready, split, {}, is_sound)
