"""One block of replicates: each variant's edits, their lists, and the figures of those."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, UInt64

from wring_jax.audit import evidence, spans
from wring_jax.audit.editing import Edits, edit_block
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.lists import room_for, shared_lists
from wring_jax.audit.low_rank import ThinRanker
from wring_jax.audit.measuring import Measurer
from wring_jax.audit.oracle import Oracle
from wring_jax.audit.ranking import Ranker, centres
from wring_jax.audit.replicates import Block
from wring_jax.audit.sweep import Arrays, Sweep
from wring_jax.audit.tally import ListsOf, Tally
from wring_jax.kernels.flags import FATAL
from wring_jax.methods.base import Evidence, Method
from wring_jax.methods.running import run_image_edit

Ranked = tuple[ListsOf, Int[np.ndarray, "replicates queries"] | int]

_edit_images = jax.jit(run_image_edit, static_argnums=3)


class Guides:
    """What blocks hand on to each other. Any centre or landmark gives exact lists, so the first block's serve."""

    def __init__(self, sweep: Sweep, keep_scores: bool) -> None:
        self._gallery, self._queries, self._keep_scores = sweep.gallery, sweep.queries, keep_scores
        self._baseline: dict[int, np.ndarray] = {}
        self._centres: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
        self._rooms = np.empty((0, 0), np.uint64)
        self.landmarks: dict[int, np.ndarray] = {}

    def rooms(self, cases: int, lists: int, k: int) -> UInt64[np.ndarray, "cases room"]:
        """Memory for shortlists. It is used again, since fresh pages take about as long to supply as to sort."""
        if len(self._rooms) < cases:
            self._rooms = np.empty((cases, room_for(lists, k)), np.uint64)
        return self._rooms[:cases]

    def baseline(self, group: slice) -> Float[np.ndarray, "queries rows"]:
        """The scores of the unedited queries. Only the latest group's are kept."""
        if group.start not in self._baseline:
            self._baseline.clear()
            self._baseline[group.start] = self._gallery.scores(self._queries[group])
        return self._baseline[group.start]

    def centres(
        self, variant: Any, vectors: Float[np.ndarray, "replicates queries dim"]
    ) -> tuple[Float[np.ndarray, "queries dim"], Float[np.ndarray, "queries rows"]]:
        if variant in self._centres:
            return self._centres[variant]
        middle = centres(vectors)
        found = middle, self._gallery.scores(middle)
        return self._centres.setdefault(variant, found) if self._keep_scores else found


class BlockRun:
    """One block of replicates, worked through one group of queries at a time."""

    def __init__(
        self, sweep: Sweep, block: Block, guides: Guides, pool: ThreadPoolExecutor, advance: Callable[[int], None]
    ) -> None:
        self.sweep, self.block, self.guides, self._advance, self._pool = sweep, block, guides, advance, pool
        self.side = evidence.ReferenceSide.of(sweep.gallery, sweep.brief, block.reference)
        self._measure = Measurer(sweep.measured, sweep.brief.goals, block)
        self._chance = pool.submit(self._measure.chance, sweep.top_k, sweep.seed)

    def figures(self, group: slice) -> Arrays:
        variants = _Variants(self, group)
        tally = Tally(self.sweep, self.block, self._measure, group, variants.scores)

        def record(query: int) -> None:
            tally.record(query)
            self._advance(len(self.block.numbers))

        # While the pool ranks and measures one variant, this thread edits the next.
        running: Iterator[None] = iter(())
        for variant, (lists_of, flags) in enumerate(variants):
            list(running)
            tally.begin(variant, lists_of, flags)
            running = self._pool.map(record, range(len(variants.scores)))
        list(running)
        return tally.finished() | {"chance": self._chance.result()}


