"""GloVe text, word2vec text and binary, fastText .vec and CSV files, compressed or not.

Everything is split as bytes: real vocabularies hold U+00A0 and U+0085, which Python's text methods take for spaces.
"""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Literal, get_args

import numpy as np
from xopen import xopen

from wring_jax.errors import InputError, choices, file_name, warn
from wring_jax.files import atomic_write, refuse_existing
from wring_jax.words.io.compression import unpacked
from wring_jax.words.io.vectors import WordVectors, check_dimensions

Format = Literal["glove", "word2vec", "binary"]
Line = tuple[int, bytes]

_CHUNK = 4096
_LONGEST_LINE = 1 << 22
_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})\s*")
_CSV_HEADER = re.compile(rb'[\s"]*word[ "]*([,;\t])[ "]*x1\b', re.IGNORECASE)
# write_csv puts an apostrophe before text that a spreadsheet would run as a formula.
_ESCAPE = re.compile(r"^'(?=\s*[=+\-@＝＋－＠])(?![+-]\d+(\.\d+)?$)")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_LAYOUT = (
    "Each row needs a word and then its numbers, with spaces between them and decimal points. A CSV must begin with "
    "the header word,x1,x2 and so on."
)
_OTHER_FILES: dict[bytes | tuple[bytes, ...], str] = {
    b"PK\x03\x04": "a zip archive. Unpack it and pass one of its files",
    b"\xba\x16\x4f\x2f": "a fastText model. Pass the .vec file that goes with it",
    b"\x93NUMPY": "an array with no words. In Python, pass WordVectors(words, array)",
    b"\x80": "a pickle, which is unsafe to open. Save it from gensim with save_word2vec_format",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "UTF-16 text. Save it as UTF-8",
    (b"<!DOCTYPE", b"<!doctype", b"<html>\n", b"<html lang"): "a web page. Download the vectors again",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with git lfs pull",
}


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _trailing_numbers(line: bytes) -> int:
    fields = line.split()[1:]
    return next((count for count, field in enumerate(reversed(fields)) if not _is_number(field)), len(fields))


def _lines(file: IO[bytes], path: Path, start: int) -> Iterator[Line]:
    """The lines that are not empty, with their numbers."""
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), start):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"{path}, line {number}: it is over {_LONGEST_LINE:,} bytes long. {_LAYOUT}")
        if b"\r" in line.strip():
            raise InputError(f"{path}, line {number}: it has a lone carriage return. End the lines with LF or CRLF.")
        if line := (line.removeprefix(codecs.BOM_UTF8) if number == 1 else line).rstrip():
            yield number, line


def _odd_row(number: int, line: bytes, dim: int, path: Path) -> tuple[bytes, list[float]]:
    """Split from the right, for words that hold spaces, and to say what is wrong with a bad row."""
    fields = line.rsplit(None, dim)
    if len(fields) == dim and line[:1] == b" " and all(map(_is_number, fields)):
        fields.insert(0, b" ")
    word, *values = fields
    if len(values) < dim or _trailing_numbers(line) > dim:
        cause = f"it has {_trailing_numbers(line)} numbers where {dim} are expected"
    elif bad := [value for value in values if not _is_number(value)]:
        cause = f"{bad[0][:40].decode(errors='replace')!r} is not a number"
    else:
        return word.lstrip() or word, [float(value) for value in values]
    raise InputError(f"{path}, line {number}: {cause}. {_LAYOUT}")


def _text_rows(lines: list[Line], dim: int, path: Path) -> tuple[Iterable[bytes], np.ndarray]:
    try:
        words, rests = zip(*(line.split(None, 1) for _, line in lines), strict=True)
        # A word of other bytes among the numbers must fail here, and not be taken for a separator.
        matrix = np.loadtxt([rest.decode("ascii") for rest in rests], np.float32, comments=None, ndmin=2)
        if matrix.shape == (len(lines), dim):
            return words, matrix
    except ValueError:
        pass
    words, rows = zip(*(_odd_row(number, line, dim, path) for number, line in lines), strict=True)
    with np.errstate(over="ignore"):
        return words, np.array(rows, np.float32)


def _read_text(lines: Iterator[Line], dim: int, path: Path) -> tuple[list[bytes], np.ndarray]:
    words: list[bytes] = []
    numbers = bytearray()
    while chunk := list(islice(lines, _CHUNK)):
        more, matrix = _text_rows(chunk, dim, path)
        words.extend(more)
        numbers += matrix.data
    return words, np.frombuffer(numbers, np.float32).reshape(-1, dim)


