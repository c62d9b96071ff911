"""A debiasing's summary as rows of text, for the page and the terminal alike."""

from wring_jax.report.debiasing import Debiasing
from wring_jax.report.style import points


def summary_header(debiasing: Debiasing) -> list[str]:
    extra = ["Precision"] if debiasing.has_precision else []
    return ["Method", "Gap (dp)", "95% interval", "Change", "Abs. change", "Overlap", *extra]


def summary_rows(debiasing: Debiasing, concept: str) -> list[list[str]]:
    """A row for each variant. Overlap and precision are the same for every concept, so only the first gives them."""
    table = []
    for name in debiasing.variants:
        row = debiasing.rows[name, concept]
        interval = f"{points(row.dp_low)} to {points(row.dp_high)}" if row.replicates > 1 else "-"
        changes = ["", ""] if name == "baseline" else [points(row.change, signed=True), points(row.abs_change, 2)]
        shared = [points(row.overlap), *([points(row.precision)] if debiasing.has_precision else [])]
        shared = shared if concept == debiasing.concepts[0] else [""] * len(shared)
        table.append([name, points(row.dp), interval, *changes, *shared])
    return table


def concept_caption(debiasing: Debiasing, concept: str) -> str:
    """The concept's part in this debiasing, and its chance level."""
    role = "debiased" if concept in debiasing.concepts else "related" if concept in debiasing.related else "watched"
    guessed = ", model-labelled" * debiasing.result.run["concepts"][concept]["model_labelled"]
    return f"{role}{guessed}, chance {points(debiasing.rows['baseline', concept].chance)}"
