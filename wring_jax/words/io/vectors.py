"""A vocabulary with its vectors, and the look-up of words in it."""

import copy
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from wring_jax import limits
from wring_jax.errors import InputError, file_name, warn

Words = str | Iterable[str]
_NAMED = 10


def as_words(words: Words) -> list[str]:
    """One string is a comma-separated list, never a list of letters."""
    if isinstance(words, str):
        return [word.strip() for word in words.split(",") if word.strip()]
    return [str(word) for word in words]


def as_pairs(pairs: Iterable[Sequence[str]]) -> list[tuple[str, str]]:
    pairs = list(pairs)
    for pair in pairs:
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError(f"{pair!r} is not a pair of words. Pass pairs such as [('he', 'she'), ('boy', 'girl')].")
    return [(str(first), str(second)) for first, second in pairs]


def _as_matrix(words: Sequence[str], matrix: Any, name: str) -> Float[np.ndarray, "words dim"]:
    if hasattr(matrix, "detach"):
        matrix = matrix.detach().cpu().float()
    try:
        with np.errstate(over="ignore"):
            matrix = np.ascontiguousarray(np.asarray(matrix), np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: the vectors are not a table of numbers ({error}). Pass one row a word.") from error
    if matrix.ndim != 2 or len(matrix) != len(words) or matrix.size == 0:
        raise InputError(f"{name}: {len(words):,} words came with an array of shape {matrix.shape}. Pass a row a word.")
    check_dimensions(matrix.shape[1], name)
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise InputError(f"{name}: the vector of {words[finite.argmin()]!r} holds NaN or infinity. Mend or remove it.")
    return matrix


def check_dimensions(count: int, name: str) -> None:
    limits.check(count, limits.DIMENSIONS, f"dimensions in {name}", "Check that each row holds one word's vector.")


class WordVectors:
    """Words and their float32 vectors, one row each. Of a repeated word, the first row is kept, with a warning.

    Where every word is in lower case, as in GloVe 6B, look-up ignores case. Elsewhere case matters.

    >>> vectors = WordVectors(["he", "she"], [[1, 0], [0, 1]])
    >>> vectors["She"].tolist(), len(vectors)
    ([0.0, 1.0], 2)
    """

    # What `debias` has done to these rows: see words/repeats.py.
    _marks: Mapping[str, Any] = {}

    def __init__(self, words: Iterable[str], matrix: Any, *, name: str = "the word vectors") -> None:
        self.name = name
        self.words = tuple(map(str, words))
        self.matrix = _as_matrix(self.words, matrix, name)
        first = dict(zip(self.words[::-1], range(len(self.words) - 1, -1, -1), strict=True))
        if len(first) < len(self.words):
            repeats = [word for row, word in enumerate(self.words) if first[word] != row]
            warn(f"{file_name(name)}: left out {len(repeats):,} later rows of repeated words, such as {repeats[0]!r}.")
            self.matrix = self.matrix[sorted(first.values())]
            self.words = tuple(dict.fromkeys(self.words))
            first = {word: row for row, word in enumerate(self.words)}
        self._rows = first
        letters = "".join(self.words)
        self._caseless = letters == letters.lower()

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return self._row(word) is not None

    def __getitem__(self, word: str) -> Float[np.ndarray, " dim"]:
        return self.matrix[self.rows([word])[0]]

    def __repr__(self) -> str:
        return f"WordVectors({len(self):,} words, {self.matrix.shape[1]} dimensions, from {self.name})"

    def with_matrix(self, matrix: Any) -> Self:
        """The same words with other vectors."""
        twin = copy.copy(self)
        twin.matrix = _as_matrix(self.words, matrix, self.name)
        return twin

    def rows(self, words: Words, what: str = "the list", drop_missing: bool = False) -> Int[np.ndarray, " words"]:
        """The row of each word. A missing word is an error or, with `drop_missing`, a warning."""
        return self._find([(word,) for word in as_words(words)], what, drop_missing)[:, 0]

    def pair_rows(
        self, pairs: Iterable[Sequence[str]], what: str = "the pairs", drop_missing: bool = False
    ) -> Int[np.ndarray, "pairs 2"]:
        """As `rows`, but a pair is dropped whole."""
        return self._find(as_pairs(pairs), what, drop_missing)

    def _row(self, word: str) -> int | None:
        return self._rows.get(word.lower() if self._caseless else word)

    def _find(self, entries: Sequence[tuple[str, ...]], what: str, drop_missing: bool) -> np.ndarray:
        if not entries:
            raise InputError(f"There are no words in {what}. Give at least one.")
        missing = list(dict.fromkeys(word for entry in entries for word in entry if word not in self))
        rows = [[self._row(word) for word in entry] for entry in entries if all(word in self for word in entry)]
        more = f" and {len(missing) - _NAMED:,} more" if len(missing) > _NAMED else ""
        if missing and not (drop_missing and rows):
            named = ", ".join(f"{word!r}{self._near(word)}" for word in missing[:_NAMED])
            remedy = "Choose other words." if drop_missing else "Correct or remove them, or pass `drop_missing`."
            raise InputError(f"Words of {what} are not in {self.name}: {named}{more}. {remedy}")
        if missing:
            named = ", ".join(map(repr, missing[:_NAMED]))
            warn(f"Dropped {len(entries) - len(rows)} of {len(entries)} from {what}, for want of {named}{more}.")
        return np.array(rows, np.int64)

    def _near(self, word: str) -> str:
        folded = word.lower()
        near = [other for other in dict.fromkeys([folded, word.title(), word.upper()]) if other in self._rows]
        near = near or self._tagged(folded)
        # difflib is slow on a whole vocabulary, and a slip rarely changes both ends of a word.
        alike = (
            other
            for other in self.words
            if abs(len(other) - len(word)) < 3 and (other[:1].lower() == folded[:1] or other[-2:] == folded[-2:])
        )
        near = near or difflib.get_close_matches(folded if self._caseless else word, alike, n=3, cutoff=0.6)
        return f" (near matches: {', '.join(near)})" if near else ""

    def _tagged(self, word: str) -> list[str]:
        """The word with a prefix or a part of speech, as in /c/en/doctor, ▁doctor and doctor_NOUN. English is first."""
        word = word.replace(" ", "_")
        tagged = re.compile(rf"(.*[/:]|[▁Ġ]|[a-z]{{2}}_)?(?i:{re.escape(word)})([_|][A-Z]+)?")
        return sorted(filter(tagged.fullmatch, self.words), key=lambda other: not re.search(r"\ben[/:_]", other))[:3]


def as_vectors(vectors: Any) -> WordVectors:
    """Accept gensim's KeyedVectors, a mapping from word to vector, or a pair of words and an array."""
    if isinstance(vectors, WordVectors):
        return vectors
    if hasattr(vectors, "index_to_key"):
        return WordVectors(vectors.index_to_key, vectors.vectors[: len(vectors.index_to_key)])
    if isinstance(vectors, Mapping):
        return WordVectors(vectors.keys(), list(vectors.values()))
    if isinstance(vectors, tuple) and len(vectors) == 2:
        return WordVectors(*vectors)
    raise InputError(
        f"A {type(vectors).__name__} is not a set of word vectors. "
        "Pass load(path), WordVectors(words, array), gensim's KeyedVectors or a dict."
    )
