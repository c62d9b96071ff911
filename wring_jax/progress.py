"""A progress bar on standard error that also speaks, now and then, in a log file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_LOG_EVERY_SECONDS = 5


@contextmanager
def progress_bar(description: str, total: int, show: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by a number of steps."""
    from rich.console import Console

    console = Console(stderr=True)
    # A notebook can draw a bar only with ipywidgets.
    if show and (find_spec("ipywidgets") if console.is_jupyter else console.is_terminal):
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
