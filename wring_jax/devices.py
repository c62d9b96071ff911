"""Spreading a batch over this host's devices, and work over hosts, through JAX's own sharding."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")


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


def split(tree: Any) -> Any:
    """Shard the first axis of every array over this host's devices."""
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec("batch")))


def replicated(tree: Any) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec()))


def sharded(work: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`work(whole, parts)`, with each device given its own part of the first axis of `parts`, and results joined."""
    if jax.local_device_count() == 1:
        return work
    batch = PartitionSpec("batch")
    return jax.shard_map(work, mesh=_mesh(), in_specs=(PartitionSpec(), batch), out_specs=batch, check_vma=False)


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
