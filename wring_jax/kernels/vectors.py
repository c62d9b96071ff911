"""Lengths, cosines and the paper's measure of bias, all along the last axis."""

from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer, Shaped

from wring_jax.errors import InputError

_BLOCK = 2**20  # numbers


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    """Lists, integers and half precision become at least float32."""
    array = jnp.asarray(x)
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


def _lean(v: Array, square: Array, c1: Array, c2: Array) -> Array:
    """The bias of rows whose squared lengths are in range. Both cosines share one product with `v`, the large one."""
    c1, c2 = jnp.broadcast_arrays(unit(c1), unit(c2))
    gap, square, others = jnp.broadcast_arrays(dot(v, c1 - c2), square, dot(c1, c1) * dot(c2, c2))
    return jnp.where(square * others == 0, jnp.nan, gap / jnp.sqrt(jnp.where(square == 0, 1, square)))


@jax.jit
def _bias(v: Array, c1: Array, c2: Array) -> Array:
    v = v / _largest(v)
    return _lean(v, dot(v, v), c1, c2)


@jax.jit
def _bias_of_block(v: Float[Array, "block dim"], c1: Array, c2: Array) -> Array:
    """Scaling the rows is half of the work, and few blocks need it."""
    square = dot(v, v)
    is_in_range = jnp.all((square > 1e-20) & (square < 1e20))
    return jax.lax.cond(is_in_range, lambda: _lean(v, square, c1, c2), lambda: _bias(v, c1, c2))


def _host_blocks(v: object, *others: object) -> list[Float[np.ndarray, "block dim"]]:
    """A long NumPy matrix in blocks, if the others are single vectors. Copying it whole takes longer than the work."""
    if not isinstance(v, np.ndarray) or v.ndim != 2 or v.size <= _BLOCK:
        return []
    if any(getattr(other, "shape", None) != v.shape[1:] for other in others):
        return []
    rows = max(_BLOCK // v.shape[1], 1)
    return [v[start : start + rows] for start in range(0, len(v), rows)]


def bias(
    v: Float[ArrayLike, "*#batch dim"], c1: Float[ArrayLike, "*#batch dim"], c2: Float[ArrayLike, "*#batch dim"]
) -> Float[Array, "*batch"]:
    """cos(v, c1) − cos(v, c2): how much nearer `v` is to one group than to another (Gerych et al., section 3).

    Each argument may be a store. It is NaN where a vector is zero.

    >>> float(bias([1, 0], [2, 0], [0, 3]))
    1.0
    """
    if blocks := _host_blocks(v, c1, c2):
        first, c1, c2 = as_floats(blocks[0][0], c1, c2)
        parts = (_bias_of_block(np.asarray(block, first.dtype), c1, c2) for block in blocks)
        return jnp.concatenate(list(map(jax.block_until_ready, parts)))  # so that one block's memory serves the next
    v, c1, c2 = as_vectors(v=v, c1=c1, c2=c2)
    check_vectors(v=v, c1=c1, c2=c2)
    return _bias(v, c1, c2)
