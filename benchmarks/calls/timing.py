"""One case's processor seconds, in the process that runs it."""

import gc
import io
import os
import resource
import time
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import jax

import wring_jax as wj
from benchmarks.calls.commands import COMMANDS
from benchmarks.calls.functions import FUNCTIONS
from benchmarks.calls.inputs import Inputs, Work

CASES = FUNCTIONS | COMMANDS
# These take no input that could be large.
ONE_SIZE = (
    *("load_demo", "load_model", "run_audit:scan", "report.plot_results", "theory.verify", "words.demo_vectors"),
    *("words.word_list", "words.seat", "words.debias_model", "wring demo", "wring explore", "wring verify"),
    *("wring synthetic", "wring words lists", "wring words seat", "wring words debias-model", "wring words nli"),
)
# Quick work is repeated until the clock can tell, and slow work is not repeated for longer than it needs.
_LEAST_SECONDS, _ENOUGH_SECONDS = 0.05, 3


class Timing(NamedTuple):
    cold: float
    warm: float
    plain: float | None
    later_programs: int

    def figure(self, name: str) -> float:
        """A field, or one over another, as in "warm/plain"."""
        over, _, under = name.partition("/")
        return getattr(self, over) / (getattr(self, under) if under else 1)


# For a case and a size: the figure, and the most that it may be.
TARGETS = {
    ("Debiaser.apply", "large"): ("warm/plain", 4),
    ("Debiaser.apply", "small"): ("warm", 3e-4),
    ("Debiaser.rerank", "small"): ("later_programs", 0),
    ("run_audit:scan", "small"): ("cold/plain", 8),
    ("Debiaser.export:onnx", "small"): ("cold", 0.5),
    ("bias", "large"): ("warm/plain", 2),
    ("wring fit, wring apply", "small"): ("warm/plain", 20),
    ("wring words weat", "small"): ("warm/plain", 1.5),
    ("wring words debias", "small"): ("warm/plain", 1.5),
    ("wring verify", "small"): ("cold", 6.5),
    ("wring synthetic", "small"): ("cold", 4.5),
}


def processor_seconds(work: Work, calls: int = 1) -> float:
    """For one call, with the processes that it starts."""

    def clock() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = clock()
    for _ in range(calls):
        result = work()
        if isinstance(result, jax.Array | tuple):
            jax.block_until_ready(result)
    return (clock() - start) / calls


def quickest(work: Work, repeats: int, enough: float) -> float:
    times = [processor_seconds(work)]
    while len(times) < repeats and sum(times) < enough:
        times.append(processor_seconds(work, 1 + int(_LEAST_SECONDS / max(times[-1], 1e-6))))
    return min(times)


def run_case(name: str, size: str, folder: Path, repeats: int) -> Timing:
    os.chdir(folder)
    compiled, enough = [], float("inf") if TARGETS.get((name, size), ("",))[0].startswith("warm") else _ENOUGH_SECONDS
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    warnings.simplefilter("ignore", wj.WringWarning)
    with TemporaryDirectory() as os.environ["WRING_CACHE"], redirect_stdout(io.StringIO()):
        ours, plain = CASES[name](Inputs(size == "large"))
        gc.collect()
        cold = processor_seconds(ours)
        compiled.clear()
        warm = quickest(ours, repeats, enough)
        later_programs = sum("backend_compile" in event for event in compiled)
        return Timing(cold, warm, plain and quickest(plain, repeats, enough), later_programs)
