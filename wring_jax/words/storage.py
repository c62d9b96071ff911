"""Word vectors from a file or a model, and back to a file."""

import re
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

import numpy as np

from wring_jax.errors import InputError, file_name, warn
from wring_jax.words import repeats
from wring_jax.words.io.files import Format, format_for, read_vectors, write_vectors
from wring_jax.words.io.vectors import WordVectors, as_vectors

_HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".bz2", ".xz", ".csv", ".tsv", ".zip", ".w2v", ".kv", ".npy")


def _first(vectors: WordVectors, limit: int | None) -> WordVectors:
    return WordVectors(vectors.words[:limit], vectors.matrix[:limit], name=vectors.name)


def load_with_format(source: str | Path, limit: int | None) -> tuple[WordVectors, Format]:
    if limit is not None and limit < 1:
        raise InputError(f"limit is {limit}. Pass 1 or more.")
    path = Path(source).expanduser()
    if path.is_file():
        vectors, format = read_vectors(path, limit)
        return repeats.recall(vectors), format
    if source == "demo":
        return _first(demo_vectors(), limit), "glove"
    hub_name = isinstance(source, str) and _HUB_NAME.fullmatch(source) and path.suffix.lower() not in _FILE_SUFFIXES
    if not (hub_name or path.is_dir()):
        raise InputError(
            f"{source} does not exist. Pass a file of word vectors, a model's folder, or a Hugging Face name with its "
            "owner, such as google-bert/bert-base-uncased."
        )
    from wring_jax.words.io.token_table import read_token_table

    table = read_token_table(source)
    if (table.folder / "modules.json").is_file():
        warn(f"This reads the token table of {file_name(source)}, and not its sentence encoder: see wring words seat.")
    return repeats.recall(_first(table.whole_words(), limit)), "glove"


def load(source: str | Path, *, limit: int | None = None) -> WordVectors:
    """Read the first `limit` word vectors of a file, or of a Hugging Face model's token table.

    A file may be GloVe text, word2vec text or binary, fastText .vec or the explorer's CSV, plain or compressed with
    gzip, bzip2 or xz: its content tells which. From a model's name or folder come the input rows of the tokens that are
    whole words, and not what its encoder makes of them: for that, see `seat`. "demo" gives `demo_vectors()`.
    """
    return load_with_format(source, limit)[0]


def save(vectors: Any, path: str | Path, *, format: Format | None = None, overwrite: bool = False) -> None:
    """Write "glove" text, "word2vec" text or word2vec "binary", compressed if the name ends in .gz, .bz2 or .xz.

    The default is binary for .bin, word2vec text for .vec, and otherwise GloVe text, which has no header line.
    """
    path = Path(path).expanduser()
    write_vectors(vectors := as_vectors(vectors), path, format or format_for(path), overwrite)
    repeats.remember(vectors)


def demo_vectors() -> WordVectors:
    """A few thousand words that come with the package, derived from all-MiniLM-L6-v2 (Apache-2.0).

    >>> "nurse" in demo_vectors()
    True
    """
    with as_file(files("wring_jax.words.io.wordlists") / "demo_vectors.npz") as path, np.load(path) as stored:
        return WordVectors(stored["words"].tolist(), stored["matrix"], name="the demo vectors")
