"""A sweep's metrics: from one block's `Measured` to a piece, and from the pieces to the whole."""

import mmap
import os
from collections.abc import Sequence
from tempfile import TemporaryFile
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from wring_jax.audit.checkpoints import Piece
from wring_jax.audit.clusters import Clusters
from wring_jax.audit.core import Measured, Problem
from wring_jax.audit.evidence import Block
from wring_jax.audit.shuffles import SHUFFLED_REPLICATES, SHUFFLES, shuffled, shuffled_gaps
from wring_jax.files import cache_folder
from wring_jax.kernels.flags import FATAL
from wring_jax.metrics.retrieval import METRICS
from wring_jax.ranking.lists import MOST_COPIES

EXAMPLES = 10
# In a piece and in the whole, these have the axes (variant, depth, replicate, query, ...).
_PER_CASE = ("metrics", "overlap", "precision", "flags")
# These have the axes (variant, depth, query, ...), and are summed over replicates.
_PER_QUERY = ("shares", "measured", "chance", "shuffles", "examples")


class Totals:
    """The metrics of every variant, depth, replicate and query, which arrive in pieces and exactly once each.

    Arrays of over `most_bytes` lie in a temporary file, so that memory does not grow with the replicates.
    """

    def __init__(
        self, problem: Problem, replicates: int, query_sets: Int[np.ndarray, " queries"], most_bytes: int
    ) -> None:
        self._problem, self._query_sets, self._maps = problem, query_sets, list[mmap.mmap]()
        self._shuffled = min(SHUFFLED_REPLICATES, replicates)
        self._most_bytes, self._replicates = most_bytes, replicates
        self._arrivals: dict[int, np.ndarray] = {}
        self._arrays = self._blank(replicates, len(problem.queries), self._zeros)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def _zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        if (size := int(np.prod(shape)) * np.dtype(dtype).itemsize) <= self._most_bytes:
            return np.zeros(shape, dtype)
        with TemporaryFile(dir=cache_folder("results")) as file:
            for start in range(0, size, 2**24):  # a full disk is then an error now, and not a crash later
                file.write(bytes(min(2**24, size - start)))
            file.flush()
            self._maps.append(mmap.mmap(file.fileno(), size))
        return np.frombuffer(self._maps[-1], dtype).reshape(shape)

    def release(self) -> None:
        """Hand back the pages of the temporary files that were last used."""
        for each in self._maps if os.name == "posix" else ():
            each.madvise(mmap.MADV_DONTNEED)

    def _blank(self, replicates: int, queries: int, zeros: Any = np.zeros) -> Piece:
        problem, shuffles = self._problem, self._shuffled * -(-SHUFFLES // self._shuffled)
        series, concepts = (problem.variants, len(problem.depths)), len(problem.measured)
        groups, sets = sum(concept.groups for concept in problem.measured), int(self._query_sets.max()) + 1
        words = 0 if problem.vocabulary is None else problem.vocabulary.shape[1]
        return {
            "metrics": zeros((*series, replicates, queries, concepts, len(METRICS)), np.float32),
            "overlap": zeros((*series, replicates, queries), np.float32),
            "precision": zeros((*series, replicates, queries), np.float32),
            "flags": zeros((*series, replicates, queries), np.int32),
            "scan": zeros((*series, replicates, words), np.float32),
            "shares": np.zeros((*series, queries, groups)),
            "measured": np.zeros((*series, queries, concepts)),
            "chance": np.zeros((*series, queries, concepts)),
            "shuffles": np.zeros((*series, queries, concepts)),
            "examples": np.zeros((*series, queries, EXAMPLES), np.int32),  # rows, counted from 1
            "expected": np.zeros(groups),
            "null_sum": np.zeros((*series, concepts, sets, shuffles)),
            "null_count": np.zeros((*series, concepts, sets, shuffles)),
            "null_max": np.full((*series, concepts, shuffles), np.nan),
            "place": np.zeros(4, np.int64),
        }

    def empty_piece(self, width: int, queries: slice) -> Piece:
        return self._blank(width, queries.stop - queries.start)

    def piece(
        self,
        found: Sequence[Sequence[Measured]],
        group_sizes: Sequence[np.ndarray],
        block: Block,
        numbers: range,
        queries: slice,
        width: int,
        clusters: Clusters | None,
    ) -> Piece:
        """A block's results, with room for `width` replicates so that all hosts' pieces have one shape."""
        piece, real = self.empty_piece(width, queries), slice(len(numbers))
        piece["place"][:] = numbers.start, numbers.stop, queries.start, queries.stop
        for at in np.ndindex(piece["flags"].shape[:2]):
            own = jax.tree.map(lambda leaf: leaf[:, real].swapaxes(0, 1), found[at[0]][at[1]])
            piece["metrics"][at][real] = np.stack([np.stack(parity[1:], axis=-1) for parity in own.parity], axis=2)
            for name in ("overlap", "precision", "flags", "scan"):
                if getattr(own, name) is not None:
                    piece[name][at][real] = getattr(own, name)
            usable = [(own.flags & FATAL == 0) & ~np.isnan(parity.dp) for parity in own.parity]
            sums = [
                parity.shares.sum(0, float, where=ok[..., None]) for parity, ok in zip(own.parity, usable, strict=True)
            ]
            piece["shares"][at], piece["measured"][at] = np.concatenate(sums, axis=1), np.sum(usable, axis=1).T
            for query, rows in enumerate(own.lists[0] if numbers.start == 0 else ()):
                first = list(dict.fromkeys(rows[: EXAMPLES * MOST_COPIES].tolist()))[:EXAMPLES]
                piece["examples"][at][query, : len(first)] = np.add(first, 1)
        if queries.start == 0:
            shares = [sizes[:, real] / np.maximum(sizes[:, real].sum(axis=0), 1) for sizes in group_sizes]
            piece["expected"][:] = np.concatenate(shares).sum(axis=1)
        for column, number in enumerate(numbers[: max(self._shuffled - numbers.start, 0)]):
            self._add_shuffles(piece, found, block.target[:, column], column, number, queries, clusters)
        return piece

    def _add_shuffles(
        self,
        piece: Piece,
        found: Sequence[Sequence[Measured]],
        counts: np.ndarray,
        column: int,
        number: int,
        queries: slice,
        clusters: Clusters | None,
    ) -> None:
        size = piece["null_max"].shape[-1] // self._shuffled
        own = slice(number * size, (number + 1) * size)
        sets = np.arange(piece["null_sum"].shape[3])[:, None] == self._query_sets[queries]
        for concept, labelling in enumerate(self._problem.measured):
            labels = shuffled(labelling, counts, clusters, size, [int(self._problem.sources.key), number, 1])
            for depth, variants in enumerate(zip(*found, strict=True)):
                lists = np.concatenate([each.lists[:, column] for each in variants])
                gaps = shuffled_gaps(lists, labels).reshape(len(variants), -1, size)
                defined, filled = ~np.isnan(gaps) * 1.0, np.nan_to_num(gaps)
                piece["chance"][:, depth, :, concept] += filled.sum(axis=2)
                piece["shuffles"][:, depth, :, concept] += defined.sum(axis=2)
                piece["null_sum"][:, depth, concept, :, own] = sets @ filled
                piece["null_count"][:, depth, concept, :, own] = sets @ defined
                piece["null_max"][:, depth, concept, own] = np.fmax.reduce(gaps, axis=1)

    def add(self, piece: Piece) -> None:
        first, last, *bounds = piece["place"].tolist()
        if first == last:  # from a host that had no block left
            return
        whole, span, real, queries = self._arrays, slice(first, last), slice(last - first), slice(*bounds)
        self._arrivals.setdefault(queries.start, np.zeros(self._replicates, int))[span] += bounds[1] - bounds[0]
        for name in _PER_CASE:
            whole[name][:, :, span, queries] = piece[name][:, :, real]
        whole["scan"][:, :, span] += piece["scan"][:, :, real]
        for name in _PER_QUERY:
            whole[name][:, :, queries] += piece[name]
        for name in ("expected", "null_sum", "null_count"):
            whole[name] += piece[name]
        np.fmax(whole["null_max"], piece["null_max"], out=whole["null_max"])
        self.release()

    def check_complete(self) -> None:
        """A missing replicate would be averaged in as zero, which reads as perfect parity."""
        starts = sorted(self._arrivals)
        sizes = np.diff([*starts, len(self._problem.queries)])
        if starts[:1] != [0] or any(np.any(self._arrivals[s] != size) for s, size in zip(starts, sizes, strict=True)):
            raise RuntimeError("Some replicates arrived twice or not at all, so the audit has no result.")
