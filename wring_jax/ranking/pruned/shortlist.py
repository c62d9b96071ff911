"""Candidates for many lists at once, as integers that one sort puts in order."""

from threading import Lock

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32, UInt64

from wring_jax.ranking.lists import MOST_COPIES, Lists, first_entries

_COUNT_BITS = MOST_COPIES.bit_length()


def _descending_bits(scores: Float[Array, "..."]) -> UInt32[Array, "..."]:
    """Integers that sort upwards as the scores sort downwards, with −0 equal to 0."""
    bits = jax.lax.bitcast_convert_type(jnp.where(scores == 0, 0, scores), jnp.uint32)
    return jnp.where(scores < 0, bits, bits ^ jnp.uint32(0x7FFFFFFF))


def _low_bits(rows: int) -> int:
    return rows.bit_length() + _COUNT_BITS


def most_lists(rows: int) -> int:
    """A sort key has 32 bits for the score, and 32 that the list, the row and its count share."""
    return 2 ** (32 - _low_bits(rows))


def sort_keys(
    lists: Int[Array, "*#some"],
    scores: Float[Array, "*#some"],
    rows: Int[Array, "*#some"],
    copies: UInt8[Array, "*#some"],
    gallery_rows: int,
) -> UInt64[Array, "*some"]:
    """Keys that sort by list, falling score and row, and end in the row's count. Call it under `jax.enable_x64`."""
    low = _low_bits(gallery_rows)
    fields = ((lists, 32 + low), (_descending_bits(scores), low), (rows, _COUNT_BITS), (copies, 0))
    return sum((field.astype(jnp.uint64) << shift for field, shift in fields), jnp.uint64(0))


def buffer_size(lists: int, k: int) -> int:
    """Enough keys for the usual `Shortlist`, whose thresholds leave some rows to spare."""
    return lists * int(k + 6 * k**0.5 + 16)


class Shortlist:
    """The `sort_keys` of the rows that may be in some lists, kept in `buffer`. Any thread may add to it."""

    def __init__(
        self, gallery_rows: int, lists: int, k: int, buffer: UInt64[np.ndarray, " keys"] | None = None
    ) -> None:
        self._k, self._low_bits, self._lock = k, _low_bits(gallery_rows), Lock()
        self._firsts = np.arange(lists, dtype=np.uint64) << np.uint64(32 + self._low_bits)
        self._keys, self._size = np.empty(buffer_size(lists, k), np.uint64) if buffer is None else buffer, 0

    def add(self, keys: UInt64[np.ndarray, " some"]) -> None:
        with self._lock:
            if self._size + len(keys) >= len(self._keys):  # under a weak threshold, keep only each list's best
                keys = np.sort(np.concatenate([self._keys[: self._size], keys]))
                starts = np.searchsorted(keys, self._firsts)
                place = np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))
                keys, self._size = keys[place < self._k], 0
                self._keys = np.empty(2 * self._k * len(starts) + 1, np.uint64)
            self._keys[self._size : self._size + len(keys)] = keys
            self._size += len(keys)

    def ranked(self) -> tuple[Lists, Bool[np.ndarray, " lists"]]:
        """The lists, and which of them are short of k rows and so mean nothing."""
        # A last key that counts for nothing lets even an empty list begin somewhere.
        keys = self._keys[: self._size + 1]
        keys[-1] = ~np.uint64(MOST_COPIES)
        keys.sort()
        starts = np.searchsorted(keys, self._firsts)
        tails = keys.astype(np.int32) & (2**self._low_bits - 1)
        copies = tails & MOST_COPIES
        lengths = np.where(np.diff(starts, append=len(keys)) > 0, np.add.reduceat(copies, starts, dtype=np.int32), 0)
        copies[-1] = self._k
        return first_entries(self._k, np.repeat(tails >> _COUNT_BITS, copies), lengths), lengths < self._k
