"""A logistic probe of group membership, trained with optax and calibrated on rows that it did not see."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import centred, leading_axes
from wring_jax.kernels.vectors import dot, matmul

_FOLDS = 3
_STEPS = 40
_PENALTY = 0.3


def memberships(
    rows: Float[Array, "labelled dim"],
    weights: Float[Array, " labelled"],
    members: Float[Array, "labelled groups"],
    others: Float[Array, "others dim"],
) -> Float[Array, "others groups"]:
    """The probability of each group for `others`. A row whose `members` are all zero has no label.

    One probe is trained on all rows, and one without each fold. The latter choose the temperature, which falls to
    zero, and so to the groups' overall shares, when the rows say nothing about their labels.
    """
    # Repeats of a row teach nothing new.
    counted = (weights > 0) * members.sum(axis=1)
    size = jnp.maximum(counted.sum(), 1)
    mean = matmul(counted[None], rows) / size
    features = centred(rows, counted)
    prior = jnp.log((matmul(counted[None], members) + 0.5) / size)
    variance = dot(counted, dot(features, features)) / size
    steepest = dot(counted, matmul(features, leading_axes(features, counted, 1).T)[:, 0] ** 2) / size
    # The intercept is the slope of a constant feature, scaled so that it converges as fast as the others.
    constant = jnp.sqrt(steepest)
    features = jnp.concatenate([features, jnp.full_like(features[:, :1], constant)], axis=1)

    held_out = (jnp.arange(len(rows))[:, None] % _FOLDS == jnp.arange(_FOLDS + 1)[None]).astype(rows.dtype)
    shares = counted[:, None] * (1 - held_out)
    penalty = _PENALTY * variance / jnp.maximum(shares.sum(axis=0), 1)
    shares /= jnp.maximum(shares.sum(axis=0, keepdims=True), 1)

    def logits(slopes: Float[Array, "dim probes groups"]) -> Float[Array, "labelled probes groups"]:
        return matmul(features, slopes.reshape(len(slopes), -1)).reshape(len(rows), *slopes.shape[1:])

    def loss(slopes: Array) -> Array:
        fit = optax.softmax_cross_entropy(logits(slopes) + prior[None], members[:, None])
        return jnp.sum(shares * fit) + dot(penalty, jnp.sum(slopes[:-1] ** 2, axis=(0, 2))) / 2

    # Nesterov's method, with the step and momentum that suit the loss's least and greatest curvature.
    curvature = jnp.maximum(0.6 * steepest + penalty.max(), 1e-12)
    ratio = jnp.sqrt(penalty.min() / curvature)
    optimiser = optax.sgd(1 / curvature, (1 - ratio) / (1 + ratio), nesterov=True)

    def step(_: int, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    start = jnp.zeros((features.shape[1], _FOLDS + 1, members.shape[1]), rows.dtype)
    slopes = jax.lax.fori_loop(0, _STEPS, step, (start, optimiser.init(start)))[0]

    unseen = jnp.sum(logits(slopes.at[-1].set(0)) * held_out[..., None], axis=1)

    def calibrated(sharpness: Array) -> tuple[Array, Array]:
        """The intercepts that give each group its overall share at this sharpness, and the error there."""

        def rescaled(_: int, intercepts: Array) -> Array:
            predicted = matmul(counted[None], jax.nn.softmax(sharpness * unseen + intercepts))
            return intercepts + prior - jnp.log((predicted + 0.5) / size)

        intercepts = jax.lax.fori_loop(0, 12, rescaled, prior + sharpness * constant * slopes[-1:, -1])
        return intercepts, dot(counted, optax.softmax_cross_entropy(sharpness * unseen + intercepts, members))

    sharpness = jnp.linspace(0, 3, 25, dtype=rows.dtype)
    intercepts, errors = jax.vmap(calibrated)(sharpness)
    final = sharpness[jnp.argmin(errors)] * slopes[:-1, -1]
    return jax.nn.softmax(matmul(others, final) - matmul(mean, final) + intercepts[jnp.argmin(errors)])
