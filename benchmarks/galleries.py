"""Made-up galleries of any size, and whole commands timed on them."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

PAPER_ROWS, DIM, QUERIES, TOP_K = 86_744, 768, 111, 1000
# The fewest that compile all the programs of any larger number: the shuffles take the lists of four.
WARMING_REPLICATES = 4
_STRIP = 20_000


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def make_gallery(folder: Path, rows: int) -> None:
    """Gaussian rows shaped like SigLIP's on FairFace, with 7 races and 2 genders, and 111 biased queries.

    As there, rows lie 0.53 from their mean, 32 axes hold about 70% of the variance, and scores vary by about 0.017.
    """
    generator = np.random.default_rng(0)
    axes = np.linalg.qr(generator.normal(size=(DIM, DIM)))[0]
    variances = (np.arange(1, DIM) + 4.0) ** -1.5
    mixing = (np.sqrt(0.25 * variances / variances.sum())[:, None] * axes[1:]).astype(np.float32)
    races, genders = (scale * generator.normal(size=(size, DIM - 1)) @ mixing for size, scale in ((7, 0.28), (2, 0.25)))
    queries = 0.05 * axes[0] + (generator.normal(size=(QUERIES, DIM)) + generator.normal(size=DIM)) / np.sqrt(2 * DIM)

    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "queries.npy", queries.astype(np.float32))
    race, gender = generator.integers(7, size=rows), generator.integers(2, size=rows)
    lines = (f"race {r},gender {g}\n" for r, g in zip(race, gender, strict=True))
    (folder / "labels.csv").write_text("race,gender\n" + "".join(lines))
    with (folder / "gallery.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, DIM)})
        for start in range(0, rows, _STRIP):
            centres = 0.85 * axes[0] + races[race[start : start + _STRIP]] + genders[gender[start : start + _STRIP]]
            noise = generator.standard_normal((len(centres), DIM - 1), np.float32) @ mixing
            file.write((centres + noise).astype("<f4").tobytes())


def run_module(*arguments: object, environment: dict[str, str] | None = None) -> Cost:
    start = time.perf_counter()
    command = [sys.executable, "-m", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output)


def gallery_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--rows", type=int, default=PAPER_ROWS, help="the size of the made-up gallery")
    source.add_argument("--folder", type=Path, help="your own gallery.npy, queries.npy and labels.csv (race, gender)")
    parser.add_argument("--top-k", type=int, default=TOP_K)
    return parser


@contextmanager
def gallery_folder(arguments: argparse.Namespace) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        if arguments.folder is None:
            make_gallery(Path(scratch), arguments.rows)
        yield arguments.folder or Path(scratch)


def has_targets(folder: Path, k: int) -> bool:
    """The targets for speed are set at the paper's size."""
    return (len(np.load(folder / "gallery.npy", mmap_mode="r")), k) == (PAPER_ROWS, TOP_K)


def numpy_arguments(folder: Path, k: int) -> list[object]:
    return [*(folder / name for name in ("gallery.npy", "labels.csv", "queries.npy")), "race", k]


def run_numpy(folder: Path, k: int) -> Cost:
    """100 replicates in plain NumPy, on the BLAS kernels that suit this processor best."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return run_module("benchmarks.baseline", *numpy_arguments(folder, k), 100, "mean", environment=environment)


def run_audit(folder: Path, k: int, replicates: int, *options: str) -> Cost:
    """The whole command, with its halves and its report."""
    inputs = [folder / "gallery.npy", "--labels", folder / "labels.csv", "--queries", folder / "queries.npy"]
    settings = ["--debias", "race", "--watch", "gender", "--top-k", k, "--bootstraps", replicates, *options]
    return run_module("wring_jax", "audit", *inputs, *settings, "--out", folder / "out", "--overwrite")
