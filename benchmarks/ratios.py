"""Timing and printing, shared by the benchmarks."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path


def hardware() -> str:
    import jax

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return f"{cpu}, {os.cpu_count()} cores; jax {jax.__version__} on {devices}"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The best wall time. `work` must wait for its own results."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def show(name: str, ratio: float, detail: str, *, at_least: float | None = None, at_most: float | None = None) -> None:
    """Print one ratio, the figures behind it, its target and the hardware."""
    verdict = ""
    if at_least is not None:
        verdict = f" (target: at least {at_least:g}, {'met' if ratio >= at_least else 'MISSED'})"
    if at_most is not None:
        verdict = f" (target: at most {at_most:.3g}, {'met' if ratio <= at_most else 'MISSED'})"
    print(f"{name}: {ratio:.3g}{verdict}\n    {detail}\n    {hardware()}", flush=True)
