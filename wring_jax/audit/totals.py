"""A sweep's results: from one block's `Measured` to a piece that can be saved or sent, and from pieces to the whole."""

import mmap
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from jaxtyping import Int

from wring_jax.audit.core import Measured, Problem
from wring_jax.audit.permutation_test import SHUFFLED_REPLICATES, SHUFFLES, shuffled, shuffled_gaps
from wring_jax.audit.splits import MOST_COPIES, Clusters, Split, Splitter
from wring_jax.audit.summary import release
from wring_jax.files import cache_folder
from wring_jax.kernels.flags import FATAL, Flag

Piece = dict[str, np.ndarray]

EXAMPLES = 10
# These have the axes (variant, depth, query, ...), and are summed over replicates.
_PER_QUERY = ("shares", "measured", "chance", "shuffles", "examples")


def large_zeros(shape: tuple[int, ...], dtype: type, most_bytes: int) -> np.ndarray:
    """Zeros that lie in a temporary file if they are over `most_bytes`, so that memory does not grow with a sweep."""
    if (size := int(np.prod(shape)) * np.dtype(dtype).itemsize) <= most_bytes:
        return np.zeros(shape, dtype)
    with TemporaryFile(dir=cache_folder("results")) as file:
        for start in range(0, size, 2**24):  # a full disk is then an error now, and not a crash later
            file.write(bytes(min(2**24, size - start)))
        file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)


