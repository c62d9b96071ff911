"""The summary of a table of results: means, intervals, and the test for any bias."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from wring_jax.kernels.flags import Flag
from wring_jax.metrics.significance import Design, shuffle_p_value

KEYS = ["debiased", "method", "concept"]
METRICS = [
    "dp",
    "change",
    "abs_change",
    "relative_change",
    "overlap",
    "turnover",
    "max_skew",
    "ndkl",
    "kl",
    "precision",
]
_RANGES = {
    **dict.fromkeys(["dp", "abs_change", "overlap", "turnover", "precision", "accuracy", "worst_group", "gap"], (0, 1)),
    **dict.fromkeys(["relative_change", "max_skew", "ndkl", "kl"], (0, np.inf)),
}


def replicate_means(parts: Iterable[pd.DataFrame], keys: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each value of the keys and each replicate. No replicate may be split between parts."""
    by = [*keys, "replicate"]
    means = [part.groupby(by, observed=True, sort=False)[list(metrics)].mean().astype(float) for part in parts]
    return pd.concat(means).reset_index()


def by_series(table: pd.DataFrame, keys: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray, tuple[int, int]]:
    """The distinct keys in their first order, each row's cell in a matrix of those by replicates, and its shape."""
    series = table.groupby(list(keys), observed=True, sort=False).ngroup().to_numpy()
    names = table[list(keys)].iloc[np.unique(series, return_index=True)[1]].reset_index(drop=True)
    names = names.astype({key: str for key in keys if isinstance(names[key].dtype, pd.CategoricalDtype)})
    width = int(table["replicate"].max()) + 1
    return names, series * width + table["replicate"].to_numpy(), (len(names), width)


def estimates(
    table: pd.DataFrame, keys: Sequence[str], metrics: Sequence[str], design: Design, family: int = 1
) -> pd.DataFrame:
    """From a row for each series and replicate: each metric's mean, _std, `_low`, `_high`, `_p_value` and `_count`."""
    names, cells, shape = by_series(table, keys)
    columns: dict[str, np.ndarray] = {}
    for name in metrics:
        values = np.full(shape, np.nan)
        values.ravel()[cells] = table[name]
        mean, std, *interval, p_value, count = design.estimate(values, family)
        low, high = np.clip(interval, *_RANGES.get(name, (-np.inf, np.inf)))
        found = {"": mean, "_std": std, "_low": low, "_high": high, "_p_value": p_value, "_count": count}
        columns |= {name + suffix: each for suffix, each in found.items()}
    return pd.concat([names, pd.DataFrame(columns)], axis=1).assign(size=np.bincount(cells // shape[1]))


def with_intervals(
    found: pd.DataFrame, keys: Sequence[str], metrics: Sequence[str], extra: Sequence[str] = ()
) -> pd.DataFrame:
    """The columns of `estimates` that summaries show."""
    spreads = [f"{name}_{part}" for name in metrics for part in ("std", "low", "high")]
    used = found[f"{metrics[0]}_count"]
    columns = dict.fromkeys([*keys, metrics[0], spreads[0], *metrics, *extra, *spreads])
    return found[list(columns)].assign(replicates=used, replicates_skipped=found["size"] - used)


def summarise(parts: Iterable[pd.DataFrame], design: Design, by: Sequence[str] = (), family: int = 1) -> pd.DataFrame:
    """Means over queries and then replicates, with 95% intervals that hold for `family` series at once."""
    keys, others = list(dict.fromkeys([*KEYS, "top_k", *by])), ["chance", "undefined", "stopped_short"]
    marked = (
        part.assign(
            stopped_short=(part["flags"] & int(Flag.STOPPED_SHORT) > 0).astype(np.float32),
            undefined=part["dp"].isna().astype(np.float32),
        )
        for part in parts
    )
    table = pd.concat(marked) if "query_index" in by else replicate_means(marked, keys, METRICS + others)
    found = estimates(table, keys, METRICS + others, design, family)
    return with_intervals(found, keys, METRICS, others[:1]).join(found[others[1:]])


def with_p_values(summary: pd.DataFrame, shuffles: pd.DataFrame) -> pd.DataFrame:
    """Add each row's `p_value`. A single query is set against the largest gap of any, which allows for their number."""
    p_values, keys = np.full(len(summary), np.nan), [*KEYS, "top_k", *summary.columns.intersection(["strength"])]
    if len(shuffles):
        single = bool({"query", "query_index"} & set(summary))
        of_sets = "query_set" in summary and not single and summary["query_set"].nunique() > 1
        keys += ["query_set"] * of_sets
        null = shuffles[shuffles["query_set"].notna() == of_sets]
        values = null["max_dp" if single else "dp"].to_numpy()
        places = null.groupby(keys, observed=True).indices
        for key, rows in summary.groupby(keys).indices.items():
            if key in places:
                p_values[rows] = shuffle_p_value(summary["dp"].to_numpy()[rows], values[places[key]])
    summary.insert(summary.columns.get_loc("chance") + 1, "p_value", p_values)
    return summary
