"""Re-ranking with the true labels: each group fills its quota of the top k. No method can do better."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.data.concepts import Concept
from wring_jax.kernels.vectors import matmul
from wring_jax.ranking.gallery import Side
from wring_jax.ranking.order import tie_breaks
from wring_jax.ranking.select import top_scores
from wring_jax.ranking.sums import Counts, group_sizes

_FITTING_ROUNDS = 30


class Oracle(NamedTuple):
    """The quotas are those of cells: the intersections of the concepts. Rows with no label keep their share.

    Attributes:
        cells: Each row's cell.
        members: For each concept, which of its groups each cell is in.
        goals: For each concept, the shares wanted if they are not the target side's own.
    """

    cells: Int[Array, " rows"]
    members: Sequence[Float[Array, "cells groups"]]
    goals: Sequence[Float[Array, " groups"] | None]

    @classmethod
    def of(cls, concepts: Sequence[Concept]) -> "Oracle":
        codes, cells = np.unique(np.stack([concept.codes for concept in concepts], axis=1), axis=0, return_inverse=True)
        members = [
            np.float32(own[:, None] == np.arange(len(c.groups))) for own, c in zip(codes.T, concepts, strict=True)
        ]
        arrays: Any = cells.reshape(-1).astype(np.int32), members, [concept.goal for concept in concepts]
        return cls(*arrays)


def _quotas(oracle: Oracle, counts: Counts, k: Int[Array, ""]) -> Int[Array, " cells"]:
    """Whole quotas that sum to k, nearest the wanted shares, with no cell asked for more than it has."""
    available = group_sizes(oracle.cells, len(oracle.members[0]), counts)
    wanted_rows = k.astype(jnp.float32)
    natural = available.astype(jnp.float32) / available.sum().astype(jnp.float32)

    # Iterative proportional fitting moves the cells' shares until every concept's margin is at its goal.
    def fit_margins(_: Array, shares: Array) -> Array:
        for goal, members in zip(oracle.goals, oracle.members, strict=True):
            margin = matmul(natural, members)
            wanted = margin if goal is None else goal * margin.sum()
            factors = matmul(members, wanted / jnp.maximum(matmul(shares, members), 1e-12))
            shares = shares * jnp.where(members.any(axis=1), factors, 1)
        return shares

    shares = natural
    if any(goal is not None for goal in oracle.goals):
        shares = jax.lax.fori_loop(jnp.int32(0), jnp.int32(_FITTING_ROUNDS), fit_margins, natural)

    def add_one(quotas: Array) -> Array:
        owed = jnp.where(quotas < available, shares * wanted_rows - quotas.astype(jnp.float32), -jnp.inf)
        return quotas.at[jax.lax.argmax(owed, 0, jnp.int32)].add(1)

    floors = jnp.minimum(jnp.floor(shares * wanted_rows).astype(jnp.int32), available)
    return jax.lax.while_loop(lambda quotas: quotas.sum() < k, add_one, floors)


def oracle_lists(
    oracle: Oracle, scores: Float[Array, "rows queries"], k: Int[Array, ""], target: Side, width: int
) -> Int[Array, "1 queries width"]:
    quotas, places = _quotas(oracle, target.counts, k), jnp.arange(width, dtype=jnp.int32)
    starts = jnp.cumsum(quotas) - quotas

    def add_cell(chosen: Array, cell: Array) -> tuple[Array, None]:
        """Write the cell's best rows from its start onwards. The next cell overwrites those past its quota."""
        best, offsets = top_scores(scores, target.within(oracle.cells == cell), k, width).ranked, places - starts[cell]
        return jnp.where(offsets[None] >= 0, best[:, jnp.maximum(offsets, 0)], chosen), None

    blank = jnp.zeros((scores.shape[1], width), jnp.int32)
    rows = jnp.where(places[None] < k, jax.lax.scan(add_cell, blank, jnp.arange(len(quotas), dtype=jnp.int32))[0], -1)
    worst_last = jnp.where(rows < 0, jnp.inf, -jnp.take_along_axis(scores.T, rows, axis=1))
    return jax.lax.sort((worst_last, tie_breaks(rows), rows), num_keys=2)[2][None]
