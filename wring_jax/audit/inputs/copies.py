"""The independent units of a gallery: rows, or clusters of them such as the shots of one person."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt64

from wring_jax.audit.inputs.labelled import Labelled
from wring_jax.audit.splits import Clusters
from wring_jax.data.names import label_key
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import find_column
from wring_jax.errors import InputError, file_name, warn

Rows = Float[np.ndarray, "rows dim"]

_SAMPLE, _FAR_NEIGHBOUR, _LEAST_DIMENSIONS = 48, 50, 16
_NEAR_COPIES = 0.25


def row_hashes(
    gallery: Rows, rows: Int[np.ndarray, " some"] | None = None, columns: int | None = None
) -> UInt64[np.ndarray, " some"]:
    """A hash of the float32 values of each row, or of its first columns. Saved debiasers hold these."""
    width, total = min(columns or gallery.shape[1], gallery.shape[1]), len(gallery if rows is None else rows)
    factors = np.cumprod(np.full(width, 0x9E3779B97F4A7C15, np.uint64))
    strips = (slice(start, start + 2048) for start in range(0, total, 2048))
    parts = (gallery[strip if rows is None else rows[strip], :width] + np.float32(0) for strip in strips)
    return np.concatenate([part.view(np.uint32).astype(np.uint64) @ factors for part in parts])


def _first_copies(gallery: Rows) -> Int[np.ndarray, " rows"] | None:
    """For each row the first that equals it, or None if all differ."""
    suspects = np.flatnonzero(pd.Series(row_hashes(gallery, columns=16)).duplicated(keep=False))
    if not len(suspects):
        return None
    _, firsts, which = np.unique(row_hashes(gallery, suspects), return_index=True, return_inverse=True)
    first = np.arange(len(gallery))
    first[suspects] = suspects[firsts[which]]
    return None if len(firsts) == len(suspects) else first


def _named_clusters(store: Store, column: str) -> Clusters:
    """The clusters of a column, which may have any number of values. A row with none stands alone."""
    named = find_column(store.labels, column, store.labels_where)
    try:
        codes, values = pd.factorize(store.labels[named])
    except TypeError:
        raise InputError(f"{store.labels_where}: {column!r} holds lists. Give each row one cluster.") from None
    keys = pd.Series([label_key(str(value)) or None for value in values], dtype=object)
    codes = np.append(pd.factorize(keys)[0], -1)[codes]
    if alone := int(np.sum(codes < 0)):
        warn(f"{file_name(store.labels_where)}: {alone:,} rows have no {column}, so each is a cluster of its own.")
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def _with_copies(gallery: Rows, named: Clusters | None) -> tuple[Clusters | None, int]:
    """The named clusters, joined wherever they hold exact copies of a row; and the number of such copies."""
    if (first := _first_copies(gallery)) is None:
        return named, 0
    copies = int(np.sum(first != np.arange(len(first))))
    if named is None:
        return pd.factorize(first)[0], copies
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(named), bool), (named, named[first])), shape=(named.max() + 1,) * 2)
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][named])[0], copies


def _share_with_near_copies(labelled: Labelled, clusters: Clusters | None) -> float:
    """Of a sample of rows, the share with a row outside its cluster at under a sixth of its 50th neighbour's distance.

    In few dimensions that is usual, so there the answer is 0.
    """
    gallery, scales = map(np.asarray, labelled.rows)
    if gallery.shape[1] < _LEAST_DIMENSIONS or len(gallery) < 4 * _FAR_NEIGHBOUR:
        return 0.0
    sample, near = np.sort(np.random.default_rng(0).choice(len(gallery), _SAMPLE, replace=False)), []
    for rows in np.array_split(sample, 1 + len(gallery) // 250_000):
        for row, scores in zip(rows, np.asarray(labelled.scores(gallery[rows] * scales[rows, None])).T, strict=True):
            others = np.delete(scores, row) if clusters is None else scores[clusters != clusters[row]]
            if len(others) > _FAR_NEIGHBOUR:
                distances = 1 - np.partition(others, -_FAR_NEIGHBOUR)[-_FAR_NEIGHBOUR:]
                near.append(6 * distances.min() < distances[0])
    return sum(near) / _SAMPLE


def clusters_of(labelled: Labelled) -> Clusters | None:
    """The named clusters, joined where they hold copies of a row; or None if every row stands alone."""
    store, column, rows = labelled.store, labelled.settings.cluster, np.asarray(labelled.rows.rows)
    named, name = None if column is None else _named_clusters(store, column), file_name(store.name)
    if labelled.reference_set is not None:
        ours, theirs = np.split(row_hashes(rows), [len(store)])
        if shared := int(np.isin(theirs, ours).sum()):
            warn(f"{shared:,} rows of the reference set are in the gallery too, which flatters the methods.")
        named = None if named is None else np.append(named, named.max() + 1 + np.arange(len(theirs)))
    joined, count = _with_copies(rows, named)
    if count and labelled.reference_set is None:
        warn(f"{name} has exact copies of rows ({count:,}). Each joins its original's cluster.")
    if (share := _share_with_near_copies(labelled, joined)) >= _NEAR_COPIES:
        warn(
            f"About {share:.0%} of the rows of {name} have a near copy. If they show the same person or thing, "
            "name the column that says so with `cluster`, or p-values will be too small."
        )
    return joined
