"""Re-ranking with the true labels: each group fills its quota of the top k. No method can do better."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from wring_jax.data.concepts import Concept
from wring_jax.kernels.vectors import matmul
from wring_jax.ranking.sums import group_sizes
from wring_jax.ranking.top_rows import Counts, Top, argsort, top_scores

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
    oracle: Oracle, top_of: Callable[[Counts], Top], counts: Counts, length: Int[Array, ""], portable: bool
) -> Int[Array, "queries k"]:
    """The quotas fill the first `length` places. `top_of` gives the top k among the rows that some counts choose."""
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(top_of, counts))
    k = blank.rows.shape[-1]
    quotas, places = _quotas(oracle, counts, length), jnp.arange(k, dtype=jnp.int32)
    starts = jnp.cumsum(quotas) - quotas

    def add_cell(chosen: Top, cell: Array) -> tuple[Top, None]:
        """Write the cell's best rows from its start onwards. The next cell overwrites those past its quota."""
        top, offsets = top_of(jnp.where(oracle.cells == cell, counts, 0)), places - starts[cell]
        moved = jax.tree.map(lambda leaf: leaf[:, jnp.maximum(offsets, 0)], top)
        return jax.tree.map(lambda new, old: jnp.where(offsets[None] >= 0, new, old), moved, chosen), None

    chosen = jax.lax.scan(add_cell, blank, jnp.arange(len(quotas), dtype=jnp.int32))[0]
    chosen = chosen._replace(scores=jnp.where(places[None] < length, chosen.scores, -jnp.inf))
    by_row = argsort(chosen.rows.astype(jnp.uint32), portable)  # so that ties go to the lower row
    scores, rows = (jnp.take_along_axis(leaf, by_row, axis=1) for leaf in chosen)
    return jnp.take_along_axis(rows, top_scores(scores, None, k, portable).rows, axis=1)
