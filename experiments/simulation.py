"""How often an audit's intervals, comparisons and verdicts are right, on made-up galleries.

    python -m experiments.simulation [GALLERIES [CASE ...]]

A gallery has a row for each person, or several near-identical shots of each. A person is in one of two groups and in
one of seven, which move the rows by `shift`, so a shift of 0 is no bias at all. The true value of a figure is its mean
over all the galleries.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import wring_jax as wj
from benchmarks.baseline import METHODS, sweep

ROWS, DIM, QUERIES, DEPTHS, REPLICATES = 5000, 24, 10, (10, 400), 10
FITTED = ("wring", "leace", "quantile", "rerank")
# Rows share axis 0, and the two groups differ along axis 1. No query or group has a part in the last two.
AXES = np.eye(DIM, dtype=np.float32)
_VECTORS = np.random.default_rng(0).normal(size=(QUERIES + 8, DIM)) * (np.arange(DIM) < DIM - 2)
# The queries share a part, as real ones do, and lean to one group.
TEXTS = (_VECTORS[8:] + 0.7 * _VECTORS[7] + 2 * AXES[1]).astype(np.float32)
SEVEN_CENTRES = _VECTORS[:7] / 3
# With this much of the edit left undone, the gap is about 2.5 points over WRING's.
UNDONE = 0.3

Gallery = tuple[np.ndarray, pd.DataFrame]
# A row for each figure of one gallery, with `estimate`, `low` and `high`.
Figures = Callable[[Gallery, int], pd.DataFrame]


def galleries(count: int, shots: int = 1, shift: float = 0.7, seed: int = 2, size: int = ROWS) -> Iterator[Gallery]:
    generator, person = np.random.default_rng(seed), np.repeat(np.arange(size // shots), shots)
    for _ in range(count):
        two, seven = generator.integers([[2], [7]], size=(2, size // shots))
        centres = 6 * AXES[0] + shift * (np.outer(two - 0.5, AXES[1]) + SEVEN_CENTRES[seven])
        rows = generator.normal(centres)[person] + 0.05 * generator.normal(size=(size, DIM))
        yield rows.astype(np.float32), pd.DataFrame({"two": two[person], "seven": seven[person], "person": person})


def audit(gallery: Gallery, seed: int, **options: Any) -> wj.AuditResult:
    usual = {"queries": TEXTS, "debias": "two", "watch": "seven", "top_k": DEPTHS, "bootstraps": REPLICATES}
    with warnings.catch_warnings(action="ignore", category=wj.WringWarning):
        return wj.run_audit(gallery[0], labels=gallery[1], seed=seed, **usual | options)


def _of_summary(summary: pd.DataFrame, metric: str) -> pd.DataFrame:
    return summary.assign(
        metric=metric, estimate=summary[metric], low=summary[f"{metric}_low"], high=summary[f"{metric}_high"]
    )


def _figures(result: Any, metric: str, against: str) -> pd.DataFrame:
    """Each method's metric, and its difference from that of `against`."""
    differences = wj.compare(result, against=against, metric=metric).rename(columns={"difference": "estimate"})
    return pd.concat([_of_summary(result.summary, metric).assign(against="", p_value=np.nan), differences])


def retrieval(gallery: Gallery, seed: int, against: str = "wring", **options: Any) -> pd.DataFrame:
    """The debiased concept's `dp`, and the side effect on any other."""
    result = audit(gallery, seed, **options)
    gaps = _figures(result, "dp", against).query("concept == debiased")
    if result.summary["concept"].nunique() == 1:
        return gaps
    side_effects = _figures(result, "abs_change", against).query("concept != debiased and method != 'baseline'")
    return pd.concat([gaps, side_effects])


