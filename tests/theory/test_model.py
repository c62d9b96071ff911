import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj
from benchmarks.theory import one_case
from wring_jax.report import synthetic
from wring_jax.theory import METHODS, amplification, effects, five_d, side_effects

# The grid of the map, so that these tests and the command share compiled code.
OMEGA, DEGREES = (grid.ravel() for grid in np.meshgrid(synthetic.OMEGAS, synthetic.DEGREES, indexing="ij"))
ANGLE = np.radians(DEGREES)


@pytest.mark.parametrize("tilt", ["both", "first"])
def test_the_model_follows_its_closed_form(float64, tilt):
    model = jax.device_get(five_d(OMEGA, ANGLE, tilt))
    cos, sin = np.cos(ANGLE), np.sin(ANGLE)
    length = np.sqrt(1 + 2 * OMEGA**2 * (1 + cos))
    before, kept = OMEGA * (1 + cos) / length, OMEGA * sin**2
    gained = (tilt == "first") * cos * (1 + cos) / np.sqrt(2)
    after = {
        "projection": kept / np.sqrt(1 + OMEGA * kept),
        "wring": (kept + np.abs(OMEGA) * gained) / length,
        "wring-nearest": (kept + OMEGA * gained) / length,
        "difference": (kept + OMEGA * gained / np.sqrt(2)) / np.sqrt(1 + OMEGA * kept + (OMEGA * (1 + cos)) ** 2 / 2),
    }
    assert_allclose(model.before, before, atol=1e-14)
    for method in METHODS:
        assert_allclose(model.change[method], after[method] - before, atol=1e-14)
    assert_allclose(model.projection_terms.change, after["projection"] - before, atol=1e-14)
    assert_allclose(model.wring_terms["paper"].change, after["wring"] - before, atol=1e-14)
    assert_allclose(model.wring_terms["nearest"].change, after["wring-nearest"] - before, atol=1e-14)
    assert_allclose(model.items[:, 0, 1], model.c[:, 0] + model.d[:, 1] + model.signal)
    assert_allclose(np.degrees(model.rotation["paper"].angle[(OMEGA < 0) & (DEGREES < 180)]), 135)
    # The paper's account of Figure 2b holds for one way of tilting, and not for the other.
    size = {method: np.abs(model.before + model.change[method]) for method in METHODS}
    assert np.all(size["wring"] <= size["projection"] + 1e-14) == (tilt == "both")


def test_synthetic_writes_the_study_and_does_not_overwrite_it(wring, tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "GROUPS", (2,))
    monkeypatch.setattr(synthetic, "DIMS", (8, 1024))
    assert wring("synthetic", "--out", tmp_path).status == 0
    names = ("orthogonal", "angle", "map", "monte_carlo")
    assert {path.name for path in tmp_path.iterdir()} == {f"{n}.{s}" for n in names for s in ("csv", "png", "pdf")}

    table = pd.read_csv(tmp_path / "orthogonal.csv")
    assert list(table) == ["omega", "method", "change"]
    change = table.pivot(index="omega", columns="method", values="change")
    assert len(change) >= 21
    assert change["projection"][[-1, -0.5, 0.5, 1]].round(4).tolist() == [-0.1298, -0.039, 0.039, 0.1298]
    assert (change[["wring", "wring-nearest"]] == 0).all(axis=None)

    # In many dimensions the concepts are nearly orthogonal, and the random cases tend to the 5-D model.
    limit = pd.read_csv(tmp_path / "monte_carlo.csv").query("omega == 1 and dim == 1024").set_index("method")
    assert limit.mean_change["projection"] == pytest.approx(2**-0.5 - 3**-0.5, abs=0.003)
    assert limit.rate["projection"] > 0.99
    assert limit.rate["wring"] == pytest.approx(0.5, abs=0.03)

    again = wring("synthetic", "--out", tmp_path)
    assert again.status == 2
    assert "--overwrite" in again.err


def test_the_sweep_equals_a_numpy_loop_and_a_bad_case_spares_the_rest(float64):
    rng = np.random.default_rng(0)
    cases = [rng.normal(size=(10_000, *shape)) for shape in ((5,), (2, 5), (5,), (5,))]
    cases[1][0, 1] = -cases[1][0, 0]
    change = side_effects(*cases).change
    found = np.stack([change[method] for method in METHODS], axis=1)
    assert np.isnan(found[0]).tolist() == [False, True, True, True]
    assert_allclose(found[1::37], list(map(one_case, *(array[1::37] for array in cases))), atol=1e-12)


@pytest.mark.parametrize("dim", [3, 40])
def test_reduced_rows_have_the_inner_products_of_gaussian_vectors(dim):
    rows = effects._gaussian_rows(np.random.default_rng(0), 40_000, 5, dim)
    gram = rows @ rows.mT / dim
    assert_allclose(gram.mean(0), np.eye(5), atol=0.02)
    assert_allclose(gram.var(0), (1 + np.eye(5)) / dim, rtol=0.06)
    assert np.linalg.matrix_rank(rows[0]) == min(dim, 5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: five_d(1, tilt="second"),
        lambda: five_d([0, 1], [0, 1, 2]),
        lambda: amplification([4], groups=4),
        lambda: amplification([], groups=2),
        lambda: side_effects(np.ones((3, 5)), np.ones((4, 2, 5)), np.ones((3, 5)), np.ones((3, 5))),
    ],
)
def test_bad_settings_are_refused(call):
    with pytest.raises(wj.InputError):
        call()
