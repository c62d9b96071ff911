"""The metrics of every case as arrays, and their summaries: means, intervals, and the test for any bias."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax.audit.draw import warn_of_no_halves
from wring_jax.audit.splits import FIRST_OF_HALVES, MOST_IN_A_HALF, Splits
from wring_jax.formatting import joined
from wring_jax.kernels.flags import LEFT_OUT, Flag
from wring_jax.metrics.significance import Design, Estimate, defined_mean, has_halves, shuffle_p_value
from wring_jax.metrics.table import metric_named

KEYS = ["debiased", "method", "concept"]
QUERY_KEYS = ["query", "query_index", "query_set"]
# Arrays and tables with more cases than this are read, and made, a part at a time.
PART_ROWS = 1_000_000
# The flags of a case that a table does not have.
_ABSENT = -1
# Halves of a short list vary too little: in simulation, their variance needs a factor of 1 + this/k to cover.
_SHORT_LIST = 5


@dataclass(frozen=True)
class Metrics:
    """Each metric of each series, replicate and query. A series is a debiasing, variant, depth and concept.

    Attributes:
        series: The columns that name each series. Its index gives their places in the arrays.
        replicates: Their numbers. Those of the halves, from which intervals take their width, are negative.
        queries: The columns that name each query.
        values: The metrics, and `flags`.
    """

    series: pd.DataFrame
    replicates: Int[np.ndarray, " replicates"]
    queries: pd.DataFrame
    values: dict[str, Float[np.ndarray, "series replicates queries"]]

    @classmethod
    def from_table(cls, table: pd.DataFrame, keys: Sequence[str], names: Sequence[str]) -> "Metrics":
        """From a row for each case. The queries are those of `query_index` or, without it, a series' rows in order."""
        series = table.groupby(list(keys), observed=True, sort=False, dropna=False).ngroup().to_numpy()
        replicates, replicate = np.unique(table["replicate"], return_inverse=True)
        if "query_index" in table:
            _, firsts, query = np.unique(table["query_index"], return_index=True, return_inverse=True)
            queries = table[table.columns.intersection(QUERY_KEYS)].iloc[firsts].reset_index(drop=True)
        else:
            query = table.groupby([series, replicate]).cumcount().to_numpy()
            queries = pd.DataFrame(index=range(query.max() + 1))
        shape, values = (series.max() + 1, len(replicates), len(queries)), {}
        for name in names:
            values[name] = np.full(
                shape, np.nan, np.result_type(np.float32, table[name].dtype if name in table else "f4")
            )
            values[name][series, replicate, query] = table.get(name, np.nan)
        values["flags"] = np.full(shape, _ABSENT, np.int32)
        values["flags"][series, replicate, query] = table.get("flags", 0)
        named = table[list(keys)].iloc[np.unique(series, return_index=True)[1]].reset_index(drop=True)
        return cls(named, replicates, queries, values)

    def __len__(self) -> int:
        return len(self.series) * int(np.sum(self.replicates >= 0)) * len(self.queries)

    def where(self, is_wanted: Any) -> "Metrics":
        return replace(self, series=self.series[is_wanted])

    def parts(self, halves: bool = False) -> Iterator[pd.DataFrame]:
        """A row for each case of the audit's own replicates, or of the halves', a part at a time."""
        places = np.flatnonzero((self.replicates < 0) == halves)
        if not len(places):
            return
        replicates_at_once = max(PART_ROWS // 4 // len(self.queries), 1)
        series_at_once = max(replicates_at_once // len(places), 1)
        for first in range(0, len(self.series), series_at_once):
            series = self.series.iloc[first : first + series_at_once]
            for start in range(0, len(places), replicates_at_once):
                chosen = places[start : start + replicates_at_once]
                table = grid(
                    series, pd.DataFrame({"replicate": self.replicates[chosen].astype(np.int32)}), self.queries
                )
                for name, values in self.values.items():
                    table[name] = values[series.index.to_numpy()[:, None], chosen].ravel()
                yield table if table["flags"].min() > _ABSENT else table[table["flags"] > _ABSENT]

    def read(self, name: str, series: int, replicates: Any) -> Float[np.ndarray, "replicates queries"]:
        """A metric's values. For `undefined` and `stopped_short`, whether each case that was to be measured is so."""
        if name in self.values:
            return np.array(self.values[name][series, replicates])
        flags = self.read("flags", series, replicates)
        if name == "present":
            return np.where(flags == _ABSENT, np.nan, np.float32(1))
        is_so = np.isnan(self.read("dp", series, replicates)) if name == "undefined" else flags & Flag.STOPPED_SHORT > 0
        return np.where((flags == _ABSENT) | (flags & LEFT_OUT > 0), np.nan, is_so.astype(np.float32))

    def query_groups(self, by: Sequence[str]) -> tuple[pd.DataFrame, Int[np.ndarray, " queries"]]:
        """The distinct values of some columns of the queries, and each query's place among them."""
        if not by:
            return pd.DataFrame(index=[0]), np.zeros(len(self.queries), int)
        groups = self.queries.groupby(list(by), observed=True, sort=False).ngroup().to_numpy()
        return self.queries[list(by)].iloc[np.unique(groups, return_index=True)[1]], groups


def grid(*tables: pd.DataFrame) -> pd.DataFrame:
    """A row for every combination of the tables' rows, the last table changing fastest."""
    shape = [len(table) for table in tables]
    columns: dict[str, Any] = {}
    for axis, table in enumerate(tables):
        index = np.broadcast_to(np.arange(len(table)).reshape(-1, *[1] * (len(tables) - axis - 1)), shape).ravel()
        columns |= {name: column.array.take(index) for name, column in table.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(int(np.prod(shape))), copy=False)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes("category"), str))


