"""Which rows are in a top k, by comparisons and sums alone. Each column is a list, so lists fill the vector lanes.

The number of rows is a multiple of `WORD`.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from wring_jax.kernels.batching import in_memory
from wring_jax.kernels.vectors import take

WORD = 16
# The key of a row that is left out.
ABSENT = np.iinfo(np.int32).min


def keys_of(scores: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Integers that compare as the float32 scores do. NaN is -inf, and -0 is 0."""
    bits = jax.lax.bitcast_convert_type(jnp.where(jnp.isnan(scores), -jnp.inf, scores), jnp.int32)
    return jnp.where(bits < 0, ABSENT - bits, bits)


def scores_from(keys: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The inverse of `keys_of`, with -inf for a row that is left out."""
    scores = jax.lax.bitcast_convert_type(jnp.where(keys < 0, ABSENT - keys, keys), jnp.float32)
    return jnp.where(keys == ABSENT, -jnp.inf, scores)


def _slabs(values: Array) -> list[Array]:
    """XLA reduces a long axis several times sooner if a few slabs of it are combined first."""
    return list(values.reshape(8, -1, values.shape[1]))


def _at_least(keys: Int[Array, "rows lists"], least: Int[Array, " lists"]) -> Int[Array, " lists"]:
    return sum((slab >= least[None]).astype(jnp.int32) for slab in _slabs(keys)).sum(axis=0, dtype=jnp.int32)  # type: ignore[union-attr]


def threshold(keys: Int[Array, "rows lists"], k: Int[Array, ""] | int) -> tuple[Array, Array]:
    """A key that the top k reach, by bisection, and how many reach it. Those are over k only through a tie there."""

    def is_open(bracket: tuple[Array, Array, Array]) -> Array:
        low, high, count = bracket
        return jnp.any((count > k) & (low < high))

    def halve(bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, count = bracket
        middle = (low | high) - ((low ^ high) >> 1)  # rounded up, and without overflow
        reached = _at_least(keys, middle)
        is_enough = reached >= k
        return (
            jnp.where(is_enough, middle, low),
            jnp.where(is_enough, high, jnp.maximum(middle - 1, low)),
            jnp.where(is_enough, reached, count),
        )

    # Less one, the key of a row that is left out wraps round to the top.
    lowest = reduce(jnp.minimum, _slabs(keys - 1)).min(axis=0).clip(max=-(ABSENT + 2)) + 1
    highest = jnp.maximum(reduce(jnp.maximum, _slabs(keys)).max(axis=0), lowest)
    low, _, count = jax.lax.while_loop(is_open, halve, (lowest, highest, _at_least(keys, lowest)))
    return low, count


def top_mask(keys: Int[Array, "rows lists"], k: Int[Array, ""] | int) -> Bool[Array, "rows lists"]:
    """Each list's top k, with ties going to the earlier row."""
    least, count = threshold(keys, k)

    def last_tied_row() -> Array:
        is_tied = keys == least[None]
        room = k - count + is_tied.sum(axis=0, dtype=jnp.int32)
        return jnp.sum(jnp.cumsum(is_tied, axis=0, dtype=jnp.int32) <= room[None], axis=0, dtype=jnp.int32) - 1

    last = jax.lax.cond(jnp.any(count > k), last_tied_row, lambda: jnp.full_like(count, len(keys)))
    is_early = jnp.arange(len(keys), dtype=jnp.int32)[:, None] <= last[None]
    return (keys > least[None]) | ((keys == least[None]) & is_early)


def pick(values: Int[Array, "rows lists"], places: Int[Array, "some lists"]) -> Int[Array, "some lists"]:
    """Each list's values at its own places."""
    lists = jax.lax.broadcasted_iota(jnp.int32, places.shape, 1)
    return in_memory(take(values.ravel(), places * values.shape[1] + lists))


def pack(mask: Bool[Array, "rows lists"]) -> UInt32[Array, "words lists"]:
    """A bit for each row, `WORD` to a word."""
    rows = mask.reshape(-1, WORD, mask.shape[1])
    return sum(rows[:, bit].astype(jnp.uint32) << bit for bit in range(WORD))  # type: ignore[return-value]


def positions(words: UInt32[Array, "words lists"], size: int) -> tuple[Int[Array, "size lists"], Int[Array, " lists"]]:
    """The first `size` rows whose bits are set, and then any valid rows; and how many bits are set.

    `jnp.nonzero` would scatter every row. Here each word marks the place where its rows begin, and each place looks
    back for the nearest mark.
    """
    words = in_memory(words)
    counts = jax.lax.population_count(words).astype(jnp.int32)
    ends = jnp.cumsum(counts, axis=0, dtype=jnp.int32)
    numbers, lists = (jax.lax.broadcasted_iota(jnp.int32, words.shape, axis) for axis in (0, 1))
    starts = jnp.where(counts > 0, jnp.minimum(ends - counts, size), size) + WORD
    marks = jnp.full((WORD + size) * words.shape[1], -WORD, jnp.int32)
    marks = marks.at[starts * words.shape[1] + lists].set(numbers * WORD, mode="drop").reshape(WORD + size, -1)
    nearest = jnp.zeros_like(marks[WORD:])
    for back in range(WORD):
        nearest = jnp.maximum(nearest, marks[WORD - back : len(marks) - back] + back)

    nearest = in_memory(nearest)
    word, skipped = nearest >> (WORD.bit_length() - 1), nearest & (WORD - 1)
    bits, bit = pick(words, word), jnp.zeros_like(word)
    for step in (8, 4, 2, 1):
        below = jax.lax.population_count(bits.astype(jnp.int32) & ((1 << (bit + step)) - 1))
        bit = jnp.where(below <= skipped, bit + step, bit)
    return in_memory(WORD * word + bit), ends[-1]
