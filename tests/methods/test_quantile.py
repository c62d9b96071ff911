from dataclasses import replace

import jax
import numpy as np
import pytest

from tests.methods.normal import DIM, evidence, fitted, gallery, top
from wring_jax.kernels.flags import Flag
from wring_jax.methods import get
from wring_jax.methods.survey import survey_fitted

ROWS, GROUP, OTHER, QUERIES = gallery()


def edited(spec, **options):
    return fitted(get(spec), evidence(**options), QUERIES)[1]


def test_it_balances_the_top_k_where_equal_means_do_not():
    # Chance alone moves the share by 0.01.
    assert np.all(GROUP[top(edited("leace").vectors)].mean(axis=1) > GROUP.mean() + 0.05)
    found = edited("quantile")
    np.testing.assert_allclose(GROUP[top(found.vectors)].mean(axis=1), GROUP.mean(), atol=0.025)
    assert not np.any(found.flags)


def test_scores_that_are_at_hand_give_the_same_edit():
    method, facts = get("quantile"), evidence()
    state, expected = fitted(method, facts, QUERIES)
    found = jax.jit(method.edit)(state, QUERIES, replace(facts, scores=ROWS @ QUERIES.T))
    np.testing.assert_allclose(found.vectors, expected.vectors, atol=1e-5)


def test_it_reaches_a_target():
    found = edited("quantile:limit=1", target=(0.4, 0.6))
    np.testing.assert_allclose(GROUP[top(found.vectors)].mean(axis=1), 0.6, atol=0.025)


def test_it_gives_up_no_more_relevance_than_its_limit_and_says_so():
    start, found = edited("leace").vectors, edited("quantile:limit=0.035", target=(0.05, 0.95))
    scores = np.asarray(start) @ ROWS.T
    before, after = (np.take_along_axis(scores, top(v), axis=1).mean(axis=1) for v in (start, found.vectors))
    np.testing.assert_allclose((before - after) / scores.std(axis=1), 0.035, atol=0.012)
    assert np.all(found.flags == Flag.STOPPED_SHORT)


def test_a_kept_concept_keeps_its_shares():
    before, free, kept = (
        OTHER[top(vectors)].mean(axis=1)
        for vectors in (QUERIES, edited("quantile").vectors, edited("quantile:limit=0.2", keep=True).vectors)
    )
    assert np.abs(free - before).max() > 0.05
    np.testing.assert_allclose(kept, before, atol=0.025)


@pytest.fixture(scope="module")
def served():
    method, facts = get("quantile"), evidence(keep=True)
    state, expected = fitted(method, facts, QUERIES)
    return *jax.jit(type(method).for_service)(method, state, facts), expected


def test_in_service_it_needs_no_gallery_and_gives_the_same_vectors(served):
    method, state, expected = served
    facts = replace(evidence(keep=True), gallery=None, reference=None)
    np.testing.assert_allclose(jax.jit(method.edit)(state, QUERIES, facts).vectors, expected.vectors, atol=1e-4)
    assert "gallery" not in survey_fitted(method, state, evidence(keep=True), QUERIES).reads
    assert max(max(np.shape(array), default=0) for array in state.values()) == DIM


def test_in_service_its_edit_has_no_loop_sort_or_solve(served):
    method, state, _ = served
    text = jax.jit(method.edit).lower(state, QUERIES, evidence(keep=True)).as_text()
    assert "dot_general" in text
    assert not [name for name in ("while", "sort", "custom_call", "erf") if name in text]
