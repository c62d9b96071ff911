"""One debiasing of an audit, in the cuts that its sentences, tables and figures need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from wring_jax.audit.choosing import YARDSTICKS
from wring_jax.audit.results import AuditResult
from wring_jax.errors import InputError, choices
from wring_jax.report.style import joined


@dataclass(frozen=True)
class Debiasing:
    result: AuditResult
    name: str

    @classmethod
    def each(cls, result: AuditResult) -> list["Debiasing"]:
        return [cls(result, name) for name in result.run["debiased"]]

    @classmethod
    def named(cls, result: AuditResult, name: str | None) -> "Debiasing":
        return cls(result, one_of(name, list(result.run["debiased"]), "a debiasing of this audit"))

    @property
    def concepts(self) -> list[str]:
        """The concepts that were debiased."""
        return self.result.run["debiased"][self.name]

    @cached_property
    def related(self) -> list[str]:
        """Their parts and intersections, whose change is intended and so no side effect."""
        parts = {part for concept in self.concepts for part in concept.split(":")}
        others = [name for name in self.result.run["concepts"] if name not in self.concepts]
        return [name for name in others if parts & set(name.split(":"))]

    @cached_property
    def watched(self) -> list[str]:
        """The other concepts, the most disturbed first."""
        names = [name for name in self.result.run["concepts"] if name not in self.concepts + self.related]
        return sorted(names, key=lambda name: -max([0, *(self.rows[m, name].abs_change for m in self.methods)]))

    @property
    def watched_in_words(self) -> str:
        return joined(self.watched) if len(self.watched) < 4 else f"the {len(self.watched)} other concepts"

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
        """The rows of this debiasing, at the greatest depth."""
        if table.empty:
            return table
        return table[(table["debiased"] == self.name) & (table["top_k"] == self.result.run["settings"]["top_k"])]

    def _means(self, figure: str, concepts: list[str], along: str) -> pd.DataFrame:
        """A column for each variant, and a row for each value of `along`."""
        columns = ["debiased", "top_k", "concept", along, "method", figure]
        parts = (self.part_of(part[columns]) for part in self.result._parts())
        groups = (part[part["concept"].isin(concepts)].groupby([along, "method"], observed=True) for part in parts)
        sums = (
            pd.concat(each[figure].agg(["sum", "count"]) for each in groups).groupby(level=[0, 1], observed=True).sum()
        )
        return (sums["sum"] / sums["count"]).unstack().astype(float)

    def side_effects(self, concepts: list[str]) -> pd.DataFrame:
        """Each replicate's `abs_change`, averaged over the queries and `concepts`."""
        return self._means("abs_change", concepts, "replicate")

    def queries(self, concept: str) -> pd.DataFrame:
        """Each query's `dp` under each variant, by `query_index`, the most biased first."""
        return self._means("dp", [concept], "query_index").sort_values("baseline", ascending=False, kind="stable")

    def query_text(self, index: int) -> str:
        return self.result.run["inputs"]["queries"]["texts"][index]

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
