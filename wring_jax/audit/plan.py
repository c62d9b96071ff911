"""How a sweep is cut up to fit the memory of every host and device."""

from typing import NamedTuple

import jax
import numpy as np

from wring_jax import devices
from wring_jax.audit import evidence
from wring_jax.audit.core import Problem
from wring_jax.ranking.budget import Budget
from wring_jax.ranking.engine import Engine

_MOST_QUERIES, _WIDEST = 128, 256
# A block is the unit of saved work, so methods that take one replicate at a time get small ones.
_WIDEST_IF_SLOW = 32


class Plan(NamedTuple):
    """The replicates and the queries that are worked on together."""

    blocks: list[range]
    query_groups: list[slice]


def _cut(total: int, most: int) -> list[range]:
    size = -(-total // -(-total // max(most, 1)))
    return [range(start, min(start + size, total)) for start in range(0, total, size)]


def plan(problem: Problem, engine: Engine, budget: Budget, replicates: int) -> Plan:
    """Every host calls this, and all get the plan of the one with least memory."""
    rows, (queries, dim), k = len(problem.measured[0].codes), problem.queries.shape, problem.depths[-1]
    methods, groups = problem.methods, max(concept.groups for concept in problem.measured)
    nearest = any(evidence.directions_of(method) == "nearest" for method in methods)
    length = max([k, *(min(method.candidates(k) or 0, problem.searched) for method in methods)])
    cost = engine.cost(rows, length, groups, len(methods) * problem.levels)
    row_bytes = cost.row_bytes + 4 * (problem.vocabulary is not None)
    case_bytes = cost.list_bytes + 4 * dim * (problem.levels + nearest * 3 * sum(problem.sources.sizes))

    # The queries' scores, the counts and the lists each get a part of the device's memory.
    together = max(min(_MOST_QUERIES, queries, 2 * budget.device // (4 * rows)), 1)
    on_a_device = min(budget.device // (row_bytes * rows), 4 * budget.device // (case_bytes * together))
    most = min(
        max(on_a_device, 1) * cost.devices,
        budget.host // (3 * rows),
        _WIDEST_IF_SLOW if any(map(evidence.is_slow, methods)) else _WIDEST,
        -(-replicates // jax.process_count()),
    )
    together = min(together, 4 * budget.device // case_bytes)
    most, together = np.min(devices.from_each_host(np.array([most - most % cost.devices, together])), axis=0).tolist()
    return Plan(_cut(replicates, most), [slice(group.start, group.stop) for group in _cut(queries, together)])
