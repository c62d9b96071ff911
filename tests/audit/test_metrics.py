"""The audit's figures against plain NumPy, closed forms and the reference implementation."""

import runpy
from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy, hypergeom, t

import wring_jax as wj
from benchmarks import baseline
from wring_jax.kernels import batching
from wring_jax.metrics.retrieval import list_parity


def cube(result, column="dp"):
    """(methods, concepts, replicates, queries)"""
    table = result.results
    return (
        table[column]
        .to_numpy()
        .reshape([table[key].nunique() for key in ("method", "concept", "replicate", "query_index")])
    )


@pytest.mark.parametrize("directions", ["mean", "nearest"])
def test_each_query_agrees_with_plain_numpy(resampled_audit, data, directions):
    expected = baseline.sweep(
        data.images, data.codes, data.queries, 100, baseline.resampled(1500, 8), directions == "nearest"
    )
    np.testing.assert_allclose(cube(resampled_audit(directions=directions)), expected.transpose(1, 2, 0, 3), atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*spreadsheet")
@pytest.mark.parametrize("directions", ["mean", "nearest"])
def test_each_query_agrees_with_the_reference_on_fairface(shared, directions):
    oracle, folder = runpy.run_path(str(shared / "reference/audit.py")), shared / "data/fairface"
    images, queries = np.load(folder / "siglip-images.npy"), np.load(shared / "data/queries/people.npy")
    labels, methods = pd.read_csv(folder / "fairface_label_val.csv"), ["baseline", "projection", "wring", "difference"]
    replicates = list(oracle["replicates"](5000, 3, 0.2, 7))
    options = {"debias": "race", "watch": "gender", "top_k": 400, "directions": directions, "methods": methods}
    found = cube(wj.run_audit(images, queries, labels=labels, replicates=replicates, **options))

    images, queries, race = oracle["unit"](images), oracle["unit"](queries), labels["race"].to_numpy(str)
    expected = np.empty(found.shape)
    for number, (reference, target) in enumerate(replicates):
        side = (images[reference], race[reference])
        means = oracle["group_means"](*side) if directions == "mean" else oracle["nearest_means"](queries, *side)
        for row, vectors in enumerate(map(oracle["edited"](queries, means).get, methods)):
            chosen = oracle["top"](vectors, images[target], 400)
            expected[row, :, number] = [
                oracle["parity"](chosen, labels[c].to_numpy(str)[target]) for c in ("race", "gender")
            ]
    # Two scores that tie within float32 rounding can swap one image, with its repeats.
    assert np.mean(np.abs(found - expected) > 1e-6) < 0.002
    assert np.abs(found - expected).max() < 4 / 400


def plain_fairness(codes, expected):
    codes = codes[codes >= 0]
    shares = np.cumsum(np.eye(len(expected))[codes], axis=0) / np.arange(1, len(codes) + 1)[:, None]
    ndkl = np.average(entropy(shares, expected[None], axis=1), weights=1 / np.log2(np.arange(len(codes)) + 2))
    return (
        np.abs(shares[-1] - expected).max(),
        np.log((shares[-1] / expected).max()),
        ndkl,
        entropy(shares[-1], expected),
    )


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("least", "groups", "k"), [(0, 2, 1000), (0, 7, 97), (-1, 4, 97), (0, 3, 1), (0, 40, 200)])
def test_measures_follow_their_definitions(least, groups, k, platform, monkeypatch):
    monkeypatch.setattr(batching, "by_device", lambda *both: both[platform != "cpu"]())
    rng = np.random.default_rng(0)
    codes, expected = rng.integers(least, groups, (5, k)), rng.dirichlet(np.ones(groups), 5)
    with jax.numpy_rank_promotion("raise"):
        found = list_parity(codes, np.float32(expected))[1:]
    np.testing.assert_allclose(np.transpose(found), list(map(plain_fairness, codes, expected)), atol=1e-5)


def test_a_list_with_no_labels_is_undefined_not_fair():
    assert np.isnan(list_parity(np.full(4, -1, np.int32), np.float32([0.5, 0.5]))[1:]).all()


