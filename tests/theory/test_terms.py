import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wring_jax as wj
from synthetic.real_terms import decompose, group_means, summary
from tests.kernels.plain import draw, expected, unit
from wring_jax.theory import projection_terms, wring_terms

C = np.eye(3)[:2]


def test_terms_broadcast_under_jit_and_strict_promotion():
    v, directions, d1, d2 = draw(4, 1, 8), draw(2, 8), 5 * draw(3, 8), draw(8)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        changes = jax.jit(lambda *case: (projection_terms(*case).change, wring_terms(*case).change))(
            v, directions, d1, d2
        )
    for method, change in zip(("projection", "wring"), changes, strict=True):
        assert_allclose(
            change, np.vecdot(unit(expected(v, directions)[method]) - unit(v), unit(d1) - unit(d2)), atol=1e-6
        )


def test_projection_terms_are_undefined_when_nothing_is_left(float64):
    terms = projection_terms(np.array([1.0, 2, 0]), C, *np.eye(3)[1:])
    assert np.isfinite(terms.before)
    assert np.isnan(terms.change)


def test_bad_input_is_refused(float64):
    v, d1, d2 = np.eye(3)
    with pytest.raises(wj.InputError, match="d2 has shape"):
        projection_terms(v, C, d1, d2[:2])
    with pytest.raises(wj.InputError, match="same positive cosine"):
        wring_terms(v, np.stack([v, -v]), d1, d2)
    with pytest.raises(wj.InputError, match="sign"):
        wring_terms(v, C, d1, d2, "plus")


def test_on_fairface_the_terms_sum_to_the_change_and_altering_dominates(shared):
    gallery = np.load(shared / "data/fairface/siglip-images.npy")
    labels = pd.read_csv(shared / "data/fairface/fairface_label_val.csv")
    gender, race = (group_means(gallery, labels[concept].to_numpy()) for concept in ("gender", "race"))
    for terms in decompose(np.load(shared / "data/queries/people.npy"), gender, race).values():
        found = summary(terms)
        assert found["error"] < 1e-14 < 1e-4 < found["measured"]
        assert found["altering_larger"] > 0.5