def own_holdouts(gallery: Gallery, seed: int, **options: Any) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    replicates = [np.split(generator.permutation(ROWS), [ROWS // 5]) for _ in range(5)]
    return retrieval(gallery, seed, replicates=replicates, **options)


def own_metrics(gallery: Gallery, seed: int, **options: Any) -> pd.DataFrame:
    """Two metrics that half of a list says little of."""
    metrics = {"count": lambda groups, _: (groups == 0).sum(), "first_ten": lambda groups, _: (groups[:10] == 0).mean()}
    result = audit(gallery, seed, metrics=metrics, **options)
    return pd.concat([_figures(result, name, "baseline") for name in metrics])


def classification(gallery: Gallery, seed: int) -> pd.DataFrame:
    """The class lies along the last axis and agrees with the group four times in five. Its prompts lean on that."""
    rows, labels = gallery
    kind = labels["two"].to_numpy() ^ (np.random.default_rng(seed).random(ROWS) < 0.2)
    result = wj.classify(
        rows + np.outer(2 * kind - 1, AXES[-1]).astype(np.float32),
        labels=labels.assign(kind=kind),
        task="kind",
        classes={"0": AXES[0] - AXES[-1] - AXES[1], "1": AXES[0] + AXES[-1] + AXES[1]},
        debias="two",
        watch="seven",
        methods=FITTED[:3],
        bootstraps=REPLICATES,
        seed=seed,
    )
    return _figures(result, "worst_group", "wring").assign(top_k=0)


def _projected(queries: Any, directions: Any, undone: float = 0, tilt: Any = 0) -> Any:
    gap = directions[0] - directions[1]
    return queries - (1 - undone) * (queries @ gap / (gap @ gap))[..., None] * gap + tilt


# The last two axes can be exchanged, so the methods of a pair are equal in expectation.
FITTED_TWINS = {name: partial(_projected, tilt=0.3 * AXES[axis]) for name, axis in (("first", -1), ("second", -2))}
FIXED_TWINS = {name: TEXTS + 2 * AXES[axis] for name, axis in (("first", -1), ("second", -2))}
UNEQUAL = {"wring": "wring", "partly": partial(_projected, undone=UNDONE)}
_FOUR = {"methods": FITTED, "queries": TEXTS[:4]}
_QUICK = {"methods": ["wring"], "top_k": 400, "bootstraps": 5}


def intervals(count: int, measure: Figures, **shape: int) -> pd.DataFrame:
    """For each figure: its true value, the interval's coverage and width, and how often a difference is significant.

    `width` is the mean width over the ideal one, which is 2 × 1.96 standard deviations of the galleries' estimates.
    """
    keys = ["metric", "concept", "top_k", "against", "method"]
    each = [measure(gallery, seed) for seed, gallery in enumerate(galleries(count, **shape))]
    table = pd.concat(each).set_index(keys)
    estimates = table["estimate"].groupby(keys)
    true = estimates.transform("mean")
    outcomes = {
        "true": true,
        "covered": (table["low"] <= true) & (true <= table["high"]),
        "width": (table["high"] - table["low"]) / (2 * 1.96 * estimates.transform("std")),
        "significant": (table["p_value"] < 0.05).where(table["p_value"].notna()).astype(float),
    }
    return pd.DataFrame(outcomes).groupby(keys).mean()


def true_gaps(count: int, shots: int, shift: float) -> dict[tuple[str, int], float]:
    """The mean gap of fresh galleries, in plain NumPy."""
    sides, drawn = np.split(np.arange(ROWS), [ROWS // 5]), list(galleries(count, shots, shift, seed=1))
    gaps = {k: [sweep(rows, [labels["two"].to_numpy()], TEXTS, k, [sides]) for rows, labels in drawn] for k in DEPTHS}
    return {(name, k): float(np.mean(gaps[k], axis=(0, 1, 3, 4))[i]) for k in DEPTHS for i, name in enumerate(METHODS)}


def trials(
    count: int, shots: int, shift: float, cluster: str | None, methods: Sequence[str] = ("wring",)
) -> pd.DataFrame:
    """For each method and k, how often bias is found, and how often the interval holds the true gap."""
    truth, tables = true_gaps(min(5 * count, 200), shots, shift), []
    for seed, gallery in enumerate(galleries(count, shots, shift)):
        result = audit(gallery, seed, watch=[], methods=methods, cluster=cluster)
        summary = result.summary.set_index(["method", "top_k"])
        true = summary.index.map(truth)
        outcomes = {
            "true_gap": true,
            "bias_found": summary["p_value"] < 0.05,
            "found_in_a_query": result.by("query_index").groupby(["method", "top_k"])["p_value"].min() < 0.05,
            "covered": (summary["dp_low"] <= true) & (true <= summary["dp_high"]),
        }
        tables.append(pd.DataFrame(outcomes, summary.index))
    return pd.concat(tables).groupby(level=[0, 1]).mean()


def _case(measure: Callable[..., pd.DataFrame], shots: int = 1, size: int = ROWS, **options: Any) -> Any:
    return partial(intervals, measure=partial(measure, **options), shots=shots, size=size)


CASES = {
    "two-groups": _case(retrieval, **_FOUR),
    "seven-groups": _case(retrieval, shots=2, size=2000, debias="seven", watch="two", cluster="person", **_FOUR),
    "five-shots": _case(retrieval, shots=5, methods=FITTED[:2], cluster="person"),
    "100-replicates": _case(retrieval, methods=FITTED[:2], top_k=400, bootstraps=100),
    "classification": _case(classification),
    "equal-fixed": _case(retrieval, methods=FIXED_TWINS, against="first", watch=[]),
    "equal-fitted": _case(retrieval, methods=FITTED_TWINS, against="first", watch=[]),
    "power": _case(retrieval, methods=UNEQUAL, top_k=400, watch=[], bootstraps=100),
    "own-metrics": _case(own_metrics, methods=["wring"], top_k=400, watch=[]),
    "paper": _case(retrieval, split="paper", **_QUICK),
    "own-holdouts": _case(own_holdouts, **_QUICK),
    "no-bias": partial(trials, shots=1, shift=0, cluster=None, methods=()),
    "no-bias-clusters": partial(trials, shots=5, shift=0, cluster="person", methods=()),
    "no-bias-unnamed-clusters": partial(trials, shots=5, shift=0, cluster=None, methods=()),
}


def main(count: str = "200", *names: str) -> None:
    for name in names or CASES:
        print(f"\n{name}, {count} galleries\n{CASES[name](int(count)).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
