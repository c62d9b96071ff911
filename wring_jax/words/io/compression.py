"""Reading a file that may be compressed."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from xopen import xopen

from wring_jax.errors import InputError


@contextmanager
def unpacked(path: Path | str) -> Iterator[io.BufferedReader]:
    try:
        # A descriptor has no name, so xopen goes by content: a browser may unpack a download and keep its ".gz".
        with open(os.open(path, os.O_RDONLY), "rb") as raw, xopen(raw, "rb", threads=0) as file:  # noqa: PTH123
            yield io.BufferedReader(cast(io.RawIOBase, file), 1 << 20)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"{path} cannot be read ({error}). If it is damaged or cut short, get it again.") from error
