"""A linear probe of group membership: Fisher's discriminants, calibrated on rows that are left out in turn."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import scatter, scores_of, whitener
from wring_jax.kernels.moments import Moments
from wring_jax.kernels.subspace import contrasts
from wring_jax.kernels.vectors import dot, matmul

_STEPS = 80
_PENALTY = 0.3


class Probe(NamedTuple):
    slopes: Float[Array, "groups dim"]
    intercepts: Float[Array, " groups"]


def spans(sizes: Sequence[int]) -> list[slice]:
    """Where each concept's groups lie along an axis that lists the groups of several."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]


def logits(probe: Probe, rows: Float[Array, "rows dim"]) -> Float[Array, "rows groups"]:
    return scores_of(rows, probe.slopes) + probe.intercepts[None]


def probabilities(logits: Float[Array, "rows groups"], sizes: tuple[int, ...]) -> Float[Array, "rows groups"]:
    """A softmax within each concept. `sizes` counts the groups of each."""
    return jnp.concatenate([jax.nn.softmax(logits[:, span]) for span in spans(sizes)], axis=1)


def memberships(probe: Probe, rows: Float[Array, "rows dim"], sizes: tuple[int, ...]) -> Float[Array, "rows groups"]:
    """Each row's probability of being in each group."""
    return probabilities(logits(probe, rows), sizes)


@partial(jax.jit, static_argnames="sizes")
def fit_probe(
    moments: Moments,
    means: Float[Array, "groups dim"],
    counts: Float[Array, " groups"],
    size: Float[Array, ""],
    rows: Float[Array, "sample dim"],
    weights: Float[Array, " sample"],
    members: Float[Array, "sample groups"],
    sizes: tuple[int, ...],
) -> Probe:
    """The probe of a labelled side with these moments, group means, group counts and total weight.

    The discriminants are Σ⁻¹(μ_g − μ_1). A row helped to set them, so its own scores flatter them. For a sample of the
    side's rows, Sherman and Morrison's formula gives the scores with each row left out, and a logistic regression turns
    those into probabilities. These fall to the groups' overall shares when the rows say nothing about their labels.
    """
    moments, deviations = moments.inverted(), rows - moments.mean[None]
    distances = dot(moments.solved(deviations), deviations) * weights
    remaining = jnp.maximum(1 - (1 - moments.shrinkage) * distances / size, 1e-3)[:, None]
    slopes, intercepts = [], []
    for span in spans(sizes):
        concept, drawn = (span.stop - span.start,), jnp.maximum(counts[span], 1)
        discriminants = moments.solved(contrasts(means[span], concept))
        own_part = contrasts((members[:, span] / drawn[None]).T, concept).T
        left_out = (scores_of(deviations, discriminants) - own_part * distances[:, None]) / remaining
        # Repeats of a row teach nothing new.
        mix, intercept = _logistic(left_out, members[:, span] * (weights > 0)[:, None], jnp.log(drawn / drawn.sum()))
        slopes.append(matmul(mix.T, discriminants))
        intercepts.append(intercept - matmul(slopes[-1], moments.mean))
    return Probe(jnp.concatenate(slopes), jnp.concatenate(intercepts))


def _logistic(
    features: Float[Array, "rows n"], members: Float[Array, "rows groups"], prior: Float[Array, " groups"]
) -> tuple[Float[Array, "n groups"], Float[Array, " groups"]]:
    """The slopes and intercepts of a softmax regression, drawn a little towards the log shares `prior`."""
    import optax  # it takes a while to import

    counted = members.sum(axis=1)
    size = jnp.maximum(counted.sum(), 1)
    whitening = whitener(scatter(features, counted / size))
    design = jnp.concatenate([matmul(features, whitening), jnp.ones_like(features[:, :1])], axis=1)

    def loss(coefficients: Array) -> Array:
        misfit = optax.softmax_cross_entropy(matmul(design, coefficients) + prior[None], members)
        return (misfit.sum() + _PENALTY * jnp.sum(coefficients**2) / 2) / size

    # On whitened features the loss curves by about a half at most, which fixes a safe step.
    optimiser = optax.sgd(1.5, 0.9, nesterov=True)

    def step(carry: tuple[Array, optax.OptState], _: None) -> tuple[tuple[Array, optax.OptState], None]:
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    start = jnp.zeros((design.shape[1], len(prior)), features.dtype)
    coefficients = jax.lax.scan(step, (start, optimiser.init(start)), length=_STEPS)[0][0]
    return matmul(whitening, coefficients[:-1]), prior + coefficients[-1]
