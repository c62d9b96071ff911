"""Normals of linear classifiers: the w that minimises ½‖w‖² + C Σ loss, with an intercept that is not penalised."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from wring_jax.kernels.directions import group_means
from wring_jax.kernels.vectors import matmul

Loss = Literal["svm", "logistic"]
Scalar = Float[Array, ""] | float


def _codes(groups: int) -> np.ndarray:
    """Helmert contrasts, scaled so that two groups score +½ and −½, which is binary logistic regression."""
    codes = np.triu(np.ones((groups, groups - 1)))
    codes[np.arange(1, groups), np.arange(groups - 1)] = -np.arange(1, groups)
    return codes / np.linalg.norm(codes, axis=0) / np.sqrt(2)


def logistic(rows: Float[Array, "rows dim"], members: Float[Array, "rows groups"], c: Scalar) -> Float[Array, "k dim"]:
    """The groups − 1 rows that span a multinomial model's weights, by Newton steps that never form the Hessian."""
    codes = jnp.asarray(_codes(members.shape[1]), rows.dtype)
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
        return backward(w, weights * jax.nn.softmax(scores) - members)

    def newton(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, w, scores, slope = state
        p = jax.nn.softmax(scores)

        def curvature(v: Array) -> Array:
            moved = forward(v)
            return backward(v, weights * p * (moved - jnp.sum(p * moved, axis=1, keepdims=True)))

        step, _ = cg(curvature, -slope, tol=0.03 if coarse else 1e-3, maxiter=250)
        moved = forward(step)

        # The longest step that does not pass far beyond the minimum. Slopes stay exact where losses would round.
        def rise(size: Array) -> Array:
            by_score = weights * jax.nn.softmax(scores + size * moved) - members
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


def svm(rows: Float[Array, "rows dim"], labels: Float[Array, " rows"], c: Scalar) -> Float[Array, " dim"]:
    """The hinge-loss normal, by an interior-point method on the dual. A label is ± a row's weight. Use float64."""
    used, signs = labels != 0, jnp.sign(labels)
    rows = (rows - group_means(rows, jnp.abs(labels)[:, None])) * signs[:, None]
    span = None
    if rows.shape[0] < rows.shape[1]:  # w lies in the span of the rows, so solve there
        span, triangle = jnp.linalg.qr(rows.T)
        rows = triangle.T
    design = jnp.concatenate([rows, signs[:, None]], axis=1)
    penalised = jnp.ones(design.shape[1], rows.dtype).at[-1].set(0)
    cap = c * jnp.where(used, jnp.abs(labels), 1)
    goal = float(jnp.finfo(rows.dtype).eps) ** 0.75

    # Unknowns: w with its intercept, the dual weights in (0, cap), and each row's surplus margin and hinge loss.
    def gap(dual: Array, surplus: Array, hinge: Array) -> Array:
        return jnp.sum(used * (dual * surplus + (cap - dual) * hinge)) / (2 * jnp.sum(used))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, w, dual, surplus, hinge, infeasible = state
        room, target = cap - dual, 0.15 * gap(dual, surplus, hinge)
        stiffness = 1 / (surplus / dual + hinge / room)
        pull = 1 - matmul(design, w) + target / dual - target / room
        system = jnp.diag(penalised) + matmul(design.T * stiffness[None], design)
        dw = jnp.linalg.solve(system, matmul(dual + stiffness * pull, design) - penalised * w)
        da = used * stiffness * (pull - matmul(design, dw))
        ds = used * ((target - surplus * da) / dual - surplus)
        dh = used * ((target + hinge * da) / room - hinge)
        reach = jnp.max(jnp.stack([-da / dual, da / room, -ds / surplus, -dh / hinge]))
        size = 1 / jnp.maximum(1, reach / 0.95)
        moved = (w + size * dw, dual + size * da, surplus + size * ds, hinge + size * dh, infeasible * (1 - size))
        # At the limit of precision the system can turn singular: keep the last sound point, and stop.
        sound = jnp.all(jnp.isfinite(dw))
        kept = (jnp.where(sound, new, old) for new, old in zip(moved, state[1:], strict=True))
        return jnp.where(sound, count + 1, 200), *kept

    def unsettled(state: tuple[Array, ...]) -> Array:
        scale = jnp.sum(used * state[2]) / jnp.sum(used)
        return (state[0] < 200) & ((gap(*state[2:5]) > goal * scale) | (state[5] > goal))

    ones = jnp.ones_like(cap)
    start: tuple[Array, ...] = (jnp.int32(0), jnp.zeros_like(penalised), cap / 2, ones, ones, ones[0])
    w = jax.lax.while_loop(unsettled, step, start)[1][:-1]
    return w if span is None else matmul(span, w)


def normals(
    rows: Float[Array, "rows dim"], members: Float[Array, "rows groups"], loss: Loss, c: Scalar
) -> Float[Array, "k dim"]:
    """With two groups, one normal that points to the first. With more, the SVM sets each group against the rest."""
    if loss == "logistic":
        return logistic(rows, members, c)
    labels = 2 * members - jnp.sum(members, axis=1, keepdims=True)
    return jax.lax.map(lambda signed: svm(rows, signed, c), labels.T[:1] if members.shape[1] == 2 else labels.T)
