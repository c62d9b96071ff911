import jax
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


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize(("sign", "side"), [("paper", 1), ("nearest", -1)])
@pytest.mark.parametrize("offset", [0, 1e-7, 1e-5, 1e-4])
def test_at_a_balanced_vector_a_partial_turn_shrinks_any_imbalance_by_its_strength(derivative, sign, side, offset):
    w = unit(np.linalg.pinv(unit(DIRECTIONS)).sum(-1))
    across = np.linalg.pinv(DIRECTIONS) @ DIRECTIONS - np.outer(w, w)
    v = np.float32(side * w + offset * unit(across @ A))
    slope = derivative(lambda v: wj.wring(v, DIRECTIONS, sign, strength=0.3))(v)
    assert_allclose(slope, np.eye(DIM) - 0.3 * across, atol=1e-4)


@pytest.mark.parametrize("angle", [1e-3, 4e-3, 6e-3, 0.1])
def test_a_small_turn_is_as_exact_as_a_large_one(angle):
    w, across = (AXES[0] + AXES[1]) / 2**0.5, (AXES[0] - AXES[1]) / 2**0.5
    v, expected = (np.float32(np.cos(each) * w + np.sin(each) * across) for each in (angle, 0.7 * angle))
    assert_allclose(wj.wring(v, AXES[:2], strength=0.3), expected, atol=3e-7, rtol=0)
