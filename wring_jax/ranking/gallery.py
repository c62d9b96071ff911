"""A gallery on the device, and the rows of it that one side of a replicate has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt8

from wring_jax.kernels.covariance import scores_of
from wring_jax.kernels.vectors import take

MOST_COPIES = 31


class Gallery(NamedTuple):
    """Rows as they are stored, so that a mapped file is never copied, and what scales each to length 1."""

    rows: Float[Array, "rows dim"]
    scales: Float[Array, " rows"]

    def unit(self, index: Int[Array, "*some"] | None = None) -> Float[Array, "*some dim"]:
        return take(self.rows, index) * take(self.scales, index)[..., None]

    def scores(self, vectors: Float[Array, "vectors dim"]) -> Float[Array, "rows vectors"]:
        return scores_of(self.rows, vectors) * self.scales[:, None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Side:
    """How often a replicate has each row on its reference side, or on its target side.

    Attributes:
        size: For a reference side, no replicate has more distinct rows. For a target side, none has fewer rows.
        has_repeats: Whether a count may be over 1.
    """

    counts: UInt8[Array, " rows"]
    size: int = field(metadata={"static": True})
    has_repeats: bool = field(default=False, metadata={"static": True})

    @classmethod
    def whole(cls, rows: int) -> "Side":
        return cls(jnp.ones(rows, jnp.uint8), rows)

    def within(self, is_wanted: Bool[Array, " rows"]) -> "Side":
        """Only some rows. `size` stays, since it then says how dense the side is among those."""
        return Side(jnp.where(is_wanted, self.counts, 0), self.size, self.has_repeats)


def sum_tiles(summand: Callable[[Any, Bool[Array, " tile"]], Any], arrays: Any, most: int) -> Any:
    """The sum of `summand(tile, is_new)` over tiles of at most `most` rows of some arrays.

    To keep one shape, the last tile overlaps the one before, and `is_new` is false for the rows that they share.
    """
    length = len(jax.tree.leaves(arrays)[0])
    count = -(-length // most)
    size = -(-length // count)
    if count == 1:
        return summand(arrays, jnp.ones(size, bool))

    @jax.jit  # traced once, for the shapes and for the loop
    def of_tile(number: Array) -> Any:
        start = jnp.minimum(number * size, length - size)
        tile = jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, size), arrays)
        return summand(tile, start + jnp.arange(size, dtype=jnp.int32) >= number * size)

    def add(sums: Any, number: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, of_tile(number)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_tile, jnp.int32(0)))
    return jax.lax.scan(add, zeros, jnp.arange(count, dtype=jnp.int32))[0]
