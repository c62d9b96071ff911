"""Projection, WRING and the difference projection. Each changes only the coordinates inside a concept's subspace."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.flags import Flag, flag_if
from wring_jax.kernels.subspace import Subspace, combine, coordinates, cutoff, orthonormalise
from wring_jax.kernels.vectors import dot, norm, scaled_norm, unit

Sign = Literal["paper", "nearest"]
Strength = Float[Array, "*#batch"] | float | None

# Projection needs no w, so only these flags concern it.
SPOILS_PROJECTION = int(Flag.ZERO_ROW | Flag.NOT_FINITE)


class Edited(NamedTuple):
    """Edited vectors, and for each the `Flag` bits that say what went wrong, or 0."""

    vectors: Float[Array, "*batch dim"]
    flags: Int[Array, "*batch"]


class Rotation(NamedTuple):
    """WRING as a rotation by `angle` radians, from `start` (along Pv) towards `towards`, two orthonormal vectors.

    Where all the directions lie on one line there is no plane to turn in, and `towards` is zero.
    """

    start: Float[Array, "*batch dim"]
    towards: Float[Array, "*batch dim"]
    angle: Float[Array, "*batch"]


def _replace_inside(
    v: Float[Array, "*#batch dim"], space: Subspace, replacement: Callable[[Array, Array], Array]
) -> Edited:
    """Swap the coordinates of Pv for `replacement(those coordinates, w's coordinates)`."""
    inside, axis = jnp.broadcast_arrays(coordinates(v, space.basis), space.axis)
    step = replacement(inside, axis) - inside
    # NaN or infinity anywhere in v reaches its coordinates, so v itself needs no second pass.
    flags = jnp.broadcast_to(space.flags, step.shape[:-1]) | flag_if(~jnp.isfinite(step).all(-1), Flag.NOT_FINITE)
    change = combine(step, space.basis)
    return Edited(jnp.broadcast_to(v, change.shape) + change, flags)


def _signed(inside: Float[Array, "*batch groups"], axis: Float[Array, "*batch groups"], sign: Sign) -> Array:
    return jnp.where(dot(inside, axis)[..., None] < 0, -axis, axis) if sign == "nearest" else axis


def _turn(inside: Float[Array, "*batch groups"], goal: Float[Array, "*batch groups"], space: Subspace) -> Rotation:
    """The rotation that takes `inside` onto `goal`, in the subspace's coordinates."""
    start = jnp.where(jnp.all(inside == 0, axis=-1, keepdims=True), goal, unit(inside))
    along = dot(start, goal)
    across = goal - along[..., None] * start
    across_length = norm(across)
    # At 0 and π any plane through w will do: take the basis row farthest from it, but never a zero row.
    live = jnp.broadcast_to(dot(space.basis, space.basis) > 0, start.shape)
    spare = jax.nn.one_hot(jnp.argmin(jnp.where(live, jnp.abs(start), 2), axis=-1), start.shape[-1], dtype=start.dtype)
    guide = jnp.where(across_length[..., None] > 2 * cutoff(goal), across, spare)
    towards = orthonormalise(jnp.stack([start, guide], axis=-2))[..., 1, :]
    return Rotation(start, towards, jnp.arctan2(across_length, along))


def project(v: Float[Array, "*#batch dim"], space: Subspace) -> Edited:
    """v − Pv. It needs no w, so only a zero direction, NaN or infinity is flagged."""
    vectors, flags = _replace_inside(v, space, lambda inside, _: jnp.zeros_like(inside))
    return Edited(vectors, flags & SPOILS_PROJECTION)


def difference(v: Float[Array, "*#batch dim"], space: Subspace) -> Edited:
    """v − Pv + (v·w) w."""
    return _replace_inside(v, space, lambda inside, axis: dot(inside, axis)[..., None] * axis)


def wring(v: Float[Array, "*#batch dim"], space: Subspace, sign: Sign = "paper", strength: Strength = None) -> Edited:
    """v − Pv ± ‖Pv‖ w or, given a `strength`, that share of the rotation which leads there."""
    if strength is not None:
        strength = jnp.asarray(strength, v.dtype)
        batch = jnp.broadcast_shapes(v.shape[:-1], space.flags.shape, strength.shape)
        v, strength = jnp.broadcast_to(v, (*batch, v.shape[-1])), jnp.broadcast_to(strength, batch)

    def rotated(inside: Array, axis: Array) -> Array:
        goal = _signed(inside, axis, sign)
        if strength is not None:
            start, towards, angle = _turn(inside, goal, space)
            share, angle = strength[..., None], angle[..., None]
            arc = jnp.cos(share * angle) * start + jnp.sin(share * angle) * towards
            # Near the goal the plane has no derivative. The chord has, and differs from the arc only by rounding.
            is_near = angle < float(jnp.finfo(angle.dtype).eps) ** (1 / 3)
            goal = jnp.where(is_near, unit(start + share * (goal - start)), arc)
        return scaled_norm(inside)[..., None] * goal

    return _replace_inside(v, space, rotated)


def rotation(v: Float[Array, "*#batch dim"], space: Subspace, sign: Sign = "paper") -> Rotation:
    """The plane and the angle of the rotation that `wring` applies to `v`."""
    inside, axis = jnp.broadcast_arrays(coordinates(v, space.basis), space.axis)
    start, towards, angle = _turn(inside, _signed(inside, axis, sign), space)
    return Rotation(combine(start, space.basis), combine(towards, space.basis), angle)
