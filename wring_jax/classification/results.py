"""The result of `classify`, and its folder. docs/classification.md describes the files."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from wring_jax.audit.summary import KEYS, estimates, with_intervals
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.tabular.tables import write_csv
from wring_jax.files import atomic_folder, refuse_existing
from wring_jax.metrics.significance import Design

FORMAT_VERSION = 1
METRICS = ["accuracy", "worst_group", "gap"]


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

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each debiasing, method and concept: means, standard deviations and 95% intervals."""
        results = self.results.set_index(["debiased", "concept", "replicate"])
        baseline = results.loc[results["method"] == "baseline", "worst_group"].reindex(results.index)
        change = self.results["worst_group"] - baseline.to_numpy()
        table, metrics = self.results.assign(worst_group_change=change), [*METRICS, "worst_group_change"]
        found = estimates(table, KEYS, metrics, Design.of(self.run["settings"]))
        columns = [name + part for name in metrics for part in ("", "_std", "_low", "_high")]
        return self._marked(with_intervals(found, KEYS, metrics)[[*KEYS, *columns, "replicates", "replicates_skipped"]])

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
        for name in METRICS:
            low, high = summary[f"{name}_low"], summary[f"{name}_high"]
            shown[name] = list(map("{:.1%} ({:.1%} to {:.1%})".format, summary[name], low, high))
            shown.loc[low.isna(), name] = summary[name].map("{:.1%}".format)
            shown.loc[summary[name].isna(), name] = "undefined"
        if (summary["labels"] != "given").any():
            shown["labels"] = summary["labels"]
        title = f"Task: {task['name']}{MODEL_LABELLED * task['model_labelled']}. Means, and 95% intervals."
        return f"{title}\n{shown.to_string(index=False)}"
