"""The statements that do not hold as printed. Each runs a small counterexample and says whether it refutes."""

from collections.abc import Callable

import jax
import numpy as np

from wring_jax.kernels import checked
from wring_jax.theory import terms
from wring_jax.theory.model import FiveD, Tilt, five_d
from wring_jax.theory.trials import direction, lean

Refutation = tuple[bool, str]
# Far above rounding, so that noise refutes nothing.
_CLEAR = 1e-3
_C = np.eye(3)[:2]
_SETTING = "c1=(1,0,0), c2=(0,1,0)"


def _case(v: tuple, d1: tuple, d2: tuple) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray], str]:
    vectors = np.array([v, d1, d2], float)
    written = ", ".join(f"{name}={str(x).replace(' ', '')}" for name, x in (("v", v), ("d1", d1), ("d2", d2)))
    return (vectors[0], _C, vectors[1], vectors[2]), f"{_SETTING}, {written}"


def _change(edit: Callable, v: np.ndarray, directions: np.ndarray, d1: np.ndarray, d2: np.ndarray) -> float:
    return float(lean(edit(v, directions), d1, d2) - lean(v, d1, d2))


def _model(omega: float, degrees: float, tilt: Tilt = "both") -> FiveD:
    return jax.device_get(five_d(np.float64(omega), np.radians(degrees), tilt))


def printed_dampening() -> Refutation:
    case, written = _case((1, 0, 0), (1, 0, 0), (0, 0, 2))
    true, printed = _change(checked.wring, *case), float(terms.wring_terms(*case, printed=True).change)
    return abs(true - printed) > _CLEAR, f"{written}: the bias changes by {true:+.4f}, not {printed:+.4f}"


def always_dampens() -> Refutation:
    case, written = _case((1, -2, 2), (0, 1, 0), (0, 0, 1))
    split = terms.wring_terms(*case)
    altering, change = float(split.altering), _change(checked.wring, *case)
    return abs(change) > abs(altering) + _CLEAR, f"{written}: it takes {altering:+.4f} to {change:+.4f}"


def moves_less() -> Refutation:
    case, written = _case((1, -2, 2), (0, 1, 0), (0, 0, -1))
    wring, projection = _change(checked.wring, *case), _change(checked.project, *case)
    found = f"{written}: WRING {wring:+.4f}, projection {projection:+.4f}"
    return abs(wring) > abs(projection) + _CLEAR, found


def positive_delta() -> Refutation:
    case, written = _case((1, 0, 1), (0, 0, -1), (1, 0, 0))
    split = terms.projection_terms(*case)
    before = float(split.before)
    after = before + _change(checked.project, *case)
    refuted = float(split.altering) > _CLEAR and abs(after) < abs(before) - _CLEAR
    return refuted, f"{written}: the term is positive, and the bias shrinks from {before:+.4f} to {after:+.4f}"


def columns_of_any_length() -> Refutation:
    a = np.array([[1.0, 0], [0, 2], [0, 0]])
    left = float(lean(a @ np.linalg.solve(a.T @ a, np.ones(2)), *a.T))
    return abs(left) > _CLEAR, f"c1=(1,0,0), c2=(0,2,0): w keeps a bias of {left:+.4f}; the columns must be unit"


def unique_w() -> Refutation:
    model = _model(-1, 90)
    edited = np.stack([model.edited["wring"], model.edited["wring-nearest"]])
    paper, nearest = direction(edited) @ direction(model.query)
    refuted = np.abs(lean(edited, *model.c)).max() < _CLEAR and nearest > paper + _CLEAR
    return refuted, f"5-D model, omega=-1: w and -w both debias; cosine with the query {paper:.2f} and {nearest:.2f}"


def undefined_b1() -> Refutation:
    model = _model(1, 90)
    as_c2 = _change(checked.project, np.sum(model.c, axis=0) + model.signal, np.asarray(model.c), *np.asarray(model.d))
    as_d1 = float(model.change["projection"])
    found = f"b1 is never defined; at omega=1 projection's change is {as_c2:.4f} with c2 for it, {as_d1:.4f} with d1"
    return abs(as_c2) < _CLEAR < as_d1, found


def figure_2b() -> Refutation:
    model = _model(1, 45, "first")
    wring, projection = float(model.change["wring"]), float(model.change["projection"])
    found = f"5-D model, omega=1, d1 alone tilted to 45 degrees: WRING {wring:+.4f}, projection {projection:+.4f}"
    return wring > projection + _CLEAR, found


ERRATA: dict[str, Callable[[], Refutation]] = {
    "Equation 3, for d1 and d2 of any length": printed_dampening,
    "The dampening term always reduces the altering term": always_dampens,
    "WRING moves an unconsidered bias less than projection": moves_less,
    "A positive altering term increases the bias": positive_delta,
    "The formula for w, for columns of any length": columns_of_any_length,
    "Equation 2's two conditions fix w": unique_w,
    "The 5-D query is omega c1 + omega b1 + s": undefined_b1,
    "Figure 2b: projection always raises the bias more": figure_2b,
}
