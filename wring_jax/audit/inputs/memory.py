"""The memory of the host and of the device, and whether each can hold the gallery."""

import os
import re
from typing import NamedTuple

import jax
import numpy as np

from wring_jax.errors import InputError

# Python, JAX, pandas and compiled code, before any data.
_PROGRAM = 590_000_000
# A row's name and labels, and its part in a draw.
_ROW = 160
_LEAST_BUDGET = 700_000_000
_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


class Budget(NamedTuple):
    """The bytes left to work in, beside the gallery if that `fits` on the device. A CPU works in the host's."""

    host: int
    device: int
    fits: bool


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
    """An accelerator's memory, or None for a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def share_memory(shape: tuple[int, ...], memory: str | int | None) -> Budget:
    spare, size = max(host_bytes(memory), _LEAST_BUDGET) - _PROGRAM, 4 * int(np.prod(shape))
    host = max(spare - _ROW * shape[0], spare // 3)
    device = device_bytes()
    fits = 1.5 * size <= (device or host)
    left = (device or host) - size * fits
    return Budget(host if device else left, left, fits)
