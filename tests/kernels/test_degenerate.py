import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj
from tests.kernels.plain import DIM, QUERIES, assert_edits_match, draw, expected

V = draw(QUERIES, DIM)
A, B = draw(2, DIM)
NO_AXIS = "same positive cosine"


@pytest.mark.parametrize("rows", [[A, A, B], [A, B, 3 * A], [B, A, A / 7]])
def test_a_repeated_group_changes_nothing(rows):
    assert_edits_match(V, np.stack(rows), expected(V, [A, B]), 1e-5)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([A, -A], NO_AXIS),
        ([A, B, -3 * B], NO_AXIS),
        ([A, B, A + B], NO_AXIS),
        ([A, A + B / 10, 2 * A + B / 10], NO_AXIS),
        ([A], "single group"),
    ],
)
def test_directions_with_no_w_are_refused_but_can_be_projected_out(rows, cause):
    for edit in (wj.wring, wj.difference):
        with pytest.raises(wj.InputError, match=cause):
            edit(V, np.stack(rows))
    span = np.linalg.svd(np.stack(rows).astype(float))[2][: np.linalg.matrix_rank(np.stack(rows))]
    assert_allclose(wj.project(V, np.stack(rows)), V - V @ span.T @ span, atol=2e-5)


@pytest.mark.parametrize("edit", [wj.project, wj.wring, wj.difference])
@pytest.mark.parametrize(("value", "cause"), [(0, "is zero"), (np.nan, "NaN"), (np.inf, "infinity")])
def test_a_row_with_no_direction_is_refused(edit, value, cause):
    with pytest.raises(wj.InputError, match=cause):
        edit(V, np.stack([A, np.full_like(A, value), B]))


@pytest.mark.parametrize("edit", [wj.project, wj.wring, wj.difference])
def test_the_query_that_holds_nan_is_named(edit):
    v = V.copy()
    v[4, 7] = np.nan
    with pytest.raises(wj.InputError, match=r"v\[4\].*NaN"):
        edit(v, np.stack([A, B]))


def test_more_groups_than_dimensions_have_a_w_only_on_a_cone():
    v, turns = draw(3), np.arange(5)
    cone = np.stack([np.cos(turns), np.sin(turns), np.full(5, 2)], axis=1)
    assert_allclose(wj.wring(v, cone), [0, 0, np.linalg.norm(v)], atol=1e-6)
    with pytest.raises(wj.InputError, match=NO_AXIS):
        wj.wring(v, draw(5, 3))


def test_one_bad_case_is_named_or_under_jit_spares_its_batch():
    own = draw(QUERIES, 3, DIM)
    wanted = expected(V, own)["wring"]
    own[2, 1], wanted[2] = -own[2, 0], np.nan
    with pytest.raises(wj.InputError, match=r"directions\[2\]"):
        wj.wring(V, own)
    assert_allclose(jax.jit(wj.wring)(V, own), wanted, atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: wj.wring(V, A),
        lambda: wj.wring(1.0, [A, B]),
        lambda: wj.project(V, draw(2, DIM + 1)),
        lambda: wj.project(V, draw(0, DIM)),
        lambda: wj.difference(V, draw(QUERIES + 1, 2, DIM)),
        lambda: wj.wring(V, [A, B], strength=[0, 1]),
        lambda: wj.bias(V, A, [1.0]),
        lambda: wj.bias(V, V[:2], A),
    ],
)
def test_shapes_that_do_not_fit_are_refused(call):
    with pytest.raises(wj.InputError, match="shape"):
        call()


@pytest.mark.parametrize("option", [{"sign": "plus"}, {"strength": 1.5}, {"strength": -0.1}, {"strength": np.nan}])
def test_bad_options_are_refused(option):
    with pytest.raises(wj.InputError, match=next(iter(option))):
        wj.wring(V, np.stack([A, B]), **option)
