"""The paper-size sweep as a whole command, for each method and engine, against plain NumPy and FAISS.

    python -m benchmarks.sweep [--folder FOLDER] [--rounds 3] [CASE ...]

R is the time of `benchmarks/baseline.py` for 100 replicates. Each round times it and every case once, so that a drift
in the machine's speed touches all alike. FOLDER may hold a gallery of your own: gallery.npy, queries.npy, and
labels.csv with race and gender.
"""

import argparse
import csv
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.galleries import DIM, PAPER_ROWS, QUERIES, TOP_K, make_gallery, run_audit, run_module
from benchmarks.ratios import matrix_rate, show

# The operations of one product of the gallery with a vector, and of one triangle of the reference side's covariance.
_PASS, _COVARIANCE = 2 * PAPER_ROWS * DIM, PAPER_ROWS // 5 * DIM**2
_GROUPS = 7
# The peers' replicates all cost the same, so a fifth of them is run.
_PEER_REPLICATES = 20


class Case(NamedTuple):
    """`operations` counts the matrix products that one replicate cannot do without. `most` is in R for each 100."""

    options: tuple[str, ...]
    replicates: int
    operations: float
    most: float | None


CASES = {
    "wring": Case((), 100, _GROUPS * _PASS, 1 / 8),
    "wring-1000": Case((), 1000, _GROUPS * _PASS, 1 / 30),
    "nearest": Case(("--directions", "nearest"), 100, 2 * QUERIES * 2 * TOP_K * DIM, None),
    "leace": Case(("--methods", "leace"), 100, _COVARIANCE + (_GROUPS - 1) * _PASS, 0.35),
    "quantile": Case(("--methods", "quantile"), 100, _COVARIANCE + 3 * _GROUPS * _PASS, 0.6),
    "tuned": Case(("--methods", "tuned"), 100, _COVARIANCE + 4 * _GROUPS * _PASS, 3.5),
    "dense": Case(("--engine", "dense"), 100, 2 * QUERIES * _PASS, None),
}
PEERS = {"faiss": "wring", "faiss-leace": "leace"}


def summary(folder: Path) -> dict[tuple[str, str], float]:
    with (folder / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        return {(row["method"], row["concept"]): float(row["dp"]) for row in csv.DictReader(file)}


def one_round(folder: Path, names: list[str]) -> dict[str, float]:
    given = [*(folder / name for name in ("gallery.npy", "labels.csv", "queries.npy")), "race", TOP_K]
    plain = run_module("benchmarks.baseline", *given, 100, "mean")
    expected = {(method, concept): float(dp) for method, concept, dp in csv.reader(plain.output.splitlines())}
    seconds = {"R": plain.seconds}
    for name in names:
        if name in PEERS:
            peer = run_module("benchmarks.peer", *given, _PEER_REPLICATES, PEERS[name])
            seconds[name] = peer.seconds + (100 / _PEER_REPLICATES - 1) * float(peer.output.split()[0])
            continue
        seconds[name] = run_audit(folder, CASES[name].replicates, *CASES[name].options).seconds
        if (
            name in ("wring", "dense")
            and (gap := max(abs(dp - expected[key]) for key, dp in summary(folder).items())) > 1e-5
        ):
            raise RuntimeError(f"{name} and plain NumPy differ by {gap:g} in dp.")
    print(", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()), flush=True)
    return seconds


def spread(values: list[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, *PEERS])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        os.environ.setdefault("WRING_CACHE", scratch)
        if (folder := given.folder) is None:
            make_gallery(folder := Path(scratch), PAPER_ROWS)
        for case in (CASES[name] for name in given.cases if name in CASES):
            # A slow method's first block has all the shapes that it compiles.
            first = run_audit(folder, 25 if "--methods" in case.options else case.replicates, *case.options)
            print(f"Compiled {' '.join(case.options) or 'wring'}, in a run of {first.seconds:.1f} s", flush=True)
        rounds = [one_round(folder, given.cases) for _ in range(given.rounds)]

    rate = matrix_rate()
    print(f"R: {spread([each['R'] for each in rounds])} s. Matrix rate: {rate / 1e9:.0f} GFLOP/s.")
    for name in given.cases:
        case, seconds = CASES.get(name, Case((), 100, 0, None)), [each[name] for each in rounds]
        ratios = [each[name] * 100 / case.replicates / each["R"] for each in rounds]
        detail = (
            f"{spread(seconds)} s; {spread(ratios)} R; {spread([1 / ratio for ratio in ratios])} times as fast as NumPy"
        )
        if case.operations:
            share = (QUERIES * _PASS + case.replicates * case.operations) / rate / median(seconds)
            detail += f"; {share:.0%} of the matrix rate"
        show(f"{name}, in R for each 100 replicates", median(ratios), detail, at_most=case.most)


if __name__ == "__main__":
    main()
