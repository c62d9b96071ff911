"""Reading a side of a replicate a tile at a time, whether its rows are on the device or too many to fit there.

Rows that do not fit are a host object with `shape`, `len()` and indexing, and the method then runs outside jit.
There each operation is compiled alone and keeps about 1 MB, so jit the steps between two reads.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

# A named tuple with `rows`, `weights`, and any other arrays that have an entry for each row.
Side = TypeVar("Side", bound=Any)

# A tile of 768 columns then stays in a processor's cache between the products that read it.
_TILE = 2048


def _on_host(side: Any) -> bool:
    return not isinstance(side.rows, jax.Array | np.ndarray)


def total(side: Side, summand: Callable[..., Any], *args: Any, **fixed: Hashable) -> Any:
    """The sum of `summand(tile, *args, **fixed)` over the side's tiles. A row of weight 0 must add nothing.

    `summand` returns a pytree of arrays. Define it at the top of a module, so that it is compiled once
    for each value of `fixed`.
    """
    length = len(side.rows)
    count = -(-length // _TILE)
    size = -(-length // count)
    compiled = partial(jax.jit(summand, static_argnames=tuple(fixed)), **fixed)

    def part(index: Any) -> Any:
        # To keep one shape, the last tile overlaps the one before, and gives the shared rows no weight.
        if _on_host(side):
            start = min(index * size, length - size)
            tile = jax.tree.map(lambda field: jnp.asarray(field[start : start + size]), side)
        else:
            start = jnp.minimum(index * size, length - size)
            tile = jax.tree.map(lambda field: jax.lax.dynamic_slice_in_dim(field, start, size), side)
        fresh = start + jnp.arange(size, dtype=jnp.int32) >= index * size
        return compiled(tile._replace(weights=jnp.where(fresh, tile.weights, 0)), *args)

    def add(index: Any, sums: Any) -> Any:
        return jax.tree.map(jnp.add, sums, part(index))

    if _on_host(side):
        sums = part(0)
        for index in range(1, count):
            sums = jax.block_until_ready(add(index, sums))  # or tiles would pile up in the queue
        return sums
    if count == 1:
        return compiled(side, *args)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, jnp.int32(0)))
    return jax.lax.scan(lambda sums, index: (add(index, sums), None), zeros, jnp.arange(count, dtype=jnp.int32))[0]


def sample(side: Side, count: int) -> Side:
    """Up to `count` of the side's rows, as arrays. The choice is fixed, and rows with weight come before padding."""
    order = np.random.default_rng(0).permutation(len(side.rows)).astype(np.int32)
    if count >= len(order):
        chosen: Any = slice(None)
    elif _on_host(side):
        chosen = np.sort(order[np.argsort(np.asarray(side.weights)[order] == 0, stable=True)[:count]])
    else:
        side = jax.tree.map(jnp.asarray, side)
        chosen = jnp.sort(jnp.asarray(order)[jnp.argsort(side.weights[order] == 0, stable=True)[:count]])
    return jax.tree.map(lambda field: jnp.asarray(field[chosen]), side)
