"""One debiasing of an audit at one depth, in the cuts that its sentences, tables and figures need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd

from wring_jax.audit.choosing import YARDSTICKS
from wring_jax.audit.results import AuditResult
from wring_jax.audit.summary import replicate_means
from wring_jax.data.concepts import MODEL_LABELLED
from wring_jax.data.names import column_key
from wring_jax.errors import InputError, choices
from wring_jax.metrics.significance import Design, Estimate

_KEYS = ["debiased", "top_k", "method", "concept"]
_MEANS: WeakKeyDictionary[AuditResult, tuple[pd.DataFrame, pd.DataFrame]] = WeakKeyDictionary()


def _means(result: AuditResult) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Means for each replicate and for each query, in one pass, since a large audit never holds its whole table."""
    if result not in _MEANS:
        replicates, queries, by = [], [], [*_KEYS, "query_index"]
        for part in result._parts():
            replicates.append(replicate_means([part], _KEYS, ["dp", "abs_change", "turnover"]))
            queries.append(part.groupby(by, observed=True)["dp"].agg(["sum", "count"]))
        totals = pd.concat(queries).groupby(by, observed=True).sum()
        _MEANS[result] = pd.concat(replicates), (totals["sum"] / totals["count"]).rename("dp").reset_index()
    return _MEANS[result]


def parts_of(concept: str) -> set[str]:
    return {column_key(part.removesuffix(MODEL_LABELLED)) for part in concept.split(":")}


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
        depths = [str(depth) for depth in reversed(result.run["settings"]["depths"])]
        depth = one_of(None if top_k is None else str(top_k), depths, "a top_k of this audit")
        return cls(result, one_of(name, list(result.run["debiased"]), "a debiasing of this audit"), int(depth))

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
        parts = set().union(*map(parts_of, self.concepts))
        others = [name for name in self.result.run["concepts"] if name not in self.concepts]
        return [name for name in others if parts & parts_of(name)]

    @cached_property
    def watched(self) -> list[str]:
        """The other concepts, the most disturbed first."""
        names = [name for name in self.result.run["concepts"] if name not in self.concepts + self.related]
        return sorted(names, key=lambda name: -max([0, *(self.rows[m, name].abs_change for m in self.methods)]))

    @cached_property
    def rows(self) -> dict[tuple[str, str], Any]:
        """The summary's row for each method and concept."""
        return {(row.method, row.concept): row for row in self.part_of(self.result.summary).itertuples()}

    @cached_property
    def variants(self) -> list[str]:
        """The baseline, the methods and any oracle."""
        return list(dict.fromkeys(method for method, _ in self.rows))

    @cached_property
    def methods(self) -> list[str]:
        return [name for name in self.variants if name not in YARDSTICKS]

    @property
    def has_precision(self) -> bool:
        return pd.notna(self.rows["baseline", self.concepts[0]].precision)

    def part_of(self, table: pd.DataFrame) -> pd.DataFrame:
        return table if table.empty else table[(table["debiased"] == self.name) & (table["top_k"] == self.top_k)]

    def _pivot(self, table: pd.DataFrame, figure: str, concepts: list[str], along: str) -> pd.DataFrame:
        own = self.part_of(table)
        groups = own[own["concept"].isin(concepts)].astype({"method": str}).groupby([along, "method"])
        return groups[figure].mean().unstack().reindex(columns=self.variants).astype(float)

    def replicates(self, figure: str, concepts: list[str]) -> pd.DataFrame:
        """Each replicate's figure under each variant, averaged over the queries and `concepts`."""
        return self._pivot(_means(self.result)[0], figure, concepts, "replicate")

    @cached_property
    def side_effects(self) -> pd.DataFrame:
        """Each replicate's `abs_change` in the watched concepts or, if there is none, its turnover."""
        if self.watched:
            return self.replicates("abs_change", self.watched)
        return self.replicates("turnover", self.concepts[:1])

    def estimate(self, values: pd.Series) -> Estimate:
        return Design.of(self.result.run["settings"]).estimate(values.to_numpy())

    def queries(self, concept: str) -> pd.DataFrame:
        """Each query's `dp` under each variant, by `query_index`, the most biased first."""
        table = self._pivot(_means(self.result)[1], "dp", [concept], "query_index")
        return table.sort_values("baseline", ascending=False, kind="stable")

    def query_text(self, index: int) -> str:
        return self.result.run["inputs"]["queries"]["texts"][index]

    def shares(self, concept: str, method: str = "baseline") -> pd.DataFrame:
        """A row for each query and group, with its `share`, the `expected` one, and the `excess` over that."""
        table = self.part_of(self.result.shares)
        if table.empty:  # saved by an earlier version
            return pd.DataFrame(columns=["query_index", "group", "share", "expected", "excess"], dtype=float)
        rows = table[(table["concept"] == concept) & (table["method"] == method)].dropna(subset="share")
        return rows.astype({"group": str}).assign(excess=rows["share"] - rows["expected"])

    def groups(self, concept: str, method: str = "baseline") -> pd.DataFrame:
        """Each group's means over the queries, and how many `queries` favour it most. The most favoured is first."""
        shares = self.shares(concept, method)
        means = shares.groupby("group")[["share", "expected", "excess"]].mean()
        first = shares.loc[shares.groupby("query_index")["excess"].idxmax(), "group"].value_counts()
        return means.assign(queries=first.reindex(means.index, fill_value=0)).sort_values("excess", ascending=False)

    def scan(self, method: str) -> pd.DataFrame:
        """The scan's rows for a method: the significant ones first, each kind by the size of its change."""
        table = self.part_of(self.result.scan)
        rows = table[table["method"] == method].dropna(subset="change")
        return rows.sort_values("significant", ascending=False, kind="stable")


def one_of(name: str | None, known: list[str], kind: str) -> str:
    """`name` if it is known, or the first known name if it is None."""
    if name is None and known:
        return known[0]
    if name not in known:
        raise InputError(f"{name!r} is not {kind}. {choices(str(name), known)}")
    return name
