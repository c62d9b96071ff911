"""`compare`: the paired difference between two methods, two models on the same rows, or a sweep's settings."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wring_jax.audit.draw import warn_of_no_halves
from wring_jax.audit.summary import Metrics, as_text, estimate, estimates, grid, group_means, paired_difference
from wring_jax.data.names import listed
from wring_jax.errors import InputError, choices, warn
from wring_jax.metrics.significance import Design, defined_mean, holm
from wring_jax.metrics.table import metric_named

_SERIES = ["debiased", "top_k", "concept"]
# Under other values of these, a replicate has other rows or groups.
_UNPAIRED = ("reference", "train_queries", "bootstraps", "seed", "min_group")


class SweptSeries(NamedTuple):
    """What a sweep keeps of one row of its summary: each metric's mean over the queries, in each replicate."""

    names: dict[str, Any]
    design: Design
    replicates: Int[np.ndarray, " replicates"]
    means: dict[str, Float[np.ndarray, " replicates"]]


def _check_paired(first: Any, second: Any) -> None:
    """Differences are taken case by case, so both results must have the same rows, replicates and queries."""
    if type(first) is not type(second):
        raise InputError("One result is an audit and the other a classification. Compare two of a kind.")
    ours, theirs = first.run, second.run
    for name in ("split", "reference", "seed", "train_queries"):
        if (a := ours["settings"].get(name)) != (b := theirs["settings"].get(name)):
            raise InputError(f"The results have the {name} {a} and {b}, so their replicates differ. Run both with one.")
    for name in ours["concepts"].keys() & theirs["concepts"].keys():
        if ours["concepts"][name]["sha256"] != theirs["concepts"][name]["sha256"]:
            raise InputError(f"The results' labels of {name} differ. Run both on the same rows, in the same order.")
    if len({run["replicates_sha256"] for run in (ours, theirs) if "replicates_sha256" in run}) > 1:
        raise InputError("The results' replicates differ. Run both with the same rows, replicates and clusters.")
    texts = [run["inputs"].get("queries", {}).get("texts", []) for run in (ours, theirs)]
    named = all(each[:1] != ["query 1"] for each in texts)
    if len(texts[0]) != len(texts[1]) or (named and texts[0] != texts[1]):
        raise InputError("The results' queries differ. Run both with the same ones, in the same order.")
    if ours["settings"].get("target") != theirs["settings"].get("target"):
        raise InputError("The results have different target shares, so their gaps are not alike. Run both with one.")


def _of_method(result: Any, method: str, metric: str) -> Metrics:
    metrics: Metrics = result._metrics
    if metric not in (known := [name for name in metrics.values if name not in ("chance", "flags")]):
        raise InputError(f"There is no metric {metric!r}. {choices(metric, known)}")
    if method not in (known := list(metrics.series["method"].unique())):
        raise InputError(f"The result has no method {method!r}. {choices(method, known)}")
    return metrics.where(metrics.series["method"] == method)


def _over_queries(pairs: Metrics, by: Sequence[str]) -> Metrics:
    """The means over the audit's replicates, with the queries in the replicates' place and a series for each group."""
    named, groups = pairs.query_groups(by)
    is_member = groups == np.arange(len(named))[:, None]
    values = {}
    for name in ("first", "second", "difference"):
        means = defined_mean(pairs.values[name][:, pairs.replicates >= 0].swapaxes(1, 2))
        values[name] = np.where(is_member, means[:, None], np.nan).reshape(-1, len(groups), 1)
    values["flags"] = np.zeros(values["first"].shape, np.int32)
    return Metrics(grid(pairs.series, named), np.arange(len(groups)), pd.DataFrame(index=[0]), values)


def _wins(pairs: Metrics, by: Sequence[str], metric: str) -> np.ndarray:
    """The share of the replicates in which the first is the better."""
    groups, differences = pairs.query_groups(by)[1], pairs.values["difference"]
    means = np.concatenate([group_means(each.__getitem__, len(each), groups) for each in differences])
    means = means[:, pairs.replicates >= 0] * (-1 if metric_named(metric).higher_is_better else 1)
    return defined_mean(np.where(np.isnan(means), np.nan, means < 0))


