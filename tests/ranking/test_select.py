"""The top k against brute force in float64, by its definition and in four steps, with and without the fall-back."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.baseline import normalised
from wring_jax.programs import known_platform
from wring_jax.ranking import select
from wring_jax.ranking.gallery import Gallery, Side
from wring_jax.ranking.order import by_key, tie_breaks
from wring_jax.ranking.scores import dense, low_rank
from wring_jax.ranking.select import Span, top_rows, top_scores, width_for
from wring_jax.ranking.threshold import ABSENT, keys_of, pack, positions, scores_from, top_mask

REPLICATES, QUERIES, DIM = 9, 3, 24


@pytest.fixture
def steps(monkeypatch):
    """Even small work takes the four steps. It notes whether there was a shortlist, and how many turns fell back."""
    noted, shortlists, by_definition = {"shortlisted": False, "redone": 0}, select.shortlists, select._by_definition

    def redone(*arguments):
        jax.debug.callback(lambda: noted.update(redone=noted["redone"] + 1))
        return by_definition(*arguments)

    monkeypatch.setattr(select, "_SMALL_WORK", 0)
    monkeypatch.setattr(select, "shortlists", lambda *given: noted.update(shortlisted=True) or shortlists(*given))
    monkeypatch.setattr(select, "_by_definition", redone)
    return noted


def brute_force(scores, counts, k, width):
    scores = np.where(np.isnan(scores), -np.inf, scores)
    order = np.lexsort((tie_breaks(np.arange(len(scores))), -scores))
    best = np.repeat(order, counts[order])[:k]
    return np.pad(best, (0, width - len(best)), constant_values=-1)


def assert_exact(top, rows, vectors, counts, k):
    """Rows whose scores tie within rounding may change places."""
    ranked, unordered = map(np.asarray, top)
    np.testing.assert_array_equal(np.sort(ranked), np.sort(unordered))
    for replicate, number in np.ndindex(ranked.shape[:2]):
        scores, found = normalised(rows.astype(float)) @ vectors[replicate, number], ranked[replicate, number]
        expected = brute_force(scores, counts[replicate], k, len(found))
        np.testing.assert_array_equal(found < 0, expected < 0)
        np.testing.assert_allclose(scores[found], scores[expected], atol=5e-7, rtol=0)
        assert np.all(np.bincount(found[found >= 0], minlength=len(rows)) <= counts[replicate])


def made_up(kind, size, seed):
    """Rows of any lengths, queries, each replicate's two directions, and edits within those."""
    rng = np.random.default_rng(seed)
    rows, queries = rng.normal(size=(size, DIM)) + 0.5, normalised(rng.normal(size=(QUERIES, DIM)))
    wobble = 1.0 if kind == "unlike replicates" else 0.01
    directions = rng.normal(size=(2, DIM)) + wobble * rng.normal(size=(REPLICATES, 2, DIM))
    if kind == "sorted":
        rows = rows[np.argsort(normalised(rows) @ queries[0])]
    if kind == "outliers":
        rows[rng.choice(size, 6)] = 50 * np.concatenate([queries, -queries])
    vectors = normalised(np.concatenate([queries + step * queries[:, :2] @ directions for step in (0.1, -0.3)], 1))
    return map(np.float32, (rows * rng.uniform(0.1, 9, (size, 1)), queries, directions, vectors))


def ranked_by(rows, queries, directions, vectors, counts, k, is_low_rank=True):
    gallery = Gallery(jnp.asarray(rows), jnp.asarray(1 / np.linalg.norm(rows, axis=1)))
    side = Side(counts, int(counts.sum(axis=1).min()), bool(counts.max() > 1))

    def of_replicate(depth, directions, vectors, side):
        span = Span(queries, gallery.scores(queries), directions) if is_low_rank else None
        return top_rows(gallery, vectors, side, depth, width_for(k), span)

    return jax.block_until_ready(jax.jit(jax.vmap(of_replicate, (None, 0, 0, 0)))(k, directions, vectors, side))


