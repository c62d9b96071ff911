"""One debiasing of an audit at one depth: the rows and tests that its sentences, tables and figures read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from wring_jax.audit.comparison import compare
from wring_jax.audit.inputs.settings import REFERENCE_METHODS
from wring_jax.audit.result import AuditResult
from wring_jax.data.concepts import columns_of
from wring_jax.formatting import points
from wring_jax.metrics.significance import LEVEL

# A figure clears nothing if more of its cases than this could not be measured, since the mean leaves them out.
MOST_UNDEFINED = 0.05
# A list's labelled results are a sample of it. With this many, a share is known to about ten points.
ENOUGH_LABELS = 100


def _once_per_result(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a function's answers for as long as the result lives, since the page, figures and terminal ask alike."""
    answers: WeakKeyDictionary[AuditResult, dict] = WeakKeyDictionary()

    @wraps(function)
    def cached(result: AuditResult, *arguments: Any) -> Any:
        if arguments not in answers.setdefault(result, {}):
            answers[result][arguments] = function(result, *arguments)
        return answers[result][arguments]

    return cached


@_once_per_result
def _tests(result: AuditResult, method: str, against: str, metric: str) -> dict[tuple[str, int, str], Any]:
    table = compare(result, method=method, against=against, metric=metric)
    return {(row.debiased, row.top_k, row.concept): row for row in table.itertuples()}


@_once_per_result
def _by_query(result: AuditResult) -> pd.DataFrame:
    return result.by("query_index")


@_once_per_result
def _shares(result: AuditResult, debiased: str, top_k: int, concept: str, method: str) -> pd.DataFrame:
    if result.shares.empty:  # saved by an earlier version
        return pd.DataFrame(columns=["query_index", "group", "share", "expected", "excess"], dtype=float)
    case = {"debiased": debiased, "top_k": top_k, "concept": concept, "method": method}
    rows = result.shares[np.all([result.shares[key] == case[key] for key in case], axis=0)].dropna(subset="share")
    return rows.astype({"group": str}).assign(excess=rows["share"] - rows["expected"])


