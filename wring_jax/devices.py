"""Spreading a batch over this host's devices, and work over hosts, through JAX's own sharding."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wring_jax.errors import HostLost
from wring_jax.frames import with_room_for_frames

Tree = TypeVar("Tree")


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("batch",))


def padded(size: int) -> int:
    """The least batch size, not under `size`, that this host's devices can share evenly."""
    return size + -size % jax.local_device_count()


def split(tree: Any) -> Any:
    """Shard the first axis of every array over this host's devices."""
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec("batch")))


def replicated(tree: Any) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec()))


def in_threads(function: Callable[[Any], Tree], items: Iterable[Any], threads: int) -> Generator[Tree, None, None]:
    """`function` of each item in order, worked on a few at a time. They take this host's devices in turn."""
    local, is_x64 = jax.local_devices(), jax.config.jax_enable_x64  # type: ignore[attr-defined]
    usual = jax.config.jax_default_device  # type: ignore[attr-defined]

    @with_room_for_frames
    def on_device(place: int, item: Any) -> Tree:
        device = local[place % len(local)] if len(local) > 1 else usual
        with jax.set_mesh(None), jax.default_device(device), jax.enable_x64(is_x64), jax.debug_nans(False):
            return function(item)

    if threads < 2:
        yield from (on_device(place, item) for place, item in enumerate(items))
        return
    pool, started = ThreadPoolExecutor(threads), deque[Future[Tree]]()
    try:
        for place, item in enumerate(items):
            started.append(pool.submit(copy_context().run, on_device, place, item))
            if len(started) > 2 * threads:  # no thread waits for work, and few items are held
                yield started.popleft().result()
        yield from (each.result() for each in started)
    finally:
        pool.shutdown(cancel_futures=True)


def is_mine(index: int) -> bool:
    """Hosts take pieces of work in turn."""
    return index % jax.process_count() == jax.process_index()


def is_leader() -> bool:
    """Only the first host writes output."""
    return jax.process_index() == 0


def exchange(content: bytes) -> list[bytes]:
    """Every host's bytes, in the hosts' order."""
    if jax.process_count() == 1:
        return [content]
    from jax.experimental.multihost_utils import process_allgather

    try:
        lengths = process_allgather(np.int32(len(content)))
        gathered = process_allgather(np.frombuffer(content.ljust(lengths.max()), np.uint8))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise HostLost(
            f"Another host has stopped or cannot be reached ({str(error).splitlines()[0][:200]}). Start the same "
            "command on every host again: finished work is kept."
        ) from None
    return [host[:length].tobytes() for host, length in zip(gathered, lengths, strict=True)]


def from_each_host(tree: Tree) -> list[Tree]:
    """Every host's NumPy arrays, in the hosts' order. Their shapes and types must agree."""
    if jax.process_count() == 1:
        return [tree]

    def of_each_host(array: np.ndarray) -> list[np.ndarray]:
        return [np.frombuffer(each, array.dtype).reshape(array.shape) for each in exchange(array.tobytes())]

    arrays, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, host) for host in zip(*map(of_each_host, arrays), strict=True)]
