"""The one error and the one warning that users see."""

import difflib
import warnings
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user can mend. The message names the file, the cause and the remedy."""


class WringWarning(UserWarning):
    """The work went on, but the user should know how."""


def warn(message: str) -> None:
    warnings.warn(message, WringWarning, stacklevel=3)


def choices(name: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name: its near matches, or else the names on offer."""
    known = list(known)
    if near := difflib.get_close_matches(name, known, n=3, cutoff=0.75):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from: {', '.join(known[:50])}{', ...' if len(known) > 50 else ''}."
