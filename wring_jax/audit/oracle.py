"""The yardstick that cheats: it re-ranks with the target side's true labels, taking each group's quota."""

import numpy as np
from jaxtyping import Float, Int

from wring_jax.audit.brief import Brief
from wring_jax.audit.lists import Lists, Weights, best_first, spelled_out


def _round_to_total(shares: Float[np.ndarray, " cells"], available: Int[np.ndarray, " cells"], k: int) -> np.ndarray:
    """Whole quotas that sum to k, nearest the shares, with no cell asked for more than it has."""
    quotas = np.minimum(np.floor(shares * k), available).astype(np.int32)
    for _ in range(k - quotas.sum()):
        quotas[np.argmax(np.where(quotas < available, shares * k - quotas, -np.inf))] += 1
    return quotas


class Oracle:
    """Quotas for the intersections of the debiased concepts. Rows with no label keep their share."""

    def __init__(self, brief: Brief, weights: Weights, k: int) -> None:
        codes = np.stack([concept.codes for concept in brief.concepts], axis=1)
        cells, cell_of_row = np.unique(codes, axis=0, return_inverse=True)
        self._members = [np.flatnonzero(cell_of_row.reshape(-1) == cell) for cell in range(len(cells))]
        available = np.stack([weights[rows].sum(axis=0, dtype=np.int32) for rows in self._members], axis=1)
        own = available / available.sum(axis=1, keepdims=True)

        # Iterative proportional fitting moves the cells' shares until every concept's margin is at its goal.
        shares = own.copy()
        for _ in range(30 if brief.goals else 0):
            for concept, groups in zip(brief.concepts, cells.T, strict=True):
                members = groups[:, None] == np.arange(len(concept.groups))
                wanted = own @ members
                if concept.name in brief.goals:
                    wanted = brief.goals[concept.name] * wanted.sum(axis=1, keepdims=True)
                shares *= np.where(groups >= 0, (wanted / np.maximum(shares @ members, 1e-12))[:, groups], 1)
        self._quotas = np.stack([_round_to_total(*pair, k) for pair in zip(shares, available, strict=True)], axis=1)
        self._weights, self._k = weights, k

    def top_rows(self, scores: Float[np.ndarray, " rows"]) -> Lists:
        cells = zip(self._members, self._quotas, strict=True)
        picks = [best_first(scores[rows], rows, self._weights, quota) for rows, quota in cells]
        pool, taken = (np.concatenate(parts) for parts in zip(*picks, strict=True))
        order = np.lexsort((pool, -scores[pool]))
        return spelled_out(pool[order], taken[order], self._k)
