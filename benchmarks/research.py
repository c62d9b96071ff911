"""`wj.sweep` of 3 methods × 6 strengths × 3 reference shares × 3 depths × 100 replicates, against loops of `run_audit`.

    python -m benchmarks.research [--folder FOLDER]

Each case is a fresh process, which compiles its own code, and is timed in processor seconds. FOLDER may hold a gallery
of your own: gallery.npy, queries.npy, and labels.csv with race and gender.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.galleries import make_gallery, run_module
from benchmarks.ratios import show

FAIRFACE_ROWS = 5000
STRENGTHS, REFERENCES, DEPTHS = [0, 0.2, 0.4, 0.6, 0.8, 1], [0.05, 0.1, 0.2], [10, 100, 400]
OPTIONS = {
    "debias": "race",
    "watch": "gender",
    "methods": ["projection", "wring", "leace"],
    "bootstraps": 100,
}
# The depths of each audit, for each reference share.
LOOPS = {"share": [DEPTHS], "share and depth": [[depth] for depth in DEPTHS]}


def run_case(case: str, folder: Path) -> None:
    """Print the processor seconds, and the methods' mean gap over the grid, on which all cases must agree."""
    import pandas as pd

    import wring_jax as wj

    data = wj.load_store(folder / "gallery.npy", folder / "labels.csv"), folder / "queries.npy"
    if case == "sweep":
        table = wj.sweep(
            *data, over={"strength": STRENGTHS, "reference": REFERENCES, "top_k": DEPTHS}, **OPTIONS
        ).summary
    else:
        table = pd.concat(
            wj.run_audit(*data, frontier=STRENGTHS, reference=share, top_k=depths, **OPTIONS).frontier
            for share in REFERENCES
            for depths in LOOPS[case]
        )
    print(time.process_time(), table["dp"][table["method"].isin(OPTIONS["methods"])].mean())


def compare(folder: Path) -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    swept = run_module("benchmarks.research", "--folder", folder, "--case", "sweep")
    seconds, gap = map(float, swept.output.split())
    show("sweep: peak memory in GB", swept.peak_bytes / 1e9, f"{seconds:.1f} processor seconds", at_most=1.5)
    for case in LOOPS:
        looped = run_module("benchmarks.research", "--folder", folder, "--case", case)
        loop_seconds, loop_gap = map(float, looped.output.split())
        if abs(loop_gap - gap) > 1e-4:
            raise RuntimeError(f"The sweep's mean gap is {gap}, and the loop's is {loop_gap}.")
        detail = f"{loop_seconds:.1f} processor seconds against {seconds:.1f}"
        target = 2 if len(LOOPS[case]) > 1 else None
        show(
            f"sweep: times as fast as an audit with a frontier for each {case}",
            loop_seconds / seconds,
            detail,
            at_least=target,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--case", choices=["sweep", *LOOPS], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        return run_case(arguments.case, arguments.folder)
    with TemporaryDirectory() as scratch:
        if arguments.folder is None:
            make_gallery(Path(scratch), FAIRFACE_ROWS)
        compare(arguments.folder or Path(scratch))


if __name__ == "__main__":
    main()
