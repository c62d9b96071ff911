"""The sums over a side's rows, and sweeps of any width."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf_shrinkage

import wring_jax as wj
from benchmarks.baseline import normalised
from wring_jax.methods import Reference
from wring_jax.methods.groups import reference_moments
from wring_jax.ranking import sums
from wring_jax.ranking.gallery import Gallery, Side

RNG = np.random.default_rng(0)
ROWS = normalised(RNG.normal(size=(5003, 24)) + 0.5).astype(np.float32)
QUERIES = normalised(RNG.normal(size=(3, 24))).astype(np.float32)
COUNTS = RNG.poisson(0.8, (2, 3, len(ROWS))).astype(np.uint8)
CODES = np.int32(RNG.choice(np.arange(-1, 5), len(ROWS), p=[0.1, 0.5, 0, 0.002, 0.198, 0.2]))
LENGTHS = np.float32(RNG.uniform(0.1, 9, len(ROWS)))


@pytest.mark.parametrize("size", [900, len(ROWS)])
def test_means_are_those_of_numpy(size):
    gallery, codes = Gallery(jnp.asarray(ROWS * LENGTHS[:, None])[:size], jnp.asarray(1 / LENGTHS[:size])), CODES[:size]

    def means(counts):
        nearest = sums.nearest_means(gallery, gallery.scores(QUERIES), codes, 5, Side(counts, size, True), 20)
        return *sums.group_means(gallery, codes, counts, 5), nearest

    every = COUNTS[0, :, :size]
    for counts, of_groups, sizes, nearest in zip(every, *jax.jit(jax.vmap(means))(every), strict=True):
        for group in range(5):
            rows = np.repeat(ROWS[:size], counts * (group == codes), axis=0)
            assert sizes[group] == len(rows)
            np.testing.assert_allclose(of_groups[group], rows.sum(axis=0) / max(len(rows), 1), atol=1e-6)
            best = rows[np.argsort(-QUERIES @ rows.T)[:, :20]]
            np.testing.assert_allclose(nearest[:, group], best.sum(axis=1) / max(best.shape[1], 1), atol=1e-6)


def sweep_over(amounts, keys, method=None):
    def gap(amount, key, rows):
        def edit(queries, directions):
            return queries + amount * (wj.wring(queries, directions) - queries)

        return wj.evaluate(method or edit, rows, QUERIES, CODES > 2, key, 2, 50).dp

    swept = jax.jit(jax.vmap(jax.vmap(gap, (None, 0, None)), (0, None, None)))
    return swept, gap, (jnp.linspace(0, 2, amounts), jax.random.split(jax.random.key(0), keys), ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "leace"])
def test_working_memory_does_not_grow_with_a_sweep(method):
    def planned(amounts, keys):
        swept, _, arguments = sweep_over(amounts, keys, method)
        return swept.lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    # The results themselves take under 200 bytes a case.
    assert planned(50, 640) < planned(2, 200) + 200 * 50 * 640


@pytest.mark.slow
def test_a_sweep_in_chunks_equals_a_loop():
    swept, gap, (amounts, keys, rows) = sweep_over(2, 107)
    gaps, one = swept(amounts, keys, rows), jax.jit(gap)
    for amount, key in [(0, 0), (1, 53), (1, 54), (1, 106)]:
        np.testing.assert_allclose(gaps[amount, key], one(amounts[amount], keys[key], rows), atol=1e-6)


def test_a_vmap_over_galleries_and_labels_equals_a_loop():
    def gap(rows, groups):
        return wj.evaluate("wring", rows, QUERIES, groups, jax.random.key(0), 2, 50).dp

    galleries, groups = np.stack([ROWS[:900], ROWS[900:1800]]), np.stack([CODES[:900] > 2, CODES[:900] > 3])
    np.testing.assert_allclose(jax.vmap(gap)(galleries, groups), list(map(gap, galleries, groups)), atol=1e-6)


def test_shared_sums_give_each_replicate_its_own_moments():
    rng = np.random.default_rng(1)
    rows = normalised(3 + rng.normal(size=(6000, 200)) * np.linspace(0.2, 1, 200))
    drawn = rng.random((7, len(rows))) < np.array([0.2, 0.2, 0.9, 0.01, 1, 0.2, 0.5])[:, None]
    moments = jax.jit(jax.vmap(sums.moments, (None, 0)))(
        Gallery(np.float32(2 * rows), np.full(6000, 0.5, "f4")), np.uint8(drawn)
    )
    for taken, mean, covariance in zip(drawn, *moments, strict=True):
        side = Reference(None, np.float32(taken), None)
        found = reference_moments(wj.methods.Evidence(sizes=(3,), reference=side, moments=(mean, covariance)))
        np.testing.assert_allclose(found.mean, rows[taken].mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(found.covariance, np.cov(rows[taken].T, bias=True), atol=2e-8)
        assert found.shrinkage**2 == pytest.approx(max(ledoit_wolf_shrinkage(rows[taken]), 1e-3), rel=1e-2)
