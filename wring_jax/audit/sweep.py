"""The sweep: every method, query and replicate of one debiasing, block by block."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from wring_jax import devices
from wring_jax.audit import evidence
from wring_jax.audit.brief import Brief, embed_rewrites
from wring_jax.audit.checkpoints import Checkpoints
from wring_jax.audit.editing import Edits, edit_block
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.measuring import Measurer, precision
from wring_jax.audit.oracle import Oracle
from wring_jax.audit.plan import Memory, Plan, plan
from wring_jax.audit.ranking import Lists, Ranker, best_first, centres, spelled_out
from wring_jax.audit.replicates import MOST_COPIES, Block, Draw, next_block
from wring_jax.audit.scan import Vocabulary
from wring_jax.data.concepts import Concept
from wring_jax.kernels.flags import FATAL
from wring_jax.methods.base import Method
from wring_jax.methods.running import run_image_edit

EXAMPLES = 10

Arrays = dict[str, np.ndarray]
ListsOf = Callable[[int], Lists]


class Variant(NamedTuple):
    method: str
    strength: float


@dataclass(frozen=True)
class Sweep:
    """Everything that decides a sweep's figures, but for the replicates themselves."""

    gallery: Gallery
    queries: Float[np.ndarray, "queries dim"]
    texts: Sequence[str] | None
    relevant: Sequence[Bool[np.ndarray, " rows"] | None]
    brief: Brief
    measured: Sequence[Concept]
    methods: Mapping[str, Method]
    strengths: tuple[float, ...]
    oracle: bool
    top_k: int
    seed: int
    vocabulary: Vocabulary | None

    @property
    def variants(self) -> list[Variant]:
        edits = [Variant(name, strength) for name in self.methods for strength in self.strengths]
        return [Variant("baseline", 0.0), *edits, *([Variant("oracle", 1.0)] if self.oracle else [])]

    @cached_property
    def unit_rows(self) -> Any:
        return devices.replicated(self.gallery.unit_rows())

    @cached_property
    def rewrites(self) -> Float[np.ndarray, "queries groups dim"]:
        return embed_rewrites(self.brief.embed, self.texts, self.brief.phrases)

    def plan(self, memory: Memory, replicates: int) -> Plan:
        nearest = any(evidence.directions_of(method) == "nearest" for method in self.methods.values())
        return plan(
            memory,
            len(self.gallery),
            replicates,
            len(self.queries),
            self.top_k,
            variants=len(self.variants),
            row_bytes=3 + 4 * (self.vocabulary is not None),
            query_bytes=4 * self.queries.shape[1] * (len(self.strengths) + nearest * sum(self.brief.sizes)),
            slow=any(map(evidence.is_slow, self.methods.values())),
        )

    def blank(self, replicates: int, queries: int) -> Arrays:
        """Zeroed figures. `fairness` ends in dp, max_skew and ndkl; `scan` is summed over the usable queries."""
        variants, words = len(self.variants), len(self.vocabulary.names) if self.vocabulary else 0
        return {
            "fairness": np.zeros((variants, replicates, queries, len(self.measured), 3), np.float32),
            "overlap": np.zeros((variants, replicates, queries), np.float32),
            "precision": np.zeros((variants, replicates, queries), np.float32),
            "flags": np.zeros((variants, replicates, queries), np.int32),
            "chance": np.zeros((replicates, len(self.measured))),
            "scan": np.zeros((variants, replicates, words)),
            "examples": np.zeros((variants, queries, EXAMPLES), np.int32),
        }


class _Centres:
    """Each variant's centres and their scores. Any centre gives exact lists, so one block's can serve the rest."""

    def __init__(self, gallery: Gallery, keep: bool) -> None:
        self._gallery, self._keep = gallery, keep
        self._known: dict[Any, tuple[np.ndarray, np.ndarray]] = {}

    def scored(
        self, variant: Any, vectors: Float[np.ndarray, "replicates queries dim"]
    ) -> tuple[np.ndarray, np.ndarray]:
        if variant in self._known:
            return self._known[variant]
        middle = centres(vectors)
        found = middle, self._gallery.scores(middle)
        return self._known.setdefault(variant, found) if self._keep else found


