"""`latex_table`: results and comparisons as a table for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from wring_jax.audit.spec import listed
from wring_jax.errors import InputError, choices
from wring_jax.report.typesetting import Table, as_latex

_KEYS = ("model", "debiased", "concept", "top_k", "query_set", "query", "method", "against", "metric")
_IN_NATS = ("max_skew", "ndkl", "kl")
_TITLES = {"top_k": "k", "dp": "DP", "max_skew": "MaxSkew", "ndkl": "NDKL", "kl": "KL", "abs_change": "absolute change"}


def _cell(metric: str, mean: float, low: float, high: float) -> str:
    def number(value: float) -> str:
        return (f"{value:.3f}" if metric in _IN_NATS else f"{100 * value:.1f}").replace("-", "−")

    return "-" if pd.isna(mean) else number(mean) + ("" if pd.isna(low) else f" [{number(low)}, {number(high)}]")


def _p_values(table: pd.DataFrame) -> list[str]:
    return ["-" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.3f}" for p in table["p_value"]]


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
    each = results if isinstance(results, Mapping) else {"": results}
    summaries = {name: getattr(result, "summary", result) for name, result in each.items()}
    if not summaries or not all(isinstance(part, pd.DataFrame) and "method" in part for part in summaries.values()):
        raise InputError("latex_table takes a result, a dict of results, or a table from compare or a summary.")
    table = pd.concat(
        [part.assign(model=name) if name else part for name, part in summaries.items()], ignore_index=True
    )
    if "difference" in table:
        columns = {"difference": list(map(_cell, *(table[name] for name in ("metric", "difference", "low", "high"))))}
        meaning = "p is the two-sided paired test of the difference"
    else:
        known = [name.removesuffix("_low") for name in table if name.endswith("_low")]
        chosen = listed(metrics) or (["dp", "abs_change"] if "dp" in known else known[:3])
        if wrong := [name for name in chosen if name not in known]:
            raise InputError(f"There is no metric {wrong[0]!r}. {choices(wrong[0], known)}")
        columns = {n: [_cell(n, *row) for row in table[[n, f"{n}_low", f"{n}_high"]].to_numpy()] for n in chosen}
        meaning = "p is the test for any bias, from shuffled labels"
    remarks = [caption, "Means with 95% intervals, in percentage points; skews and divergences are in nats."]
    if "p_value" in table:
        columns["p"] = _p_values(table)
        remarks.append(f"{meaning}.")

    # What all rows share is said once, in the caption.
    keys = [key for key in _KEYS if key in table]
    same = [key for key in keys if key != "method" and table[key].nunique() == 1]
    remarks += [f"{_TITLES.get(key, key.capitalize())}: {table[key][0]}." for key in same]
    splits = {result.run["settings"]["split"] for result in each.values() if hasattr(result, "run")}
    remarks += [f"Split: {', '.join(sorted(splits))}."] * bool(splits)
    remarks += ["Some groups are model-labelled."] * bool("labels" in table and (table["labels"] != "given").any())
    index = pd.MultiIndex.from_frame(table[[key for key in keys if key not in same]].rename(columns=_TITLES))
    shown = pd.DataFrame(columns, index).rename(columns=lambda name: _TITLES.get(name, name.replace("_", " ")))
    return as_latex(Table(table, shown, " ".join(filter(None, remarks))))
