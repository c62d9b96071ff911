"""Published word lists, one file a source, with the credit at its top. Words are in lower case but for names."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from wring_jax.errors import InputError, choices


@cache
def _lists() -> dict[str, list[Any]]:
    sources = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".toml")), key=str)
    return {name: items for file in sources for name, items in tomllib.loads(file.read_text("utf-8")).items()}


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
