"""Moving scores along a few levers until a smooth top k has the wanted group shares."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wring_jax.kernels.batching import Widths, map_in_batches
from wring_jax.kernels.vectors import dot, matmul, take

_NEWTON_STEPS = 8
_RIDGE = 1e-4
_LONGEST_STEP = 0.5
_SEARCH_STEPS = 5
# A shortlist has this many rows for each of the top k, and is not worth making unless it leaves out most rows.
_DEPTH, _SHORTEST, _SAVING = 7, 4096, 3


class Problem(NamedTuple):
    """Over the weighted rows, scores and the levers' uncorrelated effects have mean 0 and variance 1."""

    scores: Float[Array, "rows queries"]
    effects: Float[Array, "rows levers"]
    members: Float[Array, "rows groups"]
    weights: Float[Array, " rows"]


def weighted_floor(
    scores: Float[Array, "rows columns"], weights: Float[Array, "rows #columns"], k: int, steps: int = 10
) -> Float[Array, " columns"]:
    """For each column, a score no more than its weighted k-th best; −inf if its weights sum to less than k."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        enough = jnp.sum(jnp.where(scores >= middle[None], weights, 0), axis=0) >= k
        return jnp.where(enough, middle, low), jnp.where(enough, high, middle)

    low, _ = jax.lax.fori_loop(0, steps, halve, (scores.min(axis=0), scores.max(axis=0)))
    return jnp.where(weights.sum(axis=0) >= k, low, -jnp.inf)


@jax.jit
def top_shares(scores: Float[Array, "rows queries"], values: Float[Array, "rows n"], weights: Array, k: int) -> Array:
    """The mean of `values` over each query's top k, of shape (queries, n)."""
    chosen = top_weights(scores, weights, k)
    return matmul(chosen.T, values)


def top_weights(scores: Float[Array, "rows queries"], weights: Float[Array, " rows"], k: int) -> Array:
    """Each row's share of each query's top k."""
    floor = weighted_floor(scores, weights[:, None], k, steps=12)
    chosen = jnp.where(scores >= floor[None], weights[:, None], 0)
    return chosen * (1 / chosen.sum(axis=0, keepdims=True))  # one division for each query, and not each row


def limited_pull(
    problem: Problem,
    goal: Float[Array, "queries groups"],
    k: int,
    width: Array | float,
    loss: Array | float,
    tolerance: Array | None,
) -> tuple[Float[Array, "queries levers"], Float[Array, "queries groups"]]:
    """The balancing pull, cut to what costs no more than `loss` (see `reach`), and the shares that it gives.

    In a large gallery each query is first solved on its best rows. That stands if the other rows would make up under
    the share `tolerance` of its smooth top k. With None, or a traced k, every row is always used.
    """

    def finish(problem: Problem, pull: Array) -> tuple[Array, Array]:
        pull *= reach(problem, pull, k, loss)[:, None]
        return pull, top_shares(problem.scores + matmul(problem.effects, pull.T), problem.members, problem.weights, k)

    def in_full(problem: Problem, goal: Array) -> tuple[Array, Array]:
        return finish(problem, balance(problem, goal, k, width)[0])

    length = max(_DEPTH * k, _SHORTEST) if isinstance(k, int) and tolerance is not None else 0
    k = jnp.int32(k)
    if not length or len(problem.weights) < _SAVING * length:
        return in_full(problem, goal)

    every_score, every_goal = jnp.asarray(problem.scores).T, jnp.asarray(goal)

    def one(query: Array) -> tuple[Array, Array]:
        scores, goal = every_score[query], every_goal[query][None]
        whole = problem._replace(scores=scores[:, None])
        rows, listed = _best_rows(scores, problem.weights > 0, length)
        short = Problem(*(take(field, rows) for field in whole))
        short = short._replace(weights=jnp.where(jnp.arange(length) < listed.sum(), short.weights, 0))
        pull, threshold = balance(short, goal, k, width)
        inside = jax.nn.sigmoid((scores + matmul(problem.effects, pull[0]) - threshold) / width)
        stands = (dot(jnp.where(listed, 0, problem.weights), inside) < tolerance * k) & (short.weights.sum() >= k)
        return jax.lax.cond(stands, lambda: finish(short, pull), lambda: in_full(whole, goal))

    pull, shares = map_in_batches(one, len(goal), Widths(1, Widths.of(16 * len(problem.weights)).accelerator))
    return pull[:, 0], shares[:, 0]


