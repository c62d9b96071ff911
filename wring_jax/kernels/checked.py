"""The public edits: the kernels, with their flags turned into errors or, inside jit and vmap, into NaN."""

from collections.abc import Callable
from functools import partial
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from wring_jax.errors import InputError
from wring_jax.kernels import edits
from wring_jax.kernels.flags import explain
from wring_jax.kernels.subspace import concept_subspace
from wring_jax.kernels.vectors import as_float


@partial(jax.jit, static_argnames=("kernel", "options"))
def _run(
    kernel: Callable[..., edits.Edited], v: Array, directions: Array, options: tuple, *rest: Array
) -> edits.Edited:
    vectors, flags = kernel(v, concept_subspace(directions), *options, *rest)
    return edits.Edited(jnp.where(flags[..., None] == 0, vectors, jnp.nan), flags)


def _checked(
    kernel: Callable[..., edits.Edited], v: ArrayLike, directions: ArrayLike, options: tuple = (), *rest: ArrayLike
) -> Array:
    v, directions = as_float(v), as_float(directions)
    if v.ndim < 1 or directions.ndim < 2 or v.shape[-1] != directions.shape[-1] or 0 in directions.shape[-2:]:
        raise InputError(
            f"v has shape {v.shape} and directions {directions.shape}. Pass (..., dim) and (groups, dim), "
            "or (..., groups, dim) for directions that differ by query."
        )
    dtype = jnp.float64 if jnp.float64 in (v.dtype, directions.dtype) else jnp.float32
    vectors, flags = _run(kernel, v.astype(dtype), directions.astype(dtype), options, *rest)
    if not isinstance(flags, jax.core.Tracer) and (found := np.bitwise_or.reduce(np.asarray(flags), axis=None)):
        raise InputError(f"These directions cannot be used: {explain(int(found))}.")
    return vectors


def project(
    v: Float[ArrayLike, "*#batch dim"], directions: Float[ArrayLike, "*#batch groups dim"]
) -> Float[Array, "*batch dim"]:
    """v − Pv, where P projects on the span of the directions, which may have any lengths.

    >>> project([3, 1, 2], [[1, 0, 0], [0, 5, 0]]).tolist()
    [0.0, 0.0, 2.0]
    """
    return _checked(edits.project, v, directions)


def difference(
    v: Float[ArrayLike, "*#batch dim"], directions: Float[ArrayLike, "*#batch groups dim"]
) -> Float[Array, "*batch dim"]:
    """v − Pv + (v·w) w: projection off the differences between the unit directions only.

    >>> difference([3, 1, 2], [[1, 0, 0], [0, 5, 0]]).round(3).tolist()
    [2.0, 2.0, 2.0]
    """
    return _checked(edits.difference, v, directions)


def wring(
    v: Float[ArrayLike, "*#batch dim"],
    directions: Float[ArrayLike, "*#batch groups dim"],
    sign: edits.Sign = "paper",
    *,
    strength: Float[ArrayLike, "*#batch"] | None = None,
) -> Float[Array, "*batch dim"]:
    """v − Pv + ‖Pv‖ w, where w is the unit vector in the directions' span with the same cosine to each.

    This is Equation 2 of Gerych et al. Directions that admit no w raise `InputError`; inside `jit` or `vmap`,
    where nothing can be raised, their rows come back as NaN.

    Args:
        v: The vectors to edit.
        directions: One row a group, of any length; shared, or one set for each vector.
        sign: "paper" turns towards w; "nearest" towards whichever of w and −w is nearer.
        strength: The share of the rotation to apply, from 0 to 1. The default is all of it.

    >>> [round(x, 3) for x in wring([7, 1, 2], [[1, 0, 0], [0, 5, 0]]).tolist()]
    [5.0, 5.0, 2.0]
    """
    if sign not in get_args(edits.Sign):
        raise InputError(f"sign is {sign!r}. Pass 'paper' or 'nearest'.")
    if strength is None:
        return _checked(edits.wring, v, directions, (sign,))
    strength = as_float(strength)
    if not isinstance(strength, jax.core.Tracer) and not np.all(np.abs(np.asarray(strength) - 0.5) <= 0.5):
        raise InputError(f"strength is {strength}. Pass values from 0 to 1.")
    return _checked(edits.wring, v, directions, (sign,), strength)
