"""A sweep's arrays as tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from wring_jax.audit.scan import scan_table
from wring_jax.audit.spec import DebiasSpec
from wring_jax.audit.totals import Totals
from wring_jax.data.concepts import Concept
from wring_jax.data.store import Store
from wring_jax.kernels.flags import FATAL
from wring_jax.metrics.retrieval import METRICS
from wring_jax.metrics.significance import Design

# Under this, a float32 difference of two shares is rounding.
_ZERO = 2e-7
# A table of results with more rows than this is made a part at a time.
PART_ROWS = 1_000_000
# With more sets of queries than this, the shuffles are not kept for each.
_MOST_SETS = 100


class Variant(NamedTuple):
    method: str
    strength: float


def _sets(queries: Store) -> list[str]:
    return list(queries.labels["set"].fillna("all").astype(str)) if "set" in queries.labels else ["all"] * len(queries)


def query_set_codes(queries: Store) -> np.ndarray:
    codes, names = pd.factorize(np.asarray(_sets(queries), object))
    return codes if len(names) <= _MOST_SETS else 0 * codes


def _grid(*axes: dict[str, Any]) -> dict[str, pd.Categorical | np.ndarray]:
    """Columns for every combination of the axes' entries, the last axis changing fastest. Text becomes categories."""
    shape, columns = [len(next(iter(axis.values()))) for axis in axes], {}
    for number, axis in enumerate(axes):
        for name, values in axis.items():
            entries = values if isinstance(values, np.ndarray | pd.Categorical) else _categories(values)
            codes = entries.codes if isinstance(entries, pd.Categorical) else entries
            spread = np.broadcast_to(codes.reshape(-1, *[1] * (len(axes) - number - 1)), shape).ravel()
            columns[name] = (
                spread if codes is entries else pd.Categorical.from_codes(spread, dtype=entries.dtype, validate=False)
            )
    return columns


