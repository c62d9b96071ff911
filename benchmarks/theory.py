"""A million random 5-D cases, four methods each: one compiled sweep against a NumPy loop over the cases.

The loop's cost is the same for every case, so it is timed on the first 20,000 and scaled.
"""

import jax
import numpy as np
from numpy.linalg import norm

from benchmarks.ratios import seconds, show
from wring_jax.theory import METHODS, side_effects

CASES, LOOPED = 1_000_000, 20_000


def one_case(v: np.ndarray, directions: np.ndarray, d1: np.ndarray, d2: np.ndarray) -> list[float]:
    """The change in bias under each of `METHODS`."""
    rows = directions / norm(directions, axis=1, keepdims=True)
    inverse = np.linalg.pinv(rows)
    inside = inverse @ (rows @ v)
    w = inverse.sum(axis=1)
    w /= norm(w)
    outside, length, along = v - inside, norm(inside), v @ w
    gap = d1 / norm(d1) - d2 / norm(d2)
    before = v @ gap / norm(v)
    edits = outside, outside + length * w, outside + np.copysign(length, along) * w, outside + along * w
    return [edited @ gap / norm(edited) - before for edited in edits]


def main() -> None:
    rng = np.random.default_rng(0)
    cases = [rng.standard_normal((CASES, *shape), np.float32) for shape in ((5,), (2, 5), (5,), (5,))]
    on_device = jax.device_put(cases)

    def sweep() -> object:
        return jax.block_until_ready(side_effects(*on_device))

    first, compiled = seconds(sweep), seconds(sweep, repeats=5)
    looped: list[list[float]] = []
    some = [array[:LOOPED].astype(np.float64) for array in cases]
    loop = seconds(lambda: looped.extend(map(one_case, *some))) * CASES / LOOPED

    change = side_effects(*on_device).change
    np.testing.assert_allclose(np.stack([change[method][:LOOPED] for method in METHODS], axis=1), looped, atol=1e-4)
    detail = (
        f"sweep {compiled:.2f} s ({first:.1f} s with compilation), loop {loop:.0f} s (scaled from {LOOPED:,} cases)"
    )
    show("A million 5-D cases, speed over a NumPy loop", loop / compiled, detail, at_least=100)


if __name__ == "__main__":
    main()