def drawn(size, seed, has_repeats=False):
    rng = np.random.default_rng(seed)
    return np.uint8(rng.poisson(0.8, (REPLICATES, size)) if has_repeats else rng.random((REPLICATES, size)) < 0.8)


@pytest.mark.parametrize("is_low_rank", [True, False], ids=["low rank", "dense"])
@pytest.mark.parametrize("kind", ["usual", "sorted", "outliers", "unlike replicates"])
def test_a_shortlist_or_its_fall_back_gives_the_exact_top_k(steps, kind, is_low_rank):
    rows, queries, directions, vectors = made_up(kind, 9001, 0)
    counts, k = drawn(9001, 1), 30
    if kind == "unlike replicates":  # a replicate with few rows reaches far below the others' lists
        counts[4, 150:] = 0
        counts = np.uint8(counts | (np.arange(9001) < 40))
    gallery = Gallery(jnp.asarray(rows), jnp.asarray(1 / np.linalg.norm(rows, axis=1)))

    def of_replicate(directions, vectors, counts):
        span = Span(queries, gallery.scores(queries), directions) if is_low_rank else None
        return top_rows(gallery, vectors, Side(counts, 7000), k, 32, span)

    top = jax.block_until_ready(jax.jit(jax.vmap(of_replicate))(directions, vectors, counts))
    assert_exact(top, rows, vectors, counts, k)
    assert steps["shortlisted"] and (steps["redone"] > 0) == (kind == "unlike replicates")


@pytest.mark.parametrize(
    ("size", "k", "has_repeats"),
    [(9001, 1, False), (9001, 32, True), (333, 333, False), (333, 100, True), (5, 3, False)],
)
def test_any_k_size_and_repeats(steps, size, k, has_repeats):
    rows, queries, directions, vectors = made_up("usual", size, size)
    counts = drawn(size, 2, has_repeats)
    counts[0] = 1
    assert_exact(ranked_by(rows, queries, directions, vectors, counts, k), rows, vectors, counts, k)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("is_low_rank", [True, False], ids=["low rank", "dense"])
def test_a_bound_covers_every_replicate_with_the_steps_of_either_device(platform, is_low_rank):
    rows, queries, directions, vectors = made_up("unlike replicates", 300, 5)
    # Eleven replicates fill neither pairs nor tens.
    directions, vectors = (jnp.concatenate([each[:1], each[:1], each]) for each in (directions, vectors))
    gallery = Gallery(jnp.asarray(rows), jnp.asarray(1 / np.linalg.norm(rows, axis=1)))

    @jax.jit
    def bounds_and_scores():
        base, index = gallery.scores(queries), jnp.arange(len(rows))
        scores = low_rank(gallery, queries, base, vectors, directions) if is_low_rank else dense(gallery, vectors)
        each = jax.vmap(scores.of, (0, None))(jnp.arange(vectors.shape[1]), index)
        return scores.bounds(index), (each + scores.shifts[:, None]).max(axis=2).T

    token = known_platform.set(platform)
    try:
        bounds, highest = map(np.asarray, bounds_and_scores())
    finally:
        known_platform.reset(token)
    assert np.all(bounds >= highest)
    if is_low_rank:
        np.testing.assert_allclose(bounds, highest, atol=1e-5, rtol=0)


def test_small_work_goes_by_the_definition():
    rows, queries, directions, vectors = made_up("outliers", 1001, 3)
    counts = drawn(1001, 3, has_repeats=True)
    assert_exact(ranked_by(rows, queries, directions, vectors, counts, 40), rows, vectors, counts, 40)


