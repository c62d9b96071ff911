"""Image embeddings: threads decode while the model runs, and each finished batch goes into the cache."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from wring_jax import devices
from wring_jax.data.images.decoding import decode_image
from wring_jax.data.images.sources import ImageSet
from wring_jax.embedding.cache import Cache, Entry, open_cache
from wring_jax.encoders.loading import Encoder
from wring_jax.errors import InputError
from wring_jax.progress import progress_bar

Result = TypeVar("Result")

_THREADS = min(16, os.cpu_count() or 1)
_AHEAD_PER_DEVICE = 128  # Two of an accelerator's batches.


class _Pending(NamedTuple):
    key: bytes
    pixels: np.ndarray


def image_embeddings(
    images: ImageSet, encoder: Encoder, skip_corrupt: bool, progress: bool
) -> tuple[Float[np.ndarray, "images dim"], dict[int, str]]:
    """A row for each image, and the fault of each unreadable one. Hosts share the work, and all get the result.

    Unless `skip_corrupt`, the model stops at the first unreadable image, and the rest are only checked.
    """
    _check_that_hosts_agree(images, encoder)
    rows = [row for row in range(len(images)) if devices.is_mine(row)]
    vectors: dict[int, np.ndarray] = {}
    faults: dict[int, str] = {}
    batch: dict[int, _Pending] = {}
    with (
        open_cache(encoder, "image") as cache,
        closing(_prefetch(partial(_prepare, images, encoder, cache), rows)) as prepared,
        progress_bar("Embedding images", len(rows), progress and devices.is_leader()) as advance,
    ):
        for row, item in zip(rows, prepared, strict=True):
            if isinstance(item, str):
                faults[row] = item
            elif isinstance(item, Entry):
                vectors[row] = item.vector
            elif skip_corrupt or not faults:
                batch[row] = item
            if batch and (len(batch) == encoder.image_tower.batch_size or row == rows[-1]):
                done = encoder.image_tower(np.stack([pending.pixels for pending in batch.values()]))
                cache.put((pending.key, Entry(vector)) for pending, vector in zip(batch.values(), done, strict=True))
                vectors.update(zip(batch, done, strict=True))
                batch.clear()
            advance(1)
    return _gather_hosts(images, vectors, faults)


def _prepare(images: ImageSet, encoder: Encoder, cache: Cache, row: int) -> Entry | _Pending | str:
    """The cached embedding, or else the model's input, or else what is wrong with the image."""
    data = _attempt(images.read, row)
    if isinstance(data, str):
        return data
    key = cache.key(data)
    if entry := cache.get(key):
        return entry
    image = _attempt(decode_image, data, str(images.ids[row]))
    return image if isinstance(image, str) else _Pending(key, encoder.pixels(image))


def _attempt(step: Callable[..., Result], *arguments: object) -> Result | str:
    try:
        return step(*arguments)
    except (InputError, OSError) as error:
        return str(error)


def _prefetch(work: Callable[[int], Result], rows: list[int]) -> Generator[Result, None, None]:
    """`map`, in threads that keep a bounded distance ahead."""
    threads = ThreadPoolExecutor(_THREADS)
    started: deque[Future[Result]] = deque()
    try:
        for row in rows:
            started.append(threads.submit(work, row))
            if len(started) > _AHEAD_PER_DEVICE * jax.local_device_count():
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def _check_that_hosts_agree(images: ImageSet, encoder: Encoder) -> None:
    """Refuse hosts whose images or models differ. It runs first, as hosts wait only briefly to connect."""
    if jax.process_count() == 1:
        return
    job = "\n".join([encoder.checkpoint.content, encoder.dtype, *map(str, images.ids)])
    digest = np.frombuffer(hashlib.sha256(job.encode(errors="backslashreplace")).digest(), np.uint8)
    if len(np.unique(devices.from_each_host(digest), axis=0)) > 1:
        raise InputError(
            f"{images.name}: the hosts see different images or models. Give each the same files and flags."
        )


def _gather_hosts(
    images: ImageSet, vectors: dict[int, np.ndarray], faults: dict[int, str]
) -> tuple[np.ndarray, dict[int, str]]:
    """All hosts' results. Each sends only its own rows: of n hosts, every n-th."""
    hosts = jax.process_count()
    # A host that embedded nothing does not know the width.
    width = np.max(devices.from_each_host(np.array([max(map(len, vectors.values()), default=1)])))
    share = -(-len(images) // hosts)
    embeddings, unreadable = np.zeros((share, width), np.float32), np.zeros(share, bool)
    for row, vector in vectors.items():
        embeddings[row // hosts] = vector
    unreadable[[row // hosts for row in faults]] = True
    embeddings, unreadable = (
        np.stack(shares, axis=1).reshape(share * hosts, -1)[: len(images)]
        for shares in zip(*devices.from_each_host((embeddings, unreadable)), strict=True)
    )
    rows = np.flatnonzero(unreadable).tolist()
    return embeddings, {row: faults.get(row, f"{images.ids[row]}: another host could not read it.") for row in rows}
