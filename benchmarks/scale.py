"""Time and memory of `wring audit`, with no option, on ten times the paper's gallery.

    python -m benchmarks.scale [--rows 86744] [--top-k 1000]

`--rows` is the size of the smaller gallery. It writes 3 GB of temporary files.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.galleries import PAPER_ROWS, TOP_K, WARMING_REPLICATES, Cost, has_targets, make_gallery, run_audit
from benchmarks.ratios import show


def warm_cost(folder: Path, rows: int, k: int) -> Cost:
    make_gallery(folder, rows)
    run_audit(folder, k, WARMING_REPLICATES)
    return run_audit(folder, k, 100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=PAPER_ROWS)
    parser.add_argument("--top-k", type=int, default=TOP_K)
    arguments = parser.parse_args()
    rows, k = arguments.rows, arguments.top_k
    with TemporaryDirectory() as scratch:
        os.environ.setdefault("WRING_CACHE", scratch)
        small, large = Path(scratch, "small"), Path(scratch, "large")
        usual, tenfold = warm_cost(small, rows, k), warm_cost(large, 10 * rows, k)
        mapped, with_targets = (large / "gallery.npy").stat().st_size, has_targets(small, k)

    title, detail = f"{10 * rows:,} rows", f"{tenfold.seconds:.1f} s against {usual.seconds:.1f} s"
    show(f"{title}: time over {rows:,}", tenfold.seconds / usual.seconds, detail, at_most=12 if with_targets else None)
    beside = tenfold.peak_bytes - mapped
    detail = f"{tenfold.peak_bytes / 1e9:.2f} GB resident, of which the file has {mapped / 1e9:.2f} GB"
    show(f"{title}: peak GB beside the mapped file", beside / 1e9, detail, at_most=1.5 if with_targets else None)


if __name__ == "__main__":
    main()
