"""`evaluate` and `replicate`: one replicate of an audit, as pure functions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from wring_jax.audit import core
from wring_jax.audit.core import Edits, Task
from wring_jax.audit.problem import Problem, one_replicate, prepared_from, problem_of
from wring_jax.audit.splits import Split
from wring_jax.kernels.batching import Widths, chunked_call
from wring_jax.kernels.flags import FATAL, Flag, flag_if
from wring_jax.methods.base import Directions, State
from wring_jax.metrics.retrieval import Parity, undefined_unless
from wring_jax.programs import run_once
from wring_jax.ranking.scores import MOST_RANK
from wring_jax.ranking.select import Top, top_scores, width_for

# Under vmap, as many replicates are worked on at once as fit in this many numbers.
_WORKING_NUMBERS, _WIDEST = 400_000_000, 100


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
    top_k: int | Sequence[int],
    *,
    watch: Mapping[str, tuple[Int[ArrayLike, " rows"], int]] | None = None,
    reference: float = 0.2,
    target: Float[ArrayLike, " groups"] | None = None,
    directions: Directions = "mean",
    strength: Float[ArrayLike, ""] | None = None,
    evidence: Mapping[str, Float[ArrayLike, "..."]] | None = None,
) -> Evaluation:
    """Hold out a random reference side, let the method learn from it, and measure the top k of the other rows.

    It works under `jit`, `vmap` and `grad`, and a `vmap` of any width needs the same working memory. A top k has no
    useful gradient: train through the scores of `replicate`. The spread over keys is no interval, since every key
    splits the same rows: `run_audit` gives one.

    Args:
        method: A `Method` or its name, a function `f(queries, directions)`, a debiaser, an array of edited queries,
            or None for no edit.
        gallery: The embeddings to search, of any lengths. If a row is zero or not finite, every result is NaN.
        queries: The queries' embeddings.
        groups: Each row's group from 0, or -1 for no label.
        key: It draws the split and any randomness of the method.
        num_groups: The number of groups. It is static, like `top_k` and `reference`.
        top_k: The number of results. With a list of them, every result has a first axis more.
        watch: Other concepts to measure, each as its `(groups, num_groups)`.
        reference: The share of the rows whose labels the method may use, or their number. With 0 all are searched.
        target: The shares wanted. By default those of the rows searched.
        directions: Where group directions come from, for a method that does not say.
        strength: How much of the edit to apply, by the method's own `weaken`. By default all of it, or for a debiaser
            its fitted strength.
        evidence: The embedded text that the method reads, by its name in `Evidence`, as `text_evidence` gives it.

    >>> rows = np.random.default_rng(0).normal(size=(500, 8)) + 1
    >>> data = rows, np.eye(8)[:1], rows[:, 0] > 1, jax.random.key(0), 2, 40
    >>> bool(evaluate("wring", *data).dp < evaluate(None, *data).dp)
    True
    """
    arguments: Any = dict(locals())

    def at(depth: int) -> Evaluation:
        (parity, *others), overlap, flags = run_once(_evaluate, problem_of(**arguments | {"top_k": depth}))
        watched = dict(zip(watch or {}, others, strict=True))
        return Evaluation(**parity._asdict(), overlap=overlap, flags=flags, watched=watched)

    if (isinstance(top_k, list | tuple | range) or (isinstance(top_k, np.ndarray) and top_k.ndim == 1)) and len(top_k):
        return jax.tree.map(lambda *each: jnp.stack(each), *map(at, top_k))
    return at(top_k)  # type: ignore[arg-type]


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
    evidence: Mapping[str, Float[ArrayLike, "..."]] | None = None,
) -> Replicate:
    """The replicate that `evaluate` measures for the same arguments: its split, state, edits, scores and lists.

    It works under `jit`, `vmap` and `grad`. A gradient through `scores` reaches the method's settings and weights.

    >>> rows = np.random.default_rng(0).normal(size=(500, 8)) + 1
    >>> opened = replicate("wring", rows, np.eye(8)[:1], rows[:, 0] > 1, jax.random.key(0), 2, 40)
    >>> int(opened.reference.sum()), opened.rankings.shape
    (100, (1, 40))
    """
    return run_once(_replicate, problem_of(**locals()))


def _select(task: Task, split: Split, sums: dict[str, Any], edits: Edits, width: int) -> Top:
    if task.surveyed.searches:
        return core.select_own(task, split, sums, edits, width)
    unedited = (task.sources.queries, task.supplied["scores"]) if "scores" in task.supplied else None
    return core.select(task.sources.gallery, unedited, task.k, [edits.vectors], edits.span, split.target, width)[0]


def _evaluate(problem: Problem) -> tuple[list[Parity], Array, Array]:
    (rows, dim), queries, k = problem.rows.shape, len(problem.queries), problem.top_k
    surveyed, width, groups = problem.surveyed, width_for(k), len(problem.measured[0].groups)
    # A method that reads whole sides holds a copy of them, and several scores for each row and query.
    few = Widths(1, 4 * Widths.of(rows * (dim + 12 * queries)).accelerator)

    def measured(prepared: tuple[Any, ...]) -> tuple[core.Measured, Array]:
        task, split, sums, labels, is_sound = one_replicate(problem, prepared)

        def edited(_: Any) -> tuple[Edits, Top | None]:
            edits = core.edit(task, split, sums)
            return edits._replace(state=None), _select(task, split, sums, edits, width) if surveyed.searches else None

        edits, top = chunked_call(edited, few) if surveyed.reads_rows else edited(None)
        top = top or _select(task, split, sums, edits, width)
        baseline = top_scores(task.supplied["scores"], split.target, k, width).unordered
        flags = edits.flags[0] | flag_if(~is_sound, Flag.NOT_FINITE)
        return core.measure(labels, k, split.target, [top], baseline), flags

    per_query = 4 * groups * dim if "nearest" in surveyed.reads else 0
    numbers = rows * (min(groups, MOST_RANK) + 4) + queries * (6 * width + 3 * dim + per_query) + 2 * dim**2
    widest = int(np.clip(_WORKING_NUMBERS // numbers, 1, _WIDEST if "moments" not in surveyed.reads else _WIDEST // 2))
    (parity, _, overlap, *_), flags = chunked_call(measured, Widths(widest, widest), problem.shared, prepared_from)
    is_defined, parities = flags & FATAL == 0, []
    for place, concept in enumerate(problem.measured):
        shares, *metrics = (each[place, 0] for each in parity)
        parities.append(undefined_unless(is_defined, Parity(shares[:, : len(concept.groups)], *metrics)))
    return parities, jnp.where(is_defined, overlap[0], jnp.nan), flags


def open_replicate(
    task: Task, split: Split, sums: dict[str, Any], state: State, depth: int, is_sound: Any = True
) -> Replicate:
    """The replicate of a task, at its first strength."""
    edits, gallery, queries = core.edit(task, split, sums, state), task.sources.gallery, task.sources.queries
    target = replace(split.target, size=split.target.size or len(gallery.rows))
    split, width = split._replace(target=target), width_for(depth)
    rankings = _select(task, split, sums, edits, width).ranked[0, :, :depth]
    baseline = top_scores(gallery.scores(queries), target, depth, width).ranked[:, :depth]
    scores = jnp.where(target.counts[None] > 0, core.edited_scores(task, edits).T, -jnp.inf)
    is_defined = ((edits.flags[0] & FATAL == 0) & is_sound)[:, None]
    edited, scores = (jnp.where(is_defined, values, jnp.nan) for values in (edits.vectors[0], scores))
    return Replicate(
        split.reference.counts > 0, edits.state, edited, scores, jnp.where(is_defined, rankings, -1), baseline
    )


def _replicate(problem: Problem) -> Replicate:
    task, split, sums, _, is_sound = one_replicate(problem, prepared_from(problem.shared))
    return open_replicate(task, split, sums, None, problem.top_k, is_sound)
