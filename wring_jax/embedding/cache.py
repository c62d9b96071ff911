"""Finished embeddings, by content. SQLite makes each batch whole or absent, and lets runs share the file."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from wring_jax.encoders.loading import Encoder
from wring_jax.encoders.text_only import SentenceEncoder
from wring_jax.errors import InputError
from wring_jax.files import cache_folder

# Raise it when decoding, preprocessing or a tower changes its results. Each version has its own file.
_VERSION = 1
# Or raise that of one kind of input, which leaves the others in use.
_KIND_VERSIONS = {"text": " 2"}
_LOCK_SECONDS = 120


class Entry(NamedTuple):
    vector: np.ndarray
    note: str = ""


class Cache:
    """One encoder's entries for one kind of input. Threads may share it."""

    def __init__(self, database: sqlite3.Connection, scope: str) -> None:
        self._database, self._scope, self._lock = database, scope.encode(), threading.Lock()

    def key(self, content: bytes) -> bytes:
        return hashlib.sha256(self._scope + content).digest()

    def get(self, key: bytes) -> Entry | None:
        with self._lock:
            rows = self._database.execute("SELECT vector, note FROM embeddings WHERE key = ?", (key,)).fetchall()
        return Entry(np.frombuffer(rows[0][0], "<f4"), rows[0][1]) if rows else None

    def put(self, entries: Iterable[tuple[bytes, Entry]]) -> None:
        rows = [(key, entry.vector.astype("<f4").tobytes(), entry.note) for key, entry in entries]
        with self._lock, self._database:
            self._database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?)", rows)


@contextmanager
def open_cache(encoder: Encoder | SentenceEncoder, kind: str) -> Iterator[Cache]:
    path = cache_folder("embeddings") / f"v{_VERSION}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, check_same_thread=False)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB, note TEXT)")
            content = encoder.content(kind) if isinstance(encoder, Encoder) else encoder.checkpoint.content
            scope = f"{content} {encoder.dtype} {kind}{_KIND_VERSIONS.get(kind, '')}\n"
            yield Cache(database, scope)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"{path}: the embedding cache cannot be written ({error}). Finished work is kept: free some space or set "
            "WRING_CACHE to another folder, then run the command again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: the embedding cache is damaged ({error}). Delete it, and run again.") from error
