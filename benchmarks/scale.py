"""Time and memory on ten times the paper's gallery. It writes 3 GB of temporary files."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.galleries import DIM, PAPER_ROWS, make_gallery, run_audit
from benchmarks.ratios import show


def results(folder: Path) -> pd.DataFrame:
    return pd.read_parquet(folder / "out" / "results.parquet")


def main() -> None:
    with TemporaryDirectory() as scratch:
        small, large = Path(scratch) / "small", Path(scratch) / "large"
        make_gallery(small, PAPER_ROWS)
        make_gallery(large, 10 * PAPER_ROWS)
        usual = min(run_audit(small, 100) for _ in range(2))
        tenfold = run_audit(large, 100)
        before = results(large)
        tight = run_audit(large, 100, "--memory", "1GB")
        pd.testing.assert_frame_equal(results(large), before, check_exact=True)

    size = 4 * DIM * 10 * PAPER_ROWS
    detail = f"{tenfold.seconds:.1f} s against {usual.seconds:.1f} s"
    show("Ten times the gallery, time", tenfold.seconds / usual.seconds, detail, at_most=12)
    detail = f"{tenfold.peak_bytes / 1e9:.2f} GB for a gallery of {size / 1e9:.2f} GB"
    show("Peak memory over twice the gallery plus 1 GB", tenfold.peak_bytes / (2 * size + 1e9), detail, at_most=1)
    detail = f"{tight.seconds:.1f} s, with the same results to the last bit"
    show("Peak memory over a budget of 1 GB", tight.peak_bytes / 1e9, detail, at_most=1)


if __name__ == "__main__":
    main()
