"""Spreading a batch over this host's devices, and work over hosts, through JAX's own sharding."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wring_jax.progress import counted

Tree = TypeVar("Tree")
Result = TypeVar("Result")


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("batch",))


def padded(size: int) -> int:
    """The least batch size, not under `size`, that this host's devices can share evenly."""
    return size + -size % jax.local_device_count()


def shareable(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An empty array, aligned so that a CPU device can use it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def split(tree: Any, axis: int = 0) -> Any:
    """Shard one axis of every array over this host's devices."""
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec(*[None] * axis, "batch")))


def replicated(tree: Any) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec()))


def compile_sharded(work: Callable[..., Any], in_axes: tuple[Any, ...], out_axes: Any = 0) -> Callable[..., Any]:
    """Compile `work` so that each device runs it on its own part of the given axes (None: on the whole array)."""

    def specs(axes: Any) -> Any:
        def spec(axis: int | None) -> PartitionSpec:
            return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "batch")

        return jax.tree.map(spec, axes, is_leaf=lambda axis: axis is None)

    # Devices are looked up at the first call, since a cluster must be joined before that.
    @cache
    def compiled() -> Callable[..., Any]:
        if jax.local_device_count() == 1:
            return jax.jit(work)
        return jax.jit(
            jax.shard_map(work, mesh=_mesh(), in_specs=specs(in_axes), out_specs=specs(out_axes), check_vma=False)
        )

    return lambda *arguments: compiled()(*arguments)


def in_threads(work: Callable[[Any], Result], items: Iterable[Any], most: int = 8) -> list[Result]:
    """A few more threads than cores keep them all busy while one thread gathers or sorts."""
    pool, items = ThreadPoolExecutor(min((os.cpu_count() or 1) + 2, most)), list(items)
    try:
        return list(counted(pool.map(work, items), len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def is_mine(index: int) -> bool:
    """Hosts take pieces of work in turn."""
    return index % jax.process_count() == jax.process_index()


def is_leader() -> bool:
    """Only the first host writes output."""
    return jax.process_index() == 0


def from_each_host(tree: Tree) -> list[Tree]:
    """Every host's NumPy arrays, in the hosts' order. Their shapes and types must agree."""
    if jax.process_count() == 1:
        return [tree]
    from jax.experimental.multihost_utils import process_allgather

    arrays, structure = jax.tree.flatten(tree)
    # As bytes, since gathering would narrow 64-bit types.
    gathered = process_allgather(np.frombuffer(b"".join(array.tobytes() for array in arrays), np.uint8))
    ends = np.cumsum([array.nbytes for array in arrays])[:-1]

    def restored(part: np.ndarray, like: np.ndarray) -> np.ndarray:
        return np.frombuffer(part.tobytes(), like.dtype).reshape(like.shape)

    return [jax.tree.unflatten(structure, map(restored, np.split(host, ends), arrays)) for host in gathered]
