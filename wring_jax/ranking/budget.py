"""The memory of the host and of the device, each with a budget of its own, and the engine that fits in them."""

import os
import re
from typing import NamedTuple, get_args

import jax
import numpy as np

from wring_jax import devices
from wring_jax.errors import InputError
from wring_jax.ranking.dense import DenseEngine
from wring_jax.ranking.engine import Engine, EngineName
from wring_jax.ranking.gallery import Gallery, memory_map
from wring_jax.ranking.pruned.engine import PrunedEngine

# Python, JAX, pandas and compiled code, before any data.
_PROGRAM = 450_000_000
# A row's name, labels and scale, and its part in a draw.
_ROW = 160
_LEAST_BUDGET = 700_000_000
_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
# A score, its masked copy, and what selecting the top k needs.
_SCORE_BYTES = 24


class Budget(NamedTuple):
    """Bytes for each of a sweep's big arrays on the host and on the device, and whether each can hold the gallery."""

    host: int
    device: int
    fits_host: bool
    fits_device: bool


def host_bytes(memory: str | int | None) -> int:
    """A size such as "4GB", or by default half of the machine's memory."""
    if memory is None:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else 8 * 10**9
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([kmgt]i?)?b?", str(memory).strip().lower())
    size = int(float(match[1]) * _UNITS.get(match[2], 1)) if match else 0
    if size < _LEAST_BUDGET:
        raise InputError(f"The memory budget is {memory!r}. Give a size of at least 700MB, such as 4GB.")
    return size


def device_bytes() -> int | None:
    """An accelerator's memory, or None for a CPU, which works in the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def share_memory(rows: np.ndarray, memory: str | int | None) -> Budget:
    spare, size = max(host_bytes(memory), _LEAST_BUDGET) - _PROGRAM, 4 * rows.size
    spare = max(spare - _ROW * len(rows), spare // 3)
    held = size if rows.dtype == np.float32 else size + rows.nbytes
    # Methods that read whole rows add a copy at unit length.
    fits_host = memory_map(rows) is None or 2.5 * held <= spare
    host = min(max(spare - 2 * held, spare // 3) if fits_host else spare, 850_000_000 + size // 2) // 5
    if (device := device_bytes()) is None:
        return Budget(host, host, fits_host, fits_host)
    fits_device = 2.5 * size <= device
    return Budget(host, (device - 2 * size * fits_device) // 6, fits_host, fits_device)


def engine_name(name: str | None) -> EngineName:
    if name is None:
        return "pruned" if jax.default_backend() == "cpu" else "dense"
    if name not in get_args(EngineName):
        raise InputError(f"engine is {name!r}. Choose dense or pruned.")
    return name  # type: ignore[return-value]


_scaled = jax.jit(lambda rows, scale: rows.astype(scale.dtype) * scale[:, None])


def open_engine(gallery: Gallery, budget: Budget, name: EngineName) -> Engine:
    rows, dim = gallery.shape
    if name == "pruned":
        return PrunedEngine(gallery, head=int(np.clip(budget.host // (4 * rows) - 1, 1, 95)))
    batch = int(np.clip(budget.device // (_SCORE_BYTES * rows), 1, 4096))
    if budget.fits_device:
        return DenseEngine(_scaled(*devices.replicated((gallery.rows, gallery.scale))), batch)
    return DenseEngine(gallery, batch, tile=max(min(budget.host, budget.device) // (8 * dim), 1))
