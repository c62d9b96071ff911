"""Top-k lists of resampled galleries, from scores on the host. Repeats count, and ties go to the lower row.

Sorting is left to NumPy, which on a CPU is over ten times as fast at it as XLA.
"""

import numpy as np
from jaxtyping import Float, Int, UInt8

Weights = UInt8[np.ndarray, "rows replicates"]
Lists = Int[np.ndarray, "lists k"]

# So that the repeats of a list's last row lie in its last few entries.
MOST_COPIES = 31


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


def repeat_by_count(pool: Int[np.ndarray, " pool"], counts: UInt8[np.ndarray, "pool replicates"], k: int) -> Lists:
    """Each replicate's first k entries, when every row of the pool is repeated as often as it counts."""
    flat = counts.T.ravel()
    drawn = np.flatnonzero(flat > 0)
    rows = np.tile(pool.astype(np.int32), counts.shape[1])
    entries = rows.take(drawn) if flat.max() == 1 else np.repeat(rows.take(drawn), flat.take(drawn))
    return first_entries(k, entries, counts.sum(axis=0, dtype=np.int32))


def shared_lists(scores: Float[np.ndarray, " rows"], weights: Weights, k: int) -> Lists:
    """Each replicate's best k rows, when all give the rows the same scores."""
    pool, drawn = _enough(scores, np.arange(len(scores)), weights, k)
    return repeat_by_count(pool, drawn, k)


def first_entries(k: int, entries: Int[np.ndarray, " entries"], lengths: Int[np.ndarray, " lists"]) -> Lists:
    return np.lib.stride_tricks.sliding_window_view(entries, k)[np.cumsum(lengths) - lengths]