def test_overlap_skew_ndkl_and_precision_match_full_sorting(resampled_audit, data):
    queries = pd.DataFrame({"query": list("abcdef"), "embedding": list(data.queries), "relevant": "kind=Cat|fox"})
    result, images, (tone, kind) = (
        resampled_audit(queries=queries),
        baseline.normalised(data.images),
        data.codes,
    )
    reference, target = next(iter(baseline.resampled(1500, 1)))
    means = np.stack([images[reference][tone[reference] == group].mean(axis=0) for group in (0, 1)])
    versions = baseline.three_versions(baseline.normalised(data.queries), means)
    lists = [target[np.argsort(-version @ images[target].T, axis=1)[:, :100]] for version in versions]
    for method, query in np.ndindex(3, 6):
        rows = lists[method][query]
        shared = sum((Counter(rows) & Counter(lists[0][query])).values()) / 100
        expected = [*plain_fairness(kind[rows], np.bincount(kind[target]) / 1200), shared, np.mean(kind[rows] != 1)]
        found = [
            cube(result, name)[method, 1, 0, query] for name in ("dp", "max_skew", "ndkl", "kl", "overlap", "precision")
        ]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_summary_averages_queries_then_replicates(resampled_audit):
    result = resampled_audit()
    dp, summary = cube(result).astype(float), result.summary
    change, margin = dp - dp[0], t.ppf(0.975, 7) * dp.mean(axis=3).std(axis=2, ddof=1)
    np.testing.assert_allclose(summary["dp_std"], dp.mean(axis=3).std(axis=2).ravel(), atol=1e-6)
    np.testing.assert_allclose(summary["dp_high"], (dp.mean(axis=(2, 3)) + margin).ravel(), atol=1e-6)
    np.testing.assert_allclose(summary["abs_change"], np.abs(change).mean(axis=(2, 3)).ravel(), atol=1e-6)
    np.testing.assert_allclose(
        summary["relative_change"], (np.abs(change) / dp[0]).mean(axis=(2, 3)).ravel(), atol=1e-5
    )
    assert np.all(np.abs(change) <= cube(result, "turnover") + 1e-6)


def test_chance_is_the_hypergeometric_mean_gap(audit):
    counts = np.arange(101)
    expected = hypergeom(1200, 600, 100).pmf(counts) @ np.abs(counts / 100 - 0.5)
    assert audit().summary["chance"][0] == pytest.approx(expected, rel=0.08)


def test_a_zero_baseline_has_no_relative_change(audit):
    summary = audit(top_k=1200).summary
    assert (summary["dp"] == 0).all()
    assert summary["relative_change"].isna().all()


def test_replicates_that_lack_a_group_are_counted_and_left_out(resampled_audit, data):
    labels = data.labels.copy()
    labels.loc[:5, "tone"] = "rare"
    lacking = sum(reference.min() > 5 for reference, _ in baseline.resampled(1500, 8))
    with pytest.warns(wj.WringWarning) as said:
        result = resampled_audit(labels=labels)
    summary, means = result.summary.query("method == 'wring'"), cube(result)[2].astype(float).mean(axis=2)
    assert any(f"in {lacking} of 8 replicates, the reference side lacks a group" in str(w.message) for w in said)
    assert 0 < lacking < 8
    assert summary["replicates_skipped"].tolist() == [lacking] * 2
    assert np.nanmin(means) > 0
    np.testing.assert_allclose(summary[["dp", "dp_std"]].T, [np.nanmean(means, 1), np.nanstd(means, 1)], atol=1e-6)


def test_rare_groups_are_pooled_when_most_replicates_would_lack_one(audit, data):
    labels = data.labels.copy()
    labels.loc[:39, "tone"] = [f"rare {row // 4}" for row in range(40)]
    with pytest.warns(wj.WringWarning) as said:
        assert audit(labels=labels).run["concepts"]["tone"]["groups"]["other (rare)"] == 40
        with pytest.raises(wj.InputError, match="`min_group`"):
            audit(labels=labels, min_group=0)
    assert any("pooled" in str(w.message) for w in said)


def test_unlabelled_rows_are_left_out_for_that_concept_alone(audit, data):
    labels = data.labels.copy()
    labels.loc[::3, "kind"] = None
    with pytest.warns(wj.WringWarning, match="no label in 500"):
        gappy = cube(audit(labels=labels))
    whole = cube(audit())
    np.testing.assert_array_equal(gappy[:, 0], whole[:, 0])
    assert 0 < np.abs(gappy[:, 1] - whole[:, 1]).mean() < 0.05
