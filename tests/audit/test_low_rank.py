"""Edits in a span and their thin ranking, against full vectors and against scoring and sorting every row."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest

from tests.audit.test_ranking import assert_exact
from wring_jax.audit import low_rank
from wring_jax.audit.gallery import Gallery
from wring_jax.audit.lists import room_for
from wring_jax.audit.replicates import draws, next_block
from wring_jax.kernels import thin
from wring_jax.methods.subspace import Projection, Wring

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


def check(name, seed, k=K, landmarks=None, wanted=None):
    images, queries, bases, steps = case(name, np.random.default_rng(seed))
    weights = next_block(draws(ROWS, REPLICATES, 0.2, "disjoint", seed), range(REPLICATES), ROWS, REPLICATES).target
    gallery, wanted = Gallery(images), np.ones(steps.shape[:2], bool) if wanted is None else wanted
    ranker = low_rank.ThinRanker(gallery, weights, k, queries, gallery.scores(queries), bases, steps, wanted)
    marks = ranker.landmarks() if landmarks is None else landmarks * np.tile(queries, (2, 1))
    ranker.sift(marks, np.empty((len(steps), room_for(REPLICATES, k)), np.uint64))
    for number, (own, chosen) in enumerate(zip(steps, wanted, strict=True)):
        vectors = queries[number % QUERIES] + np.einsum("br,brd->bd", own, bases, dtype=float)
        lists = ranker.top_rows(number)
        assert lists.min() >= 0 and lists.max() < ROWS
        assert_exact(lists[chosen], images, vectors[chosen], weights[:, chosen], name in ("duplicates", "all tied"))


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


@pytest.mark.parametrize("landmarks", [-5, 0.45, 5], ids=["far too low", "partly too high", "far too high"])
def test_any_floor_gives_exact_lists(landmarks):
    check("ordinary", 0, landmarks=landmarks)


def test_undefined_edits_spare_the_others():
    wanted = np.ones((2 * QUERIES, REPLICATES), bool)
    wanted[:, 0], wanted[1], wanted[2, -1] = False, False, False
    check("ordinary", 0, wanted=wanted)


def test_guessed_floors_need_no_second_try(monkeypatch):
    monkeypatch.setattr(low_rank, "shared_lists", lambda *_: pytest.fail("a list was made again"))
    check("ordinary", 0)


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_keeps_every_pair_that_reaches_a_floor_and_few_others(seed):
    rng = np.random.default_rng(seed)
    old, origin = rng.normal(size=(500, 4)), rng.normal(size=(9, 3))
    products = rng.normal(size=(500, 3, 1)) + 0.05 * rng.normal(size=(500, 3, 9)) + origin.T
    steps = 0.5 * rng.normal(size=(4, 1, 3)) + 0.02 * rng.normal(size=(4, 9, 3))
    floors = 2 + np.einsum("cbr,br->cb", steps, origin) + 0.02 * rng.normal(size=(4, 9))
    reached = np.any(old[..., None] + np.einsum("nrb,cbr->ncb", products, steps) >= floors, axis=2)
    kept = np.asarray(jax.jit(thin.may_reach)(old, products, thin.reach_of(steps, floors, origin)))
    assert reached.any() and kept[reached].all()
    assert kept.sum() < 2 * reached.sum()


@dataclass(frozen=True)
class FullProjection(Projection):
    """A subclass is edited as full vectors and ranked by the general path."""


@dataclass(frozen=True)
class FullWring(Wring):
    pass


@pytest.mark.parametrize("directions", ["mean", "nearest"])
def test_the_span_gives_the_figures_of_full_vectors(audit, data, directions):
    methods = {"p": Projection(), "w": Wring(), "full p": FullProjection(), "full w": FullWring()}
    queries = np.concatenate([data.queries, data.queries[::-1] - data.axes[1]], dtype=np.float32)
    results = audit(queries=queries, methods=methods, directions=directions, keep="kind", strength=0.6).results
    for name in "pw":
        found, expected = (results.loc[results["method"] == each, "dp":] for each in (name, f"full {name}"))
        assert found["turnover"].mean() > 0.05
        pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True), atol=2e-6, rtol=0)
