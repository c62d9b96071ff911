"""A gallery's unit rows, on the device or read from the host a tile at a time, and sums and maps over them."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wring_jax.kernels.vectors import take

_STRIP = 2048
_REGION_BYTES, _REGIONS = 2**21, 6
# Outside these lengths, float32 products of a row lose their precision or overflow.
_SHORTEST, _LONGEST = 1e-25, 1e30


class HostRows:
    """Embeddings of any float type, in memory or mapped. A map's pages are handed back after each read."""

    def __init__(self, embeddings: Float[np.ndarray, "rows dim"]) -> None:
        self._embeddings, self._map, self._lock = embeddings, memory_map(embeddings), Lock()
        self.shape = embeddings.shape

    def __len__(self) -> int:
        return len(self._embeddings)

    def read(self, index: slice | Int[np.ndarray, " some"]) -> Float[np.ndarray, "some dim"]:
        """Rows as they are stored, in float32."""
        if self._map is None:
            return np.ascontiguousarray(self._embeddings[index], np.float32)
        if isinstance(index, slice):
            parts: list[Any] = [index]
        else:  # one scattered row can bring in megabytes of its neighbours, so pages go back every few regions
            regions = index // max(_REGION_BYTES // self._embeddings[0].nbytes, 1)
            parts = np.split(index, np.flatnonzero(np.diff(regions))[_REGIONS - 1 :: _REGIONS] + 1)
        copies = []
        for part in parts:
            with self._lock:
                copies.append(np.array(self._embeddings[part], np.float32, order="C"))
                self._map.madvise(mmap.MADV_DONTNEED)
        return np.concatenate(copies) if len(copies) > 1 else copies[0]

    def strips(self) -> Iterator[tuple[slice, Float[np.ndarray, "strip dim"]]]:
        for start in range(0, len(self), _STRIP):
            yield slice(start, start + _STRIP), self.read(slice(start, start + _STRIP))

    def unit(self, index: Int[np.ndarray, "*some"]) -> Float[np.ndarray, "*some dim"]:
        index = np.asarray(index)
        wanted, places = np.unique(index, return_inverse=True)
        is_run = wanted[-1] - wanted[0] + 1 == len(wanted)
        rows = self.read(slice(wanted[0], wanted[-1] + 1) if is_run else wanted)
        rows = rows * inverse_lengths(rows)[:, None]
        return (rows if np.array_equal(wanted, index) else rows[places]).reshape(*index.shape, -1)


def inverse_lengths(rows: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, " rows"]:
    """What scales each row to length 1; or 0 for a row that is not finite, or too long or short for float32."""
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        squares = np.vecdot(rows, rows).astype(np.float64)
        extreme = ~((squares > 1e-20) & (squares < 1e30))
        squares[extreme] = np.square(rows[extreme], dtype=np.float64).sum(axis=1)
    lengths = np.sqrt(squares)
    usable = (lengths >= _SHORTEST) & (lengths <= _LONGEST)
    return np.divide(1, lengths, out=np.zeros_like(lengths), where=usable).astype(np.float32)


def memory_map(rows: np.ndarray) -> mmap.mmap | None:
    """The read-only map behind an array, if it has one whose pages can be handed back."""
    base: Any = rows
    while isinstance(base, np.ndarray):
        base = base.base
    usable = isinstance(base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(base).readonly
    return base if usable else None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StreamedRows:
    """Unit rows that do not fit on the device. Indexing reads them from the host, under jit too.

    Attributes:
        tile: How many rows to read at a time.
        index: The rows of `host` that these are, if not all.
    """

    host: HostRows = field(metadata={"static": True})
    tile: int = field(metadata={"static": True})
    index: Int[Array, " some"] | None = None

    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.host.shape[1]

    def __len__(self) -> int:
        return len(self.host if self.index is None else self.index)

    def __getitem__(self, part: Any) -> Float[Array, "*part dim"]:
        index = jnp.arange(*part.indices(len(self)), dtype=jnp.int32) if isinstance(part, slice) else jnp.asarray(part)
        index = index if self.index is None else take(self.index, index)
        shape = jax.ShapeDtypeStruct((*index.shape, self.shape[1]), self.dtype)
        return jax.pure_callback(self.host.unit, shape, index, vmap_method="expand_dims")


Rows = Float[Array, "rows dim"] | StreamedRows


def rows_at_once(rows: Rows) -> int:
    """How many of the rows are on the device at a time."""
    return min(rows.tile, len(rows)) if isinstance(rows, StreamedRows) else len(rows)


def take_rows(rows: Rows, index: Int[Array, "*some"]) -> Float[Array, "*some dim"]:
    return rows[index] if isinstance(rows, StreamedRows) else take(jnp.asarray(rows), index)


def subset(rows: Rows, index: Int[Array, " some"]) -> Rows:
    """As `take_rows`, but streamed rows stay on the host."""
    return replace(rows, index=index) if isinstance(rows, StreamedRows) else take(jnp.asarray(rows), index)


@dataclass(frozen=True)
class Tile:
    """A run of rows. To keep one shape, the last overlaps the one before: `is_new` is false for the rows they share."""

    start: Int[Array, ""] | int
    is_new: Bool[Array, " tile"]

    def of(self, values: Any, axis: int = 0) -> Array:
        """The tile's part of the rows, or of an array that has an entry for each."""
        if isinstance(values, StreamedRows):
            return values[self.start + jnp.arange(len(self.is_new), dtype=jnp.int32)]
        return jax.lax.dynamic_slice_in_dim(values, self.start, len(self.is_new), axis)


def fold_tiles(rows: Rows, function: Callable[[Tile], Any], merge: Callable[..., Any], most: int | None = None) -> Any:
    """`function` of each tile, with the results merged in order as `merge(so_far, result, tile)`.

    A tile has at most `most` rows. By default, rows that are on the device are one tile. `so_far` starts as zeros.
    """
    length = len(rows)
    most = min(most or length, rows_at_once(rows))
    count = -(-length // most)
    size = -(-length // count)

    def tile_at(number: Array) -> Tile:
        start = jnp.minimum(number * size, length - size)
        return Tile(start, start + jnp.arange(size, dtype=jnp.int32) >= number * size)

    if count == 1:
        return function(Tile(0, jnp.ones(size, bool)))
    of_tile = jax.jit(lambda number: function(tile_at(number)))  # traced once, for the shapes and for the loop
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_tile, jnp.int32(0)))

    def step(so_far: Any, number: Array) -> tuple[Any, None]:
        return merge(so_far, of_tile(number), tile_at(number)), None

    return jax.lax.scan(step, zeros, jnp.arange(count, dtype=jnp.int32))[0]


def sum_tiles(rows: Rows, function: Callable[[Tile], Any], most: int | None = None) -> Any:
    return fold_tiles(rows, function, lambda so_far, sums, _: jax.tree.map(jnp.add, so_far, sums), most)


def map_rows(rows: Rows, function: Callable[[Array], Array], axis: int = 0) -> Array:
    """`function(rows)`, where its result has an entry for each row along `axis`."""
    if not isinstance(rows, StreamedRows):
        return function(rows)
    size = rows_at_once(rows)
    starts = jnp.arange(0, len(rows), size, dtype=jnp.int32)
    offsets = jnp.arange(size, dtype=jnp.int32)
    tiles = jax.lax.map(lambda start: function(rows[jnp.minimum(start + offsets, len(rows) - 1)]), starts)
    joined = jax.lax.collapse(jnp.moveaxis(tiles, 0, axis), axis, axis + 2)
    return jax.lax.slice_in_dim(joined, 0, len(rows), axis=axis)
