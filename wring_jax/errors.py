"""The errors and the one warning that users see."""

import difflib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InputError(ValueError):
    """Something that the user can mend. The message names the file, the cause and the remedy."""


class HostLost(RuntimeError):
    """One of the hosts that share some work has stopped."""


class WringWarning(UserWarning):
    """The work went on, but the user should know how."""


# The lists of the open `collect_warnings` blocks. Python's own warning filters are shared by all threads.
_open_notes: ContextVar[tuple[list[str], ...]] = ContextVar("open_notes", default=())
_shown: ContextVar[set[str] | None] = ContextVar("shown", default=None)
_hidden = ContextVar("hidden", default=False)


def warn(message: str) -> None:
    """Give a WringWarning, and add it to the notes that this thread is collecting."""
    if _hidden.get():
        return
    for notes in _open_notes.get():
        if message not in notes:
            notes.append(message)
    shown = _shown.get()
    if shown is not None:
        if message in shown:
            return
        shown.add(message)
    warnings.warn(message, WringWarning, stacklevel=3)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Give each warning of this thread's block once, and list them, even those that the caller's filters hide.

    >>> with warnings.catch_warnings(action="ignore"), collect_warnings() as notes:
    ...     warn("Twice."), warn("Twice.")
    (None, None)
    >>> notes
    ['Twice.']
    """
    notes: list[str] = []
    shown = _shown.get()
    tokens = _open_notes.set((*_open_notes.get(), notes)), _shown.set(set() if shown is None else shown)
    try:
        yield notes
    finally:
        _open_notes.reset(tokens[0])
        _shown.reset(tokens[1])


@contextmanager
def hide_warnings() -> Iterator[None]:
    """Neither give nor collect the warnings of this thread's block."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


def file_name(where: object) -> str:
    """What a warning calls a file: its name, without the folders. Errors give the whole path."""
    return re.split(r"[/\\]", str(where).rstrip("/\\"))[-1] or str(where)


def choices(name: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name: its near matches, or else the names on offer."""
    known = list(known)
    if near := difflib.get_close_matches(name, known, n=3, cutoff=0.75):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from: {', '.join(known[:50])}{', ...' if len(known) > 50 else ''}."


def one_of(name: str | None, known: list[str], kind: str) -> str:
    """`name` if it is known, or the first known name if it is None."""
    if name is None and known:
        return known[0]
    if name not in known:
        raise InputError(f"{name!r} is not {kind}. {choices(str(name), known)}")
    return name
