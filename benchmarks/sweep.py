"""The paper-size sweep against plain NumPy, each as a whole command.

    python -m benchmarks.sweep [FOLDER]

FOLDER may hold a gallery of your own: gallery.npy, queries.npy, and labels.csv with race and gender.
"""

import csv
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.galleries import PAPER_ROWS, TOP_K, make_gallery, run_audit, run_module
from benchmarks.ratios import show

CASES = [(100, "mean", 10), (100, "nearest", 4), (1000, "mean", 20)]


def compare(folder: Path, replicates: int, directions: str, target: float) -> None:
    first, again = (run_audit(folder, replicates, "--directions", directions) for _ in range(2))
    files = [folder / name for name in ("gallery.npy", "labels.csv", "queries.npy")]
    plain = run_module("benchmarks.baseline", *files, "race", TOP_K, replicates, directions)
    # A run on each side of the baseline evens out a drift in the machine's speed.
    seconds = (again.seconds + run_audit(folder, replicates, "--directions", directions).seconds) / 2
    expected = {(method, concept): float(dp) for method, concept, dp in csv.reader(plain.output.splitlines())}
    with (folder / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        gap = max(abs(float(row["dp"]) - expected[row["method"], row["concept"]]) for row in csv.DictReader(file))
    if gap > 1e-5:
        raise RuntimeError(f"The two sweeps differ by {gap:g} in dp.")
    detail = (
        f"NumPy {plain.seconds:.1f} s; wring audit {seconds:.1f} s and {again.peak_bytes / 1e9:.2f} GB, or "
        f"{first.seconds:.1f} s ({plain.seconds / first.seconds:.1f} times) on its first run; dp agrees to {gap:.0e}"
    )
    show(f"Sweep, {replicates} replicates, {directions}", plain.seconds / seconds, detail, at_least=target)


def main() -> None:
    with TemporaryDirectory() as scratch:
        os.environ["WRING_CACHE"] = scratch
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        if len(sys.argv) == 1:
            make_gallery(folder, PAPER_ROWS)
        for case in CASES:
            compare(folder, *case)


if __name__ == "__main__":
    main()
