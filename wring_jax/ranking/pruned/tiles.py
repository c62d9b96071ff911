"""The gallery's products and sums on a CPU, in tiles whose shape never depends on the memory budget."""

from collections.abc import Iterator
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
from wring_jax.kernels.vectors import matmul, take
from wring_jax.ranking.gallery import Gallery
from wring_jax.ranking.pruned import centred_bounds as bounds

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


@jax.jit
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


_scores = jax.jit(lambda rows, scale, vectors: matmul(vectors, rows.T) * scale[None])


@jax.jit
def _sketch(rows: Array, scale: Array, frame: bounds.Frame) -> Array:
    return bounds.sketch(rows * scale[:, None] - frame.mean[None], frame.axes)


class TiledGallery:
    """Each row's scale is applied to what is computed from it. `head` is the number of axes in the sketch."""

    def __init__(self, gallery: Gallery, head: int = 64) -> None:
        self.gallery, self._head, self._sketching = gallery, min(head, *gallery.shape), Lock()

    def __len__(self) -> int:
        return len(self.gallery)

    @cached_property
    def _resident(self) -> Array | None:
        # Float32 rows are used where they lie.
        return None if self.gallery.streamed else jax.device_put(self.gallery.read(slice(None)))

    def tile(self, index: Int[np.ndarray, " tile"]) -> tuple[Any, Any, Float[np.ndarray, " tile"]]:
        """Arguments for `take`, and the rows' scales."""
        if self._resident is None:
            return self.gallery.read(index), None, self.gallery.scale[index]
        return self._resident, index, self.gallery.scale[index]

    def scores(self, vectors: Float[np.ndarray, "vectors dim"]) -> Float[np.ndarray, "vectors rows"]:
        out, gallery, given = np.empty((len(vectors), len(self)), np.float32), self.gallery, jax.device_put(vectors)
        for strip, _ in gallery.strips(_STRIP):
            out[:, strip] = _scores(gallery.read(strip), gallery.scale[strip], given)
        return out

    def weighted_mean(
        self, rows: Int[np.ndarray, " some"], weights: UInt8[np.ndarray, "some replicates"]
    ) -> Float[np.ndarray, "replicates dim"]:
        """The mean of the unit rows for each column of weights; zero for a column with none."""
        total = np.zeros((weights.shape[1], self.gallery.shape[1]))
        for start, (index, real) in zip(count(0, _SUM_TILE), tiles(rows, _SUM_TILE)):
            total += np.asarray(_weighted_sum(*self.tile(index), *_drawn_first(weights[start : start + real])))
        return (total / np.maximum(weights.sum(axis=0, dtype=np.int32), 1)[:, None]).astype(np.float32)

    @property
    def sketch(self) -> tuple[bounds.Frame, Float[Array, "rows head+1"], Float[np.ndarray, " rows"]]:
        """A frame on roughly the principal axes, each row in that frame, and each row's distance from the mean."""
        with self._sketching:  # threads must not each make their own
            return self._sketched

    @cached_property
    def _sketched(self) -> Any:
        gallery = self.gallery
        frame = _frame(gallery[:: -(-len(self) // _FRAME_SAMPLE)], self._head)
        sketches = devices.shareable((len(self), self._head + 1), np.float32)
        for strip, _ in gallery.strips(_STRIP):
            sketches[strip] = _sketch(gallery.read(strip), gallery.scale[strip], frame)
        return frame, jax.device_put(sketches), np.sqrt(np.einsum("ij,ij->i", sketches, sketches))


def _frame(sample: Float[np.ndarray, "sample dim"], head: int) -> bounds.Frame:
    """Subspace iteration on the host, where it takes less time than compiling it would."""
    offsets = sample - sample.mean(axis=0)
    axes = np.random.default_rng(0).standard_normal((sample.shape[1], head), np.float32)
    with threadpool_limits(1, "blas"):
        for _ in range(3):
            axes = np.linalg.qr(offsets.T @ (offsets @ axes))[0]
    return bounds.Frame(*jax.device_put((sample.mean(axis=0), axes)))
