"""A sweep from its first block to its last: shared among hosts, saved as it goes, and continued if it was stopped."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from threadpoolctl import threadpool_limits

from wring_jax import devices
from wring_jax.audit.block import BlockRun, Guides
from wring_jax.audit.checkpoints import Checkpoints
from wring_jax.audit.plan import Plan
from wring_jax.audit.replicates import Block, Draw, next_block
from wring_jax.audit.sweep import Arrays, Sweep


def _name(numbers: range, group: slice) -> str:
    return f"{numbers.start}-{numbers.stop}-{group.start}-{group.stop}"


def _blocks(draws: Iterator[Draw], steps: Plan, rows: int, wanted: list[bool]) -> Iterator[Block | None]:
    for numbers, needed in zip(steps.blocks, wanted, strict=True):
        if needed:
            yield next_block(draws, numbers, rows, steps.width)
        else:
            next(islice(draws, len(numbers), len(numbers)), None)  # one generator makes all the draws
            yield None


def _place(piece: Arrays, whole: Arrays, numbers: range, group: slice) -> None:
    span, real = slice(numbers.start, numbers.stop), slice(len(numbers))
    for figure in ("fairness", "overlap", "precision", "flags"):
        whole[figure][:, span, group] = piece[figure][:, real]
    whole["chance"][span] = piece["chance"][real]
    whole["scan"][:, span] += piece["scan"][:, real]
    if numbers.start == 0:
        whole["examples"][:, group] = piece["examples"]


def run_sweep(
    sweep: Sweep, steps: Plan, draws: Iterator[Draw], saved: Checkpoints, advance: Callable[[int], None]
) -> Arrays:
    """The figures of every replicate. Hosts take blocks in turn, and finished pieces are read back, not redone."""
    whole = sweep.blank(steps.blocks[-1].stop, len(sweep.queries))
    guides = Guides(sweep, steps.keeps_centres)
    wanted = [
        devices.is_mine(index) and not all(_name(numbers, group) in saved for group in steps.query_groups)
        for index, numbers in enumerate(steps.blocks)
    ]
    blocks = _blocks(draws, steps, len(sweep.gallery), wanted)
    with threadpool_limits(1, "blas"), devices.host_threads() as pool, ThreadPoolExecutor(1) as drawing:
        ahead: Future | None = drawing.submit(next, blocks)
        if any(wanted):
            guides.baseline(steps.query_groups[0])
        for index, numbers in enumerate(steps.blocks):
            block = ahead.result() if ahead else next(blocks)
            ahead = drawing.submit(next, blocks, None) if steps.draws_ahead else None
            run = block and BlockRun(sweep, block, guides, pool, advance)
            for group in steps.query_groups:
                piece = saved.load(_name(numbers, group)) if devices.is_mine(index) else None
                if run and piece is None:
                    saved.save(_name(numbers, group), piece := run.figures(group))
                else:
                    advance(len(numbers) * (group.stop - group.start) * len(sweep.variants))
                if piece is not None:
                    _place(piece, whole, numbers, group)
            del block, run
    return devices.merge_hosts(whole)