@dataclass(frozen=True)
class Debiasing:
    result: AuditResult
    name: str
    top_k: int

    @classmethod
    def each(cls, result: AuditResult) -> list["Debiasing"]:
        return [cls.named(result, name) for name in result.run["debiased"]]

    @classmethod
    def named(cls, result: AuditResult, name: str | None, top_k: int | None = None) -> "Debiasing":
        """By default the first debiasing, at the greatest depth."""
        return cls(result, *result._debiasing(name, top_k))

    @cached_property
    def at_each_depth(self) -> list["Debiasing"]:
        depths = self.result.run["settings"]["depths"]
        return [self if depth == self.top_k else Debiasing(self.result, self.name, depth) for depth in depths]

    def blocks(self, concepts: list[str]) -> list[tuple["Debiasing", str]]:
        """Each concept at each depth, the greatest first."""
        return [(each, concept) for concept in concepts for each in reversed(self.at_each_depth)]

    @property
    def concepts(self) -> list[str]:
        """The concepts that were debiased."""
        return self.result.run["debiased"][self.name]

    @cached_property
    def related(self) -> list[str]:
        """Their parts, intersections and guesses, whose change is intended and so no side effect."""
        parts = columns_of(*self.concepts)
        others = [name for name in self.result.run["concepts"] if name not in self.concepts]
        return [name for name in others if parts & columns_of(name)]

    @cached_property
    def watched(self) -> list[str]:
        """The other concepts, the most disturbed first."""
        names = [name for name in self.result.run["concepts"] if name not in self.concepts + self.related]
        return sorted(names, key=lambda name: -max([0, *(self.rows[m, name].abs_change for m in self.methods)]))

    @cached_property
    def rows(self) -> dict[tuple[str, str], Any]:
        """The summary's row for each method and concept."""
        # Not `itertuples`, which would rename a user's metric whose name is no identifier.
        records = self.part_of(self.result.summary).to_dict("records")
        return {(row["method"], row["concept"]): SimpleNamespace(**row) for row in records}

    @cached_property
    def variants(self) -> list[str]:
        """The baseline, the methods and any oracle."""
        return list(dict.fromkeys(method for method, _ in self.rows))

    @cached_property
    def methods(self) -> list[str]:
        return [name for name in self.variants if name not in REFERENCE_METHODS]

    @property
    def relevance(self) -> list[str]:
        """The metrics of relevance that were measured."""
        row = self.rows["baseline", self.concepts[0]]
        return [name for name in ("precision", "recall") if pd.notna(getattr(row, name))]

    @cached_property
    def has_intervals(self) -> bool:
        return any(pd.notna(row.dp_low) for row in self.rows.values())

    @property
    def scope(self) -> str:
        """The opening of a sentence about edits, which names their depth and any partial strength."""
        strength = self.result.run["settings"]["strength"]
        return f"In the top {self.top_k:,}" + (f" at strength {strength:g}" if strength != 1 else "")

    def part_of(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of a result's table that have this debiasing and depth."""
        return table if table.empty else table[(table["debiased"] == self.name) & (table["top_k"] == self.top_k)]

    def is_biased(self, concept: str, method: str = "baseline") -> bool:
        return bool(self.rows[method, concept].p_value < LEVEL)

    def labels_of(self, concept: str) -> tuple[int, float]:
        """How many items have a label, and about how many of those are in a list."""
        record = self.result.run["concepts"][concept]
        labelled = sum(record["groups"].values())
        return labelled, self.top_k * labelled / (labelled + record["unlabelled"])

    def lacks_labels(self, concept: str) -> bool:
        """Whether so few results have a label that a gap like chance's clears nothing."""
        is_sparse = self.labels_of(concept)[1] < min(self.top_k / 2, ENOUGH_LABELS)
        return bool(is_sparse or self.figure("baseline", concept, "undefined") > MOST_UNDEFINED)

    def figure(self, method: str, concept: str, metric: str = "dp") -> float:
        return getattr(self.rows[method, concept], metric)

    def most_moved(self, method: str) -> str:
        """The watched concept on which a method has its largest side effect."""
        return max(self.watched, key=lambda concept: np.nan_to_num(self.figure(method, concept, "abs_change"), nan=-1))

    def is_smaller(self, method: str, rival: str, concept: str, metric: str = "dp") -> bool:
        """Whether the paired test puts a method's figure below its rival's, and the tables show it below too."""
        ours, theirs = self.figure(method, concept, metric), self.figure(rival, concept, metric)
        if not (self.has_intervals and ours < theirs) or points(ours) == points(theirs):
            return False
        # The test is two-sided, so one serves both orders.
        earlier, later = sorted([method, rival], key=self.variants.index)
        test = _tests(self.result, later, earlier, metric).get((self.name, self.top_k, concept))
        return bool(test and test.p_value < LEVEL and (test.difference < 0) == (method == later))

    def queries(self, concept: str) -> pd.DataFrame:
        """Each query's `dp` under each variant, by `query_index`, the most biased first."""
        rows = self.part_of(_by_query(self.result))
        gaps = rows[rows["concept"] == concept].pivot(index="query_index", columns="method", values="dp")
        gaps = gaps.reindex(columns=self.variants).dropna(how="all")
        return gaps.sort_values("baseline", ascending=False, kind="stable")

    def query_text(self, index: int) -> str:
        return self.result.run["inputs"]["queries"]["texts"][index]

    def shares(self, concept: str, method: str = "baseline") -> pd.DataFrame:
        """A row for each query and group, with its `share`, the `expected` one, and the `excess` over that."""
        return _shares(self.result, self.name, self.top_k, concept, method)

    def groups(self, concept: str, method: str = "baseline") -> pd.DataFrame:
        """Each group's means over the queries, and how many `queries` favour it most. The most favoured is first."""
        shares = self.shares(concept, method)
        means = shares.groupby("group")[["share", "expected", "excess"]].mean()
        first = shares.loc[shares.groupby("query_index")["excess"].idxmax(), "group"].value_counts()
        return means.assign(queries=first.reindex(means.index, fill_value=0)).sort_values("excess", ascending=False)

    def furthest_groups(self, concept: str) -> dict[int, Any]:
        """For each query, the row of `shares` whose group makes its gap. Of two groups, that is the favoured one."""
        shares = self.shares(concept)
        furthest = (shares["excess"].abs() + 1e-4 * (shares["excess"] > 0)).groupby(shares["query_index"]).idxmax()
        return {row.query_index: row for row in shares.loc[furthest].itertuples()}

    def scan(self, method: str) -> pd.DataFrame:
        """The scan's rows for a method, the largest change first."""
        table = self.part_of(self.result.scan)
        rows = table[table["method"] == method].dropna(subset="change")
        return rows.sort_values("change", key=abs, ascending=False, kind="stable")
