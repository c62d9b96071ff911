"""What the evidence says of the groups: the gaps between their means, a probe of membership, and the wanted shares."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wring_jax.kernels.covariance import ledoit_wolf, scatter
from wring_jax.kernels.moments import Moments
from wring_jax.kernels.probe import Probe, fit_probe, spans
from wring_jax.kernels.subspace import contrasts
from wring_jax.kernels.vectors import dot, matmul
from wring_jax.methods.evidence import Evidence, Reference
from wring_jax.methods.sides import sample, total

__all__ = ["mean_gaps", "probe_of", "reference_moments", "spans", "wanted_shares"]

# The probe has few coefficients to calibrate, and each of these rows costs a product with the inverse covariance.
_CALIBRATION_ROWS = 1536


def mean_gaps(evidence: Evidence) -> tuple[Float[Array, "gaps dim"], int]:
    """The differences between group means, and how many of them, at the front, belong to the debiased concepts."""
    return contrasts(evidence.means, evidence.sizes + evidence.kept), sum(evidence.sizes) - len(evidence.sizes)


def _row_sum(tile: Reference) -> Float[Array, " dim"]:
    return matmul(tile.weights, tile.rows)


def _central_sums(tile: Reference, mean: Float[Array, " dim"]) -> tuple[Float[Array, "dim dim"], Float[Array, ""]]:
    deviations = tile.rows - mean[None]
    return scatter(deviations, tile.weights), dot(tile.weights, dot(deviations, deviations) ** 2)


def reference_moments(evidence: Evidence) -> Moments:
    side, root = evidence.reference, None
    if evidence.moments is not None:  # for unit rows, ‖x − μ‖² = 1 − ‖μ‖² − 2 (x − μ)·μ
        mean, spread = evidence.moments
        fourth = jnp.trace(spread) ** 2 + 4 * dot(mean, matmul(spread, mean))
    else:
        size = side.weights.sum()
        mean = total(side, _row_sum) / size
        spread, fourth = (each / size for each in total(side, _central_sums, mean))
        if len(side.rows) < len(mean):
            root = (side.rows - mean[None]) * jnp.sqrt(side.weights / size)[:, None]
    shrinkage = ledoit_wolf(spread if root is None else matmul(root, root.T), len(mean), fourth, side.weights)
    # Ledoit and Wolf allow for noise in Σ alone, and Σ⁻¹ also magnifies the noise in the means: hence the root.
    return Moments(mean, spread, jnp.sqrt(shrinkage), root)


def probe_of(evidence: Evidence, moments: Moments) -> Probe:
    """A probe of the debiased concepts' groups, then the kept ones'."""
    side = evidence.reference
    counts, sizes = matmul(side.weights, side.members), evidence.sizes + evidence.kept
    fitted = fit_probe(moments, evidence.means, counts, side.weights.sum(), *sample(side, _CALIBRATION_ROWS), sizes)
    if evidence.guess is None:
        return fitted
    # A probe would learn guessed labels almost exactly, and so be far surer of them than the model was.
    return Probe(*(jnp.where(jnp.isnan(given), own, given) for given, own in zip(evidence.guess, fitted, strict=True)))


def wanted_shares(evidence: Evidence, predicted: Float[Array, " all_groups"]) -> Float[Array, " groups"]:
    """The user's targets, and elsewhere the shares that the probe predicts for the gallery."""
    return jnp.where(evidence.targeted, evidence.goal, predicted[: sum(evidence.sizes)])
