"""Every public function and command, beside a few lines of plain NumPy where there are any. The worst gaps come first.

    python -m benchmarks.calls [--inputs small|large|targets] [CASE ...]

Each case is a new process with an empty cache, timed in processor seconds. Cold is the first call, and warm is the
quickest of those after it. A function's time leaves out the import of its name, and a command's includes all. A gap is
the seconds by which a cold call exceeds the plain one. The targets follow. Some cases need SigLIP or all-MiniLM-L6-v2.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.calls.timing import CASES, ONE_SIZE, TARGETS, Timing, run_case
from benchmarks.ratios import hardware, show


def measure(chosen: list[tuple[str, str]], repeats: int) -> dict[tuple[str, str], Timing]:
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    # Each process is forked from one that has made the imports, and has not yet started JAX.
    (context := get_context("forkserver")).set_forkserver_preload(["benchmarks.calls.timing", "onnx", "onnxruntime"])

    timings = {}
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, size in chosen:
            (folder := Path(scratch) / size).mkdir(exist_ok=True)
            try:
                timings[name, size] = pool.submit(run_case, name, size, folder, repeats).result()
            except Exception as error:  # the other cases' figures are still of use
                print(f"{name}, {size}: FAILED: {error!r} {getattr(error, 'stderr', '')}", flush=True)
    return timings


def report(timings: dict[tuple[str, str], Timing]) -> None:
    print(f"Processor seconds on {hardware()}\n{'':34}{'gap':>9}{'cold':>9}{'warm':>9}{'plain':>9}{'warm/plain':>12}")
    gaps = {case: timing.cold - (timing.plain or 0) for case, timing in timings.items()}
    for case in sorted(gaps, key=gaps.get, reverse=True):
        cold, warm, plain, _ = timings[case]
        beside = f"{plain:9.2g}{warm / plain:12.1f}" if plain else ""
        print(f"{case[0]:28}{case[1]:6}{gaps[case]:9.2f}{cold:9.3g}{warm:9.3g}{beside}")
    figures = {case: timings[case].figure(TARGETS[case][0]) for case in timings if case in TARGETS}
    for case in sorted(figures, key=lambda case: figures[case] / (TARGETS[case][1] or 1), reverse=True):
        show(case[0], figures[case], f"{TARGETS[case][0]}, on the {case[1]} input", at_most=TARGETS[case][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"names, or patterns with *: {'; '.join(CASES)}")
    parser.add_argument("--inputs", action="append", choices=("small", "large", "targets"), help="by default all")
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    inputs = given.inputs or ["small", "large"]
    chosen = [
        (name, size)
        for name in CASES
        for size in ("small", "large")[: 1 if name in ONE_SIZE else 2]
        if any(fnmatch(name, pattern) for pattern in given.cases or ["*"])
        and (size in inputs or ("targets" in inputs and (name, size) in TARGETS))
    ]
    if not chosen:
        parser.error("there is no such case")
    report(timings := measure(chosen, given.repeats))
    parser.exit(len(timings) < len(chosen))


if __name__ == "__main__":
    main()