class _Variants:
    """The lists of each variant in turn, for a group of queries."""

    def __init__(self, run: BlockRun, group: slice) -> None:
        self._run, self._sweep, self._group = run, run.sweep, group
        self._queries, self._target, self._k = run.sweep.queries[group], run.block.target, run.sweep.top_k
        self._spans: dict[int | None, spans.Span] = {}
        self.scores = run.guides.baseline(group)

    def __iter__(self) -> Iterator[Ranked]:
        sweep = self._sweep
        yield lambda query: shared_lists(self.scores[query], self._target, self._k), 0
        for name, method in sweep.methods.items():
            if name in sweep.low_rank:
                yield from self._low_rank[name]
            elif spans.rank_of(method, sweep.brief):
                span, moves = self._in_span(method)
                for level, (steps, flags) in enumerate(zip(*moves, strict=True)):
                    yield self._pruned((name, level), spans.moved_queries(self._queries, span, steps)), flags
            else:
                run = self._run
                edits = edit_block(method, self._evidence(method), run.side, run.block, self._queries, sweep.strengths)
                for level, (vectors, flags) in enumerate(zip(edits.vectors, edits.flags, strict=True)):
                    if method.edits_images:
                        yield self._of_images(method, edits, level), flags
                    else:
                        yield self._pruned((name, level), vectors), flags
        if sweep.oracle:
            oracle = Oracle(sweep.brief, self._target, self._k)
            yield lambda query: oracle.top_rows(self.scores[query]), 0

    def _evidence(self, method: Method) -> Evidence:
        sweep = self._sweep
        return replace(
            evidence.common_evidence(sweep.brief, method, self._k),
            key=np.uint32(sweep.seed % 2**32),
            rewrites=sweep.rewrites[self._group] if evidence.reads_rewrites(method) else None,
            gallery=sweep.unit_rows if "gallery" in evidence.needs(method) else None,
        )

    def _in_span(self, method: Any) -> tuple[spans.Span, spans.Moves]:
        common, side = self._evidence(method), self._run.side
        neighbours = method.neighbours if evidence.directions_of(method) == "nearest" else None
        if neighbours not in self._spans:
            self._spans.clear()
            self._spans[neighbours] = spans.span_of(side, common, self._queries, self.scores, neighbours)
        span = self._spans[neighbours]
        return span, spans.edit_in_span(method, common, side, span, self._sweep.strengths)

    @cached_property
    def _low_rank(self) -> dict[str, list[Ranked]]:
        """All the methods that move within the span of the group means share one pass over the gallery."""
        sweep, known = self._sweep, self._run.guides.landmarks
        found, moves = zip(*(self._in_span(sweep.methods[name]) for name in sweep.low_rank), strict=True)
        steps, flags = (np.concatenate(each).swapaxes(1, 2) for each in zip(*moves, strict=True))
        cases = steps.reshape(-1, *steps.shape[2:]), np.concatenate(flags) & FATAL == 0
        bases, count = found[0].bases[:, 0], len(self._queries)
        ranker = ThinRanker(sweep.gallery, self._target, self._k, self._queries, self.scores, bases, *cases)
        if self._group.start not in known:
            known[self._group.start] = ranker.landmarks()
        ranker.sift(known[self._group.start], self._run.guides.rooms(len(cases[0]), len(bases), self._k))

        def ranked(variant: int) -> Ranked:
            return lambda query: ranker.top_rows(variant * count + query), flags[variant].T

        variants = np.arange(len(flags)).reshape(len(moves), -1)
        return {name: list(map(ranked, own)) for name, own in zip(sweep.low_rank, variants, strict=True)}

    def _pruned(self, variant: Any, vectors: Float[np.ndarray, "replicates queries dim"]) -> ListsOf:
        ranker = Ranker(self._sweep.gallery, self._target, self._k)
        middle, scores = self._run.guides.centres(variant, vectors)
        return lambda query: ranker.top_rows(vectors[:, query], middle[query], scores[query])

    def _of_images(self, method: Method, edits: Edits, level: int) -> ListsOf:
        """Each replicate has a gallery of its own, so each is ranked alone."""
        sweep, lists = self._sweep, []
        for column, (state, vectors) in enumerate(zip(edits.states, edits.vectors[level], strict=True)):
            images = np.asarray(_edit_images(method, state, sweep.unit_rows, sweep.strengths[level]))
            scores, weights = Gallery(images, unit=False).scores(vectors), self._target[:, [column]]
            lists.append([shared_lists(each, weights, self._k)[0] for each in scores])
        return lambda query: np.stack([replicate[query] for replicate in lists])
