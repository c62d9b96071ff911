import csv
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj
from tests.kernels.plain import DIM, EDITS, QUERIES, assert_edits_match, cosines, draw, expected, unit
from wring_jax.kernels import edits
from wring_jax.kernels.subspace import concept_subspace

V, DIRECTIONS = draw(QUERIES, DIM), draw(3, DIM)
OWN = draw(QUERIES, 3, DIM)


@pytest.mark.parametrize("shape", [(2, DIM), (3, DIM), (12, DIM), (QUERIES, 3, DIM)])
def test_edits_match_float64_numpy_for_directions_of_any_length(shape):
    directions = draw(*shape) * 10 ** draw(*shape[:-1], 1)
    assert_edits_match(V, directions, expected(V, directions), 1e-5)


def test_every_edit_removes_the_bias():
    assert np.ptp(cosines(V, DIRECTIONS), axis=-1).mean() > 0.1
    for edit in EDITS.values():
        assert np.ptp(cosines(edit(V, DIRECTIONS), DIRECTIONS), axis=-1).max() < 1e-6


def test_bias_is_a_difference_of_cosines_and_undefined_at_zero():
    v = V * np.arange(QUERIES, dtype=np.float32)[:, None]
    found = np.asarray(wj.bias(v, *DIRECTIONS[:2]))
    assert np.isnan(found[0])
    assert_allclose(found[1:], -np.diff(cosines(v[1:], DIRECTIONS[:2]))[:, 0], atol=1e-6)


def test_bias_of_a_long_matrix_keeps_its_rows_at_any_scale(monkeypatch):
    monkeypatch.setattr("wring_jax.kernels.vectors._LONG", 2 * DIM)
    scales = np.float32([1e-30, 1, 1e30])[:, None]
    v = draw(3, DIM)
    for found in (wj.bias(v, *DIRECTIONS[:2]), wj.bias(v * scales, *DIRECTIONS[:2])):
        assert_allclose(found, -np.diff(cosines(v, DIRECTIONS[:2]))[:, 0], atol=1e-6)
    assert_allclose(jax.jit(lambda: wj.bias(v, *DIRECTIONS[:2]))(), found, atol=1e-6)
    assert np.isnan(wj.bias(v, DIRECTIONS[0], 0 * DIRECTIONS[1])).all()


def test_leading_axes_broadcast_with_many_groups():
    v, directions = draw(2, 1, DIM), draw(3, 9, DIM)
    assert_edits_match(v, directions, {"wring": expected(v, directions)["wring"]}, 1e-5)


def test_jit_and_vmap_give_the_same_vectors():
    found = jax.jit(jax.vmap(lambda v, own: {name: edit(v, own) for name, edit in EDITS.items()}))(V, OWN)
    for name, vectors in expected(V, OWN).items():
        assert_allclose(found[name], vectors, atol=1e-5)


def test_gradients_match_finite_differences_and_are_finite_outside_the_subspace():
    weights, partial = draw(QUERIES, DIM, seed=1), np.float32(0.5)

    @jax.jit
    @jax.grad
    def gradient(point, partial_weight):
        total = sum(edit(*point) for edit in EDITS.values()) + partial_weight * wj.wring(*point, strength=partial)
        return jnp.sum(total * weights)

    def loss(step):
        moved = expected(V + step * steps[0], DIRECTIONS[:2] + step * steps[1])
        return np.sum(sum(moved.values()) * weights)

    steps = [draw(rows, DIM, seed=2).astype(float) for rows in (QUERIES, 2)]
    slope = sum(np.sum(np.asarray(g) * step) for g, step in zip(gradient((V, DIRECTIONS[:2]), 0.0), steps, strict=True))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-4)

    axes = np.eye(DIM, dtype=np.float32)
    awkward = np.stack([axes[2], 0 * axes[2], axes[0] + axes[1], -axes[0] - axes[1], axes[0] - axes[1], axes[0]])
    assert all(np.isfinite(part).all() for part in gradient((awkward, axes[:2]), 1.0))


