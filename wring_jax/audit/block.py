"""The steps of core.py on a block of replicates. Each is a small program, so a new method compiles only its edit."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from wring_jax.audit import core
from wring_jax.audit.core import Edits, Task
from wring_jax.audit.evidence import SUPPLIED, Sums, compiled, evidence_for
from wring_jax.audit.inputs.concepts import DebiasSpec
from wring_jax.audit.load import Data
from wring_jax.audit.oracle import oracle_lists
from wring_jax.audit.splits import Split, Splits
from wring_jax.methods.base import Method, State
from wring_jax.methods.custom import is_custom
from wring_jax.methods.evidence import Evidence, made_when_read
from wring_jax.methods.precomputed import Precomputed
from wring_jax.methods.survey import Surveyed, directions_of, reranks
from wring_jax.programs import run_from_host
from wring_jax.ranking.gallery import Side
from wring_jax.ranking.select import is_small, top_scores, width_for

Lists = Int[Array, "replicates strengths queries width"]

# In a small gallery compiling takes longer than working, so these shapes are padded until few are left.
_LEAST_WIDTH, _LEAST_REFERENCE, _MOST_PADDED_REFERENCE = 64, 128, 1024
_MOST_ROWS_FOR_ANY_DEPTH = 10_000


def _vmapped(shared: tuple[Any, ...], each: tuple[Any, ...], function: Callable[..., Any], **static: Any) -> Any:
    return jax.vmap(partial(function, *shared, **static))(*each)


def for_all(function: Callable[..., Any], shared: tuple[Any, ...], each: tuple[Any, ...], **static: Any) -> Any:
    """One compiled call for a block. The arrays of `each` have a first axis for its replicates."""
    return run_from_host(_vmapped, shared, each, function=function, **static)


def reference_size(method: Method, rows: int) -> int:
    """A user's method may overlook the weights, so it gets no more padding than there must be."""
    return (
        width_for(max(rows, _LEAST_REFERENCE)) if 0 < rows <= _MOST_PADDED_REFERENCE and not is_custom(method) else rows
    )


def _edit(task: Task, split: Split, sums: dict[str, Any], state: State = None) -> Edits:
    return core.edit(task, split, sums, state)._replace(state=None)


def _select(*arguments: Any, **static: Any) -> list[Array]:
    return [top.ranked for top in core.select(*arguments, **static)]


def _select_unedited(scores: Array, k: Array, target: Side, width: int) -> Array:
    return top_scores(scores, target, k, width).ranked[None]


def _edit_and_select(task: Task, split: Split, sums: dict[str, Any], state: State, width: int) -> tuple[Array, Array]:
    edits = core.edit(task, split, sums, state)
    return core.select_own(task, split, sums, edits, width).ranked, edits.flags


