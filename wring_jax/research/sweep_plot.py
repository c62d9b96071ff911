"""A sweep's gap and side effect against one of its settings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes

from wring_jax.data.concepts import columns_of
from wring_jax.errors import InputError, one_of
from wring_jax.report.plots import cost_label, gap_label, label_axes
from wring_jax.report.style import GREY, looks


def plot_sweep(
    summary: pd.DataFrame,
    over: Mapping[str, list[Any]],
    run: dict[str, Any],
    debiased: str | None,
    held: Mapping[str, Any],
) -> Any:
    """What `Sweep.plot` draws."""
    debiased = one_of(debiased, list(run["debiased"]), "a debiasing of this sweep")
    (name, values), concepts = next(iter(over.items())), run["debiased"][debiased]
    table, held = _held_rows(summary, over, held)
    table = table[table["debiased"] == debiased]
    parts = columns_of(*concepts)
    watched = [concept for concept in table["concept"].unique() if not parts & columns_of(concept)]
    is_numeric = pd.api.types.is_numeric_dtype(table[name])
    places: Any = np.unique(np.asarray(values, float)) if is_numeric else list(dict.fromkeys(map(str, values)))

    def draw(ax: Axes, rows: pd.DataFrame, metric: str, **style: Any) -> Any:
        if rows[name].isna().all():  # the method lacks the setting
            x, rows, style = places, rows.iloc[[0] * len(places)], style | {"marker": ""}
        else:
            rows = rows.sort_values(name) if is_numeric else rows
            x = rows[name] if is_numeric else rows[name].astype(str)
        if f"{metric}_low" in rows:
            band = 100 * rows[f"{metric}_low"], 100 * rows[f"{metric}_high"]
            ax.fill_between(x, *band, color=style["color"], alpha=0.15, lw=0)
        return ax.plot(x, 100 * rows[metric], lw=1.6, markersize=5, **style)[0]

    (left, right), handles = pyplot.subplots(1, 2, figsize=(10.5, 3.8), layout="constrained")[1], {}
    for method, look in looks(list(table["method"].unique())).items():
        rows = table[table["method"] == method]
        handles[method] = draw(left, rows[rows["concept"] == concepts[0]], "dp", **look._asdict())
        if method != "baseline":
            moves = rows.groupby("concept")["abs_change"].mean().fillna(-1)
            moved, cost = (moves[watched].idxmax(), "abs_change") if watched else (concepts[0], "turnover")
            draw(right, rows[rows["concept"] == moved], cost, **look._asdict())
    baseline = table[(table["method"] == "baseline") & (table["concept"] == concepts[0])]
    handles["chance"] = draw(left, baseline, "chance", color=GREY, ls="--")
    label = "Labelled rows (reference)" if name == "reference" and places[0] > 1 else name
    label_axes(left, f"Debiasing {debiased}", label, gap_label(concepts[0]), {})
    label_axes(right, ", ".join(f"{key} {value}" for key, value in held.items()), label, cost_label(watched), handles)
    for ax in (left, right):
        ax.set_ylim(bottom=0)
        if is_numeric and 0 < 10 * places[0] <= places[-1] and np.median(places) < places[-1] / 3:
            ax.set_xscale("log")
            ticks = places[:: -(-len(places) // 8)]
            ax.set_xticks(ticks, [f"{place:g}" for place in ticks])
            ax.minorticks_off()
    return np.array([left, right])


def _held_rows(
    table: pd.DataFrame, over: Mapping[str, list[Any]], chosen: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The rows in which all but the first swept name have one value, by default their last, and those values."""
    first = next(iter(over))
    # Several depths, or a frontier, may come from the options.
    names = [name for name in dict.fromkeys([*over, "strength", "top_k"]) if name != first and name in table]
    for name in chosen:
        one_of(name, names, "a name that this plot holds still")
    held = {}
    for name in names:
        values = over.get(name) or table[name].dropna().unique().tolist()
        held[name] = chosen.get(name, values[-1])
        if held[name] not in values:
            raise InputError(f"The sweep has no {name} of {held[name]!r}. Choose from: {', '.join(map(str, values))}.")
        table = table[table[name].isna() | (table[name] == held[name])]
    return table, held
