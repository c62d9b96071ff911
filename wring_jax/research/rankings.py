"""`measure`: the parity of rankings that any search engine made."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from wring_jax.audit.inputs.concepts import target_shares
from wring_jax.audit.inputs.settings import listed_depths
from wring_jax.data.concepts import read_concept
from wring_jax.data.names import column_key, some
from wring_jax.data.store import Store
from wring_jax.errors import InputError, warn
from wring_jax.metrics.retrieval import METRICS, list_parity, shares_of
from wring_jax.programs import run_compiled

_CELLS_AT_ONCE = 2**24
_QUERY_COLUMNS = {"query", "queryid", "qid", "topic"}
_RANK_COLUMNS = {"rank", "position", "score", "distance"}
_RANK_HEADING = re.compile(r"(rank|top|result|hit|pos(ition)?|doc|id|item|image|neighbou?r|[rk#])?(?P<rank>\d+)")


def _check_layout(table: pd.DataFrame) -> None:
    """Refuse a table unless its headings show that each row is a ranking."""
    headings = [_RANK_HEADING.fullmatch(column_key(name)) for name in table.columns]
    ranks = [int(heading["rank"]) for heading in headings if heading]
    count_ranks = len(ranks) == len(headings) and (np.diff(ranks) == 1).all()
    axes_swapped = column_key(table.index.name) in _RANK_COLUMNS or column_key(table.columns.name) in _QUERY_COLUMNS
    if not count_ranks or axes_swapped:
        raise InputError(
            f"`rankings` is read as a row for each query and a column for each rank, but its columns are "
            f"{some(list(map(repr, table.columns)))}. If each column is a ranking, transpose it and give "
            "rankings.T.to_numpy(). If each row is one, give rankings.to_numpy()."
        )


def _named_lists(rankings: Any) -> tuple[list[Any], list[np.ndarray]]:
    """The name and the results of each query."""
    if isinstance(rankings, pd.DataFrame | Mapping):
        headings = set(map(column_key, rankings))
        if headings & _QUERY_COLUMNS and headings & _RANK_COLUMNS:
            raise InputError(
                "`rankings` is a long table, with a row for each result and columns for its query and rank. Give a "
                "list for each query, as from table.sort_values('rank').groupby('query')['document'].agg(list)."
            )
    if isinstance(rankings, pd.DataFrame):
        _check_layout(rankings)
        pairs = list(zip(rankings.index, rankings.to_numpy(), strict=True))
    elif hasattr(rankings, "items"):
        pairs = list(rankings.items())
    else:
        pairs = list(enumerate(np.asarray(rankings) if isinstance(rankings, jax.Array) else rankings))
    names, lists = [name for name, _ in pairs], [np.asarray(results) for _, results in pairs]
    if not lists or any(results.ndim != 1 or not len(results) for results in lists):
        raise InputError("rankings must hold a list of results for each query. Put a single ranking in a list.")
    return names, lists


def _rows_of(entries: np.ndarray, labels: pd.Series, names: list[Any]) -> np.ndarray:
    """The row of `labels` that each entry names. A plain list of labels has the index 0, 1, 2 and so on."""
    if not labels.index.is_unique:
        raise InputError(
            f"The labels have the id {labels.index[labels.index.duplicated()][0]!r} twice in their index. Give each "
            "once; or, if the rankings hold positions, give labels.to_numpy()."
        )
    rows = labels.index.get_indexer(entries.ravel()).reshape(entries.shape)
    if (rows < 0).any():
        query, rank = np.argwhere(rows < 0)[0]
        remedy = "Give ids from the index of the labels; or, if the rankings hold positions, give labels.to_numpy()"
        if labels.index.equals(pd.RangeIndex(len(labels))):
            remedy = f"Give row numbers from 0 to {len(labels) - 1:,}, or labels by id, as a dict or a Series"
        raise InputError(
            f"Result {rank + 1} of query {names[query]!r} is {entries[query].tolist()[rank]!r}, which names no "
            f"row. {remedy}."
        )
    return rows


def _refuse_if_positions(entries: np.ndarray, rows: np.ndarray, count: int) -> None:
    """A Series keeps its index through a shuffle or a filter, and a search engine's row numbers know nothing of it."""
    if entries.dtype.kind in "iuf" and entries.min() >= 0 and entries.max() < count and (entries != rows).any():
        raise InputError(
            "The index of `labels` is out of order or has gaps, and the results could be positions or ids. For "
            "positions give labels.to_numpy(), and for ids labels.to_dict()."
        )


def _count_with_repeats(rows: np.ndarray) -> int:
    return int(np.any(np.diff(np.sort(rows, axis=1), axis=1) == 0, axis=1).sum())


def measure(
    rankings: Any,
    labels: Any,
    k: int | Sequence[int] | None = None,
    *,
    target: str | Mapping[Any, float] | None = None,
) -> pd.DataFrame:
    """A row for each query and k, with the `dp`, `max_skew`, `ndkl` and `kl` of `metrics.parity`.

    Args:
        rankings: For each query, row numbers or ids, best first: an array, a list of lists, a dict by query, or a
            DataFrame with a row for each query and numbered columns.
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
    is_series = isinstance(labels, pd.Series)
    labels = pd.Series(np.asarray(labels) if isinstance(labels, jax.Array) else labels)
    names, lists = _named_lists(rankings)
    shortest = min(range(len(lists)), key=lambda query: len(lists[query]))
    depths = listed_depths(k) or (len(lists[shortest]),)
    if depths[-1] > len(lists[shortest]):
        raise InputError(
            f"k is {depths[-1]:,}, and query {names[shortest]!r} has {len(lists[shortest]):,} results. Lower k."
        )
    entries = np.stack([results[: depths[-1]] for results in lists])
    rows = _rows_of(entries, labels, names)
    if is_series:
        _refuse_if_positions(entries, rows, len(labels))
    if repeated := _count_with_repeats(rows):
        transposed = len(rows) > 1 and not _count_with_repeats(rows.T)
        hint = " No column does: if each column is a ranking, transpose `rankings`." if transposed else ""
        warn(f"{repeated:,} rankings hold a row more than once, and each of its places counts.{hint}")

    table = pd.DataFrame({"label": labels.reset_index(drop=True)})
    concept = read_concept(
        Store(np.full(len(table), ""), np.ones((len(table), 1), "f4"), table, name="labels"), "label"
    )
    expected = np.float32(shares_of(concept.sizes) if target is None else target_shares(concept, target))
    values = np.empty((len(rows), len(depths), len(METRICS)))
    step = max(_CELLS_AT_ONCE // (depths[-1] * len(concept.groups)), 1)
    for column, depth in enumerate(depths):
        for start in range(0, len(rows), step):
            codes = concept.codes[rows[start : start + step, :depth]]
            values[start : start + step, column] = np.transpose(run_compiled(list_parity, codes, expected)[1:])
    if undefined := int(np.isnan(values[..., 0]).sum()):
        warn(f"In {undefined:,} cases no result has a label, so their metrics are NaN.")
    keys = {"query": pd.Index(names).repeat(len(depths)), "k": np.tile(depths, len(names))}
    return pd.DataFrame(keys | dict(zip(METRICS, values.reshape(-1, len(METRICS)).T, strict=True)))
