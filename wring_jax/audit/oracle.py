"""Re-ranking with the true labels: each group fills its quota of the top k. No method can do better."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from wring_jax import devices
from wring_jax.ranking.engine import Counts, Lists
from wring_jax.ranking.lists import best_first, repeat_by_count


def _round_to_total(shares: Float[np.ndarray, " cells"], available: Int[np.ndarray, " cells"], k: int) -> np.ndarray:
    """Whole quotas that sum to k, nearest the shares, with no cell asked for more than it has."""
    quotas = np.minimum(np.floor(shares * k), available).astype(np.int32)
    for _ in range(k - quotas.sum()):
        quotas[np.argmax(np.where(quotas < available, shares * k - quotas, -np.inf))] += 1
    return quotas


def oracle_lists(
    scores: Float[np.ndarray, "queries rows"],
    codes: Sequence[Int[np.ndarray, " rows"]],
    goals: Sequence[Float[np.ndarray, " groups"] | None],
    counts: Counts,
    k: int,
) -> Lists:
    """The quotas are those of the concepts' intersections. Rows with no label keep their share."""
    cells, cell_of_row = np.unique(np.stack(codes, axis=1), axis=0, return_inverse=True)
    members = [np.flatnonzero(cell_of_row.reshape(-1) == cell) for cell in range(len(cells))]
    available = np.stack([counts[rows].sum(axis=0, dtype=np.int32) for rows in members], axis=1)
    own = available / available.sum(axis=1, keepdims=True)

    # Iterative proportional fitting moves the cells' shares until every concept's margin is at its goal.
    shares = own.copy()
    for _ in range(30 if any(goal is not None for goal in goals) else 0):
        for goal, groups in zip(goals, cells.T, strict=True):
            inside = groups[:, None] == np.arange(groups.max() + 1 if goal is None else len(goal))
            wanted = own @ inside if goal is None else goal * (own @ inside).sum(axis=1, keepdims=True)
            shares *= np.where(groups >= 0, (wanted / np.maximum(shares @ inside, 1e-12))[:, groups], 1)
    quotas = np.stack([_round_to_total(*pair, k) for pair in zip(shares, available, strict=True)], axis=1)

    def lists_of(scores: Float[np.ndarray, " rows"]) -> np.ndarray:
        picks = [best_first(scores[rows], rows, counts, quota) for rows, quota in zip(members, quotas, strict=True)]
        pool, taken = (np.concatenate(parts) for parts in zip(*picks, strict=True))
        order = np.lexsort((pool, -scores[pool]))
        return repeat_by_count(pool[order], taken[order], k)

    return np.stack(devices.in_threads(lists_of, scores))
