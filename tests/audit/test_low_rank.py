"""The ranking of low-rank edits, against scoring and sorting every row."""

import jax
import numpy as np
import pytest

from tests.audit.test_ranking import assert_exact, counts_of
from wring_jax.ranking.dense import DenseEngine
from wring_jax.ranking.engine import LowRank
from wring_jax.ranking.gallery import Gallery
from wring_jax.ranking.pruned import low_rank
from wring_jax.ranking.pruned import low_rank_bounds as bounds
from wring_jax.ranking.pruned.engine import PrunedEngine

ROWS, DIM, REPLICATES, QUERIES, RANK, K = 3000, 24, 6, 3, 2, 40


def case(name, rng):
    images = rng.normal(size=(ROWS, DIM)) + 0.5
    queries = rng.normal(size=(QUERIES, DIM)) / DIM**0.5
    wobble = 5 if name == "unrelated replicates" else 0.03
    bases = np.linalg.qr(rng.normal(size=(DIM, RANK)) + wobble * rng.normal(size=(REPLICATES, DIM, RANK)))[0].mT
    steps = 0.3 * (rng.normal(size=(2 * QUERIES, 1, RANK)) + wobble * rng.normal(size=(2 * QUERIES, REPLICATES, RANK)))
    if name == "duplicates":
        images = images[rng.integers(60, size=ROWS)]
    elif name == "all tied":
        images[:] = images[0]
    elif name == "negative scores":
        images, queries, steps = np.abs(images), -np.abs(queries), steps / 10
    elif name == "one replicate sees other winners":
        # Only its basis has the last axis, on which a few rows lie far out.
        images[rng.choice(ROWS, 12), -1] = 30
        bases[3, 0], steps[:, 3, 0] = np.eye(DIM)[-1], 1
    elif name == "no edit":
        steps[:] = 0
    return [array.astype(np.float32) for array in (images, queries, bases, steps)]


def check(name, seed, k=K, wanted=None, engine=PrunedEngine):
    images, queries, bases, steps = case(name, np.random.default_rng(seed))
    weights, wanted = counts_of(seed, REPLICATES), np.ones(steps.shape[:2], bool) if wanted is None else wanted
    by_variant = (each.swapaxes(0, 1).reshape(REPLICATES, 2, QUERIES, *each.shape[2:]) for each in (steps, wanted))
    found = np.asarray(engine(Gallery(images)).top_rows(LowRank(queries, bases, *by_variant), weights, k))
    for number, (lists, own, chosen) in enumerate(zip(found, steps, wanted, strict=True)):
        vectors = queries[number % QUERIES] + np.einsum("br,brd->bd", own, bases, dtype=float)
        assert lists.min() >= 0 and lists.max() < ROWS
        assert_exact(lists[chosen], images, vectors[chosen], weights[:, chosen], name in ("duplicates", "all tied"))


def test_the_dense_engine_takes_the_same_form():
    check("ordinary", 0, engine=lambda gallery: DenseEngine(gallery[:]))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "name",
    [
        "ordinary",
        "duplicates",
        "all tied",
        "unrelated replicates",
        "negative scores",
        "one replicate sees other winners",
        "no edit",
    ],
)
def test_lists_are_exact(name, seed):
    check(name, seed)


@pytest.mark.parametrize("k", [1, 2400])
def test_k_may_be_one_or_the_whole_target_side(k):
    check("ordinary", 0, k)


@pytest.mark.parametrize("scale", [-5, 0.45, 5], ids=["far too low", "partly too high", "far too high"])
def test_any_threshold_gives_exact_lists(scale, monkeypatch):
    monkeypatch.setattr(low_rank.LowRankRanker, "threshold_probes", lambda ranker: scale * ranker._queries)
    check("ordinary", 0)


def test_undefined_edits_spare_the_others():
    wanted = np.ones((2 * QUERIES, REPLICATES), bool)
    wanted[:, 0], wanted[1], wanted[2, -1] = False, False, False
    check("ordinary", 0, wanted=wanted)


def test_guessed_thresholds_need_no_second_try(monkeypatch):
    monkeypatch.setattr(low_rank, "shared_lists", lambda *_: pytest.fail("a list was made again"))
    check("ordinary", 0)


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_keeps_every_pair_that_reaches_a_threshold_and_few_others(seed):
    rng = np.random.default_rng(seed)
    old, origin = rng.normal(size=(500, 4)), rng.normal(size=(9, 3))
    products = rng.normal(size=(500, 3, 1)) + 0.05 * rng.normal(size=(500, 3, 9)) + origin.T
    steps = 0.5 * rng.normal(size=(4, 1, 3)) + 0.02 * rng.normal(size=(4, 9, 3))
    thresholds = 2 + np.einsum("cbr,br->cb", steps, origin) + 0.02 * rng.normal(size=(4, 9))
    reached = np.any(old[..., None] + np.einsum("nrb,cbr->ncb", products, steps) >= thresholds, axis=2)
    kept = np.asarray(jax.jit(bounds.may_reach)(old, products, bounds.reach_of(steps, thresholds, origin)))
    assert reached.any() and kept[reached].all()
    assert kept.sum() < 2 * reached.sum()
