"""The linear map of features that depends most on some targets and least on others: FairerCLIP's eigenproblem."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float

from wring_jax.kernels.vectors import matmul

Target = tuple[Float[Array, "rows _"], Float[Array, ""] | float]


def centred(rows: Float[Array, "rows dim"], weights: Float[Array, " rows"]) -> Float[Array, "rows dim"]:
    return rows - matmul(weights / weights.sum(), rows)[None]


def narrow(target: Float[Array, "rows wide"]) -> Float[Array, "rows rows"]:
    """A square matrix with the same TTᵀ, which is all that the eigenproblem sees of a target."""
    values, vectors = jnp.linalg.eigh(matmul(target, target.T))
    return vectors * jnp.sqrt(jnp.maximum(values, 0))[None]


def top_solutions(
    features: Float[Array, "rows features"],
    weights: Float[Array, " rows"],
    targets: Sequence[Target],
    gamma: Float[Array, ""] | float,
    count: int,
) -> Float[Array, "features count"]:
    """The top `count` solutions of Bu = λCu, with uᵀCu = 1. Row i stands for `weights[i]` copies of itself.

    C = Φ_cᵀΦ_c + nγI. For each target (T, a), B gains a times (ΦᵀT_c)(ΦᵀT_c)ᵀ scaled to spectral norm 1.
    So B = GJGᵀ for a thin G and signs J, every solution with λ ≠ 0 lies in the span of C⁻¹G, and the problem is
    solved in that span. Neither B nor, with fewer rows than features, C is ever formed.
    """
    roots = jnp.sqrt(weights)[:, None]
    features = roots * centred(features, weights)
    columns, signs = [], []
    for target, coefficient in targets:
        target = roots * centred(target, weights)
        covariance = matmul(features.T, target)
        size = jnp.linalg.eigvalsh(matmul(covariance.T, covariance))[-1]
        columns.append(target * jnp.sqrt(jnp.abs(coefficient) / jnp.where(size > 0, size, 1)))
        signs.append(jnp.full(target.shape[1], jnp.sign(coefficient), features.dtype))
    stacked = jnp.concatenate(columns, axis=1)

    span = _ridge(features, stacked, weights.sum() * gamma)
    values, vectors = jnp.linalg.eigh(matmul(stacked.T, matmul(features, span)))
    real = values > 30 * jnp.finfo(values.dtype).eps * values[-1]
    lengths = jnp.sqrt(jnp.where(real, values, 1))[None]
    factor = jnp.where(real[None], vectors * lengths, 0)
    reduced = matmul(factor.T * jnp.concatenate(signs)[None], factor)
    # Directions that G lacks are put below every true solution.
    _, mixes = jnp.linalg.eigh(reduced - jnp.diag(jnp.where(real, 0, 2 * values[-1])))
    return matmul(span, matmul(jnp.where(real[None], vectors / lengths, 0), mixes[:, ::-1][:, :count]))


def _ridge(
    features: Float[Array, "rows features"], targets: Float[Array, "rows columns"], ridge: Float[Array, ""]
) -> Float[Array, "features columns"]:
    """(FᵀF + ρI)⁻¹FᵀT, which equals Fᵀ(FFᵀ + ρI)⁻¹T: whichever needs the smaller factorisation."""

    def solve(gram: Array, right: Array) -> Array:
        return cho_solve(cho_factor(gram + ridge * jnp.eye(len(gram), dtype=gram.dtype), lower=True), right)

    if features.shape[0] < features.shape[1]:
        return matmul(features.T, solve(matmul(features, features.T), targets))
    return solve(matmul(features.T, features), matmul(features.T, targets))


def alignment(
    outputs: Float[Array, "rows axes"], other: Float[Array, "rows axes"], weights: Float[Array, " rows"]
) -> Float[Array, "axes axes"]:
    """The orthogonal matrix that turns `outputs` nearest to `other` (Procrustes). For one axis it is a sign."""
    left, _, right = jnp.linalg.svd(matmul(centred(outputs, weights).T * weights[None], other))
    return matmul(left, right)
