"""`latex_table`: results and comparisons as a table for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from wring_jax.errors import InputError, choices
from wring_jax.formatting import points, with_interval
from wring_jax.report.typesetting import Table, as_latex

_KEYS = ["model", "dataset", "queries", "debiased", "concept", "top_k", "query_set", "query", "query_index"]
_KEYS += ["method", "strength", "against", "metric"]
_COMPARISON = ["metric", "difference", "low", "high"]
_IN_NATS = ("max_skew", "ndkl", "kl")
_TITLES = {"top_k": "k", "dp": "DP", "max_skew": "MaxSkew", "ndkl": "NDKL", "kl": "KL", "abs_change": "absolute change"}


def _cell(metric: str, mean: float, low: float, high: float) -> str:
    def number(value: float) -> str:
        return (f"{value:.3f}" if metric in _IN_NATS else points(value)).replace("-", "−")

    return with_interval(mean, low, high, number, "{mean} [{low}, {high}]")


def _p_values(table: pd.DataFrame) -> list[str]:
    return ["-" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.3f}" for p in table["p_value"]]


def _chosen_metrics(table: pd.DataFrame, metrics: str | Sequence[str] | None) -> list[str]:
    known = [name for name in table if f"{name}_low" in table and f"{name}_high" in table]
    if not known:
        raise InputError(
            "The table has no metric with its interval, such as the columns dp, dp_low and dp_high. Give rows of a "
            "summary or of compare with all their columns, or write this table with pandas' DataFrame.to_latex."
        )
    names = metrics.split(",") if isinstance(metrics, str) else metrics or ()
    chosen = [name.strip() for name in names if name.strip()]
    if wrong := [name for name in chosen if name not in known]:
        raise InputError(f"There is no metric {wrong[0]!r}. {choices(wrong[0], known)}")
    return chosen or [name for name in ("dp", "abs_change") if name in known] or known[:3]


def latex_table(results: Any, metrics: str | Sequence[str] | None = None, *, caption: str = "") -> str:
    """A float for the booktabs package, with means and 95% intervals.

    Args:
        results: An audit or a classification, a dict of them by model, or a table: from `wj.compare`, or any rows of
            a summary.
        metrics: The columns. By default `dp` and `abs_change` or, for a classification, its three metrics.
        caption: Text to put before the units.

    >>> import wring_jax as wj
    >>> result = wj.run_audit(*wj.load_demo(), debias="colour", watch=[], bootstraps=10)
    >>> latex_table(result, "dp").splitlines()[5]
    'method & DP & p \\\\\\\\'
    """
    by_model = results if isinstance(results, Mapping) else {"": results}
    summaries = {name: getattr(result, "summary", result) for name, result in by_model.items()}
    if not summaries or not all(isinstance(part, pd.DataFrame) and "method" in part for part in summaries.values()):
        raise InputError(
            "latex_table takes a result, a dict of results, or rows of a summary or of compare with the column method."
        )
    table = pd.concat(
        [part.assign(model=name) if name else part for name, part in summaries.items()], ignore_index=True
    )
    if set(_COMPARISON) <= set(table):
        columns = {"difference": [_cell(*row) for row in table[_COMPARISON].to_numpy()]}
        meaning = "p is the two-sided paired test of the difference"
    else:
        columns = {
            name: [_cell(name, *row) for row in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()]
            for name in _chosen_metrics(table, metrics)
        }
        meaning = "p is the test for any bias, from shuffled labels"
    remarks = [caption, "Means with 95% intervals, in percentage points; skews and divergences are in nats."]
    if "p_value" in table:
        columns["p"] = _p_values(table)
        remarks.append(f"{meaning}.")

    keys = [key for key in _KEYS if key in table]
    if table.duplicated(keys).any():
        raise InputError(
            f"Some rows are alike in the columns that name them ({', '.join(keys)}), so a reader could not tell them "
            "apart. Keep the columns that do, or give the tables as a dict, each under its own name."
        )
    # What all rows share is said once, in the caption.
    shared = [key for key in keys if key != "method" and table[key].nunique() == 1]
    remarks += [f"{_TITLES.get(key, key.capitalize())}: {table[key][0]}." for key in shared]
    if splits := {result.run["settings"]["split"] for result in by_model.values() if hasattr(result, "run")}:
        remarks.append(f"Split: {', '.join(sorted(splits))}.")
    if "labels" in table and (table["labels"] != "given").any():
        remarks.append("Some groups are model-labelled.")
    index = pd.MultiIndex.from_frame(table[[key for key in keys if key not in shared]].rename(columns=_TITLES))
    shown = pd.DataFrame(columns, index).rename(columns=lambda name: _TITLES.get(name, name.replace("_", " ")))
    return as_latex(Table(table, shown, " ".join(filter(None, remarks))))