class Totals:
    """One debiasing's results, which arrive in pieces and exactly once each.

    Args:
        sweep: The debiasing's place in the audit.
        cases: For each metric and for the flags, the array to fill. Its axes are variant, depth, concept, replicate
            and query. The replicates of the halves come after the audit's own.
        replicates: The number of the audit's own.
        clusters: The units among which labels are shuffled.
    """

    def __init__(
        self,
        sweep: int,
        problem: Problem,
        cases: dict[str, np.ndarray],
        replicates: int,
        query_sets: Int[np.ndarray, " queries"],
        clusters: Clusters | None,
    ) -> None:
        self.sweep, self.cases, self.replicates = sweep, cases, replicates
        self._problem, self._query_sets, self._clusters = problem, query_sets, clusters
        self._shuffled = min(SHUFFLED_REPLICATES, replicates)
        self._arrivals = np.zeros(cases["flags"].shape[3], int)
        self.sums = self._blank(cases["flags"].shape[3], len(problem.queries))

    def _blank(self, replicates: int, queries: int) -> Piece:
        problem, shuffles = self._problem, self._shuffled * -(-SHUFFLES // self._shuffled)
        series, concepts = (problem.variants, len(problem.depths)), len(problem.measured)
        groups, sets = sum(len(concept.groups) for concept in problem.measured), int(self._query_sets.max()) + 1
        words = 0 if problem.vocabulary is None else len(problem.vocabulary)
        return {
            "scan": np.zeros((*series, replicates, words), np.float32),
            "shares": np.zeros((*series, queries, groups)),
            "measured": np.zeros((*series, queries, groups)),
            "chance": np.zeros((*series, queries, concepts)),
            "shuffles": np.zeros((*series, queries, concepts)),
            "examples": np.zeros((*series, queries, EXAMPLES), np.int32),  # rows, counted from 1
            "expected": np.zeros(groups),
            "null_sum": np.zeros((*series, concepts, sets, shuffles)),
            "null_count": np.zeros((*series, concepts, sets, shuffles)),
            "null_max": np.full((*series, concepts, shuffles), np.nan),
            "place": np.zeros(4, np.int64),
        }

    def empty_piece(self, size: int, queries: slice) -> Piece:
        shape = (size, queries.stop - queries.start)
        cases = {f"cases {name}": np.zeros(whole.shape[:3] + shape, whole.dtype) for name, whole in self.cases.items()}
        return self._blank(*shape) | cases

    def piece(
        self, measured: Measured, splits: Split, splitter: Splitter, numbers: range, queries: slice, size: int
    ) -> Piece:
        """A block's results, with room for `size` replicates so that all hosts' pieces have one shape."""
        piece, count = self.empty_piece(size, queries), len(numbers)
        first = numbers.start + (self.replicates if splitter.in_each_half else 0)
        piece["place"][:] = first, first + count, queries.start, queries.stop
        for name, values in (measured.metrics | {"flags": measured.flags[:, :, :, None]}).items():
            piece[f"cases {name}"][:, :, :, :count] = np.moveaxis(np.asarray(values)[:count], 0, 3)
        if measured.scan is not None:
            piece["scan"][:, :, :count] = np.moveaxis(np.asarray(measured.scan)[:count], 0, 2)
        if splitter.in_each_half:
            return piece

        is_defined = ~np.isnan(measured.shares[:count])
        piece["shares"][:] = np.sum(measured.shares[:count], axis=0, dtype=float, where=is_defined)
        piece["measured"][:] = is_defined.sum(axis=0)
        if queries.start == 0:
            piece["expected"][:] = np.sum(measured.expected[:count], axis=0, dtype=float)
        for place, number in enumerate(numbers[: max(self._shuffled - numbers.start, 0)]):
            flags = np.asarray(measured.flags[place])
            # Where an edit failed, the user would see the baseline's list.
            lists = [
                np.where(flags[:, depth, :, None] & FATAL, each[number, :1], each[number])
                for depth, each in enumerate(measured.lists)
            ]
            self._add_shuffles(piece, lists, flags, np.asarray(splits.target[place]), number, queries)
            if number == 0:
                _add_examples(piece["examples"], lists)
        return piece

    def _add_shuffles(
        self, piece: Piece, lists: list[np.ndarray], flags: np.ndarray, counts: np.ndarray, number: int, queries: slice
    ) -> None:
        size = piece["null_max"].shape[-1] // self._shuffled
        shuffles = slice(number * size, (number + 1) * size)
        sets = np.arange(piece["null_sum"].shape[3])[:, None] == self._query_sets[queries]
        seed = [int(self._problem.sources.shared.key), number, 1]
        for index, concept in enumerate(self._problem.measured):
            labels = shuffled(concept, counts, self._clusters, size, seed)
            for depth, each in enumerate(lists):
                gaps = shuffled_gaps(each.reshape(-1, each.shape[-1]), labels).reshape(*each.shape[:2], size)
                gaps[flags[:, depth] == Flag.TRAINING_QUERY] = np.nan
                is_defined, filled = ~np.isnan(gaps), np.nan_to_num(gaps)
                piece["chance"][:, depth, :, index] += filled.sum(axis=2)
                piece["shuffles"][:, depth, :, index] += is_defined.sum(axis=2)
                piece["null_sum"][:, depth, index, :, shuffles] = np.einsum("sq,vqn->vsn", sets, filled)
                piece["null_count"][:, depth, index, :, shuffles] = np.einsum(
                    "sq,vqn->vsn", sets, is_defined, dtype=int
                )
                piece["null_max"][:, depth, index, shuffles] = np.fmax.reduce(gaps, axis=1)

    def add(self, piece: Piece) -> None:
        first, last, first_query, last_query = piece["place"].tolist()
        if first == last:  # from a host that had no block left
            return
        span, count, queries = slice(first, last), last - first, slice(first_query, last_query)
        self._arrivals[span] += last_query - first_query
        for name, whole in self.cases.items():
            whole[:, :, :, span, queries] = piece[f"cases {name}"][:, :, :, :count]
            release(whole)
        self.sums["scan"][:, :, span] += piece["scan"][:, :, :count]
        for name in _PER_QUERY:
            self.sums[name][:, :, queries] += piece[name]
        for name in ("expected", "null_sum", "null_count"):
            self.sums[name] += piece[name]
        np.fmax(self.sums["null_max"], piece["null_max"], out=self.sums["null_max"])

    def check_complete(self) -> None:
        """A missing replicate would be averaged in as zero, which reads as perfect parity."""
        if np.any(self._arrivals != len(self._problem.queries)):
            raise RuntimeError("Some replicates arrived twice or not at all, so the audit has no result.")


def _add_examples(examples: Any, lists: list[Int[np.ndarray, "variants queries k"]]) -> None:
    for variant, depth, query in np.ndindex(examples.shape[:3]):
        rows = list(dict.fromkeys(lists[depth][variant, query, : EXAMPLES * MOST_COPIES].tolist()))[:EXAMPLES]
        examples[variant, depth, query, : len(rows)] = np.add(rows, 1)