class Block:
    """One debiasing of some of the queries, in a block of splits of which the first `count` are no padding."""

    def __init__(
        self, data: Data, spec: DebiasSpec, splits: Splits, split: Split, count: int, queries: slice = slice(None)
    ) -> None:
        self.data, self.spec, self.count, self.queries = data, spec, count, queries
        self.sources = data.sources(spec, queries)
        self.split = self.sources.correct(split, for_all)
        self.supply = cache(partial(data.supply, spec, queries))
        self.sums = Sums(self.sources, self.split, self.supply, for_all)
        length, rows = split.target.counts.shape
        self.is_small = is_small(length, len(self.sources.queries), rows)
        # Halves take the sizes of the whole, and so its programs: tracing more would take longer than they save.
        whole = splits.halves_of or splits
        self.target = replace(split.target, size=rows if self.is_small else whole.searched)
        least = _LEAST_WIDTH if self.is_small else 1
        self.widths = {k: width_for(max(full, least)) for k, full in zip(splits.depths, whole.depths, strict=True)}

    def task(self, surveyed: Surveyed, strengths: Sequence[float], k: int) -> Task:
        method, names = surveyed.method, surveyed.supplied & SUPPLIED
        if isinstance(method, Precomputed):
            surveyed = replace(surveyed, method=method.for_queries(self.queries))
        needs_a_number = is_custom(method) or reranks(method) or len(self.data.store) > _MOST_ROWS_FOR_ANY_DEPTH
        fixed_k = k if "top_k" in surveyed.reads and needs_a_number else None
        supplied = {name: self.supply(name) for name in names}
        # In a small gallery one program serves every strength. In a large one, weakening by nothing would take time.
        levels: Any = np.array(strengths, np.float32) if self.is_small or list(strengths) != [1] else None
        return Task(surveyed, self.sources, supplied, levels, np.int32(k), fixed_k)  # type: ignore[arg-type]

    def _split_for(self, surveyed: Surveyed) -> Split:
        """The splits, with no size that the method does not read."""
        size = self.split.reference.size if "reference" in surveyed.reads or surveyed.on_host else 0
        size = size if surveyed.on_host else reference_size(surveyed.method, size)
        target = self.split.target if reranks(surveyed.method) else replace(self.split.target, size=0)
        return self.split._replace(reference=replace(self.split.reference, size=size), target=target)

    def evidence(self, surveyed: Surveyed, place: int, k: int) -> Evidence:
        """One replicate's evidence outside jit, where each field is made when it is first read."""

        def at_place(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: np.asarray(leaf)[place], tree)

        def fetch(name: str) -> Any:
            return self.supply(name) if name in SUPPLIED else at_place(self.sums.get(surveyed, name))

        evidence = evidence_for(surveyed, self.sources, at_place(self._split_for(surveyed)), k, fetch, compiled)
        return made_when_read(evidence.sizes, evidence.kept, cache(partial(getattr, evidence)))

    def each(self, function: Callable[..., Any], task: Task, **static: Any) -> Any:
        """`function(task, split, sums, state)` for one replicate after another, stacked in NumPy."""
        surveyed, results = task.surveyed, []
        each = jax.device_get((self._split_for(surveyed), self.sums.read_by(surveyed)))
        for place in range(self.count):
            state = None
            if surveyed.on_host:
                with jax.default_matmul_precision("highest"):
                    state = surveyed.method.fit(self.evidence(surveyed, place, int(task.k)))
            own = jax.tree.map(lambda leaf, place=place: leaf[place], each)
            results.append(run_from_host(function, task, *own, state, **static))
        padding = results[-1:] * (len(self.split.number) - self.count)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *jax.device_get(results + padding))

    def edit(self, task: Task) -> Edits:
        if task.surveyed.reads_rows:
            return self.each(_edit, task)
        return for_all(_edit, (task,), (self._split_for(task.surveyed), self.sums.read_by(task.surveyed)))

    def select(self, edits: Sequence[Edits], k: int, varies: bool = True) -> list[Lists]:
        """The lists of edits that have one span. Edits that are the same in every replicate are scored once."""
        gallery, depth, vectors = self.sources.gallery, np.int32(k), [each.vectors for each in edits]
        select = partial(for_all, _select, width=self.widths[k])
        if self.is_small:  # one program then serves every method
            return [select((gallery, None, depth), ([each], None, self.target))[0] for each in vectors]
        if not varies:
            return select((gallery, None, depth, [np.asarray(each)[0] for each in vectors], None), (self.target,))
        unedited = self.sources.queries, self.supply("scores")
        return select((gallery, unedited, depth), (vectors, edits[0].span, self.target))

    def baseline(self, k: int) -> Lists:
        if not self.is_small:
            shared = self.supply("scores"), np.int32(k)
            return for_all(_select_unedited, shared, (self.target,), width=self.widths[k])
        vectors: Any = np.tile(self.sources.queries, (len(self.split.number), 1, 1, 1))
        return self.select([Edits(vectors, vectors, None, None)], k)[0]

    def oracle(self, k: int) -> Lists:
        shared = self.data.oracle(self.spec), self.supply("scores"), np.int32(k)
        return for_all(oracle_lists, shared, (self.target,), width=self.widths[k])

    def rank(
        self, tasks: Mapping[Any, Task]
    ) -> dict[Any, tuple[Lists, Int[np.ndarray, "replicates strengths queries"]]]:
        """Each task's lists and flags. Edits within the same directions share one pass over the gallery."""
        ranked: dict[Any, Any] = {}
        waiting: dict[tuple[Any, ...], dict[Any, Edits]] = defaultdict(dict)
        for name, task in tasks.items():
            surveyed, k = task.surveyed, int(task.k)
            if surveyed.searches:
                ranked[name] = self.each(_edit_and_select, task, width=self.widths[k])
                continue
            has_own_span = type(surveyed.method).edit_directions is not Method.edit_directions
            span = name if has_own_span else "directions" in surveyed.reads and directions_of(surveyed.method)
            edits = self.edit(task)
            waiting[k, surveyed.varies, span][name] = edits
        for (k, varies, *_), together in waiting.items():
            for (name, edits), lists in zip(
                together.items(), self.select(list(together.values()), k, varies), strict=True
            ):
                ranked[name] = lists, np.asarray(edits.flags)
        return ranked
