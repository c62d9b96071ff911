"""Each engine's top k against scoring and sorting every row."""

from itertools import islice

import numpy as np
import pytest

from wring_jax.audit.replicates import Resampling, draws
from wring_jax.ranking.dense import DenseEngine
from wring_jax.ranking.gallery import Gallery
from wring_jax.ranking.pruned.centred import CentredRanker
from wring_jax.ranking.pruned.engine import PrunedEngine

ROWS, DIM, REPLICATES, K = 3000, 24, 8, 40


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def case(name, rng):
    images = rng.normal(size=(ROWS, DIM)) * 0.8 ** np.arange(DIM) + 0.5
    vectors = rng.normal(size=DIM) + 0.02 * rng.normal(size=(REPLICATES, DIM))
    if name == "duplicates":
        images = images[rng.integers(60, size=ROWS)]
    elif name == "all tied":
        images[:] = images[0]
    elif name == "unrelated replicates":
        vectors = rng.normal(size=(REPLICATES, DIM))
    elif name == "opposite replicates":
        vectors[::2] *= -1
    elif name == "negative scores":
        images, vectors = np.abs(images), -np.abs(vectors)
    elif name == "winners hidden in the tail":
        # The sketch cannot see the last axis, the centre is blind to it, and each replicate leans hard along it.
        images[rng.choice(ROWS, 12), -1] = rng.choice([-4, 4], 12)
        vectors[:, -1] = [3, -3] * (REPLICATES // 2)
    elif name == "pilot ruined by its tails":
        # The centre's favourites all lose through the axis that the sketch omits, so the guessed threshold is too high.
        images = rng.normal(size=(ROWS, DIM)) * (np.arange(DIM) < 6)
        vectors = np.eye(DIM)[0] + 0.01 * rng.normal(size=(REPLICATES, DIM))
        images[:, -1] = 0.2 * (unit(images)[:, 0] > 0.6) * np.linalg.norm(images, axis=1)
        vectors[:, -1] = [0.5, -0.5] * (REPLICATES // 2)
    elif name == "constant":
        vectors[:] = vectors[0]
    return images.astype(np.float32), unit(vectors)


def assert_exact(lists, images, vectors, weights, same_rows):
    """Rows whose scores tie within rounding may change places, unless `same_rows`."""
    distinct, original = np.unique(images, axis=0, return_inverse=True)
    distinct = distinct / np.linalg.norm(distinct.astype(float), axis=1, keepdims=True)
    for found, vector, counts in zip(lists, vectors, weights.T, strict=True):
        scores = (distinct @ vector)[original]
        order = np.argsort(-scores, kind="stable")
        expected = np.repeat(order, counts[order])[: len(found)]
        np.testing.assert_allclose(scores[found], scores[expected], atol=3e-7, rtol=0)
        assert np.all(np.bincount(found, minlength=len(images)) <= counts)
        if same_rows:
            np.testing.assert_array_equal(found, expected)


def counts_of(seed, replicates=REPLICATES):
    return Resampling(replicates, 0.2, "disjoint", seed, rows=ROWS).blocks()(range(replicates), replicates).target


def ranked(name, seed, monkeypatch, k=K):
    images, vectors = case(name, np.random.default_rng(seed))
    gallery, counts, scored, select = Gallery(images), counts_of(seed), [], CentredRanker._select
    monkeypatch.setattr(CentredRanker, "_select", lambda *args: scored.append(len(args[2])) or select(*args))
    for engine in (PrunedEngine(gallery, head=4), DenseEngine(gallery[:]), DenseEngine(gallery, tile=1000)):
        (lists,) = np.asarray(engine.top_rows(vectors[:, None], counts, k))
        assert lists.shape == (REPLICATES, k)
        # A CPU may round the same product differently in two places, so only the pruned engine's ties are certain.
        assert_exact(
            lists,
            images,
            vectors,
            counts,
            name in ("duplicates", "all tied") and not engine.traceable and not engine.streams,
        )
    return scored


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "name",
    [
        "ordinary",
        "duplicates",
        "all tied",
        "unrelated replicates",
        "opposite replicates",
        "negative scores",
        "winners hidden in the tail",
        "constant",
    ],
)
def test_lists_are_exact(name, seed, monkeypatch):
    ranked(name, seed, monkeypatch)


@pytest.mark.parametrize("k", [1, 2400])
def test_k_may_be_one_or_the_whole_target_side(k, monkeypatch):
    ranked("ordinary", 0, monkeypatch, k)


def test_most_rows_are_never_scored(monkeypatch):
    assert sum(ranked("ordinary", 0, monkeypatch)) < ROWS / 10


def test_a_wrong_guess_falls_back_and_stays_exact(monkeypatch):
    assert len(ranked("pilot ruined by its tails", 0, monkeypatch)) > 1


@pytest.mark.parametrize("split", ["disjoint", "paper"])
def test_only_the_papers_split_puts_a_row_on_both_sides(split):
    for reference, target in islice(draws(500, 0.2, split, 0), 3):
        assert (len(reference), len(target)) == (100, 400)
        assert len(set(target)) < 400
        assert bool(set(reference) & set(target)) == (split == "paper")