def _categories(values: Sequence[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(*pd.factorize(np.asarray(values, object)))


@dataclass(frozen=True)
class Tables:
    """The tables of all the debiasings of an audit. Only the variants at the chosen `strength` are `shown`."""

    specs: Sequence[DebiasSpec]
    totals: Sequence[Totals]
    variants: Sequence[Variant]
    strength: float
    depths: Sequence[int]
    measured: Sequence[Concept]
    queries: Store

    @property
    def shown(self) -> list[int]:
        return [
            i
            for i, (name, level) in enumerate(self.variants)
            if name in ("baseline", "oracle") or level == self.strength
        ]

    def _axes(self, sweep: int, variants: Sequence[int]) -> tuple[dict, dict, dict, dict]:
        """The columns that name a variant, a depth, a concept and a query."""
        names, levels = zip(*self.variants, strict=True)
        return (
            {
                "debiased": _categories([spec.name for spec in self.specs])[[sweep] * len(variants)],
                "method": _categories(names)[variants],
                "strength": np.array(levels)[variants],
            },
            {"top_k": np.array(self.depths, np.int32)},
            {"concept": _categories([concept.name for concept in self.measured])},
            {
                "query": _categories(list(self.queries.ids)),
                "query_index": np.arange(len(self.queries), dtype=np.int32),
                "query_set": _categories(_sets(self.queries)),
            },
        )

    def __len__(self) -> int:
        return len(self.specs) * len(self.shown) * self.totals[0]["flags"][0].size * len(self.measured)

    def parts(
        self, split: Literal["replicate", "query"] = "replicate", every_strength: bool = False
    ) -> Iterator[pd.DataFrame]:
        """The results, in parts that have all the queries of some replicates, or the other way round."""
        variants = list(range(len(self.variants))) if every_strength else self.shown
        (depths, replicates, queries), every = self.totals[0]["flags"].shape[1:], slice(None)
        for sweep in range(len(self.specs)):
            if len(variants) * depths * len(self.measured) * replicates * queries <= PART_ROWS:
                yield self._results(sweep, variants, every, every, every, every)
                continue
            length, other = (replicates, queries) if split == "replicate" else (queries, replicates)
            step = max(PART_ROWS // 4 // other, 1)
            for variant, depth, concept, start in product(
                variants, range(depths), range(len(self.measured)), range(0, length, step)
            ):
                cases = (slice(start, start + step), every)[:: 1 if split == "replicate" else -1]
                yield self._results(sweep, [variant], slice(depth, depth + 1), slice(concept, concept + 1), *cases)

    def _results(
        self, sweep: int, variants: list[int], depths: slice, concepts: slice, replicates: slice, queries: slice
    ) -> pd.DataFrame:
        """A row for each variant, depth, concept, replicate and query. Where metrics are NaN, `flags` says why."""
        totals, (variant, depth, concept, query) = self.totals[sweep], self._axes(sweep, variants)
        replicate = {"replicate": np.arange(totals["flags"].shape[2], dtype=np.int32)}
        chosen = (variant, slice(None)), (depth, depths), (concept, concepts), (replicate, replicates), (query, queries)
        columns = _grid(*({name: values[part] for name, values in axis.items()} for axis, part in chosen))

        def read(name: str, *rest: slice) -> np.ndarray:
            return np.stack([totals[name][each][(depths, replicates, queries, *rest)] for each in [0, *variants]])

        every_metric = read("metrics", concepts).transpose(5, 0, 1, 4, 2, 3)
        flags, overlap, precision = (read(name)[1:, :, None] for name in ("flags", "overlap", "precision"))
        totals.release()
        gaps = np.where(every_metric[0] < _ZERO, 0, every_metric[0])
        before, dp = gaps[:1], gaps[1:]
        with np.errstate(invalid="ignore"):
            chance = (totals["chance"] / totals["shuffles"])[variants][:, depths, queries, concepts].astype(np.float32)
        values = {
            "dp": dp,
            "change": dp - before,
            "abs_change": np.abs(dp - before),
            "relative_change": np.abs(dp - before) / np.where(before == 0, np.float32("nan"), before),
            "overlap": overlap,
            "turnover": 1 - overlap,
            **{name: each[1:] for name, each in zip(METRICS[1:], every_metric[1:], strict=True)},
            "precision": precision,
        }
        values = {name: np.where(flags & FATAL, np.float32("nan"), each) for name, each in values.items()}
        values |= {"chance": chance.swapaxes(2, 3)[:, :, :, None], "flags": flags}
        return pd.DataFrame(
            columns | {name: np.broadcast_to(each, dp.shape).ravel() for name, each in values.items()}, copy=False
        )

    def shuffles(self) -> pd.DataFrame:
        """Each shuffle's mean `dp` over all queries (no `query_set`) and over each set, and its largest."""
        tables, names = [], list(dict.fromkeys(_sets(self.queries)))
        sets = pd.Categorical.from_codes(np.arange(-1, len(names) if 1 < len(names) <= _MOST_SETS else 0), names)
        for sweep, totals in enumerate(self.totals):
            sums, counts = (
                np.concatenate([totals[n].sum(axis=3, keepdims=True), totals[n]], 3) for n in ("null_sum", "null_count")
            )
            means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)[:, :, :, : len(sets)]
            largest = np.where((sets.codes < 0)[:, None], totals["null_max"][:, :, :, None], np.nan)
            axes = self._axes(sweep, list(range(len(self.variants))))[:3]
            columns = _grid(*axes, {"query_set": sets}, {"shuffle": np.arange(means.shape[-1], dtype=np.int32)})
            tables.append(
                pd.DataFrame(columns).assign(dp=means.ravel().astype("f4"), max_dp=largest.ravel().astype("f4"))
            )
        return pd.concat(tables, ignore_index=True)

    def shares(self, goals: dict[str, Float[np.ndarray, " groups"]]) -> pd.DataFrame:
        """Each group's share of each query's results, and its expected share, averaged over the replicates."""
        concept = np.repeat(np.arange(len(self.measured)), [len(each.groups) for each in self.measured])
        tables = []
        for sweep, totals in enumerate(self.totals):
            variant, depth, concepts, query = self._axes(sweep, self.shown)
            own = np.split(totals["expected"] / totals["flags"].shape[2], np.flatnonzero(np.diff(concept)) + 1)
            groups = {
                "concept": concepts["concept"][concept],
                "group": [group for each in self.measured for group in each.groups],
                "expected": np.concatenate(
                    [goals.get(c.name, s) for c, s in zip(self.measured, own, strict=True)], dtype="f4"
                ),
            }
            with np.errstate(invalid="ignore"):
                shares = (totals["shares"] / totals["measured"][..., concept])[self.shown]
            tables.append(pd.DataFrame(_grid(variant, depth, query, groups)).assign(share=shares.ravel().astype("f4")))
        return pd.concat(tables, ignore_index=True).drop(columns="strength")

    def examples(self, gallery: Store) -> pd.DataFrame:
        """The first distinct results of each query in the first replicate, with their debiased groups."""
        tables = []
        for spec, totals in zip(self.specs, self.totals, strict=True):
            found, usable = totals["examples"][self.shown], totals["flags"][self.shown, :, 0] & FATAL == 0
            variant, depth, query, rank = np.nonzero((found > 0) & usable[..., None])
            rows = found[variant, depth, query, rank] - 1
            shown = [next(each for each in self.measured if each.name == own.name) for own in spec.concepts]
            groups = [np.array([*concept.groups, "no label"], object)[concept.codes[rows]] for concept in shown]
            columns = {
                "debiased": spec.name,
                "method": np.array([self.variants[each].method for each in self.shown], object)[variant],
                "top_k": np.array(self.depths, np.int32)[depth],
                "query": np.asarray(self.queries.ids, object)[query],
                "query_index": query,
                "rank": rank + 1,
                "row": rows,
                "id": np.asarray(gallery.ids[rows], object),
                "group": [", ".join(names) for names in zip(*groups, strict=True)],
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def scan(self, names: list[str], design: Design) -> pd.DataFrame:
        def means(totals: Totals, variant: int, depth: int) -> Float[np.ndarray, "replicates concepts"]:
            usable = np.sum(totals["flags"][variant, depth] & FATAL == 0, axis=1)
            return totals["scan"][variant, depth] / np.where(usable > 0, usable, np.nan)[:, None]

        tables = {
            (spec.name, self.variants[variant].method, k): scan_table(
                names, means(totals, 0, depth).mean(axis=0), means(totals, variant, depth), design
            )
            for spec, totals in zip(self.specs, self.totals, strict=True)
            for variant in self.shown[1:]
            for depth, k in enumerate(self.depths)
        }
        if not tables:
            return pd.DataFrame()
        return (
            pd.concat(tables, names=["debiased", "method", "top_k"]).reset_index(level=[0, 1, 2]).reset_index(drop=True)
        )
