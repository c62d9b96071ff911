"""Top-k lists of resampled galleries, from scores. Repeats count, and ties go to the lower row.

Sorting is left to NumPy, which on a CPU is over ten times as fast at it as XLA.
"""

from threading import Lock

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt64

from wring_jax.audit.replicates import MOST_COPIES
from wring_jax.kernels.topk import descending_bits

Weights = UInt8[np.ndarray, "rows replicates"]
Lists = Int[np.ndarray, "lists k"]

_COUNT_BITS = MOST_COPIES.bit_length()


def best(scores: Float[np.ndarray, " rows"], count: int) -> Int[np.ndarray, " best"]:
    """The `count` best rows and any that tie with them, in row order."""
    cut = max(len(scores) - count, 0)
    return np.flatnonzero(scores >= np.partition(scores, cut)[cut])


def _enough(
    scores: Float[np.ndarray, " some"], rows: Int[np.ndarray, " some"], weights: Weights, wanted: np.ndarray | int
) -> tuple[Int[np.ndarray, " pool"], UInt8[np.ndarray, "pool replicates"]]:
    """The best of `rows` in order, as many as give each replicate what it wants; and their counts."""
    density = max(weights[rows[:64]].mean(), 0.01)
    count = int((np.max(wanted) + 5 * np.max(wanted) ** 0.5) / density) + 16
    while True:
        pool = best(scores, count)
        pool = rows[pool[np.argsort(-scores[pool], kind="stable")]]
        drawn = weights.take(pool, axis=0)
        found = drawn.sum(axis=0, dtype=np.int32)
        if len(pool) == len(rows) or np.all(found >= wanted):
            return pool, drawn
        count = int(count * max(1.3, 1.1 * np.max(wanted / np.maximum(found, 1))))


def best_first(
    scores: Float[np.ndarray, " some"],
    rows: Int[np.ndarray, " some"],
    weights: Weights,
    wanted: Int[np.ndarray, " replicates"] | int,
) -> tuple[Int[np.ndarray, " pool"], UInt8[np.ndarray, "pool replicates"]]:
    """For scores that all replicates share: the best of `rows` in order, and how many of each a replicate takes."""
    pool, drawn = _enough(scores, rows, weights, wanted)
    room = wanted - np.cumsum(drawn, axis=0, dtype=np.int32) + drawn
    return pool, np.minimum(np.maximum(room, 0), drawn).astype(np.uint8)


def spelled_out(pool: Int[np.ndarray, " pool"], counts: UInt8[np.ndarray, "pool replicates"], k: int) -> Lists:
    """Each replicate's first k entries, when every row of the pool is repeated as often as it counts."""
    flat = counts.T.ravel()
    drawn = np.flatnonzero(flat > 0)
    rows = np.tile(pool.astype(np.int32), counts.shape[1])
    return _first(k, np.repeat(rows.take(drawn), flat.take(drawn)), counts.sum(axis=0, dtype=np.int32))


def shared_lists(scores: Float[np.ndarray, " rows"], weights: Weights, k: int) -> Lists:
    """Each replicate's best k rows, when all give the rows the same scores."""
    pool, drawn = _enough(scores, np.arange(len(scores)), weights, k)
    return spelled_out(pool, drawn, k)


def _first(k: int, entries: Int[np.ndarray, " entries"], lengths: Int[np.ndarray, " lists"]) -> Lists:
    return np.lib.stride_tricks.sliding_window_view(entries, k)[np.cumsum(lengths) - lengths]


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
    fields = ((lists, 32 + low), (descending_bits(scores), low), (rows, _COUNT_BITS), (copies, 0))
    return sum((field.astype(jnp.uint64) << shift for field, shift in fields), jnp.uint64(0))


def room_for(lists: int, k: int) -> int:
    """Enough keys for the usual `Shortlist`: floors leave some rows to spare, and a third of all draws are repeats."""
    return lists * int(0.75 * (k + 6 * k**0.5) + 16)


class Shortlist:
    """The `sort_keys` of the rows that may be in some lists, kept in `room`. Any thread may add to it."""

    def __init__(self, gallery_rows: int, lists: int, k: int, room: UInt64[np.ndarray, " room"] | None = None) -> None:
        self._k, self._low_bits, self._lock = k, _low_bits(gallery_rows), Lock()
        self._firsts = np.arange(lists, dtype=np.uint64) << np.uint64(32 + self._low_bits)
        self._keys, self._size = np.empty(room_for(lists, k), np.uint64) if room is None else room, 0

    def add(self, keys: UInt64[np.ndarray, " some"]) -> None:
        with self._lock:
            if self._size + len(keys) >= len(self._keys):  # under a weak floor, keep only each list's best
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
        return _first(self._k, np.repeat(tails >> _COUNT_BITS, copies), lengths), lengths < self._k
