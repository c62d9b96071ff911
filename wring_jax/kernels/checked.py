"""The public edits: the kernels, with their flags turned into errors or, inside jit and vmap, into NaN."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from wring_jax.errors import InputError
from wring_jax.kernels import edits
from wring_jax.kernels.flags import FATAL, explain
from wring_jax.kernels.subspace import Subspace, concept_subspace
from wring_jax.kernels.vectors import as_float, as_vectors, broadcastable
from wring_jax.programs import with_auto_axes

_project, _difference = jax.jit(edits.project), jax.jit(edits.difference)
_wring, _rotation = (jax.jit(kernel, static_argnames="sign") for kernel in (edits.wring, edits.rotation))


@partial(jax.jit, static_argnames="sizes")
def _subspace_or_nan(directions: Array, concerns: int, sizes: tuple[int, ...] | None) -> Subspace:
    # NaN in the basis reaches every result for nothing; masking the results would slow the edit by a fifth.
    basis, axis, flags = with_auto_axes(concept_subspace, directions, sizes=sizes)
    flags &= concerns
    return Subspace(jnp.where(flags[..., None, None] == 0, basis, jnp.nan), axis, flags)


def _refuse(flags: Int[Array, "..."], what: str, remedy: str) -> None:
    if isinstance(flags, jax.core.Tracer) or not (raised := np.asarray(flags)).any():
        return
    first = np.argwhere(raised)[0].tolist()
    raise InputError(f"{what}{first or ''} cannot be used: {explain(int(raised[tuple(first)]))}. {remedy}")


def _vectors(edited: edits.Edited) -> Array:
    _refuse(edited.flags, "v", "Mend it or leave it out.")
    return edited.vectors


def check_sign(sign: str) -> None:
    if sign not in get_args(edits.Sign):
        raise InputError(f"sign is {sign!r}. Pass 'paper' or 'nearest'.")


def prepare(
    v: ArrayLike, directions: ArrayLike, concerns: int = FATAL, sizes: Sequence[int] | None = None
) -> tuple[Array, Subspace]:
    """`v` as floats, and the directions' subspace, which is refused if it has any of the flags in `concerns`."""
    v, directions = as_vectors(v=v, directions=directions)
    if (
        directions.ndim < 2
        or v.shape[-1:] != directions.shape[-1:]
        or 0 in directions.shape[-2:]
        or not broadcastable(v.shape[:-1], directions.shape[:-2])
    ):
        raise InputError(
            f"v has shape {v.shape} and directions {directions.shape}. Pass (..., dim) and (groups, dim), "
            "or (..., groups, dim) for directions that differ by query."
        )
    if sizes is not None and (sum(sizes) != directions.shape[-2] or min(sizes) < 1):
        raise InputError(
            f"sizes is {sizes}, for {directions.shape[-2]} directions. Give each concept's number of them."
        )
    space = _subspace_or_nan(directions, concerns, None if sizes is None else tuple(sizes))
    _refuse(space.flags, "directions", "Pass one direction for each group of a single concept.")
    return v, space


def project(
    v: Float[ArrayLike, "*#batch dim"], directions: Float[ArrayLike, "*#batch groups dim"]
) -> Float[Array, "*batch dim"]:
    """v − Pv, where P projects on the span of the directions, which may have any lengths. Either may be a store.

    >>> project([3, 1, 2], [[1, 0, 0], [0, 5, 0]]).tolist()
    [0.0, 0.0, 2.0]
    """
    return _vectors(_project(*prepare(v, directions, edits.SPOILS_PROJECTION)))


def difference(
    v: Float[ArrayLike, "*#batch dim"],
    directions: Float[ArrayLike, "*#batch groups dim"],
    *,
    sizes: Sequence[int] | None = None,
) -> Float[Array, "*batch dim"]:
    """v − Pv + (v·w) w: projection off the differences between the unit directions only. `sizes` is as in `wring`.

    >>> difference([3, 1, 2], [[1, 0, 0], [0, 5, 0]]).round(3).tolist()
    [2.0, 2.0, 2.0]
    """
    return _vectors(_difference(*prepare(v, directions, sizes=sizes)))


def wring(
    v: Float[ArrayLike, "*#batch dim"],
    directions: Float[ArrayLike, "*#batch groups dim"],
    sign: edits.Sign = "paper",
    *,
    strength: Float[ArrayLike, "*#batch"] | None = None,
    sizes: Sequence[int] | None = None,
) -> Float[Array, "*batch dim"]:
    """v − Pv + ‖Pv‖ w, where w is the unit vector in the directions' span with the same cosine to each.

    This is Equation 2 of Gerych et al. Directions that admit no w raise `InputError`; inside `jit` or `vmap`,
    where nothing can be raised, their rows come back as NaN.

    Args:
        v: The vectors to edit. Like `directions`, they may be a store.
        directions: One row a group, of any length; shared, or one set for each vector.
        sign: "paper" turns towards w; "nearest" towards whichever of w and −w is nearer.
        strength: The share of the rotation to apply, from 0 to 1. The default is all of it.
        sizes: For the stacked directions of several concepts, how many rows each has.

    >>> [round(x, 3) for x in wring([7, 1, 2], [[1, 0, 0], [0, 5, 0]]).tolist()]
    [5.0, 5.0, 2.0]
    """
    check_sign(sign)
    v, space = prepare(v, directions, sizes=sizes)
    if strength is not None:
        strength = as_float(strength)
        if not broadcastable(strength.shape, v.shape[:-1], space.flags.shape):
            raise InputError(f"strength has shape {strength.shape} and v {v.shape}. Pass one value, or one a vector.")
        if not isinstance(strength, jax.core.Tracer) and not np.all(np.abs(np.asarray(strength) - 0.5) <= 0.5):
            raise InputError(f"strength is {strength}. Pass values from 0 to 1.")
    return _vectors(_wring(v, space, sign, strength))


def rotation(
    v: Float[ArrayLike, "*#batch dim"], directions: Float[ArrayLike, "*#batch groups dim"], sign: edits.Sign = "paper"
) -> edits.Rotation:
    """The plane and the angle in which WRING turns `v`: wring(v) = v − Pv + ‖Pv‖ (cos θ start + sin θ towards).

    `wring(..., strength=t)` stops at the angle tθ.

    >>> round(float(jnp.degrees(rotation([3, 0, 2], [[1, 0, 0], [0, 5, 0]]).angle)), 3)
    45.0
    """
    check_sign(sign)
    return _rotation(*prepare(v, directions), sign)
