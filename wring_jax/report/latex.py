"""`latex_table`: results and comparisons as a table for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from wring_jax.audit.comparison import compare
from wring_jax.audit.inputs.settings import REFERENCE_METHODS
from wring_jax.errors import InputError, choices, one_of
from wring_jax.formatting import joined, with_interval
from wring_jax.metrics.significance import LEVEL, holm
from wring_jax.metrics.table import metric_named
from wring_jax.report.typesetting import Table, as_latex

_KEYS = ["model", "dataset", "queries", "debiased", "concept", "top_k", "query_set", "query", "query_index"]
_KEYS += ["method", "strength", "against", "metric"]
_COMPARISON = ["metric", "difference", "low", "high"]
# These name a row of the wide layout, like the settings of a sweep.
_OF_A_METHOD = ["method", "strength"]
_TITLES = {"top_k": "k"}


def _cell(metric: str, mean: float, low: float, high: float) -> str:
    def number(value: float) -> str:
        return metric_named(metric).text(value).replace("-", "−")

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


def latex_table(
    results: Any,
    metrics: str | Sequence[str] | None = None,
    *,
    caption: str = "",
    layout: Literal["long", "wide"] = "long",
    against: str | None = None,
) -> str:
    """A float for the booktabs package, with means and 95% intervals.

    Args:
        results: An audit, a sweep or a classification, a dict of them by model, or a table: from `wj.compare`, or any
            rows of a summary.
        metrics: The columns. By default `dp` and `abs_change` or, for a classification, its three metrics.
        caption: Text to put before the units.
        layout: "wide" has a row for each method, with the best of each column in bold. By default it shows `dp` for
            a debiased concept, and `abs_change` for the others.
        against: A method. Figures that `wj.compare` finds better or worse than its are marked, with Holm's correction
            over the whole table.

    >>> import wring_jax as wj
    >>> result = wj.run_audit(*wj.load_demo(), debias="colour", watch=[], bootstraps=10)
    >>> latex_table(result, "dp").splitlines()[5]
    'method & DP & p \\\\\\\\'
    """
    one_of(layout, ["long", "wide"], "a `layout`")
    by_model = results if isinstance(results, Mapping) else {"": results}
    summaries = {name: getattr(result, "summary", result) for name, result in by_model.items()}
    if not summaries or not all(isinstance(part, pd.DataFrame) and "method" in part for part in summaries.values()):
        raise InputError(
            "latex_table takes a result, a dict of results, or rows of a summary or of compare with the column method."
        )
    table = pd.concat(
        [part.assign(model=name) if name else part for name, part in summaries.items()], ignore_index=True
    )
    swept = [name for part in summaries.values() for name in part.attrs.get("swept", ()) if name not in _KEYS]
    keys = [key for key in dict.fromkeys([*_KEYS, *swept]) if key in table]
    if is_comparison := set(_COMPARISON) <= set(table):
        if layout == "wide":
            raise InputError("A comparison has no wide layout. Give the result itself, with `against`.")
        names = list(table["metric"].unique())
        cells = pd.DataFrame({"difference": [_cell(*row) for row in table[_COMPARISON].to_numpy()]})
    else:
        names = _chosen_metrics(table, metrics)
        figures = {name: table[[name, f"{name}_low", f"{name}_high"]].to_numpy() for name in names}
        cells = pd.DataFrame({name: [_cell(name, *row) for row in rows] for name, rows in figures.items()})
    if table.duplicated(keys).any():
        raise InputError(
            f"Some rows are alike in the columns that name them ({', '.join(keys)}), so a reader could not tell them "
            "apart. Keep the columns that do, or give the tables as a dict, each under its own name."
        )
    if layout == "wide" and not metrics and names == ["dp", "abs_change"] and {"debiased", "concept"} <= set(table):
        is_debiased = np.array([c in (d, *d.split("+")) for d, c in table[["debiased", "concept"]].to_numpy()])
        cells = cells.where(np.stack([is_debiased, ~is_debiased], axis=1))

    remarks = [caption, _units(names)]
    if layout == "wide":
        remarks.append("The best method in each column is in bold.")
    elif "p_value" in table:
        meaning = (
            "two-sided paired test of the difference" if is_comparison else "test for any bias, from shuffled labels"
        )
        remarks.append(f"p is the {meaning}.")
    if against is not None:
        cells += _marks(by_model, table, cells.notna(), against)
        remarks.append(f"† is better than {against} and ‡ worse: paired p < {LEVEL}, with Holm's correction.")
    # What all rows share is said once, in the caption.
    shared = [key for key in keys if key != "method" and table[key].nunique() == 1]
    remarks += [f"{_TITLES.get(key, key.capitalize())}: {table[key].dropna().iloc[0]}." for key in shared]
    if splits := {result.run["settings"]["split"] for result in by_model.values() if hasattr(result, "run")}:
        remarks.append(f"Split: {', '.join(sorted(splits))}.")
    if "labels" in table and (table["labels"] != "given").any():
        remarks.append("Some groups are model-labelled.")
    caption = " ".join(filter(None, remarks))

    naming = table[[key for key in keys if key not in shared]].astype(object).fillna("-").rename(columns=_TITLES)
    if layout == "wide":
        return _wide(table, cells, naming, [key for key in naming if key in (*_OF_A_METHOD, *swept)], caption)
    shown = cells.rename(columns=lambda name: metric_named(name).title)
    if "p_value" in table:
        shown.insert(shown.shape[1], "p", _p_values(table), allow_duplicates=True)
    return as_latex(Table(table, shown.set_index(pd.MultiIndex.from_frame(naming)), caption))


def _units(names: Sequence[str]) -> str:
    text = "Means with 95% intervals, in percentage points"
    for unit, words in {"nats": "in nats", "number": "unscaled"}.items():
        if titles := [metric.title for metric in map(metric_named, names) if metric.unit == unit]:
            text += f"; {joined(titles)} {words}"
    return f"{text}."


def _marks(by_model: Mapping[str, Any], table: pd.DataFrame, is_shown: pd.DataFrame, against: str) -> pd.DataFrame:
    """For each cell, a dagger if it is better than the same cell of `against`, a double one if it is worse, or ""."""
    if not all(hasattr(result, "results") for result in by_model.values()):
        raise InputError("`against` needs each replicate's figures. Give the result of an audit or a classification.")
    keys = [key for key in ("model", "debiased", "top_k", "concept", "method") if key in table]
    p_values, gains = np.full((2, *is_shown.shape), np.nan)
    for column, name in enumerate(is_shown):
        each = [compare(result, against=against, metric=name).assign(model=model) for model, result in by_model.items()]
        tests = table[keys].merge(pd.concat(each), on=keys, how="left")
        is_tested = is_shown[name] & ~(metric_named(name).of_an_edit & (table["method"] == "baseline"))
        p_values[:, column] = tests["p_value"].where(is_tested)
        gains[:, column] = tests["difference"] * (1 if metric_named(name).higher_is_better else -1)
    differs = holm(p_values.ravel()).reshape(p_values.shape) < LEVEL
    return pd.DataFrame(np.where(differs, np.where(gains > 0, "†", "‡"), ""), columns=is_shown.columns)


def _wide(table: pd.DataFrame, cells: pd.DataFrame, naming: pd.DataFrame, row_keys: list[str], caption: str) -> str:
    """A row for each method, and a column for each metric under each value of the other keys."""
    rows, index = pd.MultiIndex.from_frame(naming[row_keys]).factorize()
    others = naming.drop(columns=row_keys)
    prefixes = {"k": "k = ", "debiased": "debiasing "}
    heading_of = pd.Series(
        [", ".join(f"{prefixes.get(k, '')}{v}" for k, v in row.items()) for _, row in others.iterrows()]
    )
    is_method = ~table["method"].isin(REFERENCE_METHODS)
    columns: list[np.ndarray] = []
    titles, headings, bold = [], [], []
    for heading in heading_of.unique():
        for name in cells:
            metric, is_here = metric_named(name), (heading_of == heading) & cells[name].notna()
            if not is_here.any():
                continue
            is_here &= ~(metric.of_an_edit & (table["method"] == "baseline"))
            column = np.full(len(index), "-", object)
            column[rows[is_here]] = cells[name][is_here]
            # Methods that tie as printed are all the best.
            means = table[name][is_here & is_method].dropna()
            best = metric.text(means.max() if metric.higher_is_better else means.min())
            bold += [(rows[place], len(columns)) for place, mean in means.items() if metric.text(mean) == best]
            columns.append(column)
            titles.append(metric.title)
            headings.append(heading)
    shown = pd.DataFrame(np.transpose(columns), index.set_names(row_keys), titles)
    return as_latex(Table(table, shown, caption), bold, headings)
