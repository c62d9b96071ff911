"""`evaluate` and `run_audit` measure the same thing."""

import jax
import numpy as np
import pytest

import wring_jax as wj
from wring_jax.report.debiasing import Debiasing
from wring_jax.report.tables import concept_caption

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


@pytest.mark.filterwarnings("ignore::wring_jax.WringWarning")
@pytest.mark.parametrize("groups", [3, 7])
def test_a_list_with_no_label_has_no_figure_however_many_lists_there_are(groups):
    rng, count = np.random.default_rng(0), 10
    rows, queries = rng.normal(size=(1000, 16)), rng.normal(size=(111, 16))
    codes = np.where(np.arange(1000) < 42, np.arange(1000) % groups, -1)
    replicates = [np.split(rng.permutation(1000), [200]) for _ in range(count)]
    labels = {"kind": [None if code < 0 else f"kind {code}" for code in codes]}
    result = wj.run_audit(rows, queries, labels=labels, top_k=10, replicates=replicates, min_group=0)

    scores = queries @ (rows / np.linalg.norm(rows, axis=1, keepdims=True)).T
    lists = np.array([target[np.argsort(-scores[:, target])[:, :10]] for _, target in replicates])
    is_empty = (codes[lists] < 0).all(axis=2).ravel()
    assert 0.3 < is_empty.mean() < 0.9
    for metric in METRICS:
        np.testing.assert_array_equal(result.results[metric].isna(), is_empty, err_msg=metric)
    assert concept_caption(Debiasing.named(result, None, None), "kind").endswith(
        f"no figure for {is_empty.mean():.0%} of lists"
    )
