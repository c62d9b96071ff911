"""`evaluate` and `replicate`: one replicate of an audit, as pure functions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from wring_jax.audit import core
from wring_jax.audit.core import Edits, Labels, Task
from wring_jax.audit.evidence import SUPPLIED, Sources, Sums, directly
from wring_jax.audit.splits import Split
from wring_jax.data.concepts import Concept
from wring_jax.errors import InputError
from wring_jax.kernels.batching import Widths, chunked_call
from wring_jax.kernels.flags import FATAL, Flag, flag_if
from wring_jax.kernels.vectors import as_floats, dot, scaled_norm, unit
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method, State, unflagged
from wring_jax.methods.custom import name_of
from wring_jax.methods.precomputed import Fix, Precomputed
from wring_jax.methods.survey import TEXT, Shapes, Surveyed, survey, with_directions
from wring_jax.metrics.retrieval import Parity
from wring_jax.metrics.scores import check_depth, checked_groups, in_range, undefined_unless
from wring_jax.programs import run_compiled
from wring_jax.ranking.gallery import Gallery, Side
from wring_jax.ranking.scores import MOST_RANK
from wring_jax.ranking.select import Top, top_scores, width_for
from wring_jax.ranking.threshold import ABSENT, WORD, top_mask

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
    return with_directions(registry.get(method), directions)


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
) -> "_Problem":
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

    chosen, dim = _as_method(method, queries, directions, strength), rows.shape[1]
    shapes = Shapes((num_groups,), dim, rows=len(rows), queries=len(queries), top_k=top_k, dtype=rows.dtype)
    surveyed = survey(chosen, shapes)
    if surveyed.reads & TEXT or surveyed.on_host:
        raise InputError(f"{name_of(chosen)} needs text or the host, so only run_audit can run it.")
    if searched == len(rows) and surveyed.reads_labels:
        raise InputError(f"{name_of(chosen)} learns from labels, and reference leaves it no rows. Raise it.")
    if strength is None and isinstance(method, Fix):
        strength = jnp.asarray(method._strength, rows.dtype)
    typed_key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    return _Problem(surveyed, rows, queries, measured, typed_key, strength, int(top_k), searched)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Problem:
    """The arguments, checked. The rows and queries keep their lengths. The first concept is the debiased one."""

    surveyed: Surveyed
    rows: Float[Array, "rows dim"]
    queries: Float[Array, "queries dim"]
    measured: tuple[Concept, ...]
    key: PRNGKeyArray
    strength: Float[Array, ""] | None
    top_k: int = field(metadata={"static": True})
    searched: int = field(metadata={"static": True})

    @property
    def shared(self) -> tuple[Any, ...]:
        """The large arrays, which are seldom vmapped."""
        return self.rows, self.queries, [concept.codes for concept in self.measured]


def _prepared(shared: tuple[Any, ...]) -> tuple[Any, ...]:
    """What all keys share: the gallery, what is supplied to methods, the codes, and whether every row is sound."""
    # A gallery that the caller closes over is a constant, on which XLA would do slow arithmetic while compiling.
    rows, queries, codes = jax.lax.optimization_barrier(shared)
    squares, queries = dot(rows, rows), unit(queries)
    # `scaled_norm` allows for squares that overflow, which costs another pass over the gallery.
    is_usual = jnp.all((squares > 1e-20) & (squares < 1e30))
    lengths = jax.lax.cond(is_usual, lambda: jnp.sqrt(squares), lambda: scaled_norm(rows))
    gallery = Gallery(rows, 1 / lengths)
    supplied = {"queries": queries, "gallery": gallery.unit(), "scores": gallery.scores(queries)}
    return gallery, supplied, codes, jnp.all((lengths > 0) & (lengths < jnp.inf))


def _draw(key: PRNGKeyArray, rows: int, searched: int) -> Split:
    """The reference side is the rows with the highest random numbers, which takes a threshold and no permutation."""

    def is_reference(_: Any) -> Bool[Array, " rows"]:
        draws = (jax.random.bits(key, (rows,), jnp.uint32) >> 1).astype(jnp.int32)
        padded = jnp.pad(draws, (0, -rows % WORD), constant_values=ABSENT)
        return top_mask(padded[:, None], rows - searched)[:rows, 0]

    # A CPU takes a few keys at a time, since the generator's many passes then stay in its cache.
    counts = chunked_call(is_reference, Widths.of(4 * rows)) if searched < rows else jnp.zeros(rows, bool)
    counts = counts.astype(jnp.uint8)
    return Split(jnp.uint32(0), Side(counts, rows - searched), Side(1 - counts, searched))


def _one_replicate(problem: _Problem, prepared: tuple[Any, ...]) -> tuple[Task, Split, dict[str, Any], Labels, Array]:
    """What the core takes for the split that the key draws, and whether the values are sound."""
    (gallery, supplied, codes, is_sound), (split_key, method_key) = prepared, jax.random.split(problem.key)
    concepts = [replace(concept, codes=own) for concept, own in zip(problem.measured, codes, strict=True)]
    goals = [jnp.full(len(c.groups), jnp.nan, gallery.rows.dtype) if c.goal is None else c.goal for c in concepts]
    for concept in concepts:
        is_sound &= in_range(concept.codes, len(concept.groups))
    if (goal := concepts[0].goal) is not None:
        is_sound &= (jnp.abs(goal.sum() - 1) < 0.011) & jnp.all(goal >= 0)

    surveyed, k, split = problem.surveyed, problem.top_k, _draw(split_key, len(gallery.rows), problem.searched)
    sources = Sources(gallery=gallery, debiased=(concepts[0],), key=method_key, queries=supplied["queries"])
    read = {name: supplied.get(name) for name in surveyed.supplied & SUPPLIED | {"scores"}}
    task = Task(surveyed, sources, read, None if problem.strength is None else problem.strength[None], k, k)
    sums = Sums(sources, split.reference, supplied.get, directly).read_by(surveyed)
    narrow = [c.codes[None].astype(np.min_scalar_type(-len(c.groups))) for c in concepts]
    return task, split, sums, Labels(narrow, [jnp.asarray(goal)[None] for goal in goals]), is_sound


def _select(task: Task, split: Split, sums: dict[str, Any], edits: Edits, width: int) -> Top:
    if task.surveyed.searches:
        return core.select_own(task, split, sums, edits, width)
    unedited = (task.sources.queries, task.supplied["scores"]) if "scores" in task.supplied else None
    return core.select(task.sources.gallery, unedited, task.k, [edits.vectors], edits.span, split.target, width)[0]


def _evaluate(problem: _Problem) -> tuple[list[Parity], Array, Array]:
    (rows, dim), queries, k = problem.rows.shape, len(problem.queries), problem.top_k
    surveyed, width, groups = problem.surveyed, width_for(k), len(problem.measured[0].groups)
    # A method that reads whole sides holds a copy of them, and several scores for each row and query.
    few = Widths(1, 4 * Widths.of(rows * (dim + 12 * queries)).accelerator)

    def measured(prepared: tuple[Any, ...]) -> tuple[core.Measured, Array]:
        task, split, sums, labels, is_sound = _one_replicate(problem, prepared)

        def edited(_: Any) -> tuple[Edits, Top | None]:
            edits = core.edit(task, split, sums)
            return edits._replace(state=None), _select(task, split, sums, edits, width) if surveyed.searches else None

        edits, top = chunked_call(edited, few) if surveyed.reads_rows else edited(None)
        top = jax.tree.map(lambda lists: lists[0], top or _select(task, split, sums, edits, width))
        baseline = top_scores(task.supplied["scores"], split.target, k, width).unordered
        return core.measure(labels, k, split.target, top, baseline), edits.flags[0] | flag_if(
            ~is_sound, Flag.NOT_FINITE
        )

    per_query = 4 * groups * dim if "nearest" in surveyed.reads else 0
    numbers = rows * (min(groups, MOST_RANK) + 4) + queries * (6 * width + 3 * dim + per_query) + 2 * dim**2
    widest = int(np.clip(_WORKING_NUMBERS // numbers, 1, _WIDEST if "moments" not in surveyed.reads else _WIDEST // 2))
    (parity, _, overlap, _), flags = chunked_call(measured, Widths(widest, widest), problem.shared, _prepared)
    is_defined, parities = flags & FATAL == 0, []
    for place, concept in enumerate(problem.measured):
        shares, *metrics = (each[place] for each in parity)
        parities.append(undefined_unless(is_defined, Parity(shares[:, : len(concept.groups)], *metrics)))
    return parities, jnp.where(is_defined, overlap, jnp.nan), flags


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


def _replicate(problem: _Problem) -> Replicate:
    task, split, sums, _, is_sound = _one_replicate(problem, _prepared(problem.shared))
    return open_replicate(task, split, sums, None, problem.top_k, is_sound)
