"""From the arrays of every case to the tables of an audit."""

from collections.abc import Sequence
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd

from wring_jax.audit.draw import too_short_to_halve
from wring_jax.audit.load import Data
from wring_jax.audit.run import Cases
from wring_jax.audit.scan import scan_table
from wring_jax.audit.shuffles import Null, query_sets
from wring_jax.audit.splits import Splits
from wring_jax.audit.summary import Metrics, estimate, grid, stored_numbers
from wring_jax.data.store import Store
from wring_jax.kernels.flags import FATAL, Flag
from wring_jax.metrics.significance import Design, defined_mean
from wring_jax.metrics.table import METRICS

_EXAMPLES = 10


def _categories(values: Sequence[Any]) -> pd.Categorical:
    return pd.Categorical.from_codes(*pd.factorize(np.asarray(values, object)))


class Tables:
    """It takes the metrics out of `cases` and `of_halves`, so that a large audit holds them once."""

    def __init__(
        self, data: Data, splits: Splits, cases: Cases, halves: Splits | None, of_halves: Cases | None
    ) -> None:
        self._data, self._depths, self._cases, self._of_halves = data, splits.depths, cases, of_halves
        self._replicates, self._too_short = stored_numbers(splits, halves), too_short_to_halve(data, splits)
        variants, index = data.settings.variants, np.arange(len(data.queries), dtype=np.int32)
        self._shown = [place for place, variant in enumerate(variants) if variant.shown]
        self._queries = pd.DataFrame(
            {
                "query": _categories(data.queries.ids.tolist()),
                "query_index": index,
                "query_set": query_sets(data.queries)[0],
            }
        )
        # The columns that name a debiasing, a variant, a depth and a concept.
        self._axes = (
            pd.DataFrame({"debiased": _categories([spec.name for spec in data.specs])}),
            pd.DataFrame(
                {"method": _categories([v.method for v in variants]), "strength": [v.strength for v in variants]}
            ),
            pd.DataFrame({"top_k": np.array(splits.depths, np.int32)}),
            pd.DataFrame({"concept": _categories([concept.name for concept in data.measured])}),
        )
        self._flags = np.concatenate([each["flags"] for each in (cases, of_halves) if each])

    def _taken(self, name: str) -> np.ndarray:
        """An array of the audit's replicates and then of the halves'. A depth too short to halve has NaN in those."""
        if self._of_halves is None:
            return self._cases.pop(name)
        of_halves = self._of_halves.pop(name)
        of_halves[:, :, :, np.isin(self._depths, self._too_short)] = np.nan
        return np.concatenate([self._cases.pop(name), of_halves])

    def metrics(self, null: Null) -> tuple[Metrics, Metrics]:
        """The metrics of the variants that are shown, and of all."""
        series, axes = grid(*self._axes), [len(axis) for axis in self._axes]
        values = {name: self._taken(name) for name in (*METRICS, *(self._data.settings.metrics or ()))}
        shape = values["dp"].shape
        flags = self._flags[..., None, :]
        if (asks := self._data.asks_for_group) is not None and asks.any():
            flags = np.where(asks, np.int32(Flag.ASKS_FOR_GROUP), flags)
            for each in values.values():
                each[..., asks] = np.nan
        values["chance"] = np.broadcast_to(np.float32(null.chance), shape)
        values["flags"] = np.broadcast_to(flags, shape)
        values = {name: each.reshape(shape[0], len(series), -1).swapaxes(0, 1) for name, each in values.items()}
        every = Metrics(series, self._replicates, self._queries, values)
        return every.where(np.isin(np.unravel_index(series.index, axes)[1], self._shown)), every

    def shuffles(self, null: Null) -> pd.DataFrame:
        """Each shuffle's mean `dp` over all queries (no `query_set`) and over each set, and its largest."""
        codes = np.arange(null.means.shape[-2]) - 1
        sets = pd.DataFrame({"query_set": pd.Categorical.from_codes(codes, self._queries["query_set"].cat.categories)})
        largest = np.where((codes < 0)[:, None], null.largest[..., None, :], np.nan)
        table = grid(*self._axes, sets, pd.DataFrame({"shuffle": np.arange(null.means.shape[-1], dtype=np.int32)}))
        return table.assign(dp=np.float32(null.means.ravel()), max_dp=np.float32(largest.ravel()))

    def shares(self) -> pd.DataFrame:
        """Each group's share of each query's results, and its expected share, averaged over the replicates."""
        measured, (debiased, variants, depths, concepts) = self._data.measured, self._axes
        sizes = np.array([len(concept.groups) for concept in measured])
        is_group = np.arange(sizes.max()) < sizes[:, None]
        groups = concepts.loc[np.repeat(concepts.index, sizes)].assign(
            group=_categories([group for concept in measured for group in concept.groups]),
            expected=np.float32(np.nan_to_num(self._cases["expected"]).mean(axis=0, dtype=float)[is_group]),
        )
        with np.errstate(invalid="ignore"):
            shares = self._cases["share_sums"].sum(axis=0) / self._cases["share_counts"].sum(axis=0)
        if self._data.asks_for_group is not None:
            shares = np.where(self._data.asks_for_group[:, None], np.nan, shares)
        table = grid(debiased, variants.loc[self._shown, ["method"]], depths, self._queries, groups)
        return table.assign(share=np.float32(np.moveaxis(shares[:, self._shown], -1, 3)[..., is_group].ravel()))

    def examples(self) -> pd.DataFrame:
        """The first distinct results of each query in the first replicate, with their debiased groups."""
        data, tables = self._data, []
        measured, methods = {c.name: c for c in data.measured}, np.asarray(self._axes[1]["method"], object)[self._shown]
        for spec, lists, flags in zip(data.specs, self._cases["lists"][0], self._flags[0], strict=True):
            lists, found = lists[self._shown], []
            for variant, depth, query in np.argwhere(flags[self._shown] & FATAL == 0):
                first = pd.unique(lists[variant, depth, : self._depths[depth], query])[:_EXAMPLES]
                found += [(variant, depth, query, rank, row) for rank, row in enumerate(first, 1)]
            variant, depth, query, rank, rows = np.array(found, int).reshape(-1, 5).T
            concepts = [measured[concept.name] for concept in spec.concepts]
            groups = [np.array([*concept.groups, "no label"], object)[concept.codes[rows]] for concept in concepts]
            columns = {
                "debiased": spec.name,
                "method": methods[variant],
                "top_k": np.array(self._depths, np.int32)[depth],
                "query": np.asarray(self._queries["query"], object)[query],
                "query_index": query,
                "rank": rank,
                "row": rows.astype(np.int32),
                "id": np.asarray(data.store.ids[rows], object),
                "group": [", ".join(names) for names in zip(*groups, strict=True)],
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def _favoured_words(self) -> pd.DataFrame:
        """With no edit, the words that each query's results show most often beside the gallery, in the kept lists."""
        data, tables = self._data, {}
        shows, words = cast(np.ndarray, data.vocabulary), list(map(str, cast(Store, data.words).ids))
        usual = shows[:, : len(data.store)].mean(axis=1)
        for (depth, k), (query, text) in product(enumerate(self._depths), enumerate(data.queries.ids)):
            excess = shows[:, self._cases["lists"][:, 0, 0, depth, :k, query].ravel()].mean(axis=1) - usual
            table = pd.DataFrame({"concept": words, "before": usual, "change": excess, "labels": "model-labelled"})
            tables[data.specs[0].name, "baseline", k, str(text), query] = table.nlargest(_EXAMPLES, "change")
        keys = ["debiased", "method", "top_k", "query", "query_index"]
        return pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)

    def scan(self, design: Design) -> pd.DataFrame:
        """The intervals and p-values have Bonferroni's correction over the words."""
        if self._data.words is None:
            return pd.DataFrame()
        if len(self._shown) < 2:
            return self._favoured_words()
        words, variants, tables = list(map(str, self._data.words.ids)), self._data.settings.variants, {}
        usable = np.sum(self._flags & FATAL == 0, axis=-1, keepdims=True)
        means = np.moveaxis(self._taken("scan").sum(axis=-1) / np.where(usable > 0, usable, np.nan), 0, -1)
        for (place, spec), variant, (depth, k) in product(
            enumerate(self._data.specs), self._shown[1:], enumerate(self._depths)
        ):
            before = defined_mean(means[place, 0, depth][:, self._replicates >= 0])
            change = estimate(means[place, variant, depth], self._replicates, design, max(len(words), 2), k)
            tables[spec.name, variants[variant].method, k] = scan_table(words, before, change)
        return pd.concat(tables, names=["debiased", "method", "top_k"]).reset_index([0, 1, 2]).reset_index(drop=True)
