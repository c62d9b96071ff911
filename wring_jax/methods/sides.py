"""Sums and samples of a side of a replicate."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from wring_jax.kernels.vectors import take
from wring_jax.ranking.gallery import sum_tiles

# A named tuple with `rows`, `weights`, and any other arrays that have an entry for each row.
Side = TypeVar("Side", bound=Any)

# A tile of 768 columns then stays in a processor's cache between the products that read it.
_TILE = 2048
_TILE_NUMBERS = 2**23


def total(side: Side, summand: Callable[..., Any], *args: Any, width: int = 1, **fixed: Hashable) -> Any:
    """The sum of `summand(part, *args, **fixed)` over parts of the side. A row of weight 0 must add nothing.

    `width` is how many numbers `summand` makes of each row, if they are many.
    """

    def of_tile(part: Side, is_new: jax.Array) -> Any:
        return summand(part._replace(weights=jnp.where(is_new, part.weights, 0)), *args, **fixed)

    return sum_tiles(of_tile, side, min(_TILE, _TILE_NUMBERS // width))


def sample(side: Side, count: int) -> Side:
    """Up to `count` of the side's rows. The choice is fixed, and rows with weight come before padding."""
    if count >= len(side.rows):
        return side
    order = jnp.asarray(np.random.default_rng(0).permutation(len(side.rows)), jnp.int32)
    is_padding = jnp.asarray(side.weights)[order] == 0
    places = jnp.where(is_padding, jnp.sum(~is_padding) + jnp.cumsum(is_padding), jnp.cumsum(~is_padding))
    is_chosen = jnp.zeros(len(order), bool).at[order].set(places <= count)
    (chosen,) = jnp.nonzero(is_chosen, size=count)
    return type(side)(*(take(jnp.asarray(field), chosen) for field in side))
