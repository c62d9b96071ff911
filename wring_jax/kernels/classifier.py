"""Logistic regression under jit and vmap: the w that minimises ½‖w‖² + C Σ loss, with a free intercept.

This is for images, whose replicates are fitted together; words use scikit-learn. optax's L-BFGS gave the same INLP edit
(cosine 0.99995), but took 1.4 to 1.5 times as long and compiled more slowly, for two replicates of 2,000 FairFace rows
on one CPU core.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from wring_jax.kernels.directions import group_means
from wring_jax.kernels.vectors import matmul

Scalar = Float[Array, ""] | float


def _contrasts(present: Float[Array, " groups"]) -> Float[Array, "groups k"]:
    """Helmert contrasts, scaled so that two groups score +½ and −½, which is binary logistic regression.

    `present` is 0 for a group with no rows. It gets a zero contrast, whose weights stay zero and not rounding noise.
    """
    earlier = jnp.triu(jnp.outer(present, present[1:]))
    latest = jnp.eye(len(present), dtype=present.dtype)[:, 1:]
    codes = earlier - latest * jnp.sum(earlier, axis=0, keepdims=True)
    return codes / jnp.sqrt(2 * jnp.maximum(jnp.sum(codes**2, axis=0, keepdims=True), 1))


def logistic(rows: Float[Array, "rows dim"], members: Float[Array, "rows groups"], c: Scalar) -> Float[Array, "k dim"]:
    """The groups − 1 rows that span a multinomial model's weights, by Newton steps that never form the Hessian."""
    present = jnp.sum(members, axis=0, keepdims=True) > 0
    codes = _contrasts(present[0].astype(rows.dtype))
    softmax = partial(jax.nn.softmax, where=present)
    weights = jnp.sum(members, axis=1, keepdims=True)
    rows = rows - group_means(rows, weights)
    # The intercept's column is as long as the others, or it would slow the conjugate gradients.
    level = jnp.sqrt(jnp.sum(weights * rows**2) / jnp.sum(weights) / rows.shape[1])
    level = jnp.where(level > 0, level, 1)
    eps = float(jnp.finfo(rows.dtype).eps)
    coarse = rows.dtype != jnp.float64
    penalised = (jnp.arange(rows.shape[1] + 1) < rows.shape[1]).astype(rows.dtype)[:, None]

    def forward(w: Array) -> Array:
        return matmul(matmul(rows, w[:-1]) + level * w[-1:], codes.T)

    def backward(w: Array, by_score: Array) -> Array:
        by_code = c * matmul(by_score, codes)
        return penalised * w + jnp.concatenate([matmul(by_code.T, rows).T, level * jnp.sum(by_code, 0, keepdims=True)])

    def gradient(w: Array, scores: Array) -> Array:
        return backward(w, weights * softmax(scores) - members)

    def newton(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, w, scores, slope = state
        p = softmax(scores)

        def curvature(v: Array) -> Array:
            moved = forward(v)
            return backward(v, weights * p * (moved - jnp.sum(p * moved, axis=1, keepdims=True)))

        step, _ = cg(curvature, -slope, tol=0.03 if coarse else 1e-3, maxiter=250)
        moved = forward(step)

        # The longest step that does not pass far beyond the minimum. Slopes stay exact where losses would round.
        def rise(size: Array) -> Array:
            by_score = weights * softmax(scores + size * moved) - members
            return jnp.sum(penalised * (w + size * step) * step) + c * jnp.sum(by_score * moved)

        allowed = 0.1 * jnp.abs(jnp.sum(slope * step))
        size = jax.lax.while_loop(lambda t: (rise(t) > allowed) & (t > eps), lambda t: t / 2, jnp.ones((), w.dtype))
        w, scores = w + size * step, scores + size * moved
        return count + 1, w, scores, gradient(w, scores)

    priors = jnp.log(jnp.maximum(jnp.sum(members, axis=0, keepdims=True), eps))
    start = jnp.zeros((rows.shape[1] + 1, codes.shape[1]), rows.dtype).at[-1:].set(2 * matmul(priors, codes) / level)
    slope = gradient(start, forward(start))
    goal = (1e-2 if coarse else 1e-9) * jnp.linalg.norm(slope)

    def unsettled(state: tuple[Array, ...]) -> Array:
        return (state[0] < (12 if coarse else 100)) & (jnp.linalg.norm(state[3]) > goal)

    state: tuple[Array, ...] = (jnp.int32(0), start, forward(start), slope)
    return jax.lax.while_loop(unsettled, newton, state)[1][:-1].T
