"""The gallery as a sweep reads it: in tiles of fixed shape, from memory or from a memory map."""

import mmap
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8, UInt16
from threadpoolctl import threadpool_limits

from wring_jax import devices
from wring_jax.kernels import topk
from wring_jax.kernels.vectors import dot, matmul, take

# Tiles never depend on the memory budget, so neither does the order of any sum.
TILE = 512
_SUM_TILE, _AT_ONCE = 1024, 4
_STRIP = 2048
_FRAME_SAMPLE = 2048


def tiles(rows: Int[np.ndarray, " rows"], size: int = TILE) -> Iterator[tuple[Int[np.ndarray, " size"], int]]:
    """Runs of `size` indices, the last padded with repeats, each with the number that are real."""
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        yield np.concatenate([part, np.full(size - len(part), part[-1])], dtype=np.int32), len(part)


def tile_scores(
    rows: Float[Array, "tile dim"], scale: Float[Array, " tile"], columns: Float[Array, "dim columns"]
) -> Float[Array, "tile columns"]:
    # Leftover columns would be summed in another order, and so round differently in blocks of other widths.
    whole = jax.lax.optimization_barrier(jnp.pad(columns, ((0, 0), (0, -columns.shape[1] % 16))))
    return matmul(rows * scale[:, None], whole)[:, : columns.shape[1]]


