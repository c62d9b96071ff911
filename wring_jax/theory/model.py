"""The 5-D model of Gerych et al., section 4.1: two concepts of two groups each, and a signal."""

import math
from functools import partial
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from wring_jax.errors import InputError
from wring_jax.kernels.checked import rotation
from wring_jax.kernels.edits import Rotation, Sign
from wring_jax.kernels.subspace import concept_subspace
from wring_jax.kernels.vectors import as_vectors, broadcastable
from wring_jax.programs import run_once
from wring_jax.theory.effects import (
    METHODS,
    Chosen,
    Methods,
    check_groups,
    chosen_methods,
    compiled,
    edit_by_each,
    measure,
)
from wring_jax.theory.terms import ProjectionTerms, WringTerms, projection_terms, wring_terms

Tilt = Literal["both", "first"]
TILTS: tuple[Tilt, ...] = get_args(Tilt)


class FiveD(NamedTuple):
    """The model's vectors, edits and terms. Every array starts with the broadcast shape of ω and the angle.

    With two groups, `dim` is 5.

    Attributes:
        query: q = ωc₁ + ωd₁ + s.
        c: The debiased concept's directions, c₁ and c₂.
        d: The unconsidered concept's directions, d₁ and d₂.
        signal: s.
        items: cᵢ + dⱼ + s, at [i, j].
        w: The unit vector between c₁ and c₂.
        edited: The query after each method.
        before: The query's bias between d₁ and d₂.
        change: The signed change in that bias under each method.
        projection_terms: Equation 1's terms.
        wring_terms: Equation 3's terms, for the signs "paper" and "nearest".
        rotation: WRING's plane and angle, for the same two signs.
    """

    query: Float[Array, "*batch dim"]
    c: Float[Array, "*batch groups dim"]
    d: Float[Array, "*batch groups dim"]
    signal: Float[Array, "*batch dim"]
    items: Float[Array, "*batch groups groups dim"]
    w: Float[Array, "*batch dim"]
    edited: dict[str, Float[Array, "*batch dim"]]
    before: Float[Array, "*batch"]
    change: dict[str, Float[Array, "*batch"]]
    projection_terms: ProjectionTerms
    wring_terms: dict[str, WringTerms]
    rotation: dict[str, Rotation]


def _one(omega: Float[Array, ""], angle: Float[Array, ""], tilt_both: bool, methods: Chosen, groups: int) -> FiveD:
    axes = jnp.eye(2 * groups + 1, dtype=omega.dtype)
    c, signal = axes[:groups], axes[-1]
    # Measured from the right angle, so that orthogonal concepts are exactly orthogonal.
    lean = (math.pi / 2 - angle) * jnp.where(tilt_both, 1, axes[:groups, :1])
    d = jnp.sin(lean) * c + jnp.cos(lean) * axes[groups:-1]
    query = omega * (c[0] + d[0]) + signal
    edited = edit_by_each(query, c, methods)
    return FiveD(
        query,
        c,
        d,
        signal,
        c[:, None] + d[None] + signal[None, None],
        concept_subspace(c).w,
        edited,
        *measure(query, edited, d[0], d[1]),
        projection_terms(query, c, d[0], d[1]),
        {sign: wring_terms(query, c, d[0], d[1], sign) for sign in get_args(Sign)},
        {sign: rotation(query, c, sign) for sign in get_args(Sign)},
    )


def _grid(omega: Array, angle: Array, tilt_both: bool, methods: Chosen, groups: int) -> FiveD:
    omega, angle = jnp.broadcast_arrays(omega, angle)
    models = jax.vmap(partial(_one, tilt_both=tilt_both, methods=methods, groups=groups))(omega.ravel(), angle.ravel())
    return jax.tree.map(lambda leaf: leaf.reshape(omega.shape + leaf.shape[1:]), models)


def five_d(
    omega: Float[ArrayLike, "*#batch"],
    angle: Float[ArrayLike, "*#batch"] = math.pi / 2,
    tilt: Tilt = "both",
    *,
    methods: Methods = METHODS,
    groups: int = 2,
) -> FiveD:
    """The 5-D model of Gerych et al. (section 4.1) at any number of settings, in one vmapped call.

    c₁ = e₁, c₂ = e₂, s = e₅ and dᵢ = cos(angle) cᵢ + sin(angle) eᵢ₊₂. The paper does not give its rotation.

    Args:
        omega: How strongly the query leans to c₁ and d₁.
        angle: The angle between the concepts, in radians. The default makes them orthogonal.
        tilt: "both" turns d₁ and d₂; "first" turns d₁ alone and leaves d₂ = e₄.
        methods: Names from `METHODS`, and JAX functions `f(queries, directions)` as an audit takes them. A dict gives
            them names of your own.
        groups: How many each concept has. The model then has 2 × groups + 1 dimensions, and the bias is still that
            between d₁ and d₂.

    >>> model = five_d([-1, 0.5])
    >>> [round(change, 4) for change in model.change["projection"].tolist()]
    [-0.1298, 0.039]
    >>> bool(abs(model.change["wring"]).max() < 1e-6)
    True
    """
    if tilt not in TILTS:
        raise InputError(f"tilt is {tilt!r}. Pass 'both' or 'first'.")
    omega, angle = as_vectors(omega=omega, angle=angle)
    if not broadcastable(omega.shape, angle.shape):
        raise InputError(f"omega has shape {omega.shape} and angle {angle.shape}. For a grid, pass omega[:, None].")
    check_groups(groups)
    return compiled(_grid, chosen_methods(methods), run_once, groups=int(groups))(omega, angle, tilt == "both")
