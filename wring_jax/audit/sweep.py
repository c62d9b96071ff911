"""A sweep: every replicate of an audit, block by block, shared among devices and hosts and saved as it goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from wring_jax import devices
from wring_jax.audit.core import HostStates, Measured, Problem, measure_replicate
from wring_jax.audit.inputs.prepare import Inputs
from wring_jax.audit.permutation_test import SHUFFLED_REPLICATES
from wring_jax.audit.provenance import Checkpoints
from wring_jax.audit.splits import Split, Splitter
from wring_jax.audit.totals import Piece, Totals
from wring_jax.audit.traces import call_traced
from wring_jax.methods.base import Evidence
from wring_jax.methods.custom import is_custom
from wring_jax.methods.needs import needs, needs_full_rows
from wring_jax.methods.precomputed import Precomputed, Served
from wring_jax.ranking.gallery import StreamedRows, rows_at_once

_MOST_QUERIES, _WIDEST = 128, 50
# A block is the unit of saved work, so methods that take one replicate at a time get small ones.
_LONGEST_BLOCK, _LONGEST_SLOW_BLOCK = 250, 50
# The halves use the audit's own program, unless its blocks are this many times longer than they need.
_WORTH_A_PROGRAM = 1.25
# More working memory than this gains little.
_ENOUGH_BYTES = 1_600_000_000


class Plan(NamedTuple):
    """A block of `length` replicates is one compiled call, in which each device works on `width` of them at a time."""

    blocks: list[range]
    length: int
    width: int
    query_groups: list[slice]


def _cut(total: int, most: int) -> list[range]:
    size = -(-total // -(-total // max(most, 1)))
    return [range(start, min(start + size, total)) for start in range(0, total, size)]


def plan(inputs: Inputs, problem: Problem, replicates: int) -> Plan:
    """Cut a sweep up to fit the memory. Every host calls this, and all get the plan of the one with least."""
    budget, (rows, dim), queries = inputs.budget, problem.gallery.shape, len(problem.queries)
    working = min(budget.device // 2, _ENOUGH_BYTES + 2 * rows * dim)
    scored_rows = rows_at_once(problem.gallery)
    query_bytes = 8 * scored_rows + for_queries(problem, slice(0, 1)).replicate_bytes() // 2
    together = int(np.clip(min(working // (8 * scored_rows), 8 * working // query_bytes), 1, _MOST_QUERIES))
    width = min(working // for_queries(problem, slice(0, together)).replicate_bytes(), _WIDEST)
    longest = _LONGEST_SLOW_BLOCK if any(map(needs_full_rows, problem.methods)) else _LONGEST_BLOCK
    longest = min(longest, budget.host // (16 * rows), -(-replicates // jax.process_count()))
    limits = np.maximum([together, width, longest], 1)
    together, width, longest = np.min(devices.from_each_host(limits), axis=0).tolist()

    blocks = _cut(replicates, longest)
    chunks = _cut(-(-len(blocks[0]) // jax.local_device_count()), width)
    length = len(chunks) * len(chunks[0]) * jax.local_device_count()
    return Plan(blocks, length, len(chunks[0]), [slice(each.start, each.stop) for each in _cut(queries, together)])


def for_queries(problem: Problem, queries: slice) -> Problem:
    shared = problem.sources.shared
    rewrites = None if shared.rewrites is None else shared.rewrites[queries]
    return replace(
        problem,
        queries=problem.queries[queries],
        first_query=np.int32(queries.start),  # type: ignore[arg-type]
        halvings=np.int32(problem.halvings),  # type: ignore[arg-type]
        methods=tuple(m.for_queries(queries) if isinstance(m, Precomputed) else m for m in problem.methods),
        sources=replace(problem.sources, shared=replace(shared, rewrites=rewrites)),
        relevant=problem.relevant and (problem.relevant[0], problem.relevant[1][queries]),
    )


def with_scores(inputs: Inputs, problem: Problem) -> Problem:
    is_streamed = isinstance(problem.gallery, StreamedRows)
    return problem if is_streamed else replace(problem, scores=inputs.scores(problem.queries))  # type: ignore[arg-type]


@contextmanager
def single_threaded_lapack() -> Iterator[None]:
    """OpenBLAS's threads spin while they wait, which beside XLA's on a busy machine made a fit 100 times slower."""
    import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, and only a loaded library can be limited.

    with threadpool_limits(1, "blas"):
        yield


def _evidence(problem: Problem, split: Split, index: int, top_k: int) -> Evidence:
    builder, method = problem.evidence_builder(split), problem.methods[index]
    with jax.default_matmul_precision("highest"):
        return replace(builder.with_rows(method, builder.summaries(method, top_k)), scores=None)


def fit_on_host(inputs: Inputs, problem: Problem, splits: Split) -> HostStates:
    """The states, for a block of replicates, of the methods whose `fit` cannot be compiled."""
    states = {}
    for index, method in enumerate(problem.methods):
        for depths in problem.depths_of(method) if method.fits_on_host else ():
            by_number = {}
            for place, number in enumerate(numbers := splits.number.tolist()):
                if number not in by_number:  # padding repeats the last
                    evidence = inputs.run(_evidence, problem, splits[place], index=index, top_k=depths[-1])
                    with jax.default_matmul_precision("highest"):
                        by_number[number] = jax.device_get(method.fit(evidence))
            states[index, depths[-1]] = jax.tree.map(lambda *leaves: np.stack(leaves), *map(by_number.get, numbers))
    return states


def measure_block(problem: Problem, splits: Split, host_states: HostStates, width: int) -> Measured:
    """Each replicate's metrics. Of the lists, each device keeps those of the replicates whose labels are shuffled."""

    def measure_chunk(problem: Problem, kept: Any, chunk: tuple[Split, HostStates]) -> tuple[Any, Measured]:
        measured = jax.vmap(partial(measure_replicate, problem))(*chunk)
        numbers, lists = jax.tree.map(lambda leaf: leaf[:SHUFFLED_REPLICATES], (chunk[0].number, measured.lists))
        kept = [old.at[numbers].set(new, mode="drop") for old, new in zip(kept, lists, strict=True)]
        return kept, measured._replace(lists=None)

    def on_a_device(problem: Problem, block: tuple[Split, HostStates]) -> Measured:
        chunks = jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // width, width, *leaf.shape[1:]), block)
        shape = (SHUFFLED_REPLICATES, problem.variants, len(problem.queries))
        blank = [jnp.zeros((*shape, k), jnp.int32) for k in problem.depths]
        kept, measured = jax.lax.scan(partial(measure_chunk, problem), blank, chunks)
        measured = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), measured)
        return measured._replace(lists=[lists[None] for lists in kept])

    return devices.sharded(on_a_device)(problem, (splits, host_states))


