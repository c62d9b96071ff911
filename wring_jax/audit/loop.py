"""The loop over blocks of replicates. A block's arrays may be read from a checkpoint, or come from another host."""

import io
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from wring_jax import devices
from wring_jax.audit.splits import Split, Splits
from wring_jax.files import arrays_digest, atomic_write
from wring_jax.progress import progress_bar

Arrays = dict[str, np.ndarray]


class Cut(NamedTuple):
    """How many replicates a block has, how many blocks this host works on at once, and whether they factor matrices."""

    length: int
    at_once: int
    factors: bool


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, and only a loaded library can be limited.

    return ThreadpoolController()


def single_threaded_lapack() -> AbstractContextManager[Any]:
    """OpenBLAS's threads spin while they wait, which beside XLA's on a busy machine made a fit 100 times slower."""
    return _thread_pools().limit(limits=1, user_api="blas")


def in_blocks(
    work: Callable[[range, Split], Arrays], splits: Splits, cut: Cut, checkpoint: Path | None, title: str | None
) -> Arrays:
    """The arrays that `work` gives for each block, joined along their first axis.

    Each block is saved under a name that begins with `checkpoint`. With a `title`, progress is shown.
    """

    def piece_of(block: tuple[range, Split]) -> Arrays:
        path = checkpoint and checkpoint.with_name(f"{checkpoint.name}-{block[0].start}-{cut.length}.npz")
        return _saved(path, lambda: work(*block)) if path else work(*block)

    hosts, starts, pieces = jax.process_count(), range(0, len(splits), cut.length), list[Arrays]()
    mine = islice(splits.blocks(cut.length), jax.process_index(), None, hosts)
    with (
        progress_bar(title or "", len(splits), title is not None) as advance,
        single_threaded_lapack() if cut.factors else nullcontext(),
        closing(devices.in_threads(piece_of, mine, cut.at_once)) as finished,
    ):
        for start in starts[::hosts]:
            pieces += _of_each_host(next(finished, {}))[: len(starts) - len(pieces)]
            advance(min(hosts * cut.length, len(splits) - start))
    return {name: np.concatenate([piece.pop(name) for piece in pieces]) for name in list(pieces[0])}


def _packed(arrays: Mapping[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def _unpacked(content: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def _of_each_host(mine: Arrays) -> list[Arrays]:
    return [mine] if jax.process_count() == 1 else list(map(_unpacked, devices.exchange(_packed(mine))))


def _saved(path: Path, make: Callable[[], Arrays]) -> Arrays:
    """The piece in this file. One that is missing or damaged is made again."""
    # Damage can surface as almost any error of the zip reader or of NumPy's header parser.
    with suppress(Exception):
        piece = _unpacked(path.read_bytes())
        if piece.pop("sha256") == arrays_digest(path.name, piece):
            return piece
    piece = make()
    with atomic_write(path) as scratch:
        scratch.write_bytes(_packed(piece | {"sha256": arrays_digest(path.name, piece)}))
    return piece


def clear_checkpoints(folder: Path, identity: str) -> None:
    """Remove one audit's pieces alone, since another may be using the folder."""
    shutil.rmtree(folder / identity, ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