def compare(
    result: Any,
    other: Any = None,
    *,
    method: str | Sequence[str] | None = None,
    against: str | Sequence[str] | Mapping[str, Any] | None = None,
    metric: str | None = None,
    by: str | Sequence[str] = (),
    correction: Literal["holm"] | None = None,
    over: Literal["replicates", "queries"] = "replicates",
) -> pd.DataFrame:
    """`method` in `result` less `against` in `other`, with a 95% interval and a two-sided p-value.

    Both are averaged over the same replicates and queries: those in which both are defined. `wins` is the share of
    the replicates in which `method` is the better: the lower, but for overlap, precision and accuracy.

    Args:
        result: From `run_audit`, `load_result`, `classify` or `sweep`. A sweep's settings are compared within each
            method, on each replicate's mean over its queries.
        other: A second result on the same rows, such as another model's. By default `result` itself.
        method: One or more methods. By default all that can be compared.
        against: One or more. By default the baseline or, given `other`, the same method there. For a sweep,
            the values to compare with, as {"strength": 1}: by default the first of the first name that can be paired.
        metric: Any metric of the results. By default `dp` or, for a classification, `worst_group`.
        by: "query_set" or "query", to keep those apart. Intervals and p-values then allow for the number of queries.
        correction: With "holm", the p-values hold for all the table's rows at once. The intervals stay as they are.
        over: With "queries", the interval and `wins` are over the queries, as a sample of those that might be asked.

    >>> from wring_jax import load_demo, run_audit
    >>> result = run_audit(*load_demo(), debias="background", watch=[], bootstraps=10)
    >>> bool(compare(result, method="wring")["high"].item() < 0)
    True
    """
    for each in (result, other):
        if each is not None and not hasattr(each, "run"):
            raise InputError("compare takes results first. Name the methods by keyword: method=..., against=....")
    if correction not in (None, "holm"):
        raise InputError(f"`correction` is {correction!r}. Give 'holm' or None.")
    if hasattr(result, "over") or hasattr(other, "over"):
        if other is not None or by or over != "replicates":
            raise InputError("A sweep keeps only means, so it takes no `other`, `by` or `over`. For those, run_audit.")
        table = _between_settings(result, method, against, metric or "dp")
        return table.assign(p_value=holm(table["p_value"].to_numpy())) if correction else table
    if isinstance(against, Mapping):
        raise InputError("`against` is a dict, which names a sweep's settings. For this result, name a method.")
    if other is not None:
        _check_paired(result, other)
    queries, split = result._metrics.queries, listed(by)
    if over not in ("replicates", "queries") or (over == "queries" and (len(queries) < 2 or "query" in split)):
        raise InputError(f"`over` is {over!r}. Give 'replicates' or, to average over several queries, 'queries'.")
    if wrong := [name for name in split if name not in queries.columns.intersection(["query_set", "query"])]:
        raise InputError(f"A comparison cannot be split by {wrong[0]!r}. Split an audit by query_set or query.")
    metric = metric or ("worst_group" if "task" in result.run else "dp")
    design, family = Design.of(result.run["settings"]), queries["query"].nunique() if "query" in split else 1

    tables = []
    for name, rival in _pairings(result, other, method, against):
        first, second = _of_method(result, name, metric), _of_method(other or result, rival, metric)
        keys = [key for key in _SERIES if key in first.series]
        pairs = paired_difference(first, second, metric, keys)
        if pairs.series.empty:
            raise InputError(
                "The results share no debiased concept, measured concept and depth. Run both with the same."
            )
        kept_apart = split
        if over == "queries":
            pairs, kept_apart, design = _over_queries(pairs, split), [], Design("independent")
        table = estimates(pairs, ["first", "second", "difference"], design, kept_apart, family)
        tested = {part: table[f"difference_{part}"] for part in ("low", "high", "p_value")}
        named = as_text(table[[*keys, *split]]).assign(method=name, against=rival, metric=metric)
        named = named.join(table[["first", "second", "difference"]]).assign(**tested)
        tables.append(named.assign(**{over: table["difference_count"]}, wins=_wins(pairs, kept_apart, metric)))
    if not tables:
        raise InputError("The result has only the baseline, so there is nothing to compare. Give a second result.")
    _warn_of_missing_figures([result] if other is None else [result, other], metric, over)
    table = pd.concat(tables, ignore_index=True)
    return table.assign(p_value=holm(table["p_value"].to_numpy())) if correction else table


