"""One query's candidates, as an index returned them, in the order of a debiaser that reranks."""

import numpy as np
from jaxtyping import Float, Int

from wring_jax.audit.inputs.settings import settle_depths
from wring_jax.deploy import serving
from wring_jax.deploy.contents import Contents
from wring_jax.deploy.queries import Explained
from wring_jax.errors import InputError, warn
from wring_jax.methods.custom import is_custom
from wring_jax.programs import run_from_host


def reranked(
    debiaser: Contents, query: Explained, rows: Float[np.ndarray, "candidates dim"], top_k: int | None
) -> Int[np.ndarray, " top_k"]:
    if len(query.vectors) != 1:
        raise InputError(f"rerank takes one query and its candidates, and {len(query.vectors):,} queries are given.")
    method, record, debiased = debiaser.method, debiaser.record, query.debiased.item()
    k = record["top_k"] if top_k is None else settle_depths(top_k, len(rows), "the list of candidates")[0]
    reranker, strength = debiaser.only_for(debiased) or debiaser, np.float32(record["strength"] if debiased else 0)

    def order(rows: Float[np.ndarray, "candidates dim"]) -> Int[np.ndarray, " top_k"]:
        count = len(rows)
        if not is_custom(method):  # a user's method may not expect padding
            rows = _padded(rows, method.candidates(k) or k)
        seeded = reranker.seeded(1, top_k=min(k, len(rows)))
        ordered = run_from_host(serving.order_candidates, seeded, query.vectors[0], rows, np.int32(count), strength)
        return np.asarray(ordered)[:count]

    positions, unpadded = order(rows), _without_padding(rows)
    if positions.max() < len(unpadded):
        return positions
    if not len(unpadded):
        raise InputError("Every candidate is the same row. If the index gave only its padding of -1, it found none.")
    warn(
        f"The last {len(rows) - len(unpadded):,} candidates are one row, as when an index pads its list with -1, "
        "so they are left out. Pass only the rows that the index found."
    )
    return order(unpadded)


def _without_padding(rows: Float[np.ndarray, "candidates dim"]) -> Float[np.ndarray, "fewer dim"]:
    """The candidates before a last run of equal rows, which is what `images[candidates]` makes of a padding of -1."""
    others = np.flatnonzero((rows != rows[-1]).any(axis=1))
    start = others.max(initial=-1) + 1
    return rows[:start] if len(rows) - start > 1 else rows


def _padded(rows: Float[np.ndarray, "candidates dim"], pool: int) -> Float[np.ndarray, "more dim"]:
    """Zero rows are added up to `pool`, doubled as often as needed, since each length is compiled."""
    while pool < len(rows):
        pool *= 2
    return np.concatenate([rows, np.zeros((pool - len(rows), rows.shape[1]), rows.dtype)])
