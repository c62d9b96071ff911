"""Time and memory on ten times the paper's gallery, and on many replicates. It writes 3 GB of temporary files."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.galleries import DIM, PAPER_ROWS, TOP_K, Cost, make_gallery, run_audit, run_module
from benchmarks.ratios import show

BUDGET = ("--memory", "1GB")


def gaps(folder: Path) -> pd.DataFrame:
    return pd.read_parquet(folder / "out" / "results.parquet", columns=["dp", "overlap"])


def show_peak(name: str, cost: Cost) -> None:
    show(f"{name}: peak memory over a budget of 1 GB", cost.peak_bytes / 1e9, f"{cost.seconds:.1f} s", at_most=1)


def main() -> None:
    with TemporaryDirectory() as scratch:
        small, large = Path(scratch) / "small", Path(scratch) / "large"
        make_gallery(small, PAPER_ROWS)
        make_gallery(large, 10 * PAPER_ROWS)
        usual, tenfold = (min(run_audit(folder, 100) for _ in range(2)) for folder in (small, large))
        detail = f"{tenfold.seconds:.1f} s against {usual.seconds:.1f} s"
        show("Ten times the gallery, time", tenfold.seconds / usual.seconds, detail, at_most=12)
        size = 4 * DIM * 10 * PAPER_ROWS
        detail = f"{tenfold.peak_bytes / 1e9:.2f} GB for a gallery of {size / 1e9:.2f} GB"
        show("Peak memory over twice the gallery plus 1 GB", tenfold.peak_bytes / (2 * size + 1e9), detail, at_most=1)

        before = gaps(large)
        show_peak("wring, 100 replicates", run_audit(large, 100, *BUDGET))
        changed = ((gaps(large) - before).abs() > 1e-6).any(axis=1).sum()
        print(f"    {changed:,} of {len(before):,} results differ between the budgets by more than rounding")
        for method in ("leace", "quantile", "rerank"):
            show_peak(f"{method}, 2 replicates", run_audit(large, 2, "--methods", method, *BUDGET))
            inputs = [large / "gallery.npy", "--labels", large / "labels.csv", "--debias", "race", "--top-k", TOP_K]
            fitted = run_module("wring_jax", "fit", *inputs, "--method", method, "-o", large / method, *BUDGET)
            show_peak(f"wring fit, {method}", fitted)

        make_gallery(small, 2 * TOP_K)
        few, many = (run_audit(small, count, "--top-k", "10", *BUDGET) for count in (2000, 20_000))
        detail = f"{many.peak_bytes / 1e9:.2f} GB against {few.peak_bytes / 1e9:.2f} GB"
        show("Peak memory of 20,000 replicates over 2,000", many.peak_bytes / few.peak_bytes, detail, at_most=1.25)


if __name__ == "__main__":
    main()
