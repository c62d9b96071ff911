"""How often an audit's verdicts and intervals are right, on made-up galleries whose truth is known.

    python -m experiments.simulation [TRIALS]

A gallery has 2,000 rows: one for each person, or five near-identical shots of each. A person's group moves the rows
along one axis by `shift`, so a shift of 0 is no bias at all. The true gap is the mean gap of many fresh galleries,
computed in plain NumPy.
"""

import sys
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

import wring_jax as wj
from benchmarks.baseline import METHODS, sweep

ROWS, DIM, QUERIES, DEPTHS, REPLICATES = 2000, 24, 40, (10, 400), 30
# The queries share a part, as real ones do, and lean to one group.
_VECTORS = np.random.default_rng(0).normal(size=(QUERIES + 1, DIM))
TEXTS = (_VECTORS[1:] + 0.7 * _VECTORS[0] + np.eye(DIM)[1]).astype(np.float32)


def gallery(generator: np.random.Generator, shots: int, shift: float) -> tuple[np.ndarray, pd.DataFrame]:
    person = np.repeat(np.arange(ROWS // shots), shots)
    group = generator.integers(2, size=ROWS // shots)
    people = (
        generator.normal(size=(len(group), DIM)) + 6 * np.eye(DIM)[0] + shift * np.outer(group - 0.5, np.eye(DIM)[1])
    )
    rows = people[person] + 0.05 * generator.normal(size=(ROWS, DIM))
    return rows.astype(np.float32), pd.DataFrame({"group": group[person], "person": person})


def true_gaps(shots: int, shift: float, galleries: int) -> dict[tuple[str, int], float]:
    generator, sides = np.random.default_rng(1), np.split(np.arange(ROWS), [ROWS // 5])
    drawn = [gallery(generator, shots, shift) for _ in range(galleries)]
    gaps = {k: [sweep(rows, [labels["group"].to_numpy()], TEXTS, k, [sides]) for rows, labels in drawn] for k in DEPTHS}
    return {(name, k): float(np.mean(gaps[k], axis=(0, 1, 3, 4))[i]) for k in DEPTHS for i, name in enumerate(METHODS)}


def trials(
    count: int, shots: int, shift: float, cluster: str | None, methods: Sequence[str] = ("wring",)
) -> pd.DataFrame:
    """For each method and k, how often bias is found, and how often the interval holds the true gap."""
    generator, truth, found = np.random.default_rng(2), true_gaps(shots, shift, 5 * count), []
    for seed in range(count):
        rows, labels = gallery(generator, shots, shift)
        settings = {"watch": [], "methods": methods, "top_k": DEPTHS, "bootstraps": REPLICATES, "seed": seed}
        with warnings.catch_warnings(action="ignore", category=wj.WringWarning):
            result = wj.run_audit(rows, TEXTS, labels=labels, debias="group", cluster=cluster, **settings)
        summary = result.summary.set_index(["method", "top_k"])
        true = summary.index.map(truth)
        outcomes = {
            "true_gap": true,
            "gap": summary["dp"],
            "bias_found": summary["p_value"] < 0.05,
            "found_in_a_query": result.by("query_index").groupby(["method", "top_k"])["p_value"].min() < 0.05,
            "covered": (summary["dp_low"] <= true) & (true <= summary["dp_high"]),
        }
        found.append(pd.DataFrame(outcomes, summary.index))
    return pd.concat(found).groupby(level=[0, 1]).mean()


def main(count: int = 200) -> None:
    cases = {
        "no bias, independent rows": (1, 0.0, None),
        "no bias, five shots, --cluster": (5, 0.0, "person"),
        "no bias, five shots, no --cluster": (5, 0.0, None, ()),
        "a small gap, independent rows": (1, 0.3, None),
        "a larger gap, five shots, --cluster": (5, 0.7, "person"),
    }
    for name, case in cases.items():
        print(f"\n{name}, {count} galleries\n{trials(count, *case).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
