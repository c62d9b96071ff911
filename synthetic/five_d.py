"""Figure 2 of Gerych et al. in numbers: the orthogonal case, and the angles at which the account of 2b fails.

Command: python -m synthetic.five_d
Cost: a few seconds.
Expected: projection changes the bias by ±0.1298 at ω = ±1 and ±0.0390 at ω = ±0.5, and WRING by 0. WRING leaves the
smaller bias at every angle if both of d₁ and d₂ are tilted, and not if d₁ alone is.
"""

import jax
import numpy as np

from wring_jax.theory import METHODS, five_d
from wring_jax.theory.float64 import float64_on_cpu

OMEGAS = np.array([-1, -0.5, 0.5, 1])
DEGREES = np.arange(0, 1801) / 10


def ranges(chosen: np.ndarray) -> str:
    """The runs of `DEGREES` at which `chosen` is true."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    return " and ".join(f"{DEGREES[start]:.0f}° to {DEGREES[stop - 1]:.0f}°" for start, stop in edges) or "none"


def main() -> None:
    print(f"Change in bias with orthogonal concepts, at ω = {OMEGAS.tolist()}")
    change = five_d(OMEGAS).change
    for method in METHODS:
        print(f"  {method:14}", *(f"{value:+z.4f}" for value in change[method].tolist()))

    for tilt in ("both", "first"):
        model = jax.device_get(five_d(OMEGAS[:, None], np.radians(DEGREES), tilt))
        after = {method: np.abs(model.before + change) for method, change in model.change.items()}
        moved = {method: np.abs(change) for method, change in model.change.items()}
        comparisons = {
            "projection amplifies": after["projection"] - np.abs(model.before),
            "wring amplifies": after["wring"] - np.abs(model.before),
            "wring leaves more bias than projection": after["wring"] - after["projection"],
            "wring-nearest leaves more bias than projection": after["wring-nearest"] - after["projection"],
            "wring moves the bias further than projection": moved["wring"] - moved["projection"],
        }
        for name, excess in comparisons.items():
            print(f"\ntilt={tilt}: angles at which {name}")
            for omega, row in zip(OMEGAS, excess, strict=True):
                print(f"  ω = {omega:+.1f}: {ranges(row > 1e-12)}")


if __name__ == "__main__":
    with float64_on_cpu():
        main()
