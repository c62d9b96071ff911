"""`evaluate`: one replicate of an audit, as a pure function."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from wring_jax.audit import evidence
from wring_jax.audit.core import Labelling, Problem, evaluate_block
from wring_jax.audit.evidence import Block, Sources
from wring_jax.errors import InputError
from wring_jax.kernels.flags import FATAL, Flag, flag_if
from wring_jax.kernels.vectors import as_floats, dot, unit
from wring_jax.methods import registry
from wring_jax.methods.base import Directions, Method, unflagged
from wring_jax.methods.custom import is_custom, name_of
from wring_jax.methods.finished import Finished
from wring_jax.metrics.retrieval import Parity
from wring_jax.metrics.scores import check_depth, checked_groups, in_range, undefined_unless
from wring_jax.ranking.dense import DenseEngine

# Few enough queries at once that a vmap over thousands of cases fits in memory.
_QUERIES_AT_ONCE = 8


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


def _as_method(method: Any, queries: Float[Array, "queries dim"], directions: Directions) -> Method:
    if hasattr(method, "_as_finished"):
        return method._as_finished(unflagged(method(queries)))
    if method is None or isinstance(method, jax.Array | np.ndarray):
        edited = queries if method is None else jnp.asarray(method, queries.dtype)
        return Finished(unflagged(edited))
    return evidence.with_directions(registry.get(method), directions)


def _evaluate(problem: Problem, rows: Float[Array, "rows dim"], key: PRNGKeyArray) -> tuple[Any, Array]:
    # A gallery that the caller closes over is a constant, on which XLA would do slow arithmetic while compiling.
    rows, cut = jax.lax.optimization_barrier(rows), len(rows) - problem.searched
    reference = (jax.random.permutation(key, len(rows)) < cut).astype(jnp.uint8)[:, None]
    block = Block(jnp.zeros(1, jnp.uint32), reference, 1 - reference, cut)
    measured = evaluate_block(DenseEngine(rows := unit(rows), _QUERIES_AT_ONCE), problem, block)[0][1][0]
    sound = jnp.all(dot(rows, rows) > 0) & jnp.all(jnp.array([in_range(c.codes, c.groups) for c in problem.measured]))
    return jax.tree.map(lambda leaf: leaf[:, 0], measured._replace(lists=None)), sound


_compiled = jax.jit(_evaluate)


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
) -> Evaluation:
    """Hold out a random reference side, let the method learn from it, and measure the top k of the other rows.

    It works under `jit`, `vmap` and `grad`. A top k has no useful gradient: train through `metrics.soft_parity`.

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
        reference: The share of the rows whose labels the method may use. With 0 the whole gallery is searched.
        target: The shares wanted. By default those of the rows searched.
        directions: "mean" or "nearest", for a method that does not say.

    >>> rows = np.random.default_rng(0).normal(size=(500, 8)) + 1
    >>> given = rows, np.eye(8)[:1], rows[:, 0] > 1, jax.random.key(0), 2, 40
    >>> bool(evaluate("wring", *given).dp < evaluate(None, *given).dp)
    True
    """
    rows, queries = as_floats(*(getattr(each, "embeddings", each) for each in (gallery, queries)))
    if rows.ndim != 2 or queries.shape[1:] != rows.shape[1:]:
        raise InputError(f"gallery has shape {rows.shape} and queries {queries.shape}. Pass (rows, dim) for each.")
    if not 0 <= reference < 1:
        raise InputError(f"reference is {reference}. Give a share from 0 to under 1, such as 0.2.")
    check_depth(top_k, searched := len(rows) - round(reference * len(rows)))
    goal = None if target is None else jnp.asarray(target, rows.dtype)
    if goal is not None and goal.shape != (num_groups,):
        raise InputError(f"target has shape {goal.shape}. Give a share for each of {num_groups} groups.")
    concepts = [(groups, num_groups, goal), *((*concept, None) for concept in (watch or {}).values())]
    measured = tuple(Labelling(checked_groups(codes, len(rows), n), own, n) for codes, n, own in concepts)

    typed = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    split_key, method_key = jax.random.split(typed)
    wanted = jnp.full(num_groups, jnp.nan, rows.dtype) if goal is None else goal
    sources = Sources(codes=(measured[0].codes,), sizes=(num_groups,), top_k=top_k, key=method_key, target=wanted)
    chosen = evidence.prepared(_as_method(method, queries, directions), sources, len(queries), rows.shape)
    if evidence.reads_prompts(chosen) or evidence.reads_rewrites(chosen) or chosen.fits_on_host:
        raise InputError(f"{name_of(chosen)} needs text or the host, so only run_audit can run it.")
    if searched == len(rows) and evidence.reads_labels(chosen):
        raise InputError(f"{name_of(chosen)} learns from labels, and reference leaves it no rows. Raise it.")
    evidence.check_for_retrieval(chosen, name_of(chosen))

    problem = Problem(
        queries=unit(queries), methods=(chosen,), sources=sources, measured=measured, depths=(top_k,), searched=searched
    )
    # A user's method may close over traced values, which must not outlive this call in a cache.
    run = (
        jax.jit(lambda *given: _evaluate(problem, *given))
        if is_custom(chosen)
        else lambda *given: _compiled(problem, *given)
    )
    found, sound = run(rows, split_key)
    if goal is not None:
        sound &= (jnp.abs(goal.sum() - 1) < 0.011) & jnp.all(goal >= 0)
    flags = found.flags | flag_if(~sound, Flag.NOT_FINITE)
    own, *watched = (undefined_unless(flags & FATAL == 0, parity) for parity in found.parity)
    overlap = jnp.where(flags & FATAL == 0, found.overlap, jnp.nan)
    return Evaluation(*own, overlap, flags, dict(zip(watch or {}, watched, strict=True)))
