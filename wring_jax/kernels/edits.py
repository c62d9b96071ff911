"""Projection, WRING and the difference projection. Each changes only the coordinates inside a concept's subspace."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wring_jax.kernels.flags import Flag
from wring_jax.kernels.subspace import Subspace, combine, coordinates, cutoff, orthonormalise
from wring_jax.kernels.vectors import dot, norm

Sign = Literal["paper", "nearest"]
Strength = Float[Array, "*#batch"] | float | None


class Edited(NamedTuple):
    """Edited vectors, and for each the `Flag` bits that say what went wrong, or 0."""

    vectors: Float[Array, "*batch dim"]
    flags: Int[Array, "*batch"]


class Rotation(NamedTuple):
    """WRING as a rotation by `angle` radians, from `start` (along Pv) towards `towards`, two orthonormal vectors."""

    start: Float[Array, "*batch dim"]
    towards: Float[Array, "*batch dim"]
    angle: Float[Array, "*batch"]


def _replace_inside(
    v: Float[Array, "*#batch dim"], space: Subspace, replacement: Callable[[Array, Array], Array]
) -> Edited:
    """Swap the coordinates of Pv for `replacement(those coordinates, w's coordinates)`."""
    inside, axis = jnp.broadcast_arrays(coordinates(v, space.basis), space.axis)
    change = combine(replacement(inside, axis) - inside, space.basis)
    return Edited(jnp.broadcast_to(v, change.shape) + change, jnp.broadcast_to(space.flags, change.shape[:-1]))


def _signed(inside: Float[Array, "*batch groups"], axis: Float[Array, "*batch groups"], sign: Sign) -> Array:
    return jnp.where(dot(inside, axis)[..., None] < 0, -axis, axis) if sign == "nearest" else axis


def _turn(inside: Float[Array, "*batch groups"], axis: Float[Array, "*batch groups"]) -> Rotation:
    """The rotation that takes `inside` onto `axis`, in the subspace's coordinates."""
    length = norm(inside)[..., None]
    start = jnp.where(length > 0, inside / jnp.where(length > 0, length, 1), axis)
    along = dot(start, axis)
    across = axis - along[..., None] * start
    # At 0 and π any plane through w will do. The first two coordinates cannot both lie along it.
    spare = jnp.zeros_like(start)
    first = jnp.abs(start[..., :1]) < jnp.abs(start[..., 1:2]) if start.shape[-1] > 1 else True
    spare = jnp.where(first, spare.at[..., 0].set(1), spare.at[..., -1 if start.shape[-1] < 2 else 1].set(1))
    across_length = norm(across)
    guide = jnp.where(across_length[..., None] > 2 * cutoff(axis), across, spare)
    towards = orthonormalise(jnp.stack([start, guide], axis=-2))[..., 1, :]
    return Rotation(start, towards, jnp.arctan2(across_length, along))


def project(v: Float[Array, "*#batch dim"], space: Subspace) -> Edited:
    """v − Pv. It needs no w, so only a zero or non-finite direction is flagged."""
    vectors, flags = _replace_inside(v, space, lambda inside, _: jnp.zeros_like(inside))
    return Edited(vectors, flags & int(Flag.ZERO_ROW | Flag.NOT_FINITE))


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
            start, towards, angle = _turn(inside, goal)
            angle = (angle * strength)[..., None]
            goal = jnp.cos(angle) * start + jnp.sin(angle) * towards
        return norm(inside)[..., None] * goal

    return _replace_inside(v, space, rotated)


def rotation(v: Float[Array, "*#batch dim"], space: Subspace, sign: Sign = "paper") -> Rotation:
    """The plane and the angle of the rotation that `wring` applies to `v`."""
    inside, axis = jnp.broadcast_arrays(coordinates(v, space.basis), space.axis)
    start, towards, angle = _turn(inside, _signed(inside, axis, sign))
    return Rotation(combine(start, space.basis), combine(towards, space.basis), angle)
