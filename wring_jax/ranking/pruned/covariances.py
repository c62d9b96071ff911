"""The covariances of a block's replicates, with each row's outer product shared by all that drew the row."""

from functools import partial

import numpy as np
from jaxtyping import Float, Int

from wring_jax import devices
from wring_jax.ranking.engine import Counts

# Five replicates that each draw a fifth of the rows draw two thirds between them. A sixth saves little.
_TOGETHER = 5
_TILE = 2048


def _scatter(
    rows: Float[np.ndarray, "rows dim"],
    centre: Float[np.ndarray, " dim"],
    index: Int[np.ndarray, " some"],
    out: np.ndarray,
) -> Float[np.ndarray, " dim"]:
    """The chosen rows' sum about the centre. The sum of their outer products goes into `out`."""
    total = np.zeros_like(centre)
    out[:] = 0
    for start in range(0, len(index), _TILE):
        tile = rows.take(index[start : start + _TILE], axis=0)
        tile -= centre
        total += np.ones(len(tile), tile.dtype) @ tile
        out += tile.T @ tile  # NumPy multiplies only one triangle
    return total


def means_and_covariances(
    rows: Float[np.ndarray, "rows dim"], counts: Counts
) -> tuple[Float[np.ndarray, "replicates dim"], Float[np.ndarray, "replicates dim dim"]]:
    """Of each replicate's rows, none of which it may draw twice."""
    dim, replicates = rows.shape[1], counts.shape[1]
    # Sums about a point near every mean lose nothing when the mean is taken out.
    centre = rows[:: -(-len(rows) // _TILE)].mean(axis=0)
    offsets, covariances = (
        np.empty((replicates, dim), np.float32),
        devices.shareable((replicates, dim, dim), np.float32),
    )
    scatters = np.empty((2 ** min(_TOGETHER, replicates) - 1, dim, dim), np.float32)
    for start in range(0, replicates, _TOGETHER):
        some = slice(start, start + _TOGETHER)
        bits = 1 << np.arange(counts[:, some].shape[1])
        drawn_by, patterns = counts[:, some] @ bits, np.arange(1, 2 * bits[-1])
        jobs = [
            partial(_scatter, rows, centre, np.flatnonzero(drawn_by == each), scatters[each - 1]) for each in patterns
        ]
        sums = np.stack(devices.in_threads(lambda job: job(), jobs))
        weights = ((bits[:, None] & patterns > 0) / np.maximum(counts[:, some].sum(axis=0), 1)[:, None]).astype(
            np.float32
        )
        offsets[some] = weights @ sums
        np.matmul(
            weights, scatters[: len(patterns)].reshape(-1, dim * dim), out=covariances[some].reshape(-1, dim * dim)
        )
    for covariance, offset in zip(covariances, offsets, strict=True):
        covariance -= np.outer(offset, offset)
    return centre + offsets, covariances