def _as_tuple(problem: Problem, splits: Split, host_states: HostStates, width: int) -> tuple[Any, ...]:
    return tuple(measure_block(problem, splits, host_states, width))


def _measure_from_kept_trace(problem: Problem, splits: Split, host_states: HostStates, width: int) -> Measured:
    rerankers = [fitted for method in problem.methods if isinstance(method, Served) for fitted in method.rerankers]
    methods = [*problem.methods, *(fitted.method for fitted in rerankers)]
    if isinstance(problem.gallery, StreamedRows) or problem.user_metrics or any(map(is_custom, methods)):
        return measure_block(problem, splits, host_states, width)
    return Measured(*call_traced(_as_tuple, problem, splits, host_states, width=width))


def _run_block(inputs: Inputs, problem: Problem, splits: Split, width: int) -> Measured:
    if not any(map(needs_full_rows, problem.methods)):  # unread, it would only make programs differ
        splits = replace(splits, reference_rows=0)
    host_states = fit_on_host(inputs, problem, splits)
    arguments = devices.replicated(problem), *devices.split((splits, host_states))
    measured = jax.device_get(inputs.run(_measure_from_kept_trace, *arguments, width=width))
    return measured._replace(lists=[lists.max(axis=0) for lists in measured.lists])


def run_sweep(
    inputs: Inputs,
    problem: Problem,
    splitter: Splitter,
    halves: Splitter | None,
    totals: Totals,
    saved: Checkpoints,
    advance: Callable[[float], None],
) -> None:
    """Add to `totals` the audit's own replicates, and then those of the halves, which search to half of each depth."""
    run, own_plan = partial(_run_blocks, inputs, totals, saved, advance), plan(inputs, problem, splitter.count)
    run(problem, splitter, own_plan)
    if halves is None:
        return
    size = len(own_plan.blocks[0])
    is_plain = not any(needs_full_rows(method) or "top_k" in needs(method) for method in problem.methods)
    if is_plain and not problem.user_metrics and size <= _WORTH_A_PROGRAM * halves.count:
        blocks = [range(start, min(start + size, halves.count)) for start in range(0, halves.count, size)]
        same_program = replace(problem, halvings=1)
        run(same_program, halves, own_plan._replace(blocks=blocks))
    else:
        halved = replace(problem, depths=tuple(max(k // 2, 1) for k in problem.depths), searched=halves.searched)
        run(halved, halves, plan(inputs, halved, halves.count))


def _run_blocks(
    inputs: Inputs,
    totals: Totals,
    saved: Checkpoints,
    advance: Callable[[float], None],
    problem: Problem,
    splitter: Splitter,
    steps: Plan,
) -> None:
    """Hosts take the blocks in turn, and exchange their pieces after each."""
    blocks, length, width, query_groups = steps
    draw_block, size, sweep = splitter.blocks(), len(blocks[0]), f"{totals.sweep}-{splitter.in_each_half}"
    # With one group of queries, its scores serve every block.
    ready = cache(lambda: with_scores(inputs, for_queries(problem, query_groups[0])))

    def make_piece(splits: Callable[[], Split], numbers: range, queries: slice) -> Piece:
        part = ready() if len(query_groups) == 1 else with_scores(inputs, for_queries(problem, queries))
        return totals.piece(_run_block(inputs, part, splits(), width), splits(), splitter, numbers, queries, size)

    with single_threaded_lapack() if any(map(needs_full_rows, problem.methods)) else nullcontext():
        for turn in zip_longest(*[iter(blocks)] * jax.process_count(), fillvalue=range(0)):
            numbers = turn[jax.process_index()]
            splits = cache(partial(draw_block, numbers, length))
            for queries in query_groups:
                piece = totals.empty_piece(size, queries)
                if numbers:
                    name = f"{sweep}-{numbers.start}-{numbers.stop}-{size}-{queries.start}-{queries.stop}"
                    piece = saved.get(name, partial(make_piece, splits, numbers, queries))
                for each in devices.from_each_host(piece):
                    totals.add(each)
                advance(sum(map(len, turn)) * (queries.stop - queries.start) * problem.variants)