def _csv_rows(lines: Iterator[Line], separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in lines:
        try:
            cells = next(
                csv.reader([line.decode(errors="surrogateescape")], delimiter=separator, skipinitialspace=True)
            )
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: it cannot be read as CSV ({error}).") from error
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def _read_csv(lines: Iterator[Line], separator: str, limit: int | None, path: Path) -> tuple[list[bytes], np.ndarray]:
    """The explorer's export: a header of word, x1, x2 and so on, and a row for each word."""
    rows = _csv_rows(lines, separator, path)
    number, (_, *names) = next(rows)
    check_dimensions(dim := len(names), str(path))
    if odd := [name for axis, name in enumerate(names, 1) if name.strip().lower() != f"x{axis}"]:
        raise InputError(f"{path}, line {number}: the column {odd[0]!r} is out of place. Keep word, x1, x2 and so on.")
    words, numbers = [], bytearray()
    for number, (word, *values) in islice(rows, limit):
        if len(values) != dim:
            raise InputError(f"{path}, line {number}: it has {len(values)} numbers where {dim} are expected.")
        try:
            with np.errstate(over="ignore"):
                numbers += np.array(values, np.float32).data
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Write plain numbers, with decimal points.") from error
        if not word.strip(" "):
            raise InputError(f"{path}, line {number}: it has no word. Give it one, or remove the row.")
        words.append(_ESCAPE.sub("", word.strip(" ")).encode(errors="surrogateescape"))
    if not words:
        raise InputError(f"{path} has a header and no words. Export it again.")
    matrix = np.frombuffer(numbers, np.float32).reshape(-1, dim)
    if b"total" in words[-1].lower() and np.allclose(matrix[:-1].sum(axis=0, dtype=float), matrix[-1], 1e-3, 0.01):
        raise InputError(f"{path}, line {number}: it is the total of the rows above it, and no word. Remove it.")
    return words, matrix


def _read_binary(file: IO[bytes], count: int, dim: int) -> tuple[list[bytes], np.ndarray]:
    """Up to `count` whole entries. Memory follows the file's size, whatever its header claims."""
    words: list[bytes] = []
    numbers, buffer, at = bytearray(), b"", 0
    while len(words) < count:
        space = buffer.find(b" ", at)
        end = space + 1 + 4 * dim
        if space >= 0 and end <= len(buffer):
            words.append(buffer[at:space].lstrip(b"\n"))
            numbers += buffer[space + 1 : end]
            at = end
        elif len(buffer) - at < _LONGEST_LINE and (more := file.read(1 << 20)):
            buffer, at = buffer[at:] + more, 0
        else:
            break
    return words, np.frombuffer(numbers, "<f4").reshape(-1, dim)


def _is_binary(sample: bytes, dim: int, path: Path) -> bool:
    if _trailing_numbers(sample.lstrip().partition(b"\n")[0]) >= dim:
        return False
    return ".bin" in path.name.lower() or bool(_CONTROL_BYTES.search(sample))


def _read(path: Path, limit: int | None) -> tuple[list[bytes], np.ndarray, Format]:
    with unpacked(path) as file:
        start = file.peek(32)
        for magic, what in _OTHER_FILES.items():
            if start.startswith(magic):
                raise InputError(f"{path} is {what}.")
        lines = _lines(file, path, 1)
        if (first := next(lines, None)) is None:
            raise InputError(f"{path} is empty. {_LAYOUT}")
        if columns := _CSV_HEADER.match(first[1]):
            return *_read_csv(chain([first], lines), columns[1].decode(), limit, path), "glove"
        header = _HEADER.fullmatch(first[1])
        count, dim = map(int, header.groups()) if header else (None, _trailing_numbers(first[1]))
        check_dimensions(dim, str(path))
        if dim == 0 or count == 0:
            raise InputError(f"{path}, line {first[0]}: it is neither a vector nor a count and a dimension. {_LAYOUT}")
        if count is None:
            return *_read_text(islice(chain([first], lines), limit), dim, path), "glove"
        wanted = min(count, limit or count)
        binary = _is_binary(file.peek(1 << 19), dim, path)
        words, matrix = _read_binary(file, wanted, dim) if binary else _read_text(islice(lines, limit), dim, path)
    if len(words) != wanted:
        raise InputError(
            f"{path}: its header promises {count:,} words, and it holds {len(words):,}. "
            "Download it again if it was cut short, or correct its first line."
        )
    return words, matrix, "binary" if binary else "word2vec"


def read_vectors(path: Path, limit: int | None = None) -> tuple[WordVectors, Format]:
    """The first `limit` words of a file, and its format, which is told from its content."""
    raw, matrix, format = _read(path, limit)
    words = [word.decode(errors="replace") for word in raw]
    if broken := [word for word, old in zip(words, raw, strict=True) if "\ufffd" in word and word.encode() != old]:
        warn(f"{file_name(path)}: {len(broken):,} words are not valid UTF-8, and are read like {broken[0]!r}.")
    return WordVectors(words, matrix, name=str(path)), format


def format_for(path: Path, text: Format = "glove") -> Format:
    """Binary for .bin, word2vec text for .vec, and `text` for any other name."""
    suffix = Path(path.stem if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst") else path).suffix.lower()
    return "binary" if suffix == ".bin" else "word2vec" if suffix == ".vec" else text


def known_format(format: str) -> str:
    if format.lower() not in get_args(Format):
        raise InputError(f"There is no format called {format!r}. {choices(format, get_args(Format))}")
    return format.lower()


def write_vectors(vectors: WordVectors, path: Path, format: str, overwrite: bool) -> None:
    format = known_format(format)
    refuse_existing([path], overwrite)
    # GloVe's own files have words with spaces inside; readers of the other formats stop at the first space.
    writable = re.compile(r" |\S+( \S+)*" if format == "glove" else r"\S+", re.ASCII)
    for word in vectors.words:
        if not writable.fullmatch(word) or (" " in word and _trailing_numbers(word.encode())):
            raise InputError(f"{path}: the {format} format cannot hold the word {word!r}. Replace its white space.")
    count, dim = vectors.matrix.shape
    numbers = b" %.9g" * dim + b"\n"  # nine digits give every float32 back exactly
    with atomic_write(path) as scratch, xopen(scratch, "wb", threads=0) as file:
        if format != "glove":
            file.write(b"%d %d\n" % (count, dim))
        for word, row in zip(vectors.words, vectors.matrix.astype("<f4", copy=False), strict=True):
            values = b" " + row.tobytes() + b"\n" if format == "binary" else numbers % tuple(row.tolist())
            file.write(word.encode() + values)
