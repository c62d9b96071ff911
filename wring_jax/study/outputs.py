"""From the measured rows to the files of one output."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.names import column_key
from wring_jax.data.tabular.tables import write_csv
from wring_jax.errors import InputError, choices
from wring_jax.formatting import counted, joined
from wring_jax.metrics.significance import Design
from wring_jax.report.typesetting import Table, as_latex, as_markdown
from wring_jax.study import tables
from wring_jax.study.config import Config, Kind, Output


class Recipe(NamedTuple):
    """The rows that a kind of output reads, how it makes its table, and what it keeps apart by default."""

    rows: str
    table: Callable[[pd.DataFrame, Sequence[str], Design], Table]
    by: tuple[str, ...]


RECIPES: dict[Kind, Recipe] = {
    "summary": Recipe("retrieval", tables.summary, ()),
    "leaderboard": Recipe("retrieval", tables.leaderboard, ()),
    "cost": Recipe("cost", tables.cost, ()),
    "tradeoff": Recipe("retrieval", tables.tradeoff, ("model", "dataset", "debiased")),
    "signed": Recipe("retrieval", tables.signed, ("model", "dataset", "debiased")),
    "significance": Recipe("retrieval", tables.significance, ("query_set",)),
    "precision": Recipe("retrieval", tables.precision, ("model", "dataset", "query", "debiased")),
    "examples": Recipe("examples", tables.examples, ("model", "dataset")),
    "classification": Recipe("classification", tables.classification, ("model", "dataset")),
    "similarity": Recipe("similarity", tables.similarity, ("dataset",)),
    "scores": Recipe("scores", tables.scores, ("model", "dataset")),
}
_WITH_INTERVALS = ("summary", "leaderboard", "significance", "classification")


def selected(output: Output, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that `where` asks for. A model may go by its full name, and a concept without its mark."""
    if absent := [column for column in (*output.where, *(output.by or ())) if column not in rows]:
        raise InputError(f"{output.name}: an output of kind {output.kind} has no {absent[0]}. Remove it.")
    for column, wanted in output.where.items():
        known = {value: column_key(value.replace(MODEL_LABELLED, "")) for value in rows[column].unique()}
        keys = [{column_key(name.replace(MODEL_LABELLED, "")), column_key(Path(name).name)} for name in wanted]
        # A data set may have been left out of this run.
        if column != "dataset" and (
            unmet := [n for n, k in zip(wanted, keys, strict=True) if not k & {*known.values()}]
        ):
            raise InputError(f"{output.name}: nothing has the {column} {unmet[0]!r}. {choices(unmet[0], known)}")
        rows = rows[rows[column].isin([value for value, key in known.items() if key in set().union(*keys)])]
    if output.top_k is not None:
        if output.top_k not in (depths := rows["top_k"].unique() if "top_k" in rows else ()):
            raise InputError(f"{output.name}: nothing has the top_k {output.top_k}. {choices('', map(str, depths))}")
        rows = rows[rows["top_k"] == output.top_k]
    return rows


def _remarks(rows: pd.DataFrame) -> list[str]:
    """What a reader must know, and an average would hide."""
    remarks = [
        f"{title}: {joined([str(value) for value in rows[column].unique()])}."
        for column, title in (("model", "Model"), ("dataset", "Data"), ("top_k", "k"))
        if column in rows
    ]
    if "replicate" in rows:
        counts = rows.groupby("method", observed=True, sort=False)["replicate"].max() + 1
        fewer = [f"{name} has only {count}" for name, count in counts.items() if count < counts.max()]
        remarks.append("; ".join([counted(counts.max(), "replicate"), *fewer]) + ".")
        undefined = rows["dp" if "dp" in rows else "accuracy"].isna().groupby(rows["method"], observed=True).mean()
        remarks += [
            f"{name} is undefined in {share:.1%} of cases, left out." for name, share in undefined.items() if share
        ]
    for column in [column for column in ("task", "debiased", "concept", "concepts") if column in rows]:
        for dataset, names in rows[["dataset", column]].drop_duplicates().to_numpy():
            remarks += [f"Uses {name} in {dataset}." for name in re.split(r"\+|, ", names) if MODEL_LABELLED in name]
    return list(dict.fromkeys(remarks))


def write_output(output: Output, rows: pd.DataFrame, config: Config, folder: Path) -> pd.DataFrame:
    """Write the table in three formats, and the figure if the kind has one. Return the table's numbers."""
    recipe, rows, stem = RECIPES[output.kind], selected(output, rows), folder / output.name
    by: Sequence[str] = recipe.by if output.by is None else output.by
    split = config.split_of(output)
    design = Design("halves" if split == "holdout" else "bootstrap", config.reference)
    remarks = _remarks(tables.main_replicates(rows))
    if recipe.rows != "similarity":
        remarks.append(f"Split: {split}.")
    if output.kind in _WITH_INTERVALS and rows["replicate"].max() > 0:
        remarks.append(tables.interval_remark(rows, design))
    if "top_k" in rows and rows.groupby("dataset", observed=True)["top_k"].nunique().max() > 1:
        by = [*by, "top_k"]
    try:
        table = recipe.table(rows, by, design)
        _draw(output, rows, table, by, " ".join(remarks), stem)
    except InputError as error:
        raise InputError(f"{output.name}: {error}") from None
    shown = table.shown
    # The caption names them once.
    for column in ("model", "dataset", "queries"):
        if column in shown.index.names and shown.index.nlevels > 1 and rows[column].nunique() == 1:
            shown = shown.droplevel(column)
    title = [f"{output.title.rstrip('.')}."] if output.title else []
    data = table.data.astype(dict.fromkeys(table.data.select_dtypes("category"), str)).reset_index(drop=True)
    if marks := [remark for remark in remarks if MODEL_LABELLED in remark]:
        data["note"] = " ".join(marks)
    table = Table(data, shown, " ".join([*title, table.caption, *remarks]))
    write_csv(data, stem.with_suffix(".csv"))
    stem.with_suffix(".md").write_text(as_markdown(table), "utf-8")
    stem.with_suffix(".tex").write_text(as_latex(table), "utf-8")
    return data


def _draw(output: Output, rows: pd.DataFrame, table: Table, by: Sequence[str], note: str, stem: Path) -> None:
    if output.kind not in ("tradeoff", "scores", "examples"):
        return
    from wring_jax.report import grids  # It loads matplotlib.

    if output.kind == "tradeoff":
        figure = grids.tradeoff_figure(table.data, by, output.measure, f"Bars: one standard deviation. {note}")
    else:
        figure = (grids.scores_figure if output.kind == "scores" else grids.examples_figure)(rows, note)
    grids.save_figure(figure, output.title, stem)
