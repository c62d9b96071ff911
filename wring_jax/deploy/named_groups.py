"""Which concepts each query is not debiased for, because it asks for one of their groups or the caller says so."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from wring_jax.data.names import column_key, label_key, listed
from wring_jax.data.text.mentions import group_finder
from wring_jax.data.text.queries import read_queries
from wring_jax.data.text.wording import parts_of, phrases_for, words_of
from wring_jax.errors import InputError, choices

Concepts = Mapping[str, Sequence[str]]
ExtraWords = Mapping[str, str | Sequence[str]] | None
Texts = str | Sequence[str] | Path | None

# Each set of concepts that can be left out costs a fit, and all sets would be exponentially many.
_MOST_LEFT_OUT = 2
# These name a group of gender, race or age even where the labels are codes.
_USUAL_ASKS = ("a woman", "a man", "a black person", "a child", "an old person")


def columns_of(concepts: Concepts) -> dict[str, list[str]]:
    """Each concept's groups, with an intersection such as `gender:race` taken apart."""
    parts = (part for name, groups in concepts.items() for part in parts_of(name, tuple(groups)))
    return {name: list(dict.fromkeys(labels)) for name, labels in parts}


def without(concepts: Concepts, left_out: Sequence[str]) -> str:
    """What remains to be debiased, as `--debias` takes it.

    >>> without({"gender:race": ["F:Black", "M:White"], "age": ["young", "old"]}, ["gender"])
    'race+age'
    """
    columns = (columns_of({name: groups}) for name, groups in concepts.items())
    remaining = ([column for column in crossed if column not in left_out] for crossed in columns)
    return "+".join(":".join(crossed) for crossed in remaining if crossed)


def remainders(concepts: Concepts) -> Iterator[str]:
    """The narrower debiasings that a query can need."""
    names = list(columns_of(concepts))
    for count in range(1, min(_MOST_LEFT_OUT + 1, len(names))):
        yield from (without(concepts, left_out) for left_out in combinations(names, count))


def with_pooled(concepts: Concepts, pooled: Concepts) -> Concepts:
    """Each concept's groups, and those that were pooled as rare, which a query may ask for all the same."""
    return {name: [*groups, *pooled.get(name, ())] for name, groups in concepts.items()}


def checked_words(concepts: Concepts, *mappings: ExtraWords) -> dict[str, list[str]]:
    """The extra words of all the mappings, under the names of their groups or concepts."""
    if not any(mappings):
        return {}
    known = {label_key(name): name for column, groups in columns_of(concepts).items() for name in (column, *groups)}
    merged: dict[str, list[str]] = {}
    for mapping in filter(None, mappings):
        if not isinstance(mapping, Mapping):
            raise InputError(f"`words` is {mapping!r}. Give each group its words, as in {{'Female': ['wahine']}}.")
        for name, words in mapping.items():
            if (key := label_key(str(name))) not in known:
                raise InputError(f"{name!r} is no debiased group or concept. {choices(str(name), known.values())}")
            if not listed(words):
                raise InputError(f"No words are given for {name!r}. Write them as in {name}=one,another.")
            merged.setdefault(known[key], []).extend(listed(words))
    return merged


def checked_skip(concepts: Concepts, skip: str | Sequence[str]) -> set[str]:
    if not listed(skip):
        return set()
    known = {column_key(name): [name] for name in columns_of(concepts)}
    known |= {column_key(name): list(columns_of({name: groups})) for name, groups in concepts.items()}
    if unknown := [name for name in listed(skip) if column_key(name) not in known]:
        raise InputError(f"{unknown[0]!r} is not debiased, so it cannot be skipped. {choices(unknown[0], known)}")
    return {column for name in listed(skip) for column in known[column_key(name)]}


def checked_texts(texts: Any, count: int) -> list[str]:
    """The text of each of `count` vectors, from one text, a list or a file's path."""
    if isinstance(texts, Path):
        texts = read_queries(texts)["query"]
    texts = [texts] if isinstance(texts, str) else list(texts)
    if len(texts) != count:
        raise InputError(
            f"There are {count:,} query vectors and {len(texts):,} texts. Give one text for each, in order."
        )
    if not_text := [text for text in texts if not isinstance(text, str)]:
        raise InputError(f"One of the texts is {not_text[0]!r}. Give strings, and '' where a vector has no text.")
    return texts


def asked_groups(
    texts: Sequence[str], concepts: Concepts, pooled: Concepts, words: Mapping[str, Sequence[str]]
) -> tuple[list[Concepts], Int[np.ndarray, " texts"]]:
    """The different requests among the texts, each as its groups by concept; and which of them each text makes."""
    if not any(texts):  # bare vectors need no patterns to be built
        return [{}], np.zeros(len(texts), int)
    found = {name: list(map(group_finder(name, groups, words), texts)) for name, groups in columns_of(concepts).items()}
    # A second pass, since a stray rare label would hide what kind of concept the others make, such as yes or no.
    for name, groups in columns_of(with_pooled(concepts, pooled)).items() if pooled else ():
        find, first = group_finder(name, groups, words), found.get(name, [()] * len(texts))
        found[name] = [named or find(text) for named, text in zip(first, texts, strict=True)]
    places: dict[tuple[tuple[str, ...], ...], int] = {}
    made = [places.setdefault(named, len(places)) for named in zip(*found.values(), strict=True)]
    requests: list[Concepts] = [
        {name: groups for name, groups in zip(found, named, strict=True) if groups} for named in places
    ]
    return requests, np.array(made)


def query_that_asks(concepts: Concepts, pooled: Concepts, words: Mapping[str, Sequence[str]]) -> str | None:
    """A query that names one of the groups, or None if no word does."""
    texts = [word for extra in words.values() for word in extra]
    for name, groups in columns_of(with_pooled(concepts, pooled)).items():
        phrases = (*phrases_for(name, tuple(groups)), *map(words_of, (*groups, name)))
        texts += [text for phrase in phrases for text in (phrase, f"{phrase} person")]
    texts = [*_USUAL_ASKS, *texts]
    requests, made = asked_groups(texts, concepts, pooled, words)
    return next((text for text, place in zip(texts, made, strict=True) if requests[place]), None)


def note(asked: Concepts, skipped: set[str], edit_named: bool, remainder: str, edited: bool) -> str:
    """Why a query was not debiased as a whole, or should not have been. Skipping is no news to the caller."""
    named = [group for name, groups in asked.items() if name not in skipped for group in groups]
    cause = f"names the group {' and '.join(named)}, so " if named else ""
    if remainder and not edited:
        return f"{cause}it passes unedited: this debiaser was not fitted for {remainder} alone"
    if not named:
        return ""
    if edit_named:
        return f"{cause}debiasing undoes what was asked"
    return cause + (f"it is debiased only for {remainder}" if edited else "it passes unedited")
