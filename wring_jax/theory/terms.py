"""A change in an unconsidered bias, split into the named terms of Gerych et al.'s Equations 1 and 3."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from wring_jax.kernels.checked import check_sign, prepare
from wring_jax.kernels.edits import SPOILS_PROJECTION, Sign
from wring_jax.kernels.flags import FATAL
from wring_jax.kernels.subspace import Subspace, combine, coordinates, cutoff
from wring_jax.kernels.vectors import as_floats, bias, check_vectors, dot, norm, scaled_norm, unit


class ProjectionTerms(NamedTuple):
    """Equation 1: the bias after projection is `factor * before + altering`."""

    before: Float[Array, "*batch"]
    factor: Float[Array, "*batch"]
    altering: Float[Array, "*batch"]

    @property
    def amplification(self) -> Float[Array, "*batch"]:
        """The part of the change that comes from shortening the query."""
        return (self.factor - 1) * self.before

    @property
    def change(self) -> Float[Array, "*batch"]:
        return self.amplification + self.altering


class WringTerms(NamedTuple):
    """Equation 3: the bias after WRING is `before + altering - dampening`."""

    before: Float[Array, "*batch"]
    altering: Float[Array, "*batch"]
    dampening: Float[Array, "*batch"]

    @property
    def change(self) -> Float[Array, "*batch"]:
        return self.altering - self.dampening


def _prepared(
    v: ArrayLike, directions: ArrayLike, d1: ArrayLike, d2: ArrayLike, concerns: int
) -> tuple[Array, Subspace, Array, Array]:
    v, directions, d1, d2 = as_floats(v, directions, d1, d2)
    v, space = prepare(v, directions, concerns)
    group = jax.ShapeDtypeStruct(directions.shape[:-2] + directions.shape[-1:], directions.dtype)
    check_vectors(v=v, d1=d1, d2=d2, **{"each group of directions": group})
    return v, space, d1, d2


def _split(v: Array, space: Subspace, d1: Array, d2: Array) -> list[Array]:
    """v at unit length, its part inside the subspace, w, d₁ and d₂, all of one shape."""
    v = unit(v)
    return jnp.broadcast_arrays(v, combine(coordinates(v, space.basis), space.basis), space.w, d1, d2)


@jax.jit
def _projection_terms(v: Array, space: Subspace, d1: Array, d2: Array) -> ProjectionTerms:
    v, inside, _, d1, d2 = _split(v, space, d1, d2)
    left = norm(v - inside)
    factor = jnp.where(left > cutoff(v), 1 / jnp.maximum(left, cutoff(v)), jnp.nan)
    return ProjectionTerms(bias(v, d1, d2), factor, factor * dot(inside, unit(d2) - unit(d1)))


@partial(jax.jit, static_argnames="printed")
def _wring_terms(v: Array, space: Subspace, d1: Array, d2: Array, nearest: bool, printed: bool) -> WringTerms:
    v, inside, w, d1, d2 = _split(v, space, d1, d2)
    length = norm(inside) * jnp.where(nearest & (dot(v, w) < 0), -1, 1)
    gap = unit(d2) - unit(d1)
    lean = dot(w, d2 - d1) / (scaled_norm(d1) * scaled_norm(d2)) if printed else dot(w, gap)
    return WringTerms(bias(v, d1, d2), dot(inside, gap), length * lean)


def projection_terms(
    v: Float[ArrayLike, "*#batch dim"],
    directions: Float[ArrayLike, "*#batch groups dim"],
    d1: Float[ArrayLike, "*#batch dim"],
    d2: Float[ArrayLike, "*#batch dim"],
) -> ProjectionTerms:
    """What projecting `v` off the directions does to its bias between d₁ and d₂ (Gerych et al., Equation 1).

    factor = ‖v‖ / ‖v − Pv‖ and altering = ⟨Pv, d₂/‖d₂‖ − d₁/‖d₁‖⟩ / ‖v − Pv‖. Both are NaN where projection
    leaves nothing of `v`.

    >>> terms = projection_terms([1, 0, 1, 0, 1], [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0]], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0])
    >>> round(float(terms.amplification), 4), float(terms.altering)
    (0.1298, 0.0)
    """
    return _projection_terms(*_prepared(v, directions, d1, d2, SPOILS_PROJECTION))


def wring_terms(
    v: Float[ArrayLike, "*#batch dim"],
    directions: Float[ArrayLike, "*#batch groups dim"],
    d1: Float[ArrayLike, "*#batch dim"],
    d2: Float[ArrayLike, "*#batch dim"],
    sign: Sign = "paper",
    *,
    printed: bool = False,
) -> WringTerms:
    """What WRING does to the bias of `v` between d₁ and d₂ (Gerych et al., Equation 3, corrected).

    With g = d₂/‖d₂‖ − d₁/‖d₁‖ and ŵ = ±‖Pv‖w, altering = ⟨Pv, g⟩ / ‖v‖ and dampening = ⟨ŵ, g⟩ / ‖v‖.
    `printed=True` gives the paper's dampening instead, ⟨ŵ, d₂ − d₁⟩ / (‖v‖‖d₁‖‖d₂‖), which needs unit d₁ and d₂.

    >>> terms = wring_terms([1, 0, 0], [[1, 0, 0], [0, 1, 0]], [2, 0, 0], [0, 0, 1])
    >>> [round(float(term), 4) for term in (terms.altering, terms.dampening, terms.change)]
    [-1.0, -0.7071, -0.2929]
    """
    check_sign(sign)
    return _wring_terms(*_prepared(v, directions, d1, d2, FATAL), sign == "nearest", printed)
