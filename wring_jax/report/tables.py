"""A debiasing's figures as text, for the page and the terminal alike."""

import math
from functools import partial
from typing import Any, NamedTuple

from wring_jax.formatting import percent, points, with_interval
from wring_jax.methods import registry
from wring_jax.metrics.table import METRICS, Metric, metric_named
from wring_jax.report.debiasing import Debiasing

_REFERENCE_METHODS = {
    "baseline": "The search as it is, with no fix.",
    "oracle": "A reference, not a method: it fills each group's quota, using the true labels of the items searched.",
}
DIRECTIONS = {
    "mean": "Each group's direction is the mean of its items that the method learned from.",
    "nearest": "Each group's direction is the mean of its items that are nearest to the query.",
    "text": "Each group's direction comes from prompts that describe it.",
    "query-text": "Each group's direction is the query, rewritten to name that group.",
}


class Cell(NamedTuple):
    """A figure, and the smaller lines beneath it."""

    text: str
    interval: str = ""
    note: str = ""


def cell(mean: float, low: float, high: float, signed: bool = False, metric: Metric = METRICS["dp"]) -> Cell:
    text = with_interval(mean, low, high, partial(metric.text, signed=signed), "{mean}\n{low} to {high}")
    figure, _, interval = text.partition("\n")
    return Cell(figure, "" if low == high else interval)


def metric_cell(row: Any, name: str) -> Cell:
    """A metric of a summary's row. The baseline has no figure for one that measures an edit."""
    metric = metric_named(name)
    if row.method == "baseline" and metric.of_an_edit:
        return Cell("")
    mean, low, high = (getattr(row, name + end) for end in ("", "_low", "_high"))
    return cell(mean, low, high, metric.of_an_edit and metric.bounds[0] < 0, metric)


def concept_columns(debiasing: Debiasing, concept: str, method: str) -> dict[str, Cell]:
    """What a method does to one concept."""
    row = debiasing.rows[method, concept]
    return {
        "Gap (dp)": metric_cell(row, "dp"),
        "p-value": Cell("-" if math.isnan(row.p_value) else f"{row.p_value:.3f}"),
        "Change": metric_cell(row, "change"),
        "Abs. change": metric_cell(row, "abs_change"),
    } | {name: metric_cell(row, name) for name in debiasing.result.run["settings"].get("metrics", ())}


def method_columns(debiasing: Debiasing, concept: str, method: str) -> dict[str, Cell]:
    """The bias that a method leaves, and what it costs."""
    row = debiasing.rows[method, concept]
    columns = {"Gap (dp)": metric_cell(row, "dp")}
    if debiasing.watched:
        moved = debiasing.most_moved(method)
        effect = metric_cell(debiasing.rows[method, moved], "abs_change")
        columns["Side effect"] = effect._replace(note=f"on {moved}") if effect.text else effect
    columns["Turnover"] = metric_cell(row, "turnover")
    return columns | {name.capitalize(): metric_cell(row, name) for name in debiasing.relevance}


def concept_caption(debiasing: Debiasing, concept: str) -> str:
    """The concept's part in this debiasing, its chance level, and how many lists its figures leave out."""
    edited = "debiased" if debiasing.methods else "measured"
    role = edited if concept in debiasing.concepts else "related" if concept in debiasing.related else "watched"
    guessed = ", model-labelled" if debiasing.result.run["concepts"][concept]["model_labelled"] else ""
    chance, undefined = (debiasing.figure("baseline", concept, name) for name in ("chance", "undefined"))
    left_out = f", no figure for {percent(undefined)} of lists" if undefined > 0.005 else ""
    return f"{role}{guessed}, chance {points(chance)}{left_out}"


def explanation(run: dict[str, Any], method: str) -> str:
    """What a method does, in a sentence or two."""
    spec = run["settings"]["methods"].get(method, method)
    settings = [part.removeprefix("directions=") for part in spec.replace(",", ":").split(":")[1:]]
    summary = _REFERENCE_METHODS.get(method) or registry.summary(spec) or "A finished fix, or a method of your own."
    return " ".join([summary, *(DIRECTIONS[part] for part in settings if part in DIRECTIONS)])
