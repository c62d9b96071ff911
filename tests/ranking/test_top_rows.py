"""The top k of edited queries and the sums over rows: in any form, under any vmap, and from a streamed gallery."""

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
from wring_jax.ranking.gallery import HostRows, StreamedRows
from wring_jax.ranking.low_rank import in_span
from wring_jax.ranking.top_rows import top_rows

RNG = np.random.default_rng(0)
ROWS = normalised(RNG.normal(size=(5003, 24)) + 0.5).astype(np.float32)
QUERIES = normalised(RNG.normal(size=(3, 24))).astype(np.float32)
COUNTS = RNG.poisson(0.8, (2, 3, len(ROWS))).astype(np.uint8)
CODES = np.int32(RNG.choice(np.arange(-1, 5), len(ROWS), p=[0.1, 0.5, 0, 0.002, 0.198, 0.2]))
GALLERIES = {"held": jnp.asarray(ROWS), "streamed": StreamedRows(HostRows(3 * ROWS), tile=700)}


def assert_exact(lists, vectors, counts, rows=ROWS):
    """Rows whose scores tie within rounding may change places."""
    for at in np.ndindex(lists.shape[:-1]):
        scores, own_counts = rows.astype(float) @ vectors[at], counts[at[: counts.ndim - 1]]
        order = np.argsort(-scores, kind="stable")
        expected = np.repeat(order, own_counts[order])[: lists.shape[-1]]
        np.testing.assert_allclose(scores[lists[at]], scores[expected], atol=5e-7, rtol=0)
        assert np.all(np.bincount(lists[at], minlength=len(rows)) <= own_counts)


@pytest.mark.parametrize("gallery", GALLERIES)
@pytest.mark.parametrize("portable", [False, True])
def test_nested_vmaps_rank_exactly_whether_or_not_an_edit_keeps_to_its_span(gallery, portable):
    def lists(stray, directions, counts):
        moved = QUERIES + 0.3 * jnp.stack([QUERIES[:, :2] @ directions, stray * QUERIES[::-1]])
        vectors = moved / jnp.linalg.norm(moved, axis=-1, keepdims=True)
        low_rank = in_span(QUERIES, None, vectors, directions)
        return top_rows(GALLERIES[gallery], vectors, counts, 40, portable, low_rank).rows, vectors, low_rank.exact

    swept = jax.jit(jax.vmap(jax.vmap(lists, (None, 0, 0)), (0, None, 0)))
    directions = np.random.default_rng(1).normal(size=(3, 2, 24)).astype(np.float32)
    for strays in ([0.0, 0.0], [0.0, 1.0]):
        rows, vectors, exact = map(np.asarray, swept(np.float32(strays), directions, COUNTS))
        assert exact.tolist() == [[not stray] * 3 for stray in strays]
        assert_exact(rows, vectors, COUNTS)


@pytest.mark.parametrize("gallery", GALLERIES)
def test_shared_vectors_and_a_list_of_every_row(gallery):
    counts = np.uint8(COUNTS[0] > 2)
    k = int(counts.sum(axis=1).min())
    rows = jax.jit(jax.vmap(lambda own: top_rows(GALLERIES[gallery], QUERIES[None], own, k).rows))(counts)
    assert_exact(np.asarray(rows), np.broadcast_to(QUERIES, (3, 1, 3, 24)), counts)


@pytest.mark.parametrize("gallery", GALLERIES)
def test_means_are_those_of_numpy(gallery):
    def means(counts):
        nearest = sums.nearest_means(GALLERIES[gallery], QUERIES @ ROWS.T, CODES, 5, counts, 20)
        return *sums.group_means(GALLERIES[gallery], CODES, counts, 5), nearest

    for counts, of_groups, sizes, nearest in zip(COUNTS[0], *jax.jit(jax.vmap(means))(COUNTS[0]), strict=True):
        for group in range(5):
            rows = np.repeat(ROWS, counts * (group == CODES), axis=0)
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
    assert planned(50, 640) < planned(2, 128) + 200 * 50 * 640


@pytest.mark.slow
def test_a_sweep_in_chunks_equals_a_loop():
    swept, gap, (amounts, keys, rows) = sweep_over(2, 67)
    gaps, one = swept(amounts, keys, rows), jax.jit(gap)
    for amount, key in [(0, 0), (1, 33), (1, 34), (1, 66)]:
        np.testing.assert_allclose(gaps[amount, key], one(amounts[amount], keys[key], rows), atol=1e-6)


def test_a_vmap_over_galleries_and_labels_equals_a_loop():
    def gap(rows, groups):
        return wj.evaluate("wring", rows, QUERIES, groups, jax.random.key(0), 2, 50).dp

    galleries, groups = np.stack([ROWS[:900], ROWS[900:1800]]), np.stack([CODES[:900] > 2, CODES[:900] > 3])
    np.testing.assert_allclose(jax.vmap(gap)(galleries, groups), list(map(gap, galleries, groups)), atol=1e-6)


@pytest.mark.parametrize("wobble", [0.003, 1.0], ids=["shortlisted", "scored in full"])
def test_edits_with_no_common_span_are_ranked_exactly(wobble, monkeypatch):
    """A few rows lie far out along an axis that the sketch omits, and half of the replicates lean along it."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(16_500, 256)) * 0.97 ** np.arange(256) + 0.2
    rows[rng.choice(len(rows), 8), -1] = 6
    vectors = rng.normal(size=(1, 2, 2, 256)) + wobble * rng.normal(size=(16, 2, 2, 256))
    vectors[::2, 0, 0, -1] += 3
    rows, vectors = normalised(rows).astype(np.float32), normalised(vectors).astype(np.float32)
    counts, in_full, cond = rng.poisson(0.8, (16, len(rows))).astype(np.uint8), [], jax.lax.cond
    monkeypatch.setattr(jax.lax, "cond", lambda *a: jax.debug.callback(in_full.append, ~a[0]) or cond(*a))
    lists = jax.jit(jax.vmap(lambda rows, *each: top_rows(rows, *each, 30).rows, (None, 0, 0)))(rows, vectors, counts)
    assert_exact(np.asarray(lists), vectors, counts, rows)
    assert len(in_full) == 4 and (sum(in_full) <= 1 if wobble < 1 else all(in_full))


def test_shared_sums_give_each_replicate_its_own_moments():
    rng = np.random.default_rng(1)
    rows = normalised(3 + rng.normal(size=(6000, 200)) * np.linspace(0.2, 1, 200))
    drawn = rng.random((7, len(rows))) < np.array([0.2, 0.2, 0.9, 0.01, 1, 0.2, 0.5])[:, None]
    moments = jax.jit(jax.vmap(sums.moments, (None, 0)))(np.float32(rows), np.uint8(drawn))
    for taken, mean, covariance in zip(drawn, *moments, strict=True):
        side = Reference(None, np.float32(taken), None)
        found = reference_moments(wj.methods.Evidence(sizes=(3,), reference=side, moments=(mean, covariance)))
        np.testing.assert_allclose(found.mean, rows[taken].mean(axis=0), atol=1e-6)
        np.testing.assert_allclose(found.covariance, np.cov(rows[taken].T, bias=True), atol=2e-8)
        assert found.shrinkage**2 == pytest.approx(max(ledoit_wolf_shrinkage(rows[taken]), 1e-3), rel=1e-2)
