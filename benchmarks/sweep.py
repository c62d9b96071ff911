"""`wring audit` as a whole command with its defaults, for each method, against plain NumPy.

    python -m benchmarks.sweep [--rows 86744 | --folder FOLDER] [--top-k 1000] [--rounds 3] [CASE ...]

R is the time of `benchmarks/baseline.py` for 100 replicates. Each round times it and every case once, so that a drift
in the machine's speed touches all alike. Compiled code is cached. The peers, faiss and faiss-leace, run only if named.
"""

import csv
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.galleries import (
    WARMING_REPLICATES,
    gallery_folder,
    gallery_options,
    has_targets,
    numpy_arguments,
    run_audit,
    run_module,
    run_numpy,
)
from benchmarks.ratios import show

# The peers' replicates all cost the same, so a fifth of them is run.
_PEER_REPLICATES = 20


class Case(NamedTuple):
    """`most` is the target for the whole command, in R."""

    options: tuple[str, ...]
    replicates: int = 100
    most: float | None = None


CASES = {
    "wring": Case(()),
    "wring-1000": Case((), 1000),
    "nearest": Case(("--directions", "nearest"), most=1.4),
    "leace": Case(("--methods", "leace"), most=0.6),
    "quantile": Case(("--methods", "quantile"), most=1.0),
    "tuned": Case(("--methods", "tuned"), 10, most=1.0),
}
PEERS = {"faiss": "wring", "faiss-leace": "leace"}


def check_gaps(folder: Path, k: int, plain: str) -> None:
    with (folder / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        ours = {(row["method"], row["concept"]): float(row["dp"]) for row in csv.DictReader(file)}
    for method, concept, dp in csv.reader(plain.splitlines()):
        # A tie that rounds the other way moves one list's gap by 1/k.
        if not abs(ours[method, concept] - float(dp)) <= max(1e-3 / k, 1e-5):
            raise RuntimeError(f"The dp of {method} on {concept} is {ours[method, concept]}, and in plain NumPy {dp}.")


def one_round(folder: Path, k: int, names: list[str]) -> dict[str, float]:
    plain = run_numpy(folder, k)
    seconds = {"R": plain.seconds}
    for name in names:
        if name in PEERS:
            peer = run_module("benchmarks.peer", *numpy_arguments(folder, k), _PEER_REPLICATES, PEERS[name])
            seconds[name] = peer.seconds + (100 / _PEER_REPLICATES - 1) * float(peer.output.split()[0])
            continue
        seconds[name] = run_audit(folder, k, CASES[name].replicates, *CASES[name].options).seconds
        if name == "wring":
            check_gaps(folder, k, plain.output)
    print(", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()), flush=True)
    return seconds


def spread(values: list[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def report(rounds: list[dict[str, float]], names: list[str], with_targets: bool) -> None:
    def in_r(title: str, seconds: list[float], most: float | None) -> None:
        ratios = [own / each["R"] for each, own in zip(rounds, seconds, strict=True)]
        detail = f"{spread(seconds)} s; {spread(ratios)} R"
        show(f"{title}, in R", median(ratios), detail, at_most=most if with_targets else None)

    def as_fast(title: str, seconds: list[float], least: float) -> None:
        ratios = [each["R"] / own for each, own in zip(rounds, seconds, strict=True)]
        detail = f"{spread(seconds)} s; {spread(ratios)} times"
        show(f"{title}, times as fast as NumPy", median(ratios), detail, at_least=least if with_targets else None)

    print(f"R: {spread([each['R'] for each in rounds])} s.")
    for name in names:
        seconds, case = [each[name] for each in rounds], CASES.get(name, Case(()))
        if name == "wring":
            as_fast("wring audit, 100 replicates", seconds, 4)
        else:
            in_r(f"{name}, {case.replicates} replicates", seconds, case.most)
    if {"wring", "wring-1000"} <= set(names):
        as_fast("Each further 100 replicates", [(each["wring-1000"] - each["wring"]) / 9 for each in rounds], 14)


def main() -> None:
    parser = gallery_options(__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join([*CASES, *PEERS]))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    names, k = arguments.cases, arguments.top_k
    if unknown := set(names) - {*CASES, *PEERS}:
        parser.error(f"there is no case {unknown.pop()!r}")
    with gallery_folder(arguments) as folder, TemporaryDirectory() as cache:
        os.environ.setdefault("WRING_CACHE", cache)
        for options in dict.fromkeys(CASES[name].options for name in names if name in CASES):
            first = run_audit(folder, k, WARMING_REPLICATES, *options)
            print(f"Compiled {' '.join(options) or 'wring'}, in a run of {first.seconds:.1f} s", flush=True)
        report([one_round(folder, k, names) for _ in range(arguments.rounds)], names, has_targets(folder, k))


if __name__ == "__main__":
    main()
