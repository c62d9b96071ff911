"""Files compressed with gzip, bzip2 or xz."""

import bz2
import gzip
import lzma
import re
import zlib
from functools import partial
from pathlib import Path
from typing import Any

DAMAGED = (EOFError, OSError, zlib.error, lzma.LZMAError)
SUFFIXES = (".gz", ".bz2", ".xz")

_READERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open, rb"\xfd7zXZ": lzma.open}
_WRITERS: dict[str, Any] = dict(zip(SUFFIXES, (partial(gzip.open, compresslevel=3), bz2.open, lzma.open), strict=True))


def open_to_read(path: Path | str, mode: str, **options: Any) -> Any:
    """Open a file, decompressed as its first bytes say. A pipe cannot be read twice, and is taken as plain."""
    if not Path(path).is_file():
        return open(path, mode, **options)  # noqa: PTH123
    with Path(path).open("rb") as file:
        start = file.read(10)
    return next((reader for magic, reader in _READERS.items() if re.match(magic, start)), open)(path, mode, **options)


def open_to_write(path: Path, mode: str, **options: Any) -> Any:
    """The file's name chooses its compression."""
    return _WRITERS.get(path.suffix.lower(), open)(path, mode, **options)