def test_an_edit_that_leaves_its_span_or_starts_inside_it_is_still_exact(steps):
    rows, queries, directions, vectors = made_up("usual", 9001, 4)
    directions[:] = directions[0]
    queries[0] = normalised(directions[0].sum(axis=0))
    vectors = np.float32(normalised(queries + np.reshape([0, 0.7], (2, 1, 1)) * np.roll(queries, 1, axis=0)))
    vectors, counts = np.tile(vectors.reshape(1, -1, DIM), (REPLICATES, 1, 1)), drawn(9001, 4)
    assert_exact(ranked_by(rows, queries, directions, vectors, counts, 30), rows, vectors, counts, 30)
    assert steps["redone"]


@pytest.mark.parametrize("size", [700, 9001])
@pytest.mark.parametrize("in_four_steps", [False, True])
def test_ties_go_by_the_scramble_and_nan_comes_last(request, size, in_four_steps):
    if in_four_steps:
        request.getfixturevalue("steps")
    rng, counts = np.random.default_rng(5), drawn(size, 5)
    few_numbers = np.where(rng.random(size) < 20 / size, rng.normal(size=size), np.nan)
    scores = np.float32([np.zeros(size), rng.choice([-0.0, 0.0, -1], size), rng.integers(200, size=size), few_numbers])
    top = jax.jit(jax.vmap(lambda own: top_scores(scores.T, Side(own, size // 2), 50, 64).ranked))(counts)
    np.testing.assert_array_equal(top, [[brute_force(each, own, 50, 64) for each in scores] for own in counts])


def test_copies_of_a_row_go_by_the_scramble_after_an_edit_too(steps):
    rows, queries, directions, vectors = made_up("usual", 9001, 6)
    rows, counts = rows[np.arange(9001) // 60], drawn(9001, 6)
    scores = vectors.astype(float) @ normalised(rows[::60].astype(float)).T
    assert np.diff(np.sort(scores)[..., -4:]).min() > 1e-5
    expected = [
        [brute_force(each[np.arange(9001) // 60], own, 30, 32) for each in lists]
        for lists, own in zip(scores, counts, strict=True)
    ]
    np.testing.assert_array_equal(ranked_by(rows, queries, directions, vectors, counts, 30).ranked, expected)


def test_nested_vmaps_are_one_batch(steps):
    rows, _, _, vectors = made_up("usual", 1001, 7)
    gallery, counts = Gallery(rows, 1 / np.linalg.norm(rows, axis=1)), drawn(1001, 7)[:3]
    swept = jax.vmap(jax.vmap(lambda each, own: top_rows(gallery, each, Side(own, 700), 40, 64), (None, 0)), (0, None))
    top = jax.tree.map(lambda lists: lists.reshape(9, -1, 64), jax.jit(swept)(vectors[:3], counts))
    assert_exact(top, rows, np.repeat(vectors[:3], 3, axis=0), np.tile(counts, (3, 1)), 40)


@pytest.mark.parametrize("seed", range(4))
def test_the_threshold_the_positions_and_the_order_are_those_of_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    scores = np.float32(rng.normal(size=(208, 7)) * 10.0 ** rng.integers(-30, 30, (208, 1)))
    scores[:, 1], scores[:, 2] = rng.integers(-2, 2, 208), 1 + rng.integers(50, size=208) * np.float32(2**-23)
    scores[0, 2] = 1e30  # beside it, the leading bits tell no others apart
    keys = np.where(rng.random(scores.shape) < np.linspace(0, 1, 7), ABSENT, keys_of(scores)).astype(np.int32)
    np.testing.assert_array_equal(scores_from(keys), np.where(keys == ABSENT, -np.inf, scores))

    @jax.jit
    def best(keys, k):
        places, count = positions(pack(top_mask(keys, k)), 64)
        return by_key(keys, places, count), count

    for k in (1, 37, 64):
        places, count = best(keys, k)
        np.testing.assert_array_equal(count, np.minimum((keys != ABSENT).sum(axis=0), k))
        for column, length in enumerate(count):
            np.testing.assert_array_equal(places[:length, column], np.argsort(~keys[:, column], kind="stable")[:length])
