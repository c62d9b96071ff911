"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(description: str, total: int, show: bool = True) -> Iterator[Callable[[float], object]]:
    """Yield a function that advances the bar by a number of steps. A log file or a notebook hears of it more seldom."""
    from tqdm import tqdm

    pace = {"leave": False} if sys.stderr.isatty() else {"delay": 5, "mininterval": 5}
    with tqdm(desc=description, total=total, disable=not show, **pace) as bar:
        yield bar.update
