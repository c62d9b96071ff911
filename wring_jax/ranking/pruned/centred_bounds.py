"""Bounds that prove which rows cannot be in a weighted top k.

One query's edits v_b, over replicates b, lie near their centre c. Write δ = v_b − c, and split each unit gallery row
as x = μ + (head, in the span of a few orthonormal axes) + (tail). Then

    v_b·x = c·x + δ·μ + δ_head·head + δ_tail·tail,   and   |δ_tail·tail| ≤ ‖δ_tail‖ ‖tail‖.

c·x is computed once for all replicates, and the head is short, so the bound costs a small part of the true score.
It holds for any edit and any axes; better axes only make it tighter.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from wring_jax.kernels.topk import weighted_floor
from wring_jax.kernels.vectors import dot, matmul

# The tails' dot product is nearly always far inside its bound. This share of the bound makes a good first guess.
_LIKELY_TAIL = 0.06


class Frame(NamedTuple):
    mean: Float[Array, " dim"]
    axes: Float[Array, "dim head"]


class Thresholds(NamedTuple):
    """For each replicate, scores that the k-th best is `likely` to reach and `certain` to, and δ in the frame."""

    likely: Float[Array, " replicates"]
    certain: Float[Array, " replicates"]
    shift: Float[Array, " replicates"]
    length: Float[Array, " replicates"]
    sketch: Float[Array, "replicates head+1"]


def rounding(dim: int) -> float:
    """More than the worst float32 error of the few dot products of unit vectors that a bound combines."""
    return 4 * (dim + 8) * 2.0**-24


def sketch(offsets: Float[Array, "rows dim"], axes: Float[Array, "dim head"]) -> Float[Array, "rows head+1"]:
    """Each row's head coordinates, then a number no less than the length of its tail."""
    head, square = matmul(offsets, axes), dot(offsets, offsets)
    tail = jnp.sqrt(jnp.maximum(square - dot(head, head), 0) + 4 * rounding(len(axes)) * square)
    return jnp.concatenate([head, tail[:, None]], axis=1)


def thresholds(
    offsets: Float[Array, "replicates dim"],
    frame: Frame,
    sketches: Float[Array, "pilot head+1"],
    centre_scores: Float[Array, " pilot"],
    weights: UInt8[Array, "pilot replicates"],
    k: int,
) -> Thresholds:
    """Lower bounds on the k-th best score, from a pilot set of promising rows."""
    own, shift = sketch(offsets, frame.axes), dot(offsets, frame.mean)
    estimates = centre_scores[:, None] + matmul(sketches[:, :-1], own[:, :-1].T)
    # The k-th best lies in the pilot's lower part, so the search may start from there and take fewer steps.
    high = jnp.maximum(estimates.mean(axis=0), centre_scores.min())
    bracket = jnp.minimum(centre_scores.min() - 0.1 * jnp.sqrt(dot(own, own)), high), high
    threshold = weighted_floor(estimates, weights.astype(estimates.dtype), k, steps=7, bracket=bracket) + shift
    tails, margin = sketches[:, -1], rounding(offsets.shape[1])
    likely = threshold - _LIKELY_TAIL * own[:, -1] * tails.mean() - margin / 16
    return Thresholds(likely, threshold - own[:, -1] * tails.max() - margin, shift, jnp.sqrt(dot(own, own)), own)


def may_reach(
    own: Float[Array, "replicates head+1"],
    needed: Float[Array, " replicates"],
    sketches: Float[Array, "rows head+1"],
    centre_scores: Float[Array, " rows"],
    weights: UInt8[Array, "rows replicates"] | None,
) -> Bool[Array, " rows"]:
    """Whether some replicate that drew the row has an upper bound on its score, less δ·μ, of at least `needed`."""
    excess = matmul(sketches, own.T) - needed[None]
    excess = excess if weights is None else jnp.where(weights > 0, excess, -jnp.inf)
    return excess.max(axis=1) + centre_scores >= 0
