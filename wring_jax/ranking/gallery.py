"""A gallery's rows on the host, in memory or in a memory map."""

import mmap
from collections.abc import Iterator
from threading import Lock
from typing import Any

import numpy as np
from jaxtyping import Float

_STRIP = 2048
_REGION_BYTES, _REGIONS = 2**21, 6
# Outside these lengths, float32 products of a row lose their precision or overflow.
_SHORTEST, _LONGEST = 1e-25, 1e30


class Gallery:
    """Embeddings that are never copied whole. Indexing gives float32 rows of unit length.

    Args:
        rows: Any float array, in memory or mapped.
        streamed: Whether to hand the pages of a memory map back after each read.
    """

    def __init__(self, rows: Float[np.ndarray, "rows dim"], streamed: bool = False) -> None:
        self.rows, self.shape, self._reading = rows, rows.shape, Lock()
        self._map = memory_map(rows) if streamed else None
        self.streamed = self._map is not None
        lengths = np.empty(len(rows))
        for strip, _ in self.strips(_STRIP):
            lengths[strip] = _lengths(self.read(strip))
        usable = (lengths >= _SHORTEST) & (lengths <= _LONGEST)
        self.unusable = np.flatnonzero(~usable)
        self.scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=usable).astype(np.float32)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Float[np.ndarray, "some dim"]:
        index = index if isinstance(index, slice) else np.asarray(index)
        return self.read(index) * self.scale[index, None]

    def read(self, index: slice | np.ndarray) -> Float[np.ndarray, "some dim"]:
        """Rows as they are stored, in float32."""
        if self._map is None:
            return np.ascontiguousarray(self.rows[index], np.float32)
        if isinstance(index, slice) and index.step is None:
            parts: Any = [index]
        else:  # one scattered row can bring in megabytes of its neighbours, so pages go back every few regions
            rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
            regions = rows // max(_REGION_BYTES // self.rows[0].nbytes, 1)
            parts = np.split(rows, np.flatnonzero(np.diff(regions))[_REGIONS - 1 :: _REGIONS] + 1)
        found = []
        for part in parts:
            with self._reading:
                found.append(np.array(self.rows[part], np.float32, order="C"))
                self._map.madvise(mmap.MADV_DONTNEED)
        return np.concatenate(found) if len(found) > 1 else found[0]

    def strips(self, size: int) -> Iterator[tuple[slice, int]]:
        """Runs of rows of one length, each with the number of rows that it shares with the run before."""
        size = min(size, len(self))
        for start in range(0, len(self), size):
            first = min(start, len(self) - size)
            yield slice(first, first + size), start - first


def _lengths(rows: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, " rows"]:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        squares = np.vecdot(rows, rows).astype(np.float64)
        extreme = ~((squares > 1e-20) & (squares < 1e30))
        squares[extreme] = np.square(rows[extreme], dtype=np.float64).sum(axis=1)
    return np.sqrt(squares)


def memory_map(rows: np.ndarray) -> mmap.mmap | None:
    """The read-only map behind an array, if it has one whose pages can be handed back."""
    base: Any = rows
    while isinstance(base, np.ndarray):
        base = base.base
    usable = isinstance(base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(base).readonly
    return base if usable else None
