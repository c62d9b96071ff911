"""A progress bar on standard error that also speaks, now and then, in a log file."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_LOG_EVERY_SECONDS = 5
# Given the length of a loop, it returns what to call after each item.
_loop_starts: ContextVar[Callable[[int], Callable[[], None]] | None] = ContextVar("loop_starts", default=None)


@contextmanager
def progress_bar(description: str, total: int, show: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by a number of steps."""
    from rich.console import Console

    console = Console(stderr=True)
    if show and (console.is_terminal or console.is_jupyter):
        from rich.progress import MofNCompleteColumn, Progress

        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda steps: bar.advance(task, steps)
        return

    done, spoken = 0.0, time.monotonic()

    def advance(steps: float) -> None:
        nonlocal done, spoken
        done += steps
        if show and time.monotonic() - spoken > _LOG_EVERY_SECONDS:
            spoken = time.monotonic()
            console.print(f"{description}: {round(done):,} of {total:,}", markup=False, highlight=False)

    yield advance


@contextmanager
def spread_over_loops(advance: Callable[[float], None], steps: float, loops: int) -> Iterator[None]:
    """Advance by `steps` in the course of a block that runs about `loops` loops through `counted`."""
    left = steps

    def loop_starts(length: int) -> Callable[[], None]:
        nonlocal left
        share = min(steps / loops, left / 2)
        left -= share
        return lambda: advance(share / length)

    outer = _loop_starts.set(loop_starts)
    try:
        yield
        advance(left)
    finally:
        _loop_starts.reset(outer)


def counted(items: Iterable[Item], length: int) -> Iterator[Item]:
    """The items, with progress shown for each. A loop inside another shows none of its own."""
    loop_starts = _loop_starts.get()
    item_done = loop_starts(length) if loop_starts and length else lambda: None
    _loop_starts.set(None)
    try:
        for item in items:
            yield item
            item_done()
    finally:
        if loop_starts:
            _loop_starts.set(loop_starts)