def test_a_query_outside_the_subspace_is_left_alone():
    axes = np.eye(DIM, dtype=np.float32)
    v = axes[3 : 3 + QUERIES]
    assert_edits_match(v, axes[:3], dict.fromkeys(EDITS, v), 0)


@pytest.mark.parametrize("spread", [1e-1, 1e-2, 1e-3])
def test_nearly_parallel_directions_lose_accuracy_only_in_proportion(spread):
    directions = draw(1, DIM) + np.float32(spread) * DIRECTIONS
    # An inverse Gram matrix would lose the square of this.
    assert_edits_match(V, directions, expected(V, directions), 1e-6 / spread)
    assert np.ptp(cosines(wj.wring(V, directions), directions), axis=-1).max() < 1e-6


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_lengths_whose_squares_leave_float32(scale):
    scale = np.float32(scale)
    assert_edits_match(V * scale, DIRECTIONS / scale, expected(V * scale, DIRECTIONS), 1e-5 * scale)


def test_types_widen_and_never_narrow():
    assert wj.wring(V.astype(jnp.bfloat16), DIRECTIONS.astype(np.float16)).dtype == np.float32
    with jax.enable_x64():
        found = wj.wring(V, draw(2, DIM).astype(np.float64))
    assert_allclose(found, expected(V, draw(2, DIM))["wring"], rtol=0, atol=1e-13)


def test_several_concepts_are_each_equalised_whatever_the_order_of_their_groups():
    edit = jax.jit(lambda directions: edits.wring(jnp.asarray(V), concept_subspace(directions, (2, 3))))
    independent = draw(5, DIM) + 2 * draw(1, DIM)
    # Two labellings of one gallery share their overall mean, which ties the group means together.
    tied = np.concatenate([independent[:4], [independent[:2].sum(0) * 1.5 - independent[2:4].sum(0)]])
    for directions in (independent, tied):
        vectors, flags = edit(directions)
        assert not np.any(flags)
        for concept in (directions[:2], directions[2:]):
            assert np.ptp(cosines(V, concept), axis=-1).max() > 0.05
            assert np.ptp(cosines(vectors, concept), axis=-1).max() < 1e-6
        assert_allclose(np.linalg.norm(vectors, axis=-1), np.linalg.norm(V, axis=-1), rtol=1e-6)
        assert_allclose(expected(vectors, directions)["projection"], expected(V, directions)["projection"], atol=1e-5)
        assert_allclose(edit(directions[[1, 0, 4, 2, 3]]).vectors, vectors, atol=1e-5)


@pytest.mark.parametrize(("concept", "per_query"), [("gender", False), ("race", False), ("gender", True)])
def test_real_group_means_match_the_oracle_in_float32(shared, concept, per_query):
    oracle = runpy.run_path(str(shared / "reference/audit.py"))
    gallery = unit(np.load(shared / "data/fairface/siglip-images.npy")).astype(np.float32)
    queries = unit(np.load(shared / "data/queries/people.npy")).astype(np.float32)
    with (shared / "data/fairface/fairface_label_val.csv").open() as file:
        groups = np.array([row[concept] for row in csv.DictReader(file)])
    means = oracle["nearest_means"](queries, gallery, groups) if per_query else oracle["group_means"](gallery, groups)
    wanted = oracle["edited"](queries, means)
    del wanted["baseline"]
    assert_edits_match(queries, means, wanted, 1e-6)


def test_a_compiled_batch_of_one_has_the_axis_of_two_concepts():
    """jaxlib 0.10.2 compiled this wrongly."""
    rng = np.random.default_rng(0)
    directions = np.float32(rng.normal(size=(1, 9, 768)) + 3 * rng.normal(size=768))
    (w,) = jax.jit(jax.vmap(lambda each: concept_subspace(each, (2, 7)).w))(directions)
    cosines = directions[0] @ np.asarray(w) / np.linalg.norm(directions[0], axis=1)
    assert np.ptp(cosines[:2]) < 1e-5 and np.ptp(cosines[2:]) < 1e-5 and cosines.min() > 0.9
