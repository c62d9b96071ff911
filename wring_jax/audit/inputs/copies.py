"""The independent units of a gallery: rows, or clusters of them such as the shots of one person."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt64

from wring_jax.audit.inputs.labelled import Labelled
from wring_jax.audit.inputs.near_copies import near_copies
from wring_jax.audit.splits import Clusters
from wring_jax.data.names import label_key
from wring_jax.data.store import Store
from wring_jax.data.tabular.tables import find_column
from wring_jax.errors import InputError, file_name, warn

Rows = Float[np.ndarray, "rows dim"]


def row_hashes(
    gallery: Rows, rows: Int[np.ndarray, " some"] | None = None, columns: int | None = None
) -> UInt64[np.ndarray, " some"]:
    """A hash of the float32 values of each row, or of its first columns. Saved debiasers hold these."""
    width, total = min(columns or gallery.shape[1], gallery.shape[1]), len(gallery if rows is None else rows)
    factors = np.cumprod(np.full(width, 0x9E3779B97F4A7C15, np.uint64))
    strips = (slice(start, start + 2048) for start in range(0, total, 2048))
    parts = (gallery[strip if rows is None else rows[strip], :width] + np.float32(0) for strip in strips)
    return np.concatenate([part.view(np.uint32).astype(np.uint64) @ factors for part in parts])


def _exact_copies(gallery: Rows) -> Int[np.ndarray, "2 pairs"]:
    """Rows that may have a copy, each with the first that equals it."""
    suspects = np.flatnonzero(pd.Series(row_hashes(gallery, columns=16)).duplicated(keep=False))
    if not len(suspects):
        return np.zeros((2, 0), int)
    _, firsts, which = np.unique(row_hashes(gallery, suspects), return_index=True, return_inverse=True)
    return np.stack([suspects, suspects[firsts[which]]])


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


def _joined(clusters: Clusters | None, pairs: Int[np.ndarray, "2 pairs"], rows: int) -> tuple[Clusters | None, int]:
    """The clusters, joined wherever a pair of rows spans two; and how many fewer that makes them."""
    before = np.arange(rows) if clusters is None else clusters
    if np.all(before[pairs[0]] == before[pairs[1]]):
        return clusters, 0
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(pairs.shape[1], bool), tuple(before[pairs])), shape=(before.max() + 1,) * 2)
    count, joined = csgraph.connected_components(links, directed=False)
    return pd.factorize(joined[before])[0], before.max() + 1 - count


def clusters_of(labelled: Labelled) -> Clusters | None:
    """The named clusters, joined where they hold copies of a row; or None if every row stands alone."""
    store, column, rows = labelled.store, labelled.settings.cluster, np.asarray(labelled.rows.rows)
    clusters = None if column is None else _named_clusters(store, column)
    if clusters is not None:  # the rows of a reference set stand alone
        clusters = np.append(clusters, clusters.max() + 1 + np.arange(len(rows) - len(store)))
    clusters, exact = _joined(clusters, _exact_copies(rows), len(rows))
    clusters, near = _joined(clusters, near_copies(labelled, clusters), len(rows))
    for kind, count in (("exact", exact), ("near", near)):
        if count and labelled.reference_set is None:
            warn(f"{file_name(store.name)} has {kind} copies of rows ({count:,}). Each joins its original's cluster.")
    return clusters