def _best_rows(
    scores: Float[Array, " rows"], counted: Bool[Array, " rows"], length: int
) -> tuple[Int[Array, " length"], Bool[Array, " rows"]]:
    """Nearly `length` of the best counted rows, then padding; and which rows those are. A sort is slower."""
    floor = weighted_floor(scores[:, None], counted[:, None].astype(scores.dtype), length - length // 16)
    high = counted & (scores >= floor)
    place = jnp.cumsum(high, dtype=jnp.int32) - 1
    every = jnp.arange(len(scores), dtype=jnp.int32)
    rows = jnp.full(length, jnp.argmax(high), jnp.int32).at[jnp.where(high, place, length)].set(every, mode="drop")
    return rows, high & (place < length)


@jax.jit
def balance(
    problem: Problem, goal: Float[Array, "queries groups"], k: int, width: Array | float
) -> tuple[Float[Array, "queries levers"], Float[Array, " queries"]]:
    """The pull on each lever that minimises ‖shares − goal‖² + ridge·‖pull‖², by Gauss-Newton steps; and the threshold.

    A row counts towards the shares by a sigmoid, `width` wide, of its score less a threshold that admits k rows.
    """
    scores, effects, members, weights = problem
    ones = jnp.ones_like(weights)[:, None]
    left, right = jnp.concatenate([ones, members], 1) * weights[:, None] / k, jnp.concatenate([ones, effects], 1)
    identity, steepness = jnp.eye(effects.shape[1], dtype=scores.dtype), 1 / width

    def step(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        pull, threshold = carry
        inside = jax.nn.sigmoid((scores + matmul(effects, pull.T) - threshold[None]) * steepness)
        totals, slopes = matmul(inside.T, left), steepness * _weighted_products(inside * (1 - inside), left, right)
        mass, edge = jnp.maximum(totals[:, :1], 1e-6), slopes[:, :1, :1] + 1e-6
        # The threshold follows the pull, so as to keep admitting k rows.
        follow = slopes[:, :1, 1:] / edge
        jacobian = (slopes[:, 1:, 1:] - slopes[:, 1:, :1] * follow) / mass[..., None]
        turned = jacobian.swapaxes(1, 2)
        gradient = matmul(turned, (totals[:, 1:] / mass - goal)[..., None])[..., 0] + _RIDGE * pull
        move = -_solve_positive(matmul(turned, jacobian) + _RIDGE * identity[None], gradient)
        move *= _LONGEST_STEP / jnp.maximum(jnp.linalg.norm(move, axis=1, keepdims=True), _LONGEST_STEP)
        drift = jnp.clip((jnp.log(mass) * mass)[:, 0] / edge[:, 0, 0], -_LONGEST_STEP, _LONGEST_STEP)
        return pull + move, threshold + jnp.sum(follow[:, 0] * move, axis=1) + drift

    start = jnp.zeros((scores.shape[1], effects.shape[1]), scores.dtype), weighted_floor(scores, weights[:, None], k)
    return jax.lax.fori_loop(0, _NEWTON_STEPS, step, start)


def _weighted_products(
    weights: Float[Array, "rows queries"], left: Float[Array, "rows a"], right: Float[Array, "rows b"]
) -> Float[Array, "queries a b"]:
    if weights.shape[1] == 1:
        return matmul((left * weights).T, right)[None]

    # A few columns at a time, since with many groups all the products together would outweigh the gallery.
    def column(values: Array) -> Array:
        return matmul(weights.T, values[:, None] * right)

    return jax.lax.map(column, left.T, batch_size=min(left.shape[1], 10)).swapaxes(0, 1)


def _solve_positive(matrix: Float[Array, "queries n n"], vector: Float[Array, "queries n"]) -> Array:
    """Gauss-Jordan elimination, which needs no pivoting here. Batched LAPACK calls can hang on a CPU with few cores."""

    def eliminate(index: Array, rows: Array) -> Array:
        pivot = rows[:, index] / rows[:, index, index][:, None]
        return (rows - rows[:, :, index][..., None] * pivot[:, None]).at[:, index].set(pivot)

    return jax.lax.fori_loop(0, vector.shape[1], eliminate, jnp.concatenate([matrix, vector[..., None]], 2))[..., -1]


@jax.jit
def reach(
    problem: Problem, pull: Float[Array, "queries levers"], k: int, loss: Array | float
) -> Float[Array, " queries"]:
    """How much of each pull, from 0 to 1, costs the top k no more than `loss` of its mean starting score."""
    scores, moved = problem.scores, matmul(problem.effects, pull.T)

    def relevance(share: Array) -> Array:
        return jnp.sum(top_weights(scores + moved * share[None], problem.weights, k) * scores, axis=0)

    nothing = jnp.zeros(len(pull), scores.dtype)
    least = relevance(nothing) - loss

    def halve(_: int, bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, tried, high = bracket
        enough = relevance(tried) >= least
        low, high = jnp.where(enough, tried, low), jnp.where(enough, high, tried)
        return low, (low + high) / 2, high

    return jax.lax.fori_loop(0, _SEARCH_STEPS + 1, halve, (nothing, nothing + 1, nothing + 1))[0]


@partial(jax.jit, static_argnames="k")
def balanced_order(
    scores: Float[Array, " candidates"], excess: Float[Array, "candidates groups"], weight: Array | float, k: int
) -> Int[Array, " k"]:
    """k candidates in turn, each with the largest score − weight·‖the sum of `excess` so far, its own included‖²."""
    own, columns = scores - weight * dot(excess, excess), 2 * weight * excess.T
    positions = jnp.arange(len(scores), dtype=jnp.int32)

    def take(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        taken, drift = carry
        # A candidate that is padding may score −∞, and must still come before one that is taken.
        worth = jnp.maximum(own - sum(column * d for column, d in zip(columns, drift, strict=True)), -1e30)
        best = jax.lax.argmax(jnp.where(taken, -jnp.inf, worth), 0, jnp.int32)
        return (taken | (positions == best), drift + excess[best]), best

    return jax.lax.scan(take, (jnp.zeros(len(scores), bool), jnp.zeros_like(excess[0])), length=k)[1]
