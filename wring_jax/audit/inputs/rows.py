"""A gallery's embeddings as one float32 array, which is mapped if it is large."""

from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile

import jax
import numpy as np
from jaxtyping import Float

from wring_jax.data.embedded import check_rows
from wring_jax.data.store import Store
from wring_jax.errors import InputError
from wring_jax.files import cache_folder
from wring_jax.ranking.gallery import Gallery

_STRIP, _LARGEST_COPY = 2048, 200_000_000
# Outside these lengths, float32 products of a row lose their precision or overflow.
_SHORTEST, _LONGEST = 1e-25, 1e30


def strips(rows: Float[np.ndarray, "rows dim"]) -> Iterator[Float[np.ndarray, "strip dim"]]:
    for start in range(0, len(rows), _STRIP):
        with np.errstate(over="ignore"):
            strip = np.ascontiguousarray(rows[start : start + _STRIP], np.float32)
        yield strip


def _joined(parts: Sequence[Float[np.ndarray, "_ dim"]]) -> Float[np.ndarray, "rows dim"]:
    if len(parts) == 1 and parts[0].dtype == np.float32 and parts[0].flags.c_contiguous:
        return parts[0]
    shape, every_strip = (sum(map(len, parts)), parts[0].shape[1]), (each for part in parts for each in strips(part))
    if 4 * shape[0] * shape[1] <= _LARGEST_COPY:
        return np.concatenate(list(every_strip))
    with TemporaryFile(dir=cache_folder("stores")) as file:
        # Written as a stream: a full disk is then an error, where under a map it kills the process.
        file.writelines(strip.data for strip in every_strip)
        file.flush()
        return np.memmap(file, np.float32, "r", shape=shape)


def _scales(store: Store) -> Float[np.ndarray, " rows"]:
    """What scales each row to length 1."""
    squares = []
    for strip in strips(store.embeddings):
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            squares.append(np.einsum("ij,ij->i", strip, strip).astype(np.float64))
            is_extreme = ~((squares[-1] > 1e-20) & (squares[-1] < 1e30))
            squares[-1][is_extreme] = np.square(strip[is_extreme], dtype=np.float64).sum(axis=1)
    lengths = np.sqrt(np.concatenate(squares))
    if not (is_usable := (lengths >= _SHORTEST) & (lengths <= _LONGEST)).all():
        check_rows(store)
        raise InputError(f"{store.name}: row {is_usable.argmin()} is too long or short for float32. Rescale the rows.")
    return (1 / lengths).astype(np.float32)


def open_gallery(*stores: Store) -> Gallery:
    """The stores' rows, one after another, in NumPy. Every row is checked."""
    size = sum(4 * store.embeddings.size for store in stores)
    room = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if room and 1.5 * size > room:
        raise InputError(
            f"{stores[0].name} takes {size / 1e9:.1f} GB, and this device has {room / 1e9:.1f} GB to hold it and work "
            "in. Set JAX_PLATFORMS=cpu: a CPU reads the gallery where it lies."
        )
    scales = np.concatenate([_scales(store) for store in stores])
    return Gallery(_joined([store.embeddings for store in stores]), scales)  # type: ignore[arg-type]
