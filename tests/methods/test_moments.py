"""Moments and the probe against peers."""

import jax
import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf_shrinkage

from wring_jax.kernels.probe import memberships
from wring_jax.methods import Evidence, Reference
from wring_jax.methods.groups import probe_of, reference_moments


def labelled(rows, groups, weights=None):
    members, weights = np.eye(2, dtype=np.float32)[groups], np.ones(len(rows)) if weights is None else weights
    means = np.float32((members.T * weights) @ rows / (weights @ members)[:, None])
    return Evidence(sizes=(2,), means=means, reference=Reference(np.float32(rows), np.float32(weights), members))


def test_the_moments_are_numpys_and_the_shrinkage_is_scikit_learns():
    rng = np.random.default_rng(0)
    rows = 3 + rng.normal(size=(4099, 200)) * np.linspace(1, 2, 200)
    taken = rng.random(4099) < 0.7
    found = jax.jit(reference_moments)(labelled(rows, np.arange(4099) % 2, taken))
    np.testing.assert_allclose(found.mean, rows[taken].mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(found.covariance, np.cov(rows[taken].T, bias=True), atol=1e-5)
    assert found.shrinkage**2 == pytest.approx(ledoit_wolf_shrinkage(rows[taken]), rel=1e-3)


@pytest.mark.parametrize("count", [40, 150])
def test_products_and_solutions_are_numpys_with_fewer_or_more_rows_than_dimensions(count):
    rng = np.random.default_rng(0)
    rows, vectors = 1 + rng.normal(size=(count, 90)) * np.geomspace(0.1, 3, 90), np.float32(rng.normal(size=(3, 90)))
    taken = rng.random(count) < 0.8
    found = jax.jit(reference_moments)(labelled(rows, np.arange(count) % 2, taken))
    spread, share = np.cov(rows[taken].T, bias=True), ledoit_wolf_shrinkage(rows[taken]) ** 0.5
    solution = np.linalg.solve((1 - share) * spread + share * np.trace(spread) / 90 * np.eye(90), vectors.T).T
    np.testing.assert_allclose(found.times(vectors), vectors @ spread, atol=1e-4)
    np.testing.assert_allclose(found.solved(vectors), solution, atol=1e-4)


@jax.jit
def predicted(facts, rows):
    return memberships(probe_of(facts, reference_moments(facts)), rows, (2,))[:, 1]


def two_groups(count, dim):
    rng = np.random.default_rng(0)
    groups, rows = (rng.random(count) < 0.3).astype(int), rng.normal(size=(count, dim))
    rows[:, 0] += 2 * groups
    return rows, groups


def test_the_probe_approaches_the_true_posterior_and_ignores_noise():
    rows, groups = two_groups(2000, 16)
    posterior = 1 / (1 + np.exp(-(2 * rows[:, 0] - 2 + np.log(0.3 / 0.7))))
    assert np.abs(predicted(labelled(rows, groups), rows) - posterior).mean() < 0.04
    assert np.std(predicted(labelled(rows, np.random.default_rng(1).permutation(groups)), rows)) < 0.03


def test_the_probe_is_calibrated_on_new_rows_when_dimensions_outnumber_labels():
    rows, groups = two_groups(6000, 400)
    chances = np.asarray(predicted(labelled(rows[:300], groups[:300]), rows[300:]))
    assert chances.std() > 0.15
    assert np.polyfit(chances, groups[300:], 1)[0] == pytest.approx(1, abs=0.2)
