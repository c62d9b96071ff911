"""The pure calls: `replicate`, `evaluate(strength=)`, `soft_top_k` and the methods' classes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import wring_jax as wj


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def arguments(data):
    return data.images, data.queries, data.codes[0], jax.random.key(3), 2, 100


@pytest.mark.parametrize("method", ["wring", "rerank"])
def test_replicate_has_the_lists_that_evaluate_measures(data, arguments, method):
    opened, measured = jax.device_get((wj.replicate(method, *arguments), wj.evaluate(method, *arguments)))
    searched = ~opened.reference
    assert searched.sum() == 1200
    share = data.codes[0][opened.rankings].mean(axis=1)
    np.testing.assert_allclose(measured.dp, np.abs(share - data.codes[0][searched].mean()), atol=1e-6)
    common = [len(set(after) & set(before)) for after, before in zip(opened.rankings, opened.baseline, strict=True)]
    np.testing.assert_allclose(measured.overlap, np.divide(common, 100), atol=1e-6)
    np.testing.assert_allclose(
        opened.scores, np.where(searched, opened.edited @ unit(data.images).T, -np.inf), atol=1e-6
    )


def test_strength_is_vmapped_and_moves_in_a_straight_line(data, arguments):
    strengths = jnp.array([0, 0.5, 1])
    opened = jax.vmap(lambda strength: wj.replicate(wj.wring, *arguments, strength=strength))(strengths)
    whole = wj.replicate(wj.wring, *arguments)
    np.testing.assert_allclose(opened.edited[1], unit(unit(data.queries) + whole.edited), atol=1e-6)
    np.testing.assert_array_equal(opened.rankings[0], whole.baseline)
    gaps = jax.vmap(lambda strength: wj.evaluate(wj.wring, *arguments, strength=strength).dp)(strengths)
    shares = data.codes[0][np.asarray(opened.rankings)].mean(axis=-1)
    np.testing.assert_allclose(gaps, np.abs(shares - data.codes[0][~whole.reference].mean()), atol=1e-6)


@dataclass(frozen=True)
class Weighted(wj.methods.Method):
    weights: jax.Array

    def fit(self, evidence):
        return self.weights * (evidence.means[0] - evidence.means[1])

    def edit(self, state, queries, evidence):
        return queries - state


@pytest.mark.parametrize("make", [lambda x: wj.methods.Leace(shrinkage=x), lambda x: Weighted(x * jnp.arange(32) / 32)])
def test_a_gradient_through_the_scores_matches_a_finite_difference(data, make):
    with jax.enable_x64():
        rows, queries = (jnp.asarray(each, jnp.float64) for each in (data.images, data.queries))

        @jax.jit
        @jax.value_and_grad
        def loss(setting):
            scores = wj.replicate(make(setting), rows, queries, data.codes[0], jax.random.key(0), 2, 100).scores
            return (wj.metrics.soft_top_k(scores, 100, 0.3) @ data.codes[1]).mean()

        slope = (loss(0.5001)[0] - loss(0.4999)[0]) / 2e-4
        assert abs(slope) > 0.01
        np.testing.assert_allclose(loss(0.5)[1], slope, rtol=1e-4)


def test_soft_top_k_is_a_sigmoid_about_the_threshold_that_counts_k():
    scores = np.random.default_rng(0).normal(size=50)
    logits = (scores - scores.mean()) / scores.std() / 0.3
    threshold = brentq(lambda threshold: expit(logits - threshold).sum() - 7, -50, 50)
    weights = wj.metrics.soft_top_k([[*scores, -np.inf, -1e9], [*scores, np.nan, 0]], 7, 0.3)
    np.testing.assert_allclose(weights[0], [*expit(logits - threshold), 0, 0], atol=1e-5)
    assert np.isnan(weights[1]).all()
    assert np.isnan(wj.metrics.soft_top_k(scores, 7, 0)).all()
    with pytest.raises(wj.InputError, match="from 1 to 50"):
        wj.metrics.soft_top_k(scores, 51)


def test_every_built_in_method_has_its_class_in_wj_methods():
    kinds = [type(wj.methods.get(name)) for name in wj.methods.names()]
    built_in = [kind for kind in kinds if kind.__module__.startswith("wring_jax.")]
    assert [getattr(wj.methods, kind.__name__) for kind in built_in] == built_in