def _weighted_sum(
    source: Array,
    index: Array | None,
    scale: Array,
    places: UInt16[Array, "tile replicates"],
    counts: UInt8[Array, "tile replicates"],
    depth: Array,
) -> Float[Array, "replicates dim"]:
    """Each replicate adds its own rows in order, so its sum is the same in any block. Most draw few of a tile's."""

    def add(step: Array, total: Array) -> Array:
        some, copies = (jax.lax.dynamic_slice_in_dim(each, _AT_ONCE * step, _AT_ONCE) for each in (places, counts))
        rows = some if index is None else take(index, some)
        for row, weight in zip(rows, copies * take(scale, some), strict=True):
            total = total + take(source, row) * weight[:, None]
        return total

    return jax.lax.fori_loop(0, -(-depth // _AT_ONCE), add, jnp.zeros((counts.shape[1], source.shape[1]), scale.dtype))


def _drawn_first(counts: UInt8[np.ndarray, "some replicates"]) -> tuple[np.ndarray, np.ndarray, int]:
    """Down each column, the places and counts of the rows that were drawn; and the most that any column has."""
    by_replicate = counts.T.ravel()
    drawn = np.flatnonzero(by_replicate > 0)
    columns = drawn // len(counts)
    sizes = np.bincount(columns, minlength=counts.shape[1])
    cells = (np.arange(len(drawn)) - (np.cumsum(sizes) - sizes).take(columns)) * len(sizes) + columns
    places, copies = (np.zeros((_SUM_TILE, len(sizes)), dtype) for dtype in (np.uint16, np.uint8))
    places.ravel()[cells], copies.ravel()[cells] = drawn - columns * len(counts), by_replicate.take(drawn)
    return places, copies, int(sizes.max())


_sum_tile = devices.compile_sharded(_weighted_sum, (None, None, None, 1, 1, None))
_squares = jax.jit(lambda rows, _: dot(rows, rows))
_scores = jax.jit(lambda rows, scale, vectors: matmul(vectors, rows.T) * scale[None])


@jax.jit
def _sketch(rows: Array, scale: Array, frame: topk.Frame) -> Array:
    return topk.sketch(rows * scale[:, None] - frame.mean[None], frame.axes)


class Gallery:
    """Embeddings that are never copied whole: each row's scale to unit length is applied to what is computed from it.

    Args:
        rows: Any float array, in memory or mapped.
        head: The number of axes in the sketch that bounds scores.
        streamed: Whether to hand the pages of a memory map back after each read.
        unit: Whether rows are scaled to unit length. If not, they share one scale, which keeps their ranking.
    """

    def __init__(
        self, rows: Float[np.ndarray, "rows dim"], head: int = 64, streamed: bool = False, unit: bool = True
    ) -> None:
        self.rows, self._head = rows, min(head, rows.shape[1], len(rows))
        self._sketching, self._reading = Lock(), Lock()
        self._map = memory_map(rows) if streamed else None
        lengths = np.sqrt(self._by_strip(_squares, np.empty(len(rows), np.float32), scale=np.empty(len(rows), "f4")))
        self.unusable = np.flatnonzero(~np.isfinite(lengths) | ((lengths == 0) & unit))
        lengths = lengths if unit else np.full_like(lengths, lengths.max())
        self.scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _resident(self) -> Array | None:
        # On the CPU, float32 rows are used where they lie.
        return None if self._map else devices.replicated(np.asarray(self.rows, np.float32))

    def read(self, index: slice | np.ndarray) -> Float[np.ndarray, "some dim"]:
        if self._map is None:
            return np.asarray(self.rows[index], np.float32)
        if isinstance(index, slice) and index.step is None:
            parts: Any = [index]
        else:  # one scattered row can bring in megabytes of its neighbours, so pages go back every few rows
            rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
            parts = np.array_split(rows, len(rows) // 16 + 1)
        found = []
        for part in parts:
            with self._reading:
                found.append(np.array(self.rows[part], np.float32))
                self._map.madvise(mmap.MADV_DONTNEED)
        return np.concatenate(found) if len(found) > 1 else found[0]

    def strips(self, size: int) -> Iterator[tuple[slice, int]]:
        """Runs of rows of one length, each with the number of rows that it shares with the run before."""
        size = min(size, len(self))
        for start in range(0, len(self), size):
            first = min(start, len(self) - size)
            yield slice(first, first + size), start - first

    def _by_strip(
        self, work: Callable[..., Array | np.ndarray], out: np.ndarray, *more: Any, scale: np.ndarray
    ) -> np.ndarray:
        for strip, _ in self.strips(_STRIP):
            out[strip] = work(self.read(strip), scale[strip], *more)
        return out

    def tile(self, index: Int[np.ndarray, " tile"]) -> tuple[Any, Any, Float[np.ndarray, " tile"]]:
        """Arguments for `take`, and the rows' scales."""
        if self._resident is None:
            return self.read(index), None, self.scale[index]
        return self._resident, index, self.scale[index]

    def unit_rows(self, index: slice | np.ndarray = slice(None)) -> Float[np.ndarray, "some dim"]:
        return self.read(index) * self.scale[index, None]

    def scores(self, vectors: Float[np.ndarray, "vectors dim"]) -> Float[np.ndarray, "vectors rows"]:
        out = np.empty((len(vectors), len(self)), np.float32)
        self._by_strip(lambda *parts: np.asarray(_scores(*parts)).T, out.T, jnp.asarray(vectors), scale=self.scale)
        return out

    def weighted_mean(
        self, rows: Int[np.ndarray, " some"], weights: UInt8[np.ndarray, "some replicates"]
    ) -> Float[np.ndarray, "replicates dim"]:
        """The mean of the unit rows for each column of weights; zero for a column with none."""
        total = np.zeros((weights.shape[1], self.rows.shape[1]))
        for start, (index, real) in zip(count(0, _SUM_TILE), tiles(rows, _SUM_TILE)):
            total += np.asarray(_sum_tile(*self.tile(index), *_drawn_first(weights[start : start + real])))
        return (total / np.maximum(weights.sum(axis=0, dtype=np.int32), 1)[:, None]).astype(np.float32)

    @property
    def sketch(self) -> tuple[topk.Frame, Float[Array, "rows head+1"], Float[np.ndarray, " rows"]]:
        """A frame on roughly the principal axes, each row in that frame, and each row's distance from the mean."""
        with self._sketching:  # threads must not each make their own
            return self._sketched

    @cached_property
    def _sketched(self) -> Any:
        sample = self.unit_rows(np.arange(0, len(self), -(-len(self) // _FRAME_SAMPLE)))
        frame = _frame(sample, self._head)
        sketches = self._by_strip(
            _sketch, devices.shareable((len(self), self._head + 1), np.float32), frame, scale=self.scale
        )
        return frame, devices.replicated(sketches), np.sqrt(np.einsum("ij,ij->i", sketches, sketches))


def _frame(sample: Float[np.ndarray, "sample dim"], head: int) -> topk.Frame:
    """Subspace iteration on the host, where it takes less time than compiling it would."""
    offsets = sample - sample.mean(axis=0)
    axes = np.random.default_rng(0).standard_normal((sample.shape[1], head), np.float32)
    with threadpool_limits(1, "blas"):
        for _ in range(3):
            axes = np.linalg.qr(offsets.T @ (offsets @ axes))[0]
    return topk.Frame(*devices.replicated((sample.mean(axis=0), axes)))


def memory_map(rows: np.ndarray) -> mmap.mmap | None:
    """The read-only map behind an array, if it has one whose pages can be handed back."""
    base: Any = rows
    while isinstance(base, np.ndarray):
        base = base.base
    usable = isinstance(base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(base).readonly
    return base if usable else None