def _rival_settings(swept: Any, against: Any) -> dict[str, Any]:
    if against is None:
        varied = [name for name, values in swept.over.items() if len(values) > 1] or list(swept.over)
        name = min(varied, key=_UNPAIRED.__contains__)
        against = {name: swept.over[name][0]}
    if not isinstance(against, Mapping) or not against:
        example = {name: values[0] for name, values in list(swept.over.items())[:1]}
        raise InputError(f"`against` is {against!r}. For a sweep, give the values to compare with, such as {example}.")
    rival = {}
    for name, value in against.items():
        if name not in swept.over:
            raise InputError(f"`against` has {name!r}, which was not swept. {choices(str(name), swept.over)}")
        if name in _UNPAIRED:
            raise InputError(
                f"Audits that differ in `{name}` have other replicates or groups, so they cannot be paired. Read their "
                "intervals in the summary, or give `against` another swept name."
            )
        if not (equal := [each for each in swept.over[name] if _is_same(each, value)]):
            raise InputError(
                f"`against` has {name}={value!r}, and the sweep has {swept.over[name]}. Give one of those."
            )
        rival[name] = equal[0]
    return rival


def _is_same(swept: Any, given: Any) -> bool:
    """A value that was swept in float32 is not quite the one that is typed."""
    if isinstance(swept, float) and isinstance(given, int | float | np.number):
        return bool(np.float32(swept) == np.float32(given))
    return not np.ndim(given) and bool(swept == given)


def _between_settings(swept: Any, method: Any, against: Any, metric: str) -> pd.DataFrame:
    """Each row of a sweep's summary, less the one that differs from it only in having the values `against`."""
    rival, series = _rival_settings(swept, against), {tuple(each.names.values()): each for each in swept._series}
    if metric not in (known := list(swept._series[0].means)):
        raise InputError(f"There is no metric {metric!r}. {choices(metric, known)}")
    known = list(swept.summary["method"].unique())
    methods = [method] if isinstance(method, str) else list(method or known)
    if wrong := [name for name in methods if name not in known]:
        raise InputError(f"The sweep has no method {wrong[0]!r}. {choices(wrong[0], known)}")
    shared = {"against": ", ".join(f"{name}={value}" for name, value in rival.items()), "metric": metric}
    rows, sign = [], -1 if metric_named(metric).higher_is_better else 1
    for first in series.values():
        second = series.get(tuple((first.names | rival).values()), first)
        if second is first or first.names["method"] not in methods:
            continue
        replicates, ours, theirs = np.intersect1d(first.replicates, second.replicates, return_indices=True)
        pair = np.stack([first.means[metric][ours], second.means[metric][theirs]])
        gaps, is_own = pair[0] - pair[1], replicates >= 0
        depth = min(first.names["top_k"], second.names["top_k"])
        gap, _, low, high, p_value, count = (
            part.item() for part in estimate(gaps[None], replicates, first.design, 1, np.array([depth]))
        )
        *means, wins = defined_mean(np.where(np.isnan(gaps), np.nan, [*pair, sign * gaps < 0])[:, is_own])
        figures = {"difference": gap, "low": low, "high": high, "p_value": p_value, "replicates": count, "wins": wins}
        rows.append(first.names | shared | {"first": means[0], "second": means[1]} | figures)
    if not rows:
        raise InputError(
            f"Nothing can be compared with {shared['against']}. Sweep two values or more, and give a `method` that has "
            "the setting."
        )
    table = pd.DataFrame(rows)
    if table["replicates"].max() < 2:
        warn(f"No pair has two replicates with a figure of {metric}, so no difference has an interval or a p-value.")
    table.attrs["swept"] = list(swept.over)
    return table


def _warn_of_missing_figures(results: Sequence[Any], metric: str, over: str) -> None:
    if any(np.isnan(result._metrics.values[metric]).all() for result in results):
        warn(
            f"A result has no figure of {metric} to compare. It may be older than that metric, or lack its inputs, "
            "such as the relevant rows for precision. Run it again with them."
        )
    if over == "queries":
        return
    settings = [result.run["settings"] for result in results]
    if min(each["bootstraps"] for each in settings) < 2:
        warn(
            "The result has one replicate, so a difference has no interval or p-value. Run the audit with `split` "
            "holdout and several `bootstraps`, or compare with over='queries'."
        )
    if {Design.of(each).interval for each in settings} == {"halves", "conservative"}:
        warn_of_no_halves("Only one of the results has halves")


def _pairings(result: Any, other: Any, method: Any, against: Any) -> list[tuple[str, str]]:
    ours, theirs = (list(each.summary["method"].unique()) for each in (result, other or result))
    methods = [method] if isinstance(method, str) else list(method or ())
    if not against and other is not None:
        return [(name, name) for name in methods or [name for name in ours if name in theirs]]
    rivals = [against] if isinstance(against, str) else list(against or ["baseline"])
    if methods:
        return [(name, rival) for name in methods for rival in rivals]
    return [(name, rival) for name in ours for rival in rivals if name != rival or other is not None]
