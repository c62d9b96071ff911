"""Filling in a sweep's figures from ranked lists."""

from collections.abc import Callable
from threading import Lock

import numpy as np
from jaxtyping import Float

from wring_jax.audit.lists import Lists
from wring_jax.audit.measuring import Measurer, precision
from wring_jax.audit.replicates import MOST_COPIES, Block
from wring_jax.audit.sweep import EXAMPLES, Arrays, Sweep
from wring_jax.kernels.flags import FATAL

# From a query's place in its group to its list in each replicate.
ListsOf = Callable[[int], Lists]


class Tally:
    """The figures of a group of queries. Variants come one at a time, the baseline first; queries from any thread."""

    def __init__(
        self, sweep: Sweep, block: Block, measure: Measurer, group: slice, scores: Float[np.ndarray, "queries rows"]
    ) -> None:
        self._sweep, self._block, self._measure = sweep, block, measure
        self._scores, self._relevant = scores, sweep.relevant[group]
        self._out = sweep.blank(block.target.shape[1], len(scores))
        self._baselines: dict[int, Lists] = {}
        self._lock = Lock()
        self._moved: Float[np.ndarray, "replicates rows"] | None = None

    def begin(self, variant: int, lists_of: ListsOf, flags: np.ndarray | int) -> None:
        self._close_scan()
        self._variant, self._lists_of = variant, lists_of
        self._out["flags"][variant] = flags
        if self._sweep.vocabulary:
            self._moved = np.zeros(self._block.target.shape[::-1], np.float32)

    def record(self, query: int) -> None:
        out, variant, rows = self._out, self._variant, self._lists_of(query)
        if variant == 0:
            # `overlap` reads only the last row and its repeats, and the scan the whole list.
            self._baselines[query] = rows[:, -MOST_COPIES:].copy() if self._moved is None else rows
        baseline = self._baselines[query]
        fairness, shared = self._measure(rows, baseline, self._scores[query])
        out["precision"][variant, :, query] = precision(rows, self._relevant[query])
        if self._block.numbers.start == 0:
            first = list(dict.fromkeys(rows[0, : EXAMPLES * MOST_COPIES].tolist()))[:EXAMPLES]
            out["examples"][variant, query] = first + [-1] * (EXAMPLES - len(first))
        if self._moved is not None:
            usable = np.flatnonzero(out["flags"][variant, :, query] & FATAL == 0)
            with self._lock:
                np.add.at(self._moved, (usable[:, None], rows[usable]), np.float32(1))
                np.add.at(self._moved, (usable[:, None], baseline[usable]), np.float32(-1 if variant else 0))
        out["fairness"][variant, :, query], out["overlap"][variant, :, query] = fairness, shared

    def _close_scan(self) -> None:
        sweep = self._sweep
        if self._moved is not None and sweep.vocabulary:
            self._out["scan"][self._variant] = sweep.vocabulary.totals(self._moved) / sweep.top_k

    def finished(self) -> Arrays:
        self._close_scan()
        return self._out
