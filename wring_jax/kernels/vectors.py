"""Lengths, cosines and the paper's measure of bias, all along the last axis."""

from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer, Shaped

from wring_jax.errors import InputError

_LONG = 2**20  # numbers


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    """Lists, integers and half precision become at least float32."""
    # For each new shape, asarray would compile a program.
    array = jax.device_put(x) if type(x) is np.ndarray and x.dtype == np.float32 else jnp.asarray(x)
    return array if array.dtype in (jnp.float32, jnp.float64) else array.astype(jnp.float32)


def as_floats(*xs: ArrayLike) -> list[Float[Array, "..."]]:
    """`as_float` of each, all in the widest type among them."""
    arrays = [as_float(x) for x in xs]
    widest = max((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)
    return [array.astype(widest) for array in arrays]


def as_vectors(**named: Any) -> list[Float[Array, "..."]]:
    """`as_floats` of a user's arguments, of which any may be a store."""
    arrays = []
    for name, x in named.items():
        try:
            arrays.append(as_float(getattr(x, "embeddings", x)))
        except (TypeError, ValueError):
            raise InputError(
                f"{name} is a {type(x).__name__} that is no array of numbers. Pass vectors or a store; wj.embed makes "
                "one of text."
            ) from None
    return as_floats(*arrays)


def broadcastable(*shapes: tuple[int, ...]) -> bool:
    return all(len(set(sizes) - {1}) < 2 for sizes in zip_longest(*map(reversed, shapes), fillvalue=1))


def check_vectors(**vectors: Array | jax.ShapeDtypeStruct) -> None:
    """Refuse vectors of different widths, or batches of them that do not broadcast."""
    shapes = [vector.shape for vector in vectors.values()]
    if len({shape[-1:] for shape in shapes}) > 1 or shapes[0][-1:] in ((), (0,)) or not broadcastable(*shapes):
        found = ", ".join(f"{name} has shape {vector.shape}" for name, vector in vectors.items())
        raise InputError(f"{found}. Pass (..., dim) for each, with the same dim and leading axes that broadcast.")


def matmul(a: Float[ArrayLike, "... n k"], b: Float[ArrayLike, "... k m"]) -> Float[Array, "... n m"]:
    """A matrix product in full precision: accelerators default to less."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def take(source: Shaped[Array, "rows *rest"], index: Integer[Array, "*some"] | None) -> Shaped[Array, "..."]:
    """The rows at indices that are known to be valid; with None, all of them."""
    return source if index is None else source.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def dot(a: Float[Array, "*#batch dim"], b: Float[Array, "*#batch dim"]) -> Float[Array, "*batch"]:
    a, b = jnp.broadcast_arrays(a, b)
    return jnp.sum(a * b, axis=-1)


@jax.jit
def norm(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
    """Euclidean length, with a gradient of zero, not NaN, at the origin."""
    square = dot(x, x)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def _largest(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch 1"]:
    """Dividing by this first keeps the squares of very long or very short rows in range."""
    largest = jax.lax.stop_gradient(jnp.max(jnp.abs(x), axis=-1, keepdims=True))
    return jnp.where(largest == 0, 1, largest)


def scaled_norm(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
    """`norm` for rows whose squares might overflow or underflow."""
    largest = _largest(x)
    return norm(x / largest) * largest[..., 0]


@jax.jit
def unit(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    """Rows scaled to length 1. A zero row stays zero."""
    x = x / _largest(x)
    length = norm(x)[..., None]
    return x / jnp.where(length == 0, 1, length)


@jax.jit
def rescale(x: Float[Array, "*batch dim"], like: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    return unit(x) * norm(like)[..., None]


def cosine(a: Float[Array, "*#batch dim"], b: Float[Array, "*#batch dim"]) -> Float[Array, "*batch"]:
    """NaN where either vector is zero."""
    a, b = jnp.broadcast_arrays(unit(a), unit(b))
    return jnp.where((dot(a, a) == 0) | (dot(b, b) == 0), jnp.nan, dot(a, b))


@jax.jit
def _gap(c1: Array, c2: Array) -> tuple[Array, Array]:
    """Both cosines share one product with the first of these. The second says where c1 or c2 is zero."""
    c1, c2 = jnp.broadcast_arrays(unit(c1), unit(c2))
    return c1 - c2, dot(c1, c1) * dot(c2, c2) == 0


@jax.jit
def _bias(v: Array, c1: Array, c2: Array) -> Array:
    v, (gap, has_zero) = v / _largest(v), _gap(c1, c2)
    along, square, has_zero = jnp.broadcast_arrays(dot(v, gap), dot(v, v), has_zero)
    return jnp.where(has_zero | (square == 0), jnp.nan, along / jnp.sqrt(jnp.where(square == 0, 1, square)))


def _bias_in_place(v: Any, c1: Any, c2: Any) -> Array | None:
    """For a long NumPy matrix that needs no scaling, and two vectors. To copy it takes longer than the work."""
    if not (isinstance(v, np.ndarray) and v.size > _LONG and v.dtype in (np.float32, np.float64) and v.ndim == 2):
        return None
    first, c1, c2 = as_vectors(v=v[0], c1=c1, c2=c2)
    if not first.shape == c1.shape == c2.shape or first.itemsize > v.itemsize:
        return None
    (gap, has_zero), square = _gap(c1, c2), np.einsum("ij,ij->i", v, v)
    if isinstance(gap, jax.core.Tracer) or has_zero or not (square.min() > 1e-20 and square.max() < 1e20):
        return None
    return jax.device_put(v @ np.asarray(gap) / np.sqrt(square))


def bias(
    v: Float[ArrayLike, "*#batch dim"], c1: Float[ArrayLike, "*#batch dim"], c2: Float[ArrayLike, "*#batch dim"]
) -> Float[Array, "*batch"]:
    """cos(v, c1) − cos(v, c2): how much nearer `v` is to one group than to another (Gerych et al., section 3).

    Each argument may be a store. It is NaN where a vector is zero.

    >>> float(bias([1, 0], [2, 0], [0, 3]))
    1.0
    """
    if (found := _bias_in_place(v, c1, c2)) is not None:
        return found
    v, c1, c2 = as_vectors(v=v, c1=c1, c2=c2)
    check_vectors(v=v, c1=c1, c2=c2)
    return _bias(v, c1, c2)
