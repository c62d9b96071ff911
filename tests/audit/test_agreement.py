"""`evaluate` and `run_audit` measure the same thing."""

import jax
import numpy as np
import pytest

import wring_jax as wj

METHODS = {"baseline": None, "projection": "projection", "wring": "wring", "leace": "leace"}
METRICS = ["dp", "max_skew", "ndkl", "kl"]


@pytest.fixture(scope="module")
def arguments(data):
    # On this split no two listed scores are within 8e-7, so rounding cannot reorder a list.
    return data.images, data.queries, data.codes[0], jax.random.key(11), 2, 100


@pytest.fixture(scope="module")
def results(audit, arguments):
    is_reference = np.asarray(wj.replicate(None, *arguments).reference)
    split = np.flatnonzero(is_reference), np.flatnonzero(~is_reference)
    return audit(methods=list(METHODS)[1:], replicates=[split], bootstraps=1).results


@pytest.mark.parametrize("name", METHODS)
def test_evaluate_and_run_audit_agree_on_one_split(data, arguments, results, name):
    evaluated = wj.evaluate(METHODS[name], *arguments, watch={"kind": (data.codes[1], 3)})
    for concept, parity in (("tone", evaluated), ("kind", evaluated.watched["kind"])):
        audited = results[(results["method"] == name) & (results["concept"] == concept)]
        expected = np.transpose([*(getattr(parity, metric) for metric in METRICS), evaluated.overlap])
        np.testing.assert_allclose(audited[[*METRICS, "overlap"]], expected, atol=1e-6, equal_nan=False)
