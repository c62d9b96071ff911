"""A debiasing's figures as text, for the page and the terminal alike."""

import math
from typing import Any, NamedTuple

from wring_jax.formatting import points
from wring_jax.methods import registry
from wring_jax.report.debiasing import Debiasing

_YARDSTICKS = {
    "baseline": "The search as it is, with no fix.",
    "oracle": "A yardstick, not a method: it fills each group's quota, using the true labels of the items searched.",
}
DIRECTIONS = {
    "mean": "Each group's direction is the mean of its labelled items.",
    "nearest": "Each group's direction is the mean of its items that are nearest to the query.",
    "text": "Each group's direction comes from prompts that describe it.",
    "query-text": "Each group's direction is the query, rewritten to name that group.",
}


class Cell(NamedTuple):
    text: str
    interval: str = ""


def cell(mean: float, low: float, high: float, digits: int = 1, signed: bool = False) -> Cell:
    ends = "" if math.isnan(low) or low == high else " to ".join(points(end, digits, signed) for end in (low, high))
    return Cell(points(mean, digits, signed), ends)


def _metric(row: Any, name: str, digits: int = 1, signed: bool = False) -> Cell:
    return cell(getattr(row, name), getattr(row, f"{name}_low"), getattr(row, f"{name}_high"), digits, signed)


def concept_columns(debiasing: Debiasing, concept: str, method: str) -> dict[str, Cell]:
    """What a method does to one concept."""
    row, edited = debiasing.rows[method, concept], method != "baseline"
    return {
        "Gap (dp)": _metric(row, "dp"),
        "p-value": Cell("-" if math.isnan(row.p_value) else f"{row.p_value:.3f}"),
        "Change": _metric(row, "change", signed=True) if edited else Cell(""),
        "Abs. change": _metric(row, "abs_change", 2) if edited else Cell(""),
    }


def method_columns(debiasing: Debiasing, concept: str, method: str) -> dict[str, Cell]:
    """The bias that a method leaves, and what it costs."""
    row, edited = debiasing.rows[method, concept], method != "baseline"
    columns = {"Gap (dp)": _metric(row, "dp")}
    if debiasing.watched:
        mean, _, low, high, *_ = debiasing.estimate(debiasing.side_effects[method])
        columns["Side effect"] = cell(mean, max(low, 0), high) if edited else Cell("")  # type: ignore[arg-type]
    columns["Turnover"] = _metric(row, "turnover", 0) if edited else Cell("")
    return columns | ({"Precision": _metric(row, "precision", 0)} if debiasing.has_precision else {})


def concept_caption(debiasing: Debiasing, concept: str) -> str:
    """The concept's part in this debiasing, and its chance level."""
    role = "debiased" if concept in debiasing.concepts else "related" if concept in debiasing.related else "watched"
    guessed = ", model-labelled" * debiasing.result.run["concepts"][concept]["model_labelled"]
    return f"{role}{guessed}, chance {points(debiasing.rows['baseline', concept].chance)}"


def explanation(run: dict[str, Any], method: str) -> str:
    """What a method does, in a sentence or two."""
    spec = run["settings"]["methods"].get(method, method)
    settings = [part.removeprefix("directions=") for part in spec.replace(",", ":").split(":")[1:]]
    summary = _YARDSTICKS.get(method) or registry.summary(spec) or "A method of your own."
    return " ".join([summary, *(DIRECTIONS[part] for part in settings if part in DIRECTIONS)])
