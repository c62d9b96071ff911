"""One query's candidate rows in every replicate of a block, and the sort that turns them into lists."""

from threading import Lock

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32, UInt64

from wring_jax.ranking.lists import Lists, Weights, first_entries

ABSENT = np.uint32(2**32 - 1)
_FIRST_ABSENT_KEY = np.uint64(ABSENT) << np.uint64(32)


def score_bits(scores: Float[Array, "*some"], present: Bool[Array, "*some"]) -> UInt32[Array, "*some"]:
    """Integers that sort upwards as the scores sort downwards, with −0 equal to 0, and `ABSENT` last."""
    bits = jax.lax.bitcast_convert_type(jnp.where(scores == 0, 0, scores), jnp.uint32)
    return jnp.where(present, jnp.where(scores < 0, bits, bits ^ jnp.uint32(0x7FFFFFFF)), ABSENT)


def buffer_rows(k: int) -> int:
    """Room for the rows that usually reach a threshold in some replicate."""
    return int(2 * k + 12 * k**0.5 + 32)


class Shortlist:
    """Rows with their `score_bits`, kept in `buffer`. Any thread may add to it."""

    def __init__(self, k: int, buffer: UInt32[np.ndarray, "room replicates"]) -> None:
        self._k, self._bits, self._rows, self._size = k, buffer, np.empty(len(buffer), np.uint64), 0
        self._best, self._lock = np.full((buffer.shape[1], 0), _FIRST_ABSENT_KEY), Lock()

    def add(self, rows: Int[np.ndarray, " some"], bits: UInt32[np.ndarray, "some replicates"]) -> None:
        with self._lock:
            while len(rows):
                if self._size == len(self._rows):  # under a weak threshold, keep only each list's best
                    self._best, self._size = self._best_keys().copy(), 0
                taken = min(len(rows), len(self._rows) - self._size)
                room = slice(self._size, self._size + taken)
                self._rows[room], self._bits[room] = rows[:taken], bits[:taken]
                rows, bits, self._size = rows[taken:], bits[taken:], room.stop

    def _best_keys(self) -> UInt64[np.ndarray, "replicates k"]:
        """A key holds the score's bits above the row, so ties go to the lower row."""
        (replicates, kept), size = self._best.shape, self._size
        keys = np.empty((replicates, max(kept + size, self._k)), np.uint64)
        keys[:, :kept], keys[:, kept + size :] = self._best, _FIRST_ABSENT_KEY
        new = keys[:, kept : kept + size]
        new[:] = self._bits[:size].T
        new <<= np.uint64(32)
        new |= self._rows[:size]
        keys.sort(axis=1)
        return keys[:, : self._k]

    def ranked(self, repeats: Weights | None) -> tuple[Lists, Bool[np.ndarray, " replicates"]]:
        """The lists, and which are short of k rows and so mean nothing. `repeats` is None if no row counts twice."""
        keys = self._best_keys()
        rows = keys.astype(np.int32)
        if repeats is None:
            return rows, keys[:, -1] >= _FIRST_ABSENT_KEY
        copies = repeats.take(rows * np.int64(len(rows)) + np.arange(len(rows))[:, None]) * (keys < _FIRST_ABSENT_KEY)
        lengths = copies.sum(axis=1, dtype=np.int32)
        entries = np.concatenate([np.repeat(rows, copies.ravel()), rows[-1]])
        return first_entries(self._k, entries, lengths), lengths < self._k
