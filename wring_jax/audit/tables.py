"""The tables of an audit besides its metrics: the shuffles, the groups' shares, the first results and the scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from wring_jax.audit.inputs.prepare import Inputs
from wring_jax.audit.scan import scan_table
from wring_jax.audit.summary import Metrics, estimate, grid
from wring_jax.audit.totals import Totals
from wring_jax.data.store import Store
from wring_jax.kernels.flags import FATAL
from wring_jax.metrics.significance import Design, defined_mean

# With more sets of queries than this, the shuffles are not kept for each.
_MOST_SETS = 100


def _categories(values: Sequence[Any]) -> pd.Categorical:
    return pd.Categorical.from_codes(*pd.factorize(np.asarray(values, object)))


def query_table(queries: Store) -> pd.DataFrame:
    sets = queries.labels["set"].fillna("all").astype(str) if "set" in queries.labels else ["all"] * len(queries)
    index = np.arange(len(queries), dtype=np.int32)
    return pd.DataFrame(
        {"query": _categories(queries.ids.tolist()), "query_index": index, "query_set": _categories(sets)}
    )


def query_set_codes(queries: pd.DataFrame) -> Int[np.ndarray, " queries"]:
    codes = queries["query_set"].cat.codes.to_numpy()
    return codes if codes.max() < _MOST_SETS else np.zeros_like(codes)


@dataclass(frozen=True)
class Tables:
    """Makes tables from the totals of each debiasing. `replicates` has the numbers of those that count."""

    inputs: Inputs
    totals: Sequence[Totals]
    depths: Sequence[int]
    queries: pd.DataFrame
    replicates: Int[np.ndarray, " replicates"]

    @property
    def _shown(self) -> list[int]:
        return [place for place, variant in enumerate(self.inputs.settings.variants) if variant.shown]

    def _axes(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The columns that name a debiasing, a variant, a depth and a concept."""
        variants = self.inputs.settings.variants
        return (
            pd.DataFrame({"debiased": _categories([spec.name for spec in self.inputs.specs])}),
            pd.DataFrame(
                {"method": _categories([v.method for v in variants]), "strength": [v.strength for v in variants]}
            ),
            pd.DataFrame({"top_k": np.array(self.depths, np.int32)}),
            pd.DataFrame({"concept": _categories([concept.name for concept in self.inputs.measured])}),
        )

    def _sums(self, name: str) -> np.ndarray:
        return np.stack([totals.sums[name] for totals in self.totals])

    def metrics(self, cases: dict[str, np.ndarray]) -> tuple[Metrics, Metrics]:
        """The metrics of the variants that are shown, and of all. `cases` has a first axis for the debiasings."""
        series, count = grid(*self._axes()), len(self.replicates)
        values = {name: each.reshape(len(series), -1, len(self.queries))[:, :count] for name, each in cases.items()}
        with np.errstate(invalid="ignore"):
            chance = (self._sums("chance") / self._sums("shuffles")).astype(np.float32).swapaxes(3, 4)
        flags = values.pop("flags")
        values |= {"chance": np.broadcast_to(chance.reshape(len(series), 1, -1), flags.shape), "flags": flags}
        every = Metrics(series, self.replicates, self.queries, values)
        variant = np.unravel_index(series.index, cases["flags"].shape[:4])[1]
        return every.where(np.isin(variant, self._shown)), every

    def shuffles(self) -> pd.DataFrame:
        """Each shuffle's mean `dp` over all queries (no `query_set`) and over each set, and its largest."""
        names = self.queries["query_set"].cat.categories
        sets = pd.Categorical.from_codes(np.arange(-1, len(names) if 1 < len(names) <= _MOST_SETS else 0), names)
        sums, counts = (
            np.concatenate([each.sum(axis=4, keepdims=True), each], axis=4)[..., : len(sets), :]
            for each in (self._sums("null_sum"), self._sums("null_count"))
        )
        means = sums / np.where(counts > 0, counts, np.nan)
        largest = np.where((sets.codes < 0)[:, None], self._sums("null_max")[..., None, :], np.nan)
        numbers = pd.DataFrame({"shuffle": np.arange(means.shape[-1], dtype=np.int32)})
        table = grid(*self._axes(), pd.DataFrame({"query_set": sets}), numbers)
        return table.assign(dp=np.float32(means.ravel()), max_dp=np.float32(largest.ravel()))

    def shares(self) -> pd.DataFrame:
        """Each group's share of each query's results, and its expected share, averaged over the replicates."""
        measured, (debiased, variants, depths, concepts) = self.inputs.measured, self._axes()
        sizes = [len(concept.groups) for concept in measured]
        of_targets = np.split(self.totals[0].sums["expected"] / self.totals[0].replicates, np.cumsum(sizes)[:-1])
        expected = [shares if c.goal is None else c.goal for c, shares in zip(measured, of_targets, strict=True)]
        groups = concepts.loc[np.repeat(concepts.index, sizes)].assign(
            group=_categories([group for concept in measured for group in concept.groups]),
            expected=np.concatenate(expected, dtype=np.float32),
        )
        with np.errstate(invalid="ignore"):
            shares = (self._sums("shares") / self._sums("measured"))[:, self._shown]
        table = grid(debiased, variants.loc[self._shown, ["method"]], depths, self.queries, groups)
        return table.assign(share=np.float32(shares.ravel()))

    def examples(self) -> pd.DataFrame:
        """The first distinct results of each query in the first replicate, with their debiased groups."""
        tables, measured = [], {concept.name: concept for concept in self.inputs.measured}
        methods = np.array([variant.method for variant in self.inputs.settings.variants], object)[self._shown]
        for spec, totals in zip(self.inputs.specs, self.totals, strict=True):
            listed = totals.sums["examples"][self._shown]
            is_usable = totals.cases["flags"][self._shown, :, 0, 0] & FATAL == 0
            variant, depth, query, rank = np.nonzero((listed > 0) & is_usable[..., None])
            rows = listed[variant, depth, query, rank] - 1
            concepts = [measured[concept.name] for concept in spec.concepts]
            groups = [np.array([*concept.groups, "no label"], object)[concept.codes[rows]] for concept in concepts]
            columns = {
                "debiased": spec.name,
                "method": methods[variant],
                "top_k": np.array(self.depths, np.int32)[depth],
                "query": np.asarray(self.queries["query"], object)[query],
                "query_index": query,
                "rank": rank + 1,
                "row": rows,
                "id": np.asarray(self.inputs.store.ids[rows], object),
                "group": [", ".join(names) for names in zip(*groups, strict=True)],
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def scan(self, words: list[str], design: Design) -> pd.DataFrame:
        """The intervals and p-values have Bonferroni's correction over the words."""
        tables, count = {}, len(self.replicates)
        for spec, totals in zip(self.inputs.specs, self.totals, strict=True):
            usable = np.sum(totals.cases["flags"][:, :, 0, :count] & FATAL == 0, axis=-1, keepdims=True)
            means = (totals.sums["scan"][:, :, :count] / np.where(usable > 0, usable, np.nan)).swapaxes(2, 3)
            for variant, (depth, k) in product(self._shown[1:], enumerate(self.depths)):
                before = defined_mean(means[0, depth][:, self.replicates >= 0])
                change = estimate(means[variant, depth], self.replicates, design, max(len(words), 2), k)
                tables[spec.name, self.inputs.settings.variants[variant].method, k] = scan_table(words, before, change)
        if not tables:
            return pd.DataFrame()
        return pd.concat(tables, names=["debiased", "method", "top_k"]).reset_index([0, 1, 2]).reset_index(drop=True)
