import numpy as np
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj
from tests.kernels.plain import DIM, QUERIES, draw, expected, unit
from wring_jax.kernels.checked import rotation

STRENGTHS = np.linspace(0, 1, QUERIES, dtype=np.float32)
A, B, C = DIRECTIONS = draw(3, DIM)
AXES = np.eye(DIM, dtype=np.float32)


def angle_between(a, b):
    a, b = unit(a), unit(b)
    return 2 * np.arctan2(np.linalg.norm(a - b, axis=-1), np.linalg.norm(a + b, axis=-1))


@pytest.mark.parametrize(("sign", "method"), [("paper", "wring"), ("nearest", "wring-nearest")])
def test_strength_is_the_share_of_the_angle(sign, method):
    v = draw(QUERIES, DIM)
    wanted = expected(v, DIRECTIONS)
    start, end = v - wanted["projection"], wanted[method] - wanted["projection"]
    whole = angle_between(start, end)
    part = np.asarray(wj.wring(v, DIRECTIONS, sign, strength=STRENGTHS)) - wanted["projection"]
    assert_allclose(angle_between(start, part), STRENGTHS * whole, atol=1e-5)
    assert_allclose(angle_between(part, end), (1 - STRENGTHS) * whole, atol=1e-5)
    assert_allclose(rotation(v, DIRECTIONS, sign).angle, whole, atol=1e-5)


@pytest.mark.parametrize("rows", [[A, B, C], [A, A, B], AXES[:3], AXES[[0, 0, 1]]])
@pytest.mark.parametrize(("side", "whole"), [(1, 0), (-1, np.pi)])
def test_a_query_along_w_has_no_plane_of_its_own_and_still_turns_evenly(rows, side, whole):
    directions = np.stack(rows)
    w = unit(np.linalg.pinv(unit(directions), rtol=1e-6).sum(-1))
    v = np.tile(2 * side * w, (QUERIES, 1))
    turned = np.asarray(wj.wring(v, directions, strength=STRENGTHS))
    assert_allclose(angle_between(v, turned), STRENGTHS * whole, atol=1e-5)
    assert_allclose(np.linalg.norm(turned, axis=-1), 2, rtol=1e-5)
    assert_allclose(expected(turned, directions)["projection"], 0, atol=1e-5)