class _BlockRun:
    """One block of replicates, worked through one group of queries at a time."""

    def __init__(
        self, sweep: Sweep, block: Block, known: _Centres, pool: ThreadPoolExecutor, advance: Callable[[int], None]
    ) -> None:
        self._sweep, self._block, self._pool, self._advance = sweep, block, pool, advance
        self._centres = known
        self._side = evidence.ReferenceSide.of(sweep.gallery, sweep.brief, block.reference)
        self._ranker = Ranker(sweep.gallery, block.target, sweep.top_k)
        self._measure = Measurer(sweep.measured, sweep.brief.goals, block)

    def figures(self, group: slice) -> Arrays:
        sweep, target = self._sweep, self._block.target
        queries, k = sweep.queries[group], sweep.top_k
        out = sweep.blank(target.shape[1], len(queries))
        out["chance"] = self._measure.chance(k, sweep.seed)
        scores = self._centres.scored(0, queries[None])[1]

        baselines: dict[int, Lists] = {}
        lock = Lock()

        def record(variant: int, ranker: ListsOf, flags: np.ndarray | int) -> Callable[[], None]:
            out["flags"][variant] = flags
            moved = np.zeros(target.shape[::-1], np.float32) if sweep.vocabulary else None

            def one(query: int) -> None:
                rows = ranker(query)
                if variant == 0:
                    # `overlap` reads only the last row and its repeats, and the scan the whole list.
                    baselines[query] = rows if sweep.vocabulary else rows[:, -MOST_COPIES:].copy()
                baseline = baselines[query]
                fairness, shared = self._measure(rows, baseline, scores[query])
                out["precision"][variant, :, query] = precision(rows, sweep.relevant[group.start + query])
                first = rows[0][np.sort(np.unique(rows[0], return_index=True)[1])][:EXAMPLES]
                out["examples"][variant, query] = np.pad(first, (0, EXAMPLES - len(first)), constant_values=-1)
                if moved is not None:
                    usable = np.flatnonzero(out["flags"][variant, :, query] & FATAL == 0)
                    with lock:
                        np.add.at(moved, (usable[:, None], rows[usable]), np.float32(1))
                        np.add.at(moved, (usable[:, None], baseline[usable]), np.float32(-1 if variant else 0))
                out["fairness"][variant, :, query], out["overlap"][variant, :, query] = fairness, shared
                self._advance(len(self._block.numbers))

            def finish() -> None:
                list(running)
                if moved is not None and sweep.vocabulary:
                    out["scan"][variant] = sweep.vocabulary.totals(moved) / k

            running = self._pool.map(one, range(len(queries)))
            return finish

        # While the pool ranks one variant, this thread edits the next.
        finish = record(0, lambda query: self._ranker.shared(scores[query]), 0)
        for variant, (ranker, flags) in enumerate(self._rankers(group, scores), start=1):
            finish()
            finish = record(variant, ranker, flags)
        finish()
        return out

    def _rankers(self, group: slice, scores: np.ndarray) -> Iterator[tuple[ListsOf, np.ndarray | int]]:
        sweep = self._sweep
        for name, method in sweep.methods.items():
            common = replace(
                evidence.common_evidence(sweep.brief, method, sweep.top_k),
                key=np.uint32(sweep.seed % 2**32),
                rewrites=sweep.rewrites[group] if evidence.reads_rewrites(method) else None,
                gallery=sweep.unit_rows if "gallery" in evidence.needs(method) else None,
            )
            edits = edit_block(method, common, self._side, self._block, sweep.queries[group], sweep.strengths)
            for level, flags in enumerate(edits.flags):
                if method.edits_images:
                    yield self._image_ranker(method, edits, level), flags
                else:
                    vectors = edits.vectors[level]
                    yield _lists_of(self._ranker, vectors, *self._centres.scored((name, level), vectors)), flags
        if sweep.oracle:
            oracle = Oracle(sweep.brief, self._block.target, sweep.top_k)
            yield lambda query: oracle.top_rows(scores[query]), 0

    def _image_ranker(self, method: Method, edits: Edits, level: int) -> ListsOf:
        """Each replicate has a gallery of its own, so each is ranked alone."""
        sweep, lists = self._sweep, []
        for column, (state, vectors) in enumerate(zip(edits.states, edits.vectors[level], strict=True)):
            images = np.asarray(_edit_images(method, state, sweep.unit_rows, sweep.strengths[level]))
            rows, weights = np.arange(len(images)), self._block.target[:, [column]]
            scores = Gallery(images, unit=False).scores(vectors)
            lists.append([spelled_out(*best_first(each, rows, weights, sweep.top_k))[0] for each in scores])
        return lambda query: np.stack([replicate[query] for replicate in lists])


_edit_images = jax.jit(run_image_edit, static_argnums=3)


def _lists_of(ranker: Ranker, vectors: np.ndarray, middle: np.ndarray, scores: np.ndarray) -> ListsOf:
    return lambda query: ranker.top_rows(vectors[:, query], middle[query], scores[query])


def run_sweep(
    sweep: Sweep, steps: Plan, draws: Iterator[Draw], saved: Checkpoints, advance: Callable[[int], None]
) -> Arrays:
    """The figures of every replicate. Hosts take blocks in turn, and finished pieces are read back, not redone."""
    whole = sweep.blank(steps.blocks[-1].stop, len(sweep.queries))
    known = _Centres(sweep.gallery, steps.keeps_centres)
    pool = devices.host_threads()
    try:
        for index, numbers in enumerate(steps.blocks):
            block = next_block(draws, numbers, len(sweep.gallery), steps.width)
            run = _BlockRun(sweep, block, known, pool, advance) if devices.is_mine(index) else None
            span, real = slice(numbers.start, numbers.stop), slice(len(numbers))
            for group in steps.query_groups:
                name = f"{span.start}-{span.stop}-{group.start}-{group.stop}"
                piece = saved.load(name) if run else None
                if piece is not None or run is None:
                    advance(len(numbers) * (group.stop - group.start) * len(sweep.variants))
                if run is None:
                    continue
                if piece is None:
                    saved.save(name, piece := run.figures(group))
                for figure in ("fairness", "overlap", "precision", "flags"):
                    whole[figure][:, span, group] = piece[figure][:, real]
                whole["chance"][span] = piece["chance"][real]
                whole["scan"][:, span] += piece["scan"][:, real]
                if index == 0:
                    whole["examples"][:, group] = piece["examples"]
            del block, run
    finally:
        pool.shutdown(cancel_futures=True)
    return devices.merge_hosts(whole)
