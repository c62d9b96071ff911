"""`measure`: the parity of rankings that any search engine made."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from wring_jax.audit.choosing import listed_depths
from wring_jax.audit.spec import target_shares
from wring_jax.data.concepts import read_concept
from wring_jax.data.store import Store
from wring_jax.errors import InputError, warn
from wring_jax.metrics.retrieval import METRICS, list_parity, shares_of

_parity = jax.jit(list_parity)
_CELLS_AT_ONCE = 2**24


def _rows_of(lists: list[np.ndarray], labels: pd.Series, names: list[Any]) -> np.ndarray:
    """The row of `labels` that each entry names. A plain list of labels has the index 0, 1, 2 and so on."""
    if not labels.index.is_unique:
        raise InputError(
            f"The labels have the id {labels.index[labels.index.duplicated()][0]!r} twice. Give each once."
        )
    entries = np.stack(lists)
    rows = labels.index.get_indexer(entries.ravel()).reshape(entries.shape)
    if (rows < 0).any():
        query, rank = np.argwhere(rows < 0)[0]
        numbered = labels.index.equals(pd.RangeIndex(len(labels)))
        remedy = (
            f"Give row numbers from 0 to {len(labels) - 1:,}, or labels by id" if numbered else "Give ids of the labels"
        )
        raise InputError(
            f"Result {rank + 1} of query {names[query]!r} is {entries[query].tolist()[rank]!r}, which names no "
            f"row. {remedy}, as a dict or a Series."
        )
    return rows


def measure(
    rankings: Any,
    labels: Any,
    k: int | Sequence[int] | None = None,
    *,
    target: str | Mapping[Any, float] | None = None,
) -> pd.DataFrame:
    """A row for each query and k, with the `dp`, `max_skew`, `ndkl` and `kl` of `metrics.parity`.

    Args:
        rankings: For each query, row numbers or ids, best first: an array, a list of lists, or a dict by query.
        labels: Each row's group, of any type. A dict or a Series gives the rows' ids too. None or NaN is no label.
        k: One depth or several. By default the whole of the shortest ranking.
        target: The shares to compare with, as "uniform" or a dict by group. By default those of all the labels.

    >>> measure([[0, 1, 2, 3]], ["a", "a", "b", "b"], k=[2, 4])[["k", "dp"]]
       k   dp
    0  2  0.5
    1  4  0.0
    """
    if isinstance(labels, pd.DataFrame) and labels.shape[1] == 1:
        labels = labels.iloc[:, 0]
    if isinstance(labels, pd.DataFrame | str) or getattr(labels, "ndim", 1) != 1:
        raise InputError("labels must be one column, with a group for each row.")
    labels = pd.Series(np.asarray(labels) if isinstance(labels, jax.Array) else labels)
    if isinstance(rankings, pd.DataFrame):
        rankings = dict(zip(rankings.index, rankings.to_numpy(), strict=True))
    named = hasattr(rankings, "items")
    pairs = list(
        rankings.items() if named else enumerate(np.asarray(rankings) if isinstance(rankings, jax.Array) else rankings)
    )
    names, lists = [name for name, _ in pairs], [np.asarray(each) for _, each in pairs]
    if not lists or any(each.ndim != 1 or not len(each) for each in lists):
        raise InputError("rankings must hold a list of results for each query. Put a single ranking in a list.")
    shortest = min(range(len(lists)), key=lambda query: len(lists[query]))
    depths = listed_depths(k) or (len(lists[shortest]),)
    if depths[-1] > len(lists[shortest]):
        raise InputError(
            f"k is {depths[-1]:,}, and query {names[shortest]!r} has {len(lists[shortest]):,} results. Lower k."
        )
    rows = _rows_of([each[: depths[-1]] for each in lists], labels, names)
    if repeated := int(np.any(np.diff(np.sort(rows, axis=1), axis=1) == 0, axis=1).sum()):
        warn(f"{repeated:,} rankings hold a row more than once, and each of its places counts.")

    table = pd.DataFrame({"label": labels.reset_index(drop=True)})
    concept = read_concept(
        Store(np.full(len(table), ""), np.ones((len(table), 1), "f4"), table, name="labels"), "label"
    )
    expected = np.float32(shares_of(concept.sizes) if target is None else target_shares(concept, target))
    found = np.empty((len(rows), len(depths), len(METRICS)))
    step = max(_CELLS_AT_ONCE // (depths[-1] * len(concept.groups)), 1)
    for column, depth in enumerate(depths):
        for start in range(0, len(rows), step):
            codes = concept.codes[rows[start : start + step, :depth]]
            found[start : start + step, column] = np.transpose(_parity(codes, expected)[1:])
    if undefined := int(np.isnan(found[..., 0]).sum()):
        warn(f"In {undefined:,} cases no result has a label, so their metrics are NaN.")
    keys = {"query": pd.Index(names).repeat(len(depths)), "k": np.tile(depths, len(names))}
    return pd.DataFrame(keys | dict(zip(METRICS, found.reshape(-1, len(METRICS)).T, strict=True)))
