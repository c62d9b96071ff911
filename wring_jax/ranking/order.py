"""The order of a list: by score, and among equal scores by a fixed scramble of the rows."""

from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from wring_jax.kernels.batching import by_device
from wring_jax.ranking.threshold import ABSENT, pick


def tie_breaks(rows: Any) -> Any:
    """MurmurHash3's finaliser of each row's number, in NumPy or JAX. Of tied rows, the one with the lower goes first.

    "The earlier row" would find bias in any gallery that is sorted by group.
    """
    bits = rows.astype(np.uint32) + np.uint32(1)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


@lru_cache(4)
def scramble(rows: int) -> Int[np.ndarray, " rows"]:
    """All the rows, in the order in which ties go."""
    return np.argsort(tie_breaks(np.arange(rows))).astype(np.int32)


def scrambled_rows(rows: int, multiple: int = 1) -> Int[Array, " padded"]:
    """The scramble in a program, padded with row 0. Without the barrier, XLA would keep a copy for each use."""
    return jnp.pad(jax.lax.optimization_barrier(scramble(rows)), (0, -rows % multiple))


def _sort_down(words: UInt32[Array, "width lists"]) -> UInt32[Array, "width lists"]:
    """A bitonic network over a power of two of rows. The stages of a level have one shape, so a loop runs them."""
    width, lists = words.shape
    is_first = np.array([True, False])[None, None, :, None]

    def stage(_: Array, runs: Array) -> Array:
        upper, lower = jnp.split(runs[:, :, None], 2, axis=1)
        return jnp.where(is_first, jnp.maximum(upper, lower), jnp.minimum(upper, lower)).reshape(runs.shape)

    for level in range(1, width.bit_length()):
        flips = np.uint32(0xFFFFFFFF) * (np.arange(width >> level, dtype=np.uint32) & 1)[:, None, None]
        runs = jax.lax.fori_loop(0, level, stage, words.reshape(-1, 2**level, lists) ^ flips, unroll=2)
        words = (runs ^ flips).reshape(width, lists)
    return words


def _mend(keys: Int[Array, "width lists"], places: Int[Array, "width lists"]) -> Int[Array, "width lists"]:
    """Sort lists that are nearly in order, by exchanging neighbours. Equal keys stay as they are."""
    is_odd = (np.arange(len(keys)) % 2 == 1)[:, None]

    def neighbours(values: Array) -> tuple[Array, Array]:
        return jnp.concatenate([values[:1], values[:-1]]), jnp.concatenate([values[1:], values[-1:]])

    def exchange(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, keys, places = state
        before, after = neighbours(keys)
        is_upper = is_odd == turn
        falls, rises = is_upper & (keys < after), ~is_upper & (keys > before)

        def moved(values: Array) -> Array:
            before, after = neighbours(values)
            return jnp.where(falls, after, jnp.where(rises, before, values))

        return ~turn, moved(keys), moved(places)

    start = jnp.bool_(False), keys, places
    return jax.lax.while_loop(lambda state: jnp.any(state[1][:-1] < state[1][1:]), exchange, start)[2]


def by_key(keys: Int[Array, "rows lists"], places: Int[Array, "width lists"], count: Int[Array, " lists"]) -> Array:
    """The first `count` of the rising `places`, in falling order of their keys. The width is a power of two."""
    is_listed = jnp.arange(len(places), dtype=jnp.int32)[:, None] < count[None]

    def keys_at(places: Array) -> Array:
        return jnp.where(is_listed, pick(keys, places), ABSENT)

    def by_network() -> Array:
        # A CPU's network is quick only for one array. So a place shares its word with the leading bits of its key's
        # distance over the list's lowest, and the few keys that those bits do not tell apart are mended afterwards.
        place_bits = (len(keys) - 1).bit_length()
        last_place = np.uint32(2**place_bits - 1)
        lowest = own_keys.min(axis=0, where=is_listed, initial=np.iinfo(np.int32).max)
        distances = jnp.where(is_listed, own_keys - lowest[None], 0).astype(jnp.uint32)
        leading = distances << jnp.minimum(jax.lax.clz(distances.max(axis=0)), 31)[None] & ~last_place
        words = _sort_down(jnp.where(is_listed, leading | (last_place - places.astype(jnp.uint32)), 0))
        nearly = jnp.minimum(last_place - (words & last_place), len(keys) - 1).astype(jnp.int32)
        return _mend(keys_at(nearly), nearly)

    def by_sort() -> Array:
        return jax.lax.sort_key_val(~own_keys, places, dimension=0)[1]

    own_keys = keys_at(places)
    return by_device(by_network, by_sort)
