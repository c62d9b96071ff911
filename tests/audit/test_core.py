"""The pure functions: `parity`, `soft_parity`, `evaluate`, `measure`, and a debiaser's call."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import wring_jax as wj
from benchmarks.baseline import normalised, sweep
from tests.audit.test_metrics import plain_fairness

RANDOM = np.random.default_rng(0)
SCORES, GROUPS = RANDOM.normal(size=(3, 3, 200)).astype(np.float32), RANDOM.integers(-1, 3, 200)
SHARES = np.bincount(GROUPS + 1)[1:] / np.sum(GROUPS >= 0)


@pytest.mark.parametrize("expected", [None, [0.2, 0.3, 0.5]])
def test_parity_follows_its_definitions_in_any_batch(expected):
    """As many batch entries as groups, which is where a wrong broadcast would pass unnoticed."""
    found = jax.jit(lambda scores: wj.metrics.parity(scores, GROUPS, 30, num_groups=3, expected=expected))(SCORES)
    lists = GROUPS[np.argsort(-SCORES, axis=-1)[..., :30]].reshape(9, 30)
    plain = [plain_fairness(codes, np.array(expected or SHARES)) for codes in lists]
    np.testing.assert_allclose(np.reshape(found[1:], (4, 9)).T, plain, atol=1e-5)


def test_bad_values_are_refused_or_under_jit_undefined():
    for options, words in [
        ({"num_groups": 2}, "from 0 to 1"),
        ({"k": 201}, "from 1 to 200"),
        ({"groups": SCORES[0, 0]}, "integers"),
    ]:
        with pytest.raises(wj.InputError, match=words):
            wj.metrics.parity(**{"scores": SCORES, "groups": GROUPS, "k": 30, "num_groups": 3} | options)
    assert np.isnan(jax.jit(lambda groups: wj.metrics.parity(SCORES, groups, 30, num_groups=2).dp)(GROUPS)).all()
    spoilt = np.where(np.arange(3)[:, None] == 1, np.nan, SCORES[0])
    assert np.isnan(wj.metrics.parity(spoilt, GROUPS, 30, num_groups=3).dp).tolist() == [False, True, False]


def test_soft_parity_tends_to_dp_and_its_gradient_is_the_slope():
    soft = jax.jit(lambda scores, heat: wj.metrics.soft_parity(scores, GROUPS, 30, num_groups=3, temperature=heat))
    evenly = np.argsort(np.argsort(SCORES)).astype(np.float32)
    np.testing.assert_allclose(soft(evenly, 1e-4), wj.metrics.parity(evenly, GROUPS, 30, num_groups=3).dp, atol=1e-4)
    np.testing.assert_allclose(soft(5 * SCORES + 2, 0.1), soft(SCORES, 0.1), atol=1e-5)
    along = np.float32(GROUPS == 0)
    slope = jax.grad(lambda step: soft(SCORES + step * along, 0.3).sum())(1.0)
    rise = (soft(SCORES + 1.01 * along, 0.3) - soft(SCORES + 0.99 * along, 0.3)).sum()
    np.testing.assert_allclose(slope, rise / 0.02, rtol=0.01)


@dataclass(frozen=True)
class Soften(wj.methods.Method):
    share: float

    def __post_init__(self):
        if not 0 <= self.share <= 1:
            raise ValueError("share must be from 0 to 1")

    def edit(self, state, queries, evidence):
        return queries + self.share * (wj.wring(queries, evidence.directions) - queries)


def test_a_vmap_over_settings_and_keys_agrees_with_plain_numpy(data):
    (tone, kind), traces = data.codes, []

    def one(share, key):
        traces.append(1)
        return wj.evaluate(Soften(share), data.images, data.queries, tone, key, 2, 100, watch={"kind": (kind, 3)})

    keys = jax.random.split(jax.random.key(0), 3)
    found = jax.jit(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))(jnp.array([0.0, 1.0]), keys)
    held_out = [np.asarray(wj.replicate(None, data.images, data.queries, tone, key, 2, 100).reference) for key in keys]
    assert [side.sum() for side in held_out] == [300] * 3 and len({side.tobytes() for side in held_out}) == 3
    sides = [(np.flatnonzero(side), np.flatnonzero(~side)) for side in held_out]
    expected = sweep(data.images, data.codes, data.queries, 100, sides)[:, ::2].transpose(2, 1, 0, 3)
    np.testing.assert_allclose([found.dp, found.watched["kind"].dp], expected, atol=1e-6)
    assert len(traces) == 1
    assert np.all(found.overlap[0] == 1) and np.all(found.overlap[1] < 0.9)
    with pytest.raises(ValueError, match="from 0 to 1"):
        Soften(2.0)


def test_evaluate_takes_every_form_of_method_and_has_a_gradient(data):
    given = data.images, data.queries, data.codes[0], jax.random.PRNGKey(0), 2, 100
    by_name = wj.evaluate("wring", *given)
    np.testing.assert_array_equal(wj.evaluate(wj.wring, *given).dp, by_name.dp)
    debiaser = wj.fit(data.images, labels=data.labels, debias="tone")
    np.testing.assert_array_equal(
        wj.evaluate(debiaser, *given).dp, wj.evaluate(debiaser.apply(data.queries), *given).dp
    )
    assert jax.grad(lambda size: wj.evaluate(lambda q, d: q - size * d[:1], *given).dp.sum())(0.5) == 0


@pytest.mark.parametrize("fault", ["a missing group", "a zero row"])
def test_an_undefined_replicate_is_flagged_and_never_zero(data, fault):
    images, groups = data.images.copy(), data.codes[0] * (fault != "a missing group")
    images[5] *= fault != "a zero row"
    found = wj.evaluate("wring", images, data.queries, groups, jax.random.PRNGKey(0), 2, 100)
    assert np.all(found.flags) and np.isnan([found.dp, found.kl, found.overlap]).all()


def test_measure_takes_rows_or_ids_and_labels_of_any_type():
    rankings, names = np.argsort(-SCORES[0]), np.array(["a", "b", "c", None])[GROUPS]
    with pytest.warns(wj.WringWarning, match="no label"):
        found = wj.measure(rankings, names, k=[30, 10])
        labels = pd.Series(names, [f"id {row}" for row in range(200)]).sample(frac=1, random_state=0)
        by_id = wj.measure(
            {f"q{n}": [f"id {row}" for row in rows] for n, rows in enumerate(rankings)}, labels, [10, 30]
        )
    assert list(found) == ["query", "k", "dp", "max_skew", "ndkl", "kl"]
    expected = [plain_fairness(GROUPS[rows[:k]], SHARES) for rows in rankings for k in (10, 30)]
    np.testing.assert_allclose([found.iloc[:, 2:], by_id.iloc[:, 2:]], [expected] * 2, atol=1e-5)
    for wrong, words in [([[0, -1]], "is -1, which names no row"), ([[0]], "has 1 results"), ([0, 1], "in a list")]:
        with pytest.raises(wj.InputError, match=words):
            wj.measure(wrong, names, k=2)


@pytest.mark.parametrize("method", ["wring:nearest", "leace"])
def test_a_debiaser_is_a_pytree_whose_call_is_pure(data, method):
    debiaser = wj.fit(data.images, labels=data.labels, debias="tone", method=method)
    call = jax.jit(jax.vmap(lambda given, query: given(query), (None, 0)))
    np.testing.assert_allclose(call(debiaser, data.queries), debiaser.apply(data.queries), atol=1e-5)
    if method == "leace":  # no query can then tell the groups' means apart, so neither can a change of it
        gap = np.subtract(*(normalised(data.images)[data.codes[0] == group].mean(axis=0) for group in (0, 1)))
        assert np.abs(jax.grad(lambda query: debiaser(query) @ gap)(data.queries[0])).max() < 1e-5
