"""A user's edits in the model and in random cases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj
from wring_jax.theory import amplification, five_d, side_effects
from wring_jax.theory.trials import lean


def test_an_edit_in_the_model_of_three_groups_has_its_closed_form():
    def halfway(queries, directions):
        return queries - queries @ directions.T @ directions / 2

    omega = np.array([-1, 0.5])
    model = five_d(omega, methods={"mine": halfway, "wring": "wring"}, groups=3)
    assert model.items.shape == (2, 3, 3, 7) and set(model.change) == {"mine", "wring"}
    expected = omega / np.sqrt(1 + 1.25 * omega**2) - omega / np.sqrt(1 + 2 * omega**2)
    assert_allclose(model.change["mine"], expected, atol=1e-6)
    assert_allclose(model.edited["wring"][:, :3], np.abs(omega)[:, None] * np.ones(3) / 3**0.5, atol=1e-6)


def test_side_effects_broadcast_and_see_a_changed_value():
    rng, share = np.random.default_rng(0), [0.0]
    v, directions, d1, d2 = (rng.normal(size=shape) for shape in ((4, 1, 5), (2, 5), (3, 5), 5))

    def shift(queries, directions):
        return queries - share[0] * directions[:1]

    for share[0] in (0.5, 2.0):
        expected = lean(v - share[0] * directions[0], d1, d2) - lean(v, d1, d2)
        assert_allclose(side_effects(v, directions, d1, d2, methods=shift).change["shift"], expected, atol=1e-5)


def test_amplification_gives_an_edit_every_coordinate():
    def negate(queries, directions):
        assert queries.shape == (1, 400)
        return -queries

    found = amplification([400], 2, omega=[0, 1], cases=2000, methods={"projection": negate})
    # The bias is near normal with variance 2/dim at ω = 0, and near 1/√3 at ω = 1. Negating moves it by twice that.
    assert_allclose(found.mean_change["projection"], [[4 / np.sqrt(400 * np.pi)], [2 / 3**0.5]], rtol=0.06)
    assert found.moved_more["projection"][1] == 1


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("`methods`", {"methods": ["leace"]}),
        ("`methods`", {"methods": {}}),
        ("`methods`", {"methods": lambda queries: queries}),
        ("`methods`", {"methods": lambda queries, directions: directions}),
        ("`groups`", {"groups": 1}),
    ],
)
def test_bad_arguments_are_named(name, arguments):
    with pytest.raises(wj.InputError, match=name):
        five_d(1.0, **arguments)


def test_an_edit_that_only_rescales_amplifies_nothing():
    methods = {"longer": lambda q, _: 3 * q, "projected": lambda q, d: 3 * wj.project(q, d)}
    found = wj.theory.amplification([5, 300], 2, omega=1, cases=400, methods=methods)
    assert not found.rate["longer"].any() and not found.moved_more["projected"].any()
