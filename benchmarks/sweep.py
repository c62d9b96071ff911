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

from benchmarks.galleries import PAPER_ROWS, make_gallery, numpy_arguments, run_audit, run_module, run_numpy
from benchmarks.ratios import show

# The peers' replicates all cost the same, so a fifth of them is run.
_PEER_REPLICATES = 20
_HALVES = ("--interval", "halves")


class Case(NamedTuple):
    """`most` is the target for the whole command, in R."""

    options: tuple[str, ...]
    replicates: int = 100
    most: float | None = None


CASES = {
    "wring": Case((), most=1 / 8),
    "wring-1000": Case((), 1000),
    "halves": Case(_HALVES),
    "halves-1000": Case(_HALVES, 1000),
    "nearest": Case(("--directions", "nearest"), most=0.4),
    "leace": Case(("--methods", "leace"), most=0.37),
    "quantile": Case(("--methods", "quantile"), most=0.54),
    "tuned": Case(("--methods", "tuned"), most=1.6),
    "dense": Case(("--engine", "dense")),
}
PEERS = {"faiss": "wring", "faiss-leace": "leace"}


def summary(folder: Path) -> dict[tuple[str, str], float]:
    with (folder / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        return {(row["method"], row["concept"]): float(row["dp"]) for row in csv.DictReader(file)}


def one_round(folder: Path, names: list[str]) -> dict[str, float]:
    plain = run_numpy(folder)
    expected = {(method, concept): float(dp) for method, concept, dp in csv.reader(plain.output.splitlines())}
    seconds = {"R": plain.seconds}
    for name in names:
        if name in PEERS:
            peer = run_module("benchmarks.peer", *numpy_arguments(folder), _PEER_REPLICATES, PEERS[name])
            seconds[name] = peer.seconds + (100 / _PEER_REPLICATES - 1) * float(peer.output.split()[0])
            continue
        seconds[name] = run_audit(folder, CASES[name].replicates, *CASES[name].options).seconds
        if (
            name in ("wring", "halves", "dense")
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
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        os.environ.setdefault("WRING_CACHE", scratch)
        if (folder := arguments.folder) is None:
            make_gallery(folder := Path(scratch), PAPER_ROWS)
        for case in (CASES[name] for name in arguments.cases if name in CASES):
            # A block has at most 50 replicates of a slow method, or 250 of a fast one.
            first = run_audit(folder, 50 if "--methods" in case.options else min(case.replicates, 500), *case.options)
            print(f"Compiled {' '.join(case.options) or 'wring'}, in a run of {first.seconds:.1f} s", flush=True)
        rounds = [one_round(folder, arguments.cases) for _ in range(arguments.rounds)]

    print(f"R: {spread([each['R'] for each in rounds])} s.")
    for name in arguments.cases:
        seconds, ratios = [each[name] for each in rounds], [each[name] / each["R"] for each in rounds]
        detail = f"{spread(seconds)} s; {spread(ratios)} R; R over it: {spread([1 / ratio for ratio in ratios])}"
        show(f"{name}, in R", median(ratios), detail, at_most=CASES[name].most if name in CASES else None)
    if {"wring", "wring-1000"} <= set(arguments.cases):
        further = [(each["wring-1000"] - each["wring"]) / 9 for each in rounds]
        ratios = [each["R"] / seconds for each, seconds in zip(rounds, further, strict=True)]
        detail = f"{spread(further)} s; {spread(ratios)} times"
        show("Each further 100 replicates, times as fast as NumPy", median(ratios), detail, at_least=35)
    for halved, plain, most in (("halves", "wring", 2), ("halves-1000", "wring-1000", 1.15)):
        if {halved, plain} <= set(arguments.cases):
            ratios = [each[halved] / each[plain] for each in rounds]
            show(f"{halved} over {plain}", median(ratios), spread(ratios), at_most=most)


if __name__ == "__main__":
    main()
