"""`compare`: the paired difference between two methods, or two models on the same rows."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from wring_jax.audit.spec import listed
from wring_jax.audit.summary import METRICS, estimates, replicate_means
from wring_jax.errors import InputError, choices
from wring_jax.metrics.significance import Design

_CLASSIFICATION_METRICS = ["worst_group", "accuracy", "gap"]
_CASE = ["debiased", "concept", "top_k", "replicate", "query_index"]


def _check_paired(first: Any, second: Any) -> None:
    """Differences are taken case by case, so both results must have the same rows, replicates and queries."""
    if type(first) is not type(second):
        raise InputError("One result is an audit and the other a classification. Compare two of a kind.")
    ours, theirs = first.run, second.run
    for name in ("split", "reference", "seed"):
        if (a := ours["settings"][name]) != (b := theirs["settings"][name]):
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


def _cases(result: Any, method: str, metric: str) -> pd.DataFrame:
    table = result.results
    if method not in (known := list(table["method"].unique())):
        raise InputError(f"The result has no method {method!r}. {choices(method, known)}")
    own = table.loc[table["method"] == method, [*table.columns.intersection([*_CASE, "query", "query_set"]), metric]]
    return own.astype(dict.fromkeys(own.select_dtypes("category"), str))


def compare(
    result: Any,
    other: Any = None,
    *,
    method: str | Sequence[str] | None = None,
    against: str | None = None,
    metric: str | None = None,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """`method` in `result` less `against` in `other`, with a 95% interval and a two-sided p-value.

    Both are averaged over the same replicates and queries: those in which both are defined.

    Args:
        result: From `run_audit`, `load_result` or `classify`.
        other: A second result on the same rows, such as another model's. By default `result` itself.
        method: One or more methods. By default all that can be compared.
        against: By default the baseline or, given `other`, the same method there.
        metric: Any metric of the results. By default `dp` or, for a classification, `worst_group`.
        by: "query_set" or "query", to keep those apart. Intervals and p-values then allow for the number of queries.

    >>> from wring_jax import load_demo, run_audit
    >>> result = run_audit(*load_demo(), debias="background", watch=[], bootstraps=10)
    >>> bool(compare(result, method="wring")["high"].item() < 0)
    True
    """
    for each in (result, other):
        if each is not None and not hasattr(each, "run"):
            raise InputError("compare takes results first. Name the methods by keyword: method=..., against=....")
    if other is not None:
        _check_paired(result, other)
    known = _CLASSIFICATION_METRICS if "task" in result.run else METRICS
    if (metric := metric or known[0]) not in known:
        raise InputError(f"There is no metric {metric!r}. {choices(metric, known)}")
    rival, split = result if other is None else other, listed(by)
    if wrong := [name for name in split if name not in result.results.columns.intersection(["query_set", "query"])]:
        raise InputError(f"A comparison cannot be split by {wrong[0]!r}. Split an audit by query_set or query.")
    against = against or ("baseline" if other is None else None)
    ours, theirs = (list(each.summary["method"].unique()) for each in (result, rival))
    usual = [name for name in ours if (name in theirs if against is None else name != against or other is not None)]

    tables = []
    for name in [method] if isinstance(method, str) else method or usual:
        first, second = _cases(result, name, metric), _cases(rival, against or name, metric)
        case = list(first.columns.intersection(_CASE))
        both = first.rename(columns={metric: "first"}).merge(
            second[[*case, metric]].rename(columns={metric: "second"}), on=case
        )
        if both.empty:
            raise InputError(
                "The results share no debiased concept, measured concept and depth. Run both with the same."
            )
        both["difference"] = both["first"] - both["second"]
        both[["first", "second"]] = both[["first", "second"]].where(both["difference"].notna(), axis=0)
        keys = [*(key for key in case if key not in ("replicate", "query_index")), *split]
        family = both["query"].nunique() if "query" in split else 1
        means = replicate_means([both], keys, values := ["first", "second", "difference"])
        found = estimates(means, keys, values, Design.of(result.run["settings"]), family)
        tested = {part: found[f"difference_{part}"] for part in ("low", "high", "p_value")}
        table = found[keys].assign(method=name, against=against or name, metric=metric).join(found[values])
        tables.append(table.assign(**tested, replicates=found["difference_count"]))
    if not tables:
        raise InputError("The result has only the baseline, so there is nothing to compare. Give a second result.")
    return pd.concat(tables, ignore_index=True)
