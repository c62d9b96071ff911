"""`result.replicate` and `result.explain`, from a fresh result and a loaded one."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import wring_jax as wj


def stored_gaps(result, method, number, concept="tone"):
    return result.results.query("method == @method and replicate == @number and concept == @concept")["dp"]


def gaps(opened, codes):
    return np.abs(codes[opened.rankings].mean(axis=1) - codes[~opened.reference].mean())


@pytest.mark.parametrize("method", ["wring", "leace"])
def test_a_replicate_has_the_stored_gaps_and_examples(result, data, method):
    opened = result.replicate(3, method)
    assert all(isinstance(part, np.ndarray) for part in opened._replace(state=opened.edited))
    np.testing.assert_allclose(gaps(opened, data.codes[0]), stored_gaps(result, method, 3), atol=1e-6)
    examples = result.examples.query("method == @method")["row"]
    np.testing.assert_array_equal(result.replicate(0, method).rankings[:, :10].ravel(), examples)


@dataclass(frozen=True)
class OnTheHost(wj.methods.Method):
    def fit(self, evidence):
        means = np.asarray(evidence.means)
        return means[0] - means[1]

    def edit(self, state, queries, evidence):
        return queries - state


def test_a_fit_on_the_host_is_reopened_at_the_audits_strength(gallery, data, options):
    result = wj.run_audit(gallery, data.queries, methods={"mine": OnTheHost()}, strength=0.5, **options)
    np.testing.assert_allclose(
        gaps(result.replicate(5, "mine"), data.codes[0]), stored_gaps(result, "mine", 5), atol=1e-6
    )
    with pytest.raises(wj.InputError, match=r"wj\.methods\.register"):
        pickle.loads(pickle.dumps(result)).replicate(5, "mine", gallery)


def test_a_method_that_has_changed_since_is_refused(gallery, data, options):
    amount = [1]
    methods = {"mine": lambda queries, directions: queries + amount[0] * (wj.wring(queries, directions) - queries)}
    result = wj.run_audit(gallery, data.queries, methods=methods, **options)
    amount[0] = 0
    with pytest.raises(wj.InputError, match="gaps differ from the audit's"):
        result.replicate(0, "mine")


def test_a_loaded_result_takes_the_gallery_and_checks_it(result, gallery, data, tmp_path):
    result.save(tmp_path)
    loaded = wj.load_result(tmp_path)
    np.testing.assert_allclose(
        gaps(loaded.replicate(3, "leace", gallery), data.codes[0]), stored_gaps(result, "leace", 3), atol=1e-6
    )
    assert loaded.explain("query 2", "wring", gallery).equals(result.explain(1, "wring"))
    relabelled = replace(gallery, labels=gallery.labels.assign(tone=gallery.labels["tone"].to_numpy()[::-1]))
    others = {"no gallery": None, "hash differs": gallery[::-1], "labels of tone differ": relabelled}
    for words, other in others.items():
        with pytest.raises(wj.InputError, match=words):
            loaded.replicate(3, "leace", other)


def test_an_audit_of_a_file_is_reopened_with_its_options(gallery, data, tmp_path):
    gallery.save(path := tmp_path / "gallery.parquet")
    options = {"top_k": [50, 100], "bootstraps": 2, "reference": 200, "seed": 4}
    result = wj.run_audit(
        path, data.queries, debias=["kind", "tone"], methods="wring", target="tone=uniform", **options
    )
    result.save(tmp_path / "out")
    opened = wj.load_result(tmp_path / "out").replicate(1, "wring", wj.load_store(path), debiased="tone", top_k=50)
    stored = result.results.query("debiased == 'tone' and concept == 'tone'")
    stored = stored.query("top_k == 50 and replicate == 1 and method == 'wring'")["dp"]
    assert opened.reference.sum() == 200
    np.testing.assert_allclose(np.abs(data.codes[0][opened.rankings].mean(axis=1) - 0.5), stored, atol=1e-6)


def test_explain_gives_the_stored_shares_and_the_normal_models(result, data):
    table = result.explain(2, "wring", concept="kind")
    for column, method in {"before": "baseline", "after": "wring"}.items():
        stored = result.shares.query(f"method == {method!r} and concept == 'kind' and query_index == 2")
        np.testing.assert_allclose(table[column], stored.set_index("group")["share"][table.index], atol=1e-6)

    rows, shifts, shares = data.images / np.linalg.norm(data.images, axis=1, keepdims=True), [], []
    for number in range(8):
        opened = result.replicate(number, "wring")
        codes = data.codes[1][~opened.reference]
        scores = rows[~opened.reference] @ np.stack([data.queries[2], opened.edited[2]]).T
        groups = [((scores - scores.mean(axis=0)) / scores.std(axis=0))[codes == code] for code in range(3)]
        shifts.append([np.diff([group.mean(axis=0), group.std(axis=0)])[:, 0] for group in groups])
        thresholds = np.linspace(0, 4, 40_001)
        counts = np.array([len(group) * norm.sf(thresholds, *norm.fit(group[:, 1])) for group in groups])
        shares.append(counts[:, np.abs(counts.sum(axis=0) - 100).argmin()] / 100)
    np.testing.assert_allclose(table[["mean_shift", "spread_change"]], np.mean(shifts, axis=0), atol=1e-4)
    np.testing.assert_allclose(table["normal_share"], np.mean(shares, axis=0), atol=2e-4)


def test_the_moments_explain_most_of_a_planted_change(result):
    table = result.explain(0, "wring")
    assert table["change"].abs().min() > 0.3
    assert table["unexplained"].abs().max() < 0.1
    np.testing.assert_allclose(table["predicted_change"] + table["unexplained"], table["after"] - table["before"])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda result: result.replicate(8, "wring"), "from 0 to 7"),
        (lambda result: result.replicate(0, "wrong"), "Did you mean 'wring'"),
        (lambda result: result.explain("query 7", "wring"), "no query 'query 7'"),
        (lambda result: result.explain(6, "wring"), "from 0 to 5"),
        (lambda result: result.explain(0, "wring", concept="age"), "tone, kind"),
    ],
)
def test_what_the_audit_lacks_is_refused(result, call, words):
    with pytest.raises(wj.InputError, match=words):
        call(result)


def test_an_earlier_versions_result_says_what_it_lacks(gallery):
    old = wj.load_result(Path(__file__).parents[1] / "audit/kept/result-v2")
    with pytest.raises(wj.InputError, match="without its queries"):
        old.replicate(0, next(iter(old.run["settings"]["methods"])), gallery)
