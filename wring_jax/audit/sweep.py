"""A sweep: every replicate of one debiasing, block by block, shared among devices and hosts and saved as it goes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from threadpoolctl import threadpool_limits

from wring_jax import devices
from wring_jax.audit.checkpoints import Checkpoints, Piece
from wring_jax.audit.core import Problem, evaluate_block
from wring_jax.audit.editing import single_threaded_lapack
from wring_jax.audit.evidence import Block, is_slow
from wring_jax.audit.plan import plan
from wring_jax.audit.request import Opened
from wring_jax.audit.shuffles import SHUFFLED_REPLICATES
from wring_jax.audit.totals import Totals
from wring_jax.methods import pytree
from wring_jax.methods.finished import Finished
from wring_jax.progress import spread_over_loops
from wring_jax.ranking.engine import Engine


def _whole_block(engine: Engine, problem: Problem, blank: Block, numbers: Any, sides: Any) -> Any:
    return evaluate_block(engine, problem, replace(blank, numbers=numbers, reference=sides[0], target=sides[1]))


# Every result has the replicates on its second axis.
compiled_block = devices.compile_sharded(_whole_block, (None, None, None, 0, 1), out_axes=1)


def is_one_call(engine: Engine, problem: Problem) -> bool:
    """Whether a block can be compiled whole. Otherwise the same steps run one by one."""
    return engine.traceable and not problem.oracle and not any(method.fits_on_host for method in problem.methods)


def _run_block(engine: Engine, problem: Problem, block: Block) -> Any:
    if not is_one_call(engine, problem):
        return jax.device_get(evaluate_block(engine, problem, block))
    blank, sides = Block(None, None, None, block.reference_rows), devices.split((block.reference, block.target), axis=1)
    return jax.device_get(
        compiled_block(engine, devices.replicated(problem), blank, devices.split(block.numbers), sides)
    )


def _for_queries(problem: Problem, queries: slice) -> Problem:
    def part(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[queries], tree)

    methods = [
        pytree.with_attributes(m, edited=part(m.edited)) if isinstance(m, Finished) else m for m in problem.methods
    ]
    return replace(
        problem,
        queries=problem.queries[queries],
        methods=tuple(methods),
        sources=replace(problem.sources, rewrites=part(problem.sources.rewrites)),
        relevant=problem.relevant and (problem.relevant[0], problem.relevant[1][queries]),
    )


def run_sweep(
    opened: Opened,
    problem: Problem,
    query_sets: Int[np.ndarray, " queries"],
    saved: Checkpoints,
    name: str,
    advance: Callable[[float], None],
) -> Totals:
    """Hosts take the blocks in turn, and exchange their pieces after each. Progress counts lists."""
    engine, resampling, hosts = opened.engine, opened.resampling, jax.process_count()
    steps = plan(problem, engine, opened.budget, resampling.count)
    totals = Totals(problem, resampling.count, query_sets, opened.budget.host // 4)
    size, next_block = len(steps.blocks[0]), resampling.blocks()
    width = devices.padded(size) if is_one_call(engine, problem) else size
    problem = replace(problem, lists_kept=SHUFFLED_REPLICATES)

    def make(block: Callable[[], Block], numbers: range, queries: slice) -> Piece:
        found, group_sizes = _run_block(engine, _for_queries(problem, queries), block())
        return totals.piece(found, group_sizes, block(), numbers, queries, size, opened.clusters)

    with single_threaded_lapack() if any(map(is_slow, problem.methods)) else threadpool_limits(1, "blas"):
        for turn in zip_longest(*[iter(steps.blocks)] * hosts, fillvalue=range(0)):
            numbers = turn[jax.process_index()]
            block = cache(partial(next_block, numbers, width))
            for queries in steps.query_groups:
                lists = sum(map(len, turn)) * (queries.stop - queries.start) * problem.variants
                label = f"{name}-{numbers.start}-{numbers.stop}-{size}-{queries.start}-{queries.stop}"
                with spread_over_loops(advance, lists, loops=3 * problem.variants):
                    piece = saved.get(label, partial(make, block, numbers, queries)) if numbers else None
                for each in devices.from_each_host(piece or totals.empty_piece(size, queries)):
                    totals.add(each)
    totals.check_complete()
    return totals