def group_means(
    cases_of: Callable[[slice], Float[np.ndarray, "some queries"]], replicates: int, groups: Int[np.ndarray, " queries"]
) -> Float[np.ndarray, "groups replicates"]:
    """Each replicate's mean over each group of queries. `cases_of` reads some replicates."""
    order, step, means = np.argsort(groups, kind="stable"), max(PART_ROWS // len(groups), 1), []
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    for start in range(0, replicates, step):
        cases = cases_of(slice(start, start + step))
        if len(starts) == 1:
            means.append(defined_mean(cases)[None])
            continue
        is_defined = ~np.isnan(cases := cases[:, order])
        sums, counts = (
            np.add.reduceat(each, starts, 1, float) for each in (np.where(is_defined, cases, 0), is_defined)
        )
        means.append((sums / np.where(counts > 0, counts, np.nan)).T)
    return np.concatenate(means, axis=1)


def stored_numbers(splits: Splits, halves: Splits | None) -> Int[np.ndarray, " replicates"]:
    """What results call the replicates. Those of the halves count down from -1."""
    return splits.numbers if halves is None else np.append(splits.numbers, FIRST_OF_HALVES - halves.numbers)


def _means_of_halves(
    means: Float[np.ndarray, "*series replicates"], replicates: np.ndarray
) -> Float[np.ndarray, "*series halvings 2"]:
    """The mean of each half's replicates. With no halves at all, it is one halving of NaN."""
    half = np.where(replicates < 0, (-1 - replicates) // MOST_IN_A_HALF, -1)
    each = [defined_mean(means[..., half == number]) for number in range(2 * (max(half.max(), 0) // 2 + 1))]
    return np.stack(each, axis=-1).reshape(*means.shape[:-1], len(each) // 2, 2)


def estimate(
    means: Float[np.ndarray, "*series replicates"],
    replicates: np.ndarray,
    design: Design,
    family: int,
    top_k: Float[np.ndarray, "*series"] | int,
) -> Estimate:
    """The estimate from the means of replicates with these numbers, of which some may be the halves'."""
    widening = np.sqrt(1 + _SHORT_LIST / np.asarray(top_k))[..., None, None]
    return design.estimate(means[..., replicates >= 0], widening * _means_of_halves(means, replicates), family)


def without_halves(metrics: Metrics, name: str) -> pd.DataFrame:
    """The series whose metric has an interval, but not from halves."""
    count, groups = len(metrics.replicates), metrics.query_groups(())[1]
    means = np.concatenate([group_means(partial(metrics.read, name, i), count, groups) for i in metrics.series.index])
    has_interval = np.isfinite(means[:, metrics.replicates >= 0]).sum(axis=1) > 1
    return as_text(metrics.series[has_interval & ~has_halves(_means_of_halves(means, metrics.replicates))])


def report_fallbacks(metrics: Metrics, name: str, too_short: Sequence[int] = ()) -> list[dict[str, Any]]:
    """The series that had no halves. It warns of them, but for those at a depth known to be `too_short`."""
    series = without_halves(metrics, name)
    unexplained = series[~series["top_k"].isin(too_short)] if too_short else series
    for debiased, methods in unexplained.groupby("debiased", sort=False)["method"].unique().items():
        cause = f"Debiasing {debiased}, some group has too few members, or an edit fails, in halves of the rows"
        warn_of_no_halves(cause, f" of {joined(list(methods))}")
    return series.to_dict("records")


def estimates(
    metrics: Metrics, names: Sequence[str], design: Design, by: Sequence[str] = (), family: int = 1
) -> pd.DataFrame:
    """Each metric's mean over queries and then replicates, with `_std`, `_low`, `_high`, `_p_value` and `_count`.

    The intervals hold for `family` rows at once. `by` names columns of the queries that are kept apart.
    """
    named, groups = metrics.query_groups(by)
    count = len(metrics.replicates)
    depths = np.broadcast_to(metrics.series.get("top_k", np.inf), len(metrics.series))
    columns: dict[str, np.ndarray] = {}
    step = max(PART_ROWS // (len(named) * count), 1)
    for name in [*names, "present"]:
        parts = []
        for first in range(0, len(metrics.series), step):
            places = metrics.series.index[first : first + step]
            means = [group_means(partial(metrics.read, name, place), count, groups) for place in places]
            top_k = np.repeat(depths[first : first + step], len(named))
            parts.append(estimate(np.concatenate(means), metrics.replicates, design, family, top_k))
        mean, std, low, high, p_value, used = map(np.concatenate, zip(*parts, strict=True))
        low, high = np.clip([low, high], *metric_named(name).bounds)
        suffixed = {"": mean, "_std": std, "_low": low, "_high": high, "_p_value": p_value, "_count": used}
        columns |= {name + suffix: values for suffix, values in suffixed.items()}
    table = pd.concat([as_text(grid(metrics.series, named)), pd.DataFrame(columns)], axis=1)
    return table[table["present_count"] > 0].reset_index(drop=True)


def with_intervals(
    table: pd.DataFrame, keys: Sequence[str], names: Sequence[str], extra: Sequence[str] = ()
) -> pd.DataFrame:
    """The columns of `estimates` that summaries show."""
    spreads = [f"{name}_{part}" for name in names for part in ("std", "low", "high")]
    used = table[f"{names[0]}_count"]
    columns = dict.fromkeys([*keys, names[0], spreads[0], *names, *extra, *spreads])
    return table[list(columns)].assign(replicates=used, replicates_skipped=table["present_count"] - used)


def summarise(
    metrics: Metrics, design: Design, keys: Sequence[str], by: Sequence[str] = (), family: int = 1
) -> pd.DataFrame:
    """The summary of a retrieval audit, with the series named by `keys`."""
    names = [name for name in metrics.values if name not in ("chance", "flags")]
    table = estimates(metrics, [*names, "chance", "undefined", "stopped_short"], design, by, family)
    return with_intervals(table, [*keys, *by], names, ["chance"]).join(table[["undefined", "stopped_short"]])


def paired_difference(first: Metrics, second: Metrics, name: str, on: Sequence[str]) -> Metrics:
    """`first`, `second` and their `difference`, in the cases where both are defined.

    Each series of the first is paired with the one of the second that has the same values in the columns `on`.
    """
    pairs = first.series.reset_index(names="ours").merge(
        second.series[list(on)].reset_index(names="theirs"), on=list(on)
    )
    replicates, our_replicates, their_replicates = np.intersect1d(
        first.replicates, second.replicates, return_indices=True
    )
    ours = first.values[name][pairs["ours"].to_numpy()[:, None], our_replicates]
    theirs = second.values[name][pairs["theirs"].to_numpy()[:, None], their_replicates]
    difference = ours - theirs
    ours[np.isnan(difference)] = theirs[np.isnan(difference)] = np.nan
    values = {"first": ours, "second": theirs, "difference": difference, "flags": np.broadcast_to(0, ours.shape)}
    return Metrics(pairs.drop(columns=["ours", "theirs"]), replicates, first.queries, values)


def with_p_values(summary: pd.DataFrame, shuffles: pd.DataFrame) -> pd.DataFrame:
    """Add each row's `p_value`. A single query is set against the largest gap of any, which allows for their number."""
    p_values, keys = np.full(len(summary), np.nan), [*KEYS, "top_k", *summary.columns.intersection(["strength"])]
    if len(shuffles):
        is_single = bool({"query", "query_index"} & set(summary))
        is_of_sets = "query_set" in summary and not is_single and summary["query_set"].nunique() > 1
        if is_of_sets:
            keys.append("query_set")
        null = shuffles[shuffles["query_set"].notna() == is_of_sets]
        values = null["max_dp" if is_single else "dp"].to_numpy()
        places = null.groupby(keys, observed=True).indices
        for key, rows in summary.groupby(keys).indices.items():
            if key in places:
                p_values[rows] = shuffle_p_value(summary["dp"].to_numpy()[rows], values[places[key]])
    summary.insert(summary.columns.get_loc("chance") + 1, "p_value", p_values)
    return summary
