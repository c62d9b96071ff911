"""How a sweep is cut up to fit a memory budget."""

import os
import re
from typing import NamedTuple

import jax
import numpy as np

from wring_jax import devices
from wring_jax.audit.gallery import memory_map
from wring_jax.audit.lists import most_lists
from wring_jax.errors import InputError

MOST_QUERIES = 128
# Python, JAX, pandas and compiled code, before any data.
_PROGRAM = 450_000_000
# A row's name, labels and scale, and its part in a draw.
_ROW = 160
_LEAST_BUDGET = 700_000_000
_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


class Memory(NamedTuple):
    """Whether the gallery is streamed, the width of its sketch, and the bytes for each of a sweep's big arrays."""

    streamed: bool
    head: int
    allowance: int


class Plan(NamedTuple):
    """The replicates and queries that are worked on together. Every block is `width` replicates wide."""

    blocks: list[range]
    width: int
    query_groups: list[slice]
    keeps_centres: bool
    draws_ahead: bool


def _budget(memory: str | int | None) -> int:
    if memory is None:
        if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
            return int(limit)
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else 8 * 10**9
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([kmgt]i?)?b?", str(memory).strip().lower())
    size = int(float(match[1]) * _UNITS.get(match[2], 1)) if match else 0
    if size < _LEAST_BUDGET:
        raise InputError(f"The memory budget is {memory!r}. Give a size of at least 700MB, such as 4GB.")
    return size


def share_memory(rows: np.ndarray, memory: str | int | None) -> Memory:
    spare, size = max(_budget(memory), _LEAST_BUDGET) - _PROGRAM, 4 * rows.size
    spare = max(spare - _ROW * len(rows), spare // 3)
    held = size if rows.dtype == np.float32 else size + rows.nbytes
    streamed = memory_map(rows) is not None and 1.5 * held > spare
    working = min(spare if streamed else max(spare - held, spare // 3), 850_000_000 + size // 2)
    return Memory(streamed, int(np.clip(working // 5 // (4 * len(rows)) - 1, 1, 95)), working // 5)


def _cut(total: int, most: int) -> list[range]:
    size = -(-total // -(-total // max(most, 1)))
    return [range(start, min(start + size, total)) for start in range(0, total, size)]


def plan(
    memory: Memory,
    rows: int,
    replicates: int,
    queries: int,
    k: int,
    *,
    variants: int,
    row_bytes: int,
    query_bytes: int,
    list_bytes: int,
    slow: bool,
    pruned: bool,
) -> Plan:
    """One replicate holds `row_bytes` for each gallery row, and for each query `query_bytes` of vectors and
    `list_bytes` of low-rank lists. `slow` methods get small blocks, since a block is the unit of saved work.
    Unless some method is `pruned`, no centres are scored, so the queries' own scores get twice the room.
    """
    scored = (1 if pruned else 2) * memory.allowance // (4 * rows)
    together = max(min(MOST_QUERIES, queries, scored), 1)
    most = min(
        32 if slow else 256,
        most_lists(rows),
        memory.allowance // (row_bytes * rows),
        memory.allowance // (100 * k),
        3 * memory.allowance // max(list_bytes * together, 1),
        -(-replicates // jax.process_count()),
    )
    blocks = _cut(replicates, max(most - most % devices.padded(1), 1))
    width = devices.padded(len(blocks[0]))
    groups = _cut(queries, min(together, memory.allowance // max(query_bytes * width, 1)))
    keep = len(blocks) > 1 and len(groups) == 1 and 4 * rows * queries * variants <= 2 * memory.allowance
    return Plan(blocks, width, [slice(group.start, group.stop) for group in groups], keep, not memory.streamed)
