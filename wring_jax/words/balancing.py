"""Balancing a corpus by swapping words with their partners."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from wring_jax.errors import InputError
from wring_jax.words.io.corpus import Corpus, corpus_lines
from wring_jax.words.io.vectors import as_pairs
from wring_jax.words.io.wordlists import word_list

Partners = Iterable[Sequence[str]] | Mapping[str, str]

_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\bmr\.)(?<!\bms\.)(?<!\bdr\.)(?<!\bmrs\.)(?=\s)", re.IGNORECASE)
# "her" and "his" each have two partners. They are paired with each other, and these two words swap one way.
_ONE_WAY = {"him": "her", "hers": "his"}


def _partners(pairs: Partners | None) -> dict[str, str]:
    if pairs is None:
        return _partners(word_list("gender_pairs")) | _ONE_WAY
    stated = (
        pairs.items() if isinstance(pairs, Mapping) else [way for a, b in as_pairs(pairs) for way in ((a, b), (b, a))]
    )
    partners: dict[str, str] = {}
    for word, partner in ((word.lower(), partner.lower()) for word, partner in stated):
        if not _WORD.fullmatch(word):
            raise InputError(f"{word!r} is not a single token, so it would never be swapped. Use letters and digits.")
        if partners.setdefault(word, partner) != partner:
            raise InputError(f"{word!r} is paired with {partners[word]!r} and with {partner!r}. State one partner.")
    if not partners:
        raise InputError("There are no pairs to swap. Give at least one.")
    return partners


def balance(
    corpus: Corpus,
    pairs: Partners | None = None,
    *,
    probability: float = 0.5,
    by_sentence: bool = False,
    append: bool = False,
    seed: int = 0,
) -> Iterator[str]:
    """Yield the lines of a file or a list, with each listed word swapped for its partner at random, its case kept.

    Args:
        pairs: Pairs that swap both ways, or a dict of one-way swaps. The default is the "gender_pairs" list, with him
            to her and hers to his.
        probability: 0 changes nothing, 0.5 balances in expectation, and 1 mirrors the bias.
        by_sentence: Draw once a sentence, which keeps its pronouns consistent, and not once a word.
        append: Draw nothing, and follow each line with its fully swapped copy.

    >>> list(balance(["He was talking to the GIRL."], probability=1))
    ['She was talking to the BOY.']
    """
    if not 0 <= probability <= 1:
        raise InputError(f"probability is {probability}. Pass a value from 0 to 1.")
    partners, rng = _partners(pairs), np.random.default_rng(seed)

    def swapped(text: str, chance: float) -> str:
        def swap(match: re.Match[str]) -> str:
            word = match[0]
            if (partner := partners.get(word.lower())) is None or rng.random() >= chance:
                return word
            return partner.upper() if word.isupper() else partner.capitalize() if word[0].isupper() else partner

        return _WORD.sub(swap, text)

    def lines() -> Iterator[str]:
        for line in corpus_lines(corpus):
            if append:
                yield from (line, swapped(line, 1))
            elif by_sentence:
                yield "".join(swapped(part, rng.random() < probability) for part in _SENTENCE_END.split(line))
            else:
                yield swapped(line, probability)

    return lines()
