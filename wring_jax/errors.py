"""The one error and the one warning that users see."""

import difflib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """Something that the user can mend. The message names the file, the cause and the remedy."""


class WringWarning(UserWarning):
    """The work went on, but the user should know how."""


def warn(message: str) -> None:
    warnings.warn(message, WringWarning, stacklevel=3)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Give each WringWarning of the block once, and list them, even those that the caller's filters hide.

    >>> with warnings.catch_warnings(action="ignore"), collect_warnings() as notes:
    ...     warn("Twice."), warn("Twice.")
    (None, None)
    >>> notes
    ['Twice.']
    """
    notes: list[str] = []
    outer_filters, outer_show = list(warnings.filters), warnings.showwarning

    def show(message: Any, category: type[Warning], filename: str, lineno: int, *rest: Any, **named: Any) -> None:
        if not issubclass(category, WringWarning):
            outer_show(message, category, filename, lineno, *rest, **named)
        elif str(message) not in notes:
            notes.append(str(message))
            with warnings.catch_warnings():
                warnings.filters, warnings.showwarning = outer_filters, outer_show
                warnings.warn_explicit(message, category, filename, lineno)

    with warnings.catch_warnings(action="always", category=WringWarning):
        warnings.showwarning = show
        yield notes


def file_name(where: object) -> str:
    """What a warning calls a file: its name, without the folders. Errors give the whole path."""
    return re.split(r"[/\\]", str(where).rstrip("/\\"))[-1] or str(where)


def choices(name: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name: its near matches, or else the names on offer."""
    known = list(known)
    if near := difflib.get_close_matches(name, known, n=3, cutoff=0.75):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from: {', '.join(known[:50])}{', ...' if len(known) > 50 else ''}."
