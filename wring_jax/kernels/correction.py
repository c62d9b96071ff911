"""Correcting a probe that guesses groups by a few true labels. The constants were chosen with SigLIP on FairFace."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import covariance, inverse, leading_axes
from wring_jax.kernels.probe import Probe, logits
from wring_jax.kernels.vectors import dot, matmul

# As a share of the rows' whole variance.
_RIDGE = 1 / 500
# The precisions of normal priors. The slopes' falls with the trust, since the labels then have more to do.
_TRUST, _INTERCEPTS, _SLOPES_UNTRUSTED, _SLOPES_TRUSTED = 20, 4, 0.15, 3
_STEPS = 100


def discriminants(guess: Probe, rows: Float[Array, "rows dim"]) -> Probe:
    """Fisher's discriminants of the guessed memberships: they keep what the rows bear out, and no prompt's quirks."""
    members, mean = jax.nn.softmax(logits(guess, rows)), rows.mean(axis=0)
    shares = members.mean(axis=0) + 1e-9
    means = matmul(members.T, rows - mean[None]) / (len(rows) * shares[:, None])
    within = covariance(rows, jnp.ones_like(rows[:, 0])) - matmul(means.T * shares[None], means)
    slopes = matmul(means, inverse(within + _RIDGE * jnp.trace(within) * jnp.eye(len(mean), dtype=rows.dtype)))
    return Probe(slopes, jnp.log(shares) - dot(slopes, mean[None] + means / 2))


def correction(
    rows: Float[Array, "some dim"], guessed: Float[Array, "some groups"], members: Float[Array, "some groups"]
) -> tuple[Float[Array, ""], Probe]:
    """The trust and the probe of a softmax regression whose logits are trust · `guessed` + the probe's.

    A row with no label has no member. The softmax is over the groups that have a label, so a sample that lacks a group
    says nothing against it. With no label, the trust is 1 and the probe is zero.
    """
    is_labelled, has_label = members.sum(axis=1, keepdims=True), members.any(axis=0, keepdims=True)
    size = jnp.maximum(is_labelled.sum(), 1)
    mean = matmul(is_labelled.T, rows) / size
    deviations = (rows - mean) * is_labelled
    scale = jax.lax.rsqrt(jnp.maximum(jnp.sum(deviations**2) / size, 1e-6))
    features, guessed = deviations * scale, (guessed - guessed.mean(axis=1, keepdims=True)) * is_labelled

    def gradient(trust: Array, slopes: Array, intercepts: Array) -> tuple[Array, Array, Array]:
        scores = trust * guessed + matmul(features, slopes.T) + intercepts[None]
        errors = jax.nn.softmax(scores, where=has_label) * is_labelled - members
        precision = _SLOPES_UNTRUSTED + (_SLOPES_TRUSTED - _SLOPES_UNTRUSTED) * jnp.clip(trust, 0, 1) ** 2
        return (
            jnp.sum(errors * guessed) + _TRUST * (trust - 1),
            matmul(errors.T, features) + precision * slopes,
            errors.sum(axis=0) + _INTERCEPTS * intercepts,
        )

    # A softmax curves by a half at most (Böhning 1992), which fixes a safe length for each part of a step.
    curvatures = jnp.sum(guessed**2) + _TRUST, _largest_square(features) + _SLOPES_TRUSTED, size + _INTERCEPTS

    def step(number: Array, last_two: tuple[tuple[Array, ...], ...]) -> tuple[tuple[Array, ...], ...]:
        """Nesterov's."""
        ahead = [now + number / (number + 3) * (now - before) for before, now in zip(*last_two, strict=True)]
        return last_two[1], tuple(a - g / c for a, g, c in zip(ahead, gradient(*ahead), curvatures, strict=True))

    start = jnp.ones_like(size), jnp.zeros((members.shape[1], rows.shape[1]), rows.dtype), jnp.zeros_like(members[0])
    trust, slopes, intercepts = jax.lax.fori_loop(0, _STEPS, step, (start, start))[1]
    return trust, Probe(slopes * scale, intercepts - dot(slopes * scale, mean))


def _largest_square(rows: Float[Array, "rows dim"]) -> Float[Array, ""]:
    """Roughly the largest eigenvalue of rowsᵀ rows."""
    axis = leading_axes(lambda axes: matmul(matmul(axes, rows.T), rows), rows[0], 1)
    return jnp.sum(matmul(axis, rows.T) ** 2)
