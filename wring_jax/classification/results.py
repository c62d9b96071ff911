"""The result of `classify`, and its folder. docs/classification.md describes the files."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from wring_jax.audit.summary import KEYS, Metrics, estimates, with_intervals
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.tabular.tables import write_csv
from wring_jax.files import atomic_folder, refuse_existing
from wring_jax.formatting import percent, with_interval
from wring_jax.metrics.significance import Design
from wring_jax.metrics.table import CLASSIFICATION_METRICS

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Classification:
    """The tables of a zero-shot classification. Every metric is a fraction.

    Attributes:
        results: A row for each debiasing, method, concept and replicate.
        groups: The accuracy of each class within each group, averaged over the replicates.
        run: The task, prompts, settings, versions and input hashes.
    """

    results: pd.DataFrame
    groups: pd.DataFrame
    run: dict[str, Any]
    _halves: pd.DataFrame | None = None

    @cached_property
    def _metrics(self) -> Metrics:
        cases = pd.concat([self.results, self._halves], ignore_index=True)
        indexed = cases.set_index(["debiased", "concept", "replicate"])
        baseline = indexed.loc[indexed["method"] == "baseline", "worst_group"].reindex(indexed.index)
        cases = cases.assign(worst_group_change=cases["worst_group"] - baseline.to_numpy())
        return Metrics.from_table(cases, KEYS, list(CLASSIFICATION_METRICS))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each debiasing, method and concept: means, standard deviations and 95% intervals."""
        names = list(CLASSIFICATION_METRICS)
        table = with_intervals(estimates(self._metrics, names, Design.of(self.run["settings"])), KEYS, names)
        columns = [name + part for name in names for part in ("", "_std", "_low", "_high")]
        return self._marked(table[[*KEYS, *columns, "replicates", "replicates_skipped"]])

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        """`labels` is "model-labelled" where the task, the debiased concept or the measured one is."""
        guessed = {name for name, concept in self.run["concepts"].items() if concept["model_labelled"]}
        debiased = {name for name, parts in self.run["debiased"].items() if guessed & set(parts)}
        marked = table["concept"].isin(guessed) | table["debiased"].isin(debiased) | self.run["task"]["model_labelled"]
        return table.assign(labels=marked.map({True: "model-labelled", False: "given"}))

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write summary.csv, groups.csv, results.csv and classification.json, whole or not at all."""
        tables = {"summary": self.summary, "groups": self._marked(self.groups), "results": self._marked(self.results)}
        names = [*(f"{name}.csv" for name in tables), "classification.json"]
        refuse_existing([Path(folder) / name for name in names], overwrite)
        with atomic_folder(Path(folder), last=names[-1]) as scratch:
            for name, table in tables.items():
                write_csv(table, scratch / f"{name}.csv")
            (scratch / names[-1]).write_text(json.dumps(self.run, indent=2, ensure_ascii=False) + "\n", "utf-8")

    def __repr__(self) -> str:
        task, summary = self.run["task"], self.summary
        shown = summary[KEYS].copy()
        for name in ("accuracy", "worst_group", "gap"):
            figures = summary[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            shown[name] = [with_interval(mean, low, high, partial(percent, digits=1)) for mean, low, high in figures]
            shown.loc[summary[name].isna(), name] = "undefined"
        if (summary["labels"] != "given").any():
            shown["labels"] = summary["labels"]
        title = f"Task: {task['name']}{MODEL_LABELLED if task['model_labelled'] else ''}. Means, and 95% intervals."
        return f"{title}\n{shown.to_string(index=False)}"
