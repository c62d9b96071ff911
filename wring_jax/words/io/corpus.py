"""A plain text corpus, and its co-occurrence counts."""

import io
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xopen import xopen

from wring_jax.errors import InputError
from wring_jax.files import atomic_write
from wring_jax.words.io.compression import unpacked

Corpus = Path | str | Iterable[str]

_TOKEN = re.compile(r"[^\W_]+")


class Cooccurrence(NamedTuple):
    """The vocabulary, most frequent first, and the entries of X that are not zero."""

    words: list[str]
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray


def write_corpus(lines: Iterable[str], path: Path) -> None:
    with atomic_write(path) as scratch, xopen(scratch, "wt", threads=0, newline="") as file:
        ended = True
        for line in lines:
            file.write(line if ended else f"\n{line}")
            ended = line.endswith(("\n", "\r"))


def corpus_lines(corpus: Corpus) -> Iterator[str]:
    """The lines of a UTF-8 file, compressed or not, or those of any iterable."""
    if not isinstance(corpus, str | Path):
        yield from corpus
        return
    with unpacked(corpus) as file:
        try:
            yield from io.TextIOWrapper(file, "utf-8-sig", newline="")
        except UnicodeDecodeError as error:
            raise InputError(f"{corpus} cannot be read ({error}). Pass a file of UTF-8 text.") from error


def tokens_of(line: str) -> list[str]:
    return _TOKEN.findall(line.lower())


def cooccurrence(corpus: Corpus, window: int, min_count: int, vocabulary: int) -> Cooccurrence:
    """Sum 1/distance over pairs of lower-cased tokens within a line. Rare words go first, as in GloVe's own tools."""
    from scipy import sparse

    numbers: dict[str, int] = defaultdict(count().__next__)
    stream, lengths = array("i"), array("q")
    for line in corpus_lines(corpus):
        line_tokens = tokens_of(line)
        stream.extend(map(numbers.__getitem__, line_tokens))
        lengths.append(len(line_tokens))
    seen = list(numbers)
    frequency = np.bincount(np.asarray(stream), minlength=len(seen))
    kept = np.argsort(-frequency, kind="stable")[: min(vocabulary, int(np.sum(frequency >= min_count)))]
    ranks = np.full(len(seen), -1, np.int32)
    ranks[kept] = np.arange(len(kept))
    tokens, lines = ranks[np.asarray(stream)], np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    tokens, lines = tokens[tokens >= 0], lines[tokens >= 0]
    counts = sparse.csr_array((len(kept), len(kept)), dtype=np.float32)
    for distance in range(1, min(window, max(lengths, default=0)) + 1):
        together = lines[distance:] == lines[:-distance]
        pairs = tokens[:-distance][together], tokens[distance:][together]
        counts += sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs), shape=counts.shape) / distance
    both = (counts + counts.T).tocoo()
    if not both.nnz:
        raise InputError(
            f"No line of the corpus has two words that occur {min_count} times or more. "
            "Pass more text, with a sentence or a paragraph on each line, or lower `min_count`."
        )
    return Cooccurrence([seen[number] for number in kept], both.row, both.col, both.data.astype(np.float32))
