"""The loop over blocks of replicates. A block's arrays may be read from a checkpoint, or come from another host."""

import io
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from wring_jax import devices
from wring_jax.audit.splits import Split, Splits
from wring_jax.files import arrays_digest, atomic_write
from wring_jax.progress import progress_bar

Arrays = dict[str, np.ndarray]


class Cut(NamedTuple):
    """How many replicates a block has, how many blocks all hosts work on at once, and whether they factor matrices."""

    length: int
    at_once: int
    factors: bool


@contextmanager
def single_threaded_lapack() -> Iterator[None]:
    """OpenBLAS's threads spin while they wait, which beside XLA's on a busy machine made a fit 100 times slower."""
    import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, and only a loaded library can be limited.

    with threadpool_limits(1, "blas"):
        yield


def in_blocks(
    work: Callable[[range, Split], Arrays], splits: Splits, cut: Cut, checkpoint: Path | None, title: str | None
) -> Arrays:
    """The arrays that `work` gives for each block, joined along their first axis.

    Each block is saved under a name that begins with `checkpoint`. With a `title`, progress is shown.
    """

    def piece_of(block: tuple[range, Split]) -> Arrays:
        path = checkpoint and checkpoint.with_name(f"{checkpoint.name}-{block[0].start}-{cut.length}.npz")
        return _saved(path, lambda: work(*block)) if path else work(*block)

    blocks, pieces = splits.blocks(cut.length), []
    limit = single_threaded_lapack() if cut.factors else nullcontext()
    with progress_bar(title or "", len(splits), title is not None) as advance, limit:
        while turn := list(islice(blocks, cut.at_once)):
            mine = turn[jax.process_index() :: jax.process_count()]
            pieces += _with_other_hosts(devices.at_once(piece_of, mine), len(turn))
            advance(sum(len(places) for places, _ in turn))
    return {name: np.concatenate([piece.pop(name) for piece in pieces]) for name in list(pieces[0])}


def _packed(arrays: Mapping[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def _unpacked(content: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def _with_other_hosts(mine: list[Arrays], count: int) -> list[Arrays]:
    """All `count` pieces of a turn in order, when the hosts took them in turn."""
    if jax.process_count() == 1:
        return mine
    rounds = range(-(-count // jax.process_count()))
    packed = [each for turn in rounds for each in devices.exchange(_packed(mine[turn] if turn < len(mine) else {}))]
    return list(map(_unpacked, packed[:count]))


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
