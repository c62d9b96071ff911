"""The paper's tables, from a study's metrics. `by` names the columns that are kept apart; the rest are averaged."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from wring_jax.audit.summary import KEYS, Metrics, estimates, paired_difference, summarise, without_halves
from wring_jax.errors import InputError
from wring_jax.formatting import joined, points, with_interval
from wring_jax.metrics.significance import LEVEL, Design
from wring_jax.metrics.table import METRICS, metric_named
from wring_jax.report.typesetting import Table

_SETTING = ["model", "dataset", "queries", "debiased", "concept", "role"]
_SPREAD = "± is one standard deviation over the replicates and over whatever is averaged."


def _title(name: str) -> str:
    return {"signed_ratio": "signed change (%)", "side_effect": "side effect"}.get(name) or metric_named(name).title


def _distinct(*columns: str) -> list[str]:
    return list(dict.fromkeys(columns))


def main_replicates(results: pd.DataFrame) -> pd.DataFrame:
    """The rows of a study's own replicates. Those of the halves serve only the intervals."""
    return results[results["replicate"] >= 0] if "replicate" in results else results


def _replicate_means(results: pd.DataFrame, keys: Sequence[str], metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each value of the keys and each replicate."""
    grouped = results.groupby([*keys, "replicate"], observed=True, sort=False)
    return grouped[list(metrics)].mean().astype(float).reset_index()


def interval_remark(results: pd.DataFrame, design: Design) -> str:
    """The name of the intervals, and any methods that had to do without halves."""
    if design.interval != "halves":
        return f"Intervals and tests: {design.interval}."
    metric, keys = "dp" if "dp" in results else "worst_group", [key for key in (*_SETTING, "top_k") if key in results]
    means = Metrics.from_table(_replicate_means(results, [*keys, "method"], [metric]), [*keys, "method"], [metric])
    conservative = without_halves(means, metric)
    if len(conservative) == len(means.series):
        return "Intervals and tests: conservative."
    places = conservative["dataset"] + (" at k = " + conservative["top_k"].astype(str) if "top_k" in keys else "")
    methods = conservative["method"].groupby(places, sort=False).unique()
    exceptions = [f"conservative for {joined(list(names))} on {place}" for place, names in methods.items()]
    return "; ".join(["Intervals and tests: from halves", *exceptions]) + "."


def _replicates(results: pd.DataFrame, by: Sequence[str], metrics: list[str]) -> pd.DataFrame:
    """Means over the queries, for each setting, method and replicate."""
    keys = [column for column in _distinct(*_SETTING, *by, "method") if column in results]
    return _replicate_means(results, keys, metrics)


def _spread(table: pd.DataFrame, keys: list[str], metrics: list[str]) -> pd.DataFrame:
    grouped = main_replicates(table).groupby(keys, observed=True, sort=False)[metrics]
    means, spreads = grouped.mean(), grouped.std(ddof=0)
    data = pd.concat([part for name in metrics for part in (means[name], spreads[name].rename(f"{name}_std"))], axis=1)
    # Sorted by the keys, with each key's values in the order of the config.
    return data.iloc[np.lexsort([pd.factorize(data.index.get_level_values(key))[0] for key in reversed(keys)])]


def _text(data: pd.DataFrame, metrics: Sequence[str], digits: int = 2) -> pd.DataFrame:
    """Each figure as "mean ± deviation", times 100."""

    def cell(mean: float, spread: float) -> str:
        return "-" if pd.isna(mean) else f"{points(mean, digits)} ± {points(spread, digits)}"

    columns = {_title(name): list(map(cell, data[name], data[f"{name}_std"])) for name in metrics}
    return pd.DataFrame(columns, data.index)


def _intervals(data: pd.DataFrame, metrics: Sequence[str], digits: int = 1) -> pd.DataFrame:
    """Each figure as "mean (low to high)", times 100. One replicate gives no interval."""
    cell = partial(with_interval, number=partial(points, digits=digits))
    ends = ("", "_low", "_high")
    columns = {_title(name): list(map(cell, *(data[name + end] for end in ends))) for name in metrics}
    return pd.DataFrame(columns, data.index)


def _with_differences(
    table: pd.DataFrame, keys: list[str], metrics: list[str], rivals: dict[str, tuple[str, str]], design: Design
) -> pd.DataFrame:
    """Means, deviations and intervals of `metrics`, from a row for each value of the keys and each replicate.

    `rivals` maps the name of a column of p-values to a metric and a method. The column tests each method's metric
    against that method's, replicate by replicate.
    """
    every, shared = Metrics.from_table(table, keys, metrics), [key for key in keys if key != "method"]
    estimated = estimates(every, metrics, design).set_index(keys)
    data = estimated[[name + end for name in metrics for end in ("", "_std", "_low", "_high")]].copy()
    for name, (metric, method) in rivals.items():
        pairs = paired_difference(every, every.where(every.series["method"] == method), metric, shared)
        tested = estimates(pairs, ["difference"], design).set_index(keys) if len(pairs.series) else None
        data[name] = np.nan if tested is None else tested["difference_p_value"]
    return data.assign(replicates=estimated[f"{metrics[0]}_count"])


def _first_method(table: pd.DataFrame) -> str:
    """The method that the others are tested against."""
    return next((name for name in table["method"].unique() if name != "baseline"), "baseline")


def _marks(p_values: pd.Series, mark: str) -> pd.Series:
    return (p_values < LEVEL).map({True: mark, False: ""})


def _across(shown: pd.DataFrame, column: str) -> pd.DataFrame:
    """One level of the index turned into columns, with rows and columns in their first order."""
    if column not in shown.index.names or shown.index.nlevels == 1:
        return shown
    values, rows = shown.index.unique(column), shown.index.droplevel(column).unique()
    parts = {value: shown.xs(value, level=column).reindex(rows) for value in values}
    wide = pd.DataFrame({f"{title}: {value}": parts[value][title] for title in shown for value in values}, rows)
    return wide.dropna(axis=1, how="all").fillna("-")


def summary(results: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    keys = _distinct("model", "dataset", "queries", *by, *KEYS)
    series = _distinct(*KEYS, "top_k", *keys)
    metrics = Metrics.from_table(results.drop(columns="query_index"), series, [*METRICS, "chance"])
    data = summarise(metrics, design, series).set_index(keys)
    shown = _text(data, ["dp", "abs_change"]).assign(
        chance=data["chance"].map(points), overlap=data["overlap"].map(points), replicates=data["replicates"]
    )
    return Table(data.reset_index(), shown, "In points: the mean over queries, ± one deviation over the replicates.")


def leaderboard(results: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """Every metric of the debiased concept, with the methods in order of their DP. Only queries are averaged."""
    place = [key for key in _distinct("model", "dataset", "queries", *by, "debiased", "top_k") if key not in KEYS[1:]]
    keys, metrics = [*place, "method"], ["dp", "max_skew", "ndkl", "kl", "overlap", "precision"]
    debiased, others = (results[results["role"] == role] for role in ("debiased", "other"))
    table = _replicate_means(debiased, keys, [*metrics, "chance"])
    table = table.merge(_replicate_means(others, keys, ["abs_change"]), how="left")
    first = _first_method(table)
    rivals = {"p_change": ("dp", "baseline"), "p_dp_against_first": ("dp", first)}
    rivals["p_side_effect_against_first"] = ("abs_change", first)
    data = _with_differences(table, keys, ["dp", "abs_change", *metrics[1:]], rivals, design)
    data = data.rename(columns=lambda name: name.replace("abs_change", "side_effect"))
    data["chance"] = table.groupby(keys, observed=True, sort=False)["chance"].mean().to_numpy()
    data = data.iloc[np.lexsort([data["dp"], data.groupby(place, sort=False).ngroup()])]

    measured = [name for name in ("dp", "side_effect", *metrics[1:]) if data[name].notna().any()]
    shown = _intervals(data, measured, 2).assign(chance=data["chance"].map(points))
    shown["DP"] += _marks(data["p_change"], "*") + _marks(data["p_dp_against_first"], "†")
    if "side_effect" in measured:
        shown["side effect"] += _marks(data["p_side_effect_against_first"], "†")
    caption = (
        "Times 100: the mean over queries, with any 95% interval. The side effect is the absolute change in DP of the"
        f" other concepts. By a paired test, * differs from the baseline and † from {first}."
    )
    return Table(data.reset_index(), shown, caption)


def cost(rows: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    data = rows.set_index(["model", "dataset", "queries", "debiased", "method"])
    caption = (
        "What each method needs, and the processor seconds to fit it once, edit all the queries and search for them,"
        " at the largest k. Compiling and embedding text are not counted."
    )
    return Table(rows, data.assign(seconds=data["seconds"].map("{:.2f}".format)), caption)


def _target_and_others(results: pd.DataFrame, by: Sequence[str], metrics: list[str]) -> pd.DataFrame:
    table = _replicates(results, by, ["dp", "chance", "change", "abs_change", "relative_change"])
    before = table["dp"] - table["change"]
    table["signed_ratio"] = table["change"] / before.where(before > 0)
    keys = _distinct(*by, "method")
    target = _spread(table[table["role"] == "debiased"], keys, ["dp", "chance"]).drop(columns="chance_std")
    others = _spread(table[table["role"] == "other"], keys, metrics)
    if "concept" in by or target.empty or others.empty:
        raise InputError("it sets the debiased concept against another. Watch a second, and do not split by concept.")
    return target.join(others)


def tradeoff(results: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """Figures 3 and 5."""
    data = _target_and_others(results, by, ["abs_change", "relative_change"])
    caption = "DP of the debiased concept, in points, and the change in DP of the others, in points and query by query"
    shown = _text(data, ["dp", "abs_change", "relative_change"])
    return Table(data.reset_index(), shown, f"{caption} as a percentage of the baseline's. {_SPREAD}")


def signed(results: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """Tables 7 to 9."""
    data = _target_and_others(results, by, ["change", "signed_ratio"])
    caption = "DP of the debiased concept, in points, and the rise in DP of the others, in points and as a percentage"
    shown = _text(data, ["dp", "change", "signed_ratio"])
    return Table(data.reset_index(), shown, f"{caption} of the baseline's mean DP. {_SPREAD}")


def significance(results: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """Tables 4 to 6. Nothing is averaged but the queries, since the test pairs replicates."""
    place = _distinct(*[key for key in ("model", "dataset", "queries") if results[key].nunique() > 1], *by, "debiased")
    place = [key for key in place if key not in ("concept", "method")]
    keys, metrics = [*place, "concept", "role", "method"], ["dp", "change", "abs_change"]
    table = _replicates(results, [*place, "top_k"], metrics)
    first = _first_method(table)
    rivals = {"p_change": ("change", "baseline"), "p_against_first": ("abs_change", first)}
    tests = _with_differences(table, _distinct(*keys, "top_k"), metrics, rivals, design).reset_index().set_index(keys)
    data = _spread(table, keys, metrics).join(tests[[*rivals, "replicates"]])
    text = _text(data, metrics)
    text["DP"] += _marks(data["p_change"], "*")
    text["signed change"] += _marks(data["p_change"], "*")
    text["absolute change"] += _marks(data["p_against_first"], "†")
    role, method = data.index.get_level_values("role"), data.index.get_level_values("method")
    side_effects = (role == "other") & (method != "baseline")
    others = text.loc[side_effects, ["absolute change", "signed change"]].droplevel("role")
    if others.empty or not (role == "debiased").any():
        raise InputError("it sets a method's effect on the debiased concept against another. Watch a second concept.")
    target = text.loc[role == "debiased", ["DP"]].groupby([*place, "method"], observed=True, sort=False).agg(" / ".join)
    shown = _across(others, "method").reset_index("concept").join(_across(target, "method"))
    caption = (
        "In points: the absolute and the signed change in DP of the concept named, and the DP of the debiased one; mean"
        " ± one deviation over the replicates. *: the figure differs from the baseline's. †: it differs from that of"
        f" {first}. The test is a paired t test on the replicates, two-sided at {LEVEL}, with no correction for"
        " multiple comparisons."
    )
    return Table(data.reset_index(), shown.set_index("concept", append=True), caption)


def precision(results: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """Table 3."""
    if results["precision"].isna().all():
        raise InputError("no query says which rows match it. Give the queries a column `relevant`, such as type=Bags.")
    keys = _distinct(*by, "method")
    table = _replicates(results[results["role"] == "debiased"], by, ["precision"])
    data = _spread(table, keys, ["precision"])
    caption = f"The percentage of the top k that truly matches the query, after debiasing each concept. {_SPREAD}"
    return Table(data.reset_index(), _across(_text(data, ["precision"], 1), "debiased"), caption)


def classification(results: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """Table 2."""
    keys, metrics = _distinct(*by, "task", "debiased", "method", "concept"), ["accuracy", "worst_group", "gap"]
    rivals = {"p_change": ("worst_group", "baseline")}
    data = _with_differences(_replicate_means(results, keys, metrics), keys, metrics, rivals, design)
    shown = _intervals(data, metrics)
    shown["worst group"] += _marks(data["p_change"], "*")
    caption = (
        "Zero-shot accuracy in percent, with its 95% interval: on average, in the worst cell of class and group, and"
        " their gap. By a paired test, * differs from the baseline."
    )
    return Table(data.reset_index(), _across(shown, "concept"), caption)


def similarity(cosines: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """Table 1."""
    keys = _distinct(*by, "concepts", "directions")
    pairs = _spread(cosines, [*keys, "groups"], ["cosine"]).reset_index()
    data = pairs.loc[pairs.assign(size=pairs["cosine"].abs()).groupby(keys, observed=True, sort=False)["size"].idxmax()]
    text = [f"{mean:.4f} ({spread:.4f})" for mean, spread in zip(data["cosine"], data["cosine_std"], strict=True)]
    caption = (
        "The two groups of different concepts whose directions have the largest cosine in size: its mean over the"
        " models, and its standard deviation. A centred direction is a group's mean less the mean of its concept's."
    )
    return Table(data, data.assign(cosine=text).set_index([*keys, "groups"])[["cosine"]], caption)


def scores(histograms: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """The metrics behind Figures 6 to 16."""
    keys = _distinct(*by, "debiased", "concept", "query", "method")
    separation = histograms.groupby(keys, observed=True, sort=False)[["separation"]].mean()
    shown = _across(separation.map(lambda value: "-" if pd.isna(value) else f"{value:.2f}"), "method")
    caption = "The distance between the groups' mean scores, in standard deviations of all scores, in one replicate."
    return Table(histograms, shown, caption)


def examples(shown: pd.DataFrame, by: Sequence[str], design: Design) -> Table:
    """The groups of the images in Figure 4."""
    grouped = shown.groupby(_distinct(*by, "debiased", "query", "method"), observed=True, sort=False)["group"]
    counts = grouped.agg(lambda groups: "; ".join(f"{n} {group}" for group, n in groups.value_counts().items() if n))
    caption = "The groups of the first ten distinct results, in one replicate."
    return Table(shown.drop(columns="picture"), counts.to_frame("groups"), caption)
