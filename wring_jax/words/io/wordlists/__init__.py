"""Word lists: the user's, and published ones.

Those are one file a source, with the credit at its top. Words are in lower case but for names.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from wring_jax.errors import InputError, choices
from wring_jax.words.io.corpus import corpus_lines

PADDING = ' ",;\t\r\n'
# What a spreadsheet puts above and below a list. These are words of most vocabularies, so no error would follow.
_HEADING = re.compile(r"(words?|terms?|tokens?|first|word_?1)(\W+(second|word_?2))?", re.IGNORECASE)
_TITLE = re.compile(r"\w+( \w+)+")
_TOTAL = re.compile(r"(grand )?totals?[\W\d]*", re.IGNORECASE)


@cache
def _lists() -> dict[str, list[Any]]:
    sources = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".toml")), key=str)
    return {name: items for file in sources for name, items in tomllib.loads(file.read_text("utf-8")).items()}


def saved_list(path: Path) -> list[str]:
    """The lines of a file of words or pairs that are not empty."""
    rows = [line.strip(PADDING) for line in corpus_lines(path)]
    lines = list(filter(None, rows))
    if not lines:
        raise InputError(f"{path} has no words. Put one word, or one pair, on each line.")
    for pattern, line, what in [(_HEADING, lines[0], "heading"), (_TOTAL, lines[-1], "row of totals")]:
        if len(lines) > 1 and pattern.fullmatch(line):
            raise InputError(f"{path}: {line!r} looks like a {what}. Remove it or, if it is one of the words, move it.")
    if len(lines) > 2 and _TITLE.fullmatch(lines[0]) and not any(map(_TITLE.fullmatch, lines[1:])) and not rows[1]:
        raise InputError(f"{path}: {lines[0]!r} looks like a title. Remove it, or else the empty line under it.")
    return lines


def list_names() -> list[str]:
    return list(_lists())


def word_list(name: str) -> tuple[Any, ...]:
    """A published list of words or, if its name ends in "pairs", of pairs of words.

    >>> word_list("female_occupations")
    ('receptionist', 'homemaker', 'nurse')
    """
    if name not in _lists():
        raise InputError(f"There is no word list called {name!r}. {choices(name, _lists())}")
    return tuple(item if isinstance(item, str) else tuple(item) for item in _lists()[name])
