"""Splits, intervals, the test for bias, depths and comparisons."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import wring_jax as wj
from benchmarks.baseline import sweep
from experiments import simulation
from tests.audit.test_metrics import cube
from wring_jax.audit.shuffles import shuffled, shuffled_gaps
from wring_jax.audit.splits import holdouts, resamples
from wring_jax.data.concepts import Concept


def sides(draw, clusters=None, count=8):
    return np.array(list(draw(1500, count, clusters=clusters).sides()), int).transpose(1, 2, 0)


def test_holdout_searches_each_other_row_once_and_agrees_with_plain_numpy(audit, data):
    reference, target = sides(holdouts)
    assert np.all(reference + target == 1) and np.all(reference.sum(axis=0) == 300)
    draws = [(np.flatnonzero(ours), np.flatnonzero(theirs)) for ours, theirs in zip(reference.T, target.T, strict=True)]
    expected = sweep(data.images, data.codes, data.queries, 100, draws)
    np.testing.assert_allclose(cube(audit()), expected.transpose(1, 2, 0, 3), atol=1e-6)


def test_a_cluster_stays_on_one_side():
    clusters = pd.factorize(np.random.default_rng(0).zipf(1.3, 1500))[0]
    reference, target = (pd.DataFrame(side > 0).groupby(clusters).any() for side in sides(holdouts, clusters))
    assert reference.any(axis=None) and not (reference & target).any(axis=None)


def test_every_metric_has_the_interval_of_nadeau_and_bengio(conservative):
    result = conservative()
    for name in ("dp", "max_skew", "ndkl", "kl", "overlap", "change"):
        means = cube(result, name).astype(float).mean(axis=3).reshape(6, 8)
        margin = stats.t.ppf(0.975, 7) * means.std(axis=1, ddof=1) * np.sqrt(1 / 8 + 1200 / 300)
        np.testing.assert_allclose(result.summary[f"{name}_high"], means.mean(axis=1) + margin, atol=1e-5)
    each = cube(result).astype(float)[0, 0]
    margin = stats.t.ppf(1 - 0.025 / 6, 7) * each.std(axis=0, ddof=1) * np.sqrt(1 / 8 + 4)
    np.testing.assert_allclose(result.by("query")["dp_low"][:6], each.mean(axis=0) - margin, atol=1e-5)


@pytest.mark.parametrize("people", [60, 1500], ids=["own permutations", "offsets"])
def test_a_shuffle_moves_whole_clusters_and_keeps_their_labels(people):
    generator = np.random.default_rng(0)
    clusters, groups = np.repeat(np.arange(people), generator.integers(1, 5, people)), generator.integers(-1, 3, people)
    counts, codes = np.uint8(clusters % 5 > 0), np.int8(groups[clusters])
    labels = shuffled(Concept.unnamed(codes, 3), counts, clusters, 20, [0])
    every = labels.labels[labels.starts[:, None] + np.arange(20)][counts > 0]
    of_people = pd.DataFrame(every).groupby(clusters[counts > 0])
    assert (of_people.nunique() == 1).all(axis=None) and len(np.unique(every, axis=1).T) == 20
    np.testing.assert_array_equal(
        np.sort(of_people.first(), axis=0).T, [np.sort(groups[np.arange(people) % 5 > 0])] * 20
    )

    def shares(rows):
        return np.stack([(rows == group).sum(axis=0) / (rows >= 0).sum(axis=0) for group in range(3)])

    gaps = shuffled_gaps(np.flatnonzero(counts)[None, :40], labels)
    np.testing.assert_allclose(gaps[0], np.abs(shares(every[:40]) - shares(every)).max(axis=0), atol=1e-6)


@pytest.mark.parametrize(("shots", "shift", "cluster"), [(1, 0, None), (5, 0, "person"), (5, 0, None), (1, 1.0, None)])
def test_verdicts_and_intervals_hold_in_a_short_simulation(shots, shift, cluster):
    """With a true rate of 5%, 4 or more in 16 has a chance of under 1%."""
    found = simulation.trials(16, shots, shift, cluster, methods=())
    if shift:
        assert found["bias_found"].min() > 0.8
    else:
        assert found[["bias_found", "found_in_a_query"]].max(axis=None) < 4 / 16
    assert found["covered"].min() > 0.75


def test_exact_and_near_copies_are_a_cluster_unasked(audit, data):
    rows = np.arange(1500) // 5
    images, labels = data.images[rows], data.labels.iloc[rows].reset_index(drop=True).assign(person=rows)
    with pytest.warns(wj.WringWarning, match=r"exact copies of rows \(1,200\)"):
        unasked, named = (audit(gallery=images, labels=labels, cluster=name, methods=[]) for name in (None, "person"))
    pd.testing.assert_frame_equal(unasked.summary, named.summary)
    assert unasked.summary["chance"][0] > 1.8 * audit().summary["chance"][0]
    near = images + np.random.default_rng(0).normal(0, 0.01, images.shape)
    with pytest.warns(wj.WringWarning, match=r"near copies of rows \(1,200\)"):
        unasked, named = (audit(gallery=near, labels=labels, cluster=name, methods=[]) for name in (None, "person"))
    pd.testing.assert_frame_equal(unasked.summary, named.summary)
    assert not named.run["notes"]


def test_the_whole_gallery_is_searched_once_with_labels_from_a_reference_set(audit, data):
    known = wj.load_store(data.images[1200:], {"Tone": data.labels["tone"][1200:].str.upper().tolist()})
    result = audit(gallery=data.images[:1200], labels=data.labels[:1200], split="none", reference_set=known)
    expected = sweep(data.images, data.codes, data.queries, 100, [(np.arange(1200, 1500), np.arange(1200))])
    np.testing.assert_allclose(cube(result), expected.transpose(1, 2, 0, 3), atol=1e-6)
    assert result.summary["dp_low"].isna().all() and result.summary["p_value"][0] == 1 / 401


@pytest.mark.slow
def test_several_depths_are_the_separate_runs(audit):
    methods = "wring,quantile,quantile:limit=0.1,rerank"  # two share a basis, and depend on k
    both = audit(top_k=[100, 10], methods=methods)
    for k in (10, 100):
        alone = audit(top_k=k, methods=methods).summary
        pd.testing.assert_frame_equal(both.summary.query("top_k == @k").reset_index(drop=True), alone, atol=1e-6)


def test_the_shares_say_who_is_favoured(audit):
    result = audit(methods=[])
    shares = result.shares.query("concept == 'tone' and group == 'dark'")
    np.testing.assert_allclose(shares["share"] - shares["expected"], cube(result)[0, 0].mean(axis=0), atol=1e-6)


def test_a_comparison_is_the_corrected_paired_t_test(audit, conservative, data):
    result = conservative()
    kl = cube(result, "kl").astype(float).mean(axis=3)
    differences = kl[2, 1] - kl[1, 1]
    statistic = stats.ttest_1samp(differences, 0).statistic / np.sqrt(1 + 8 * 4)
    row = wj.compare(result, method="wring", against="projection", metric="kl").set_index("concept").loc["kind"]
    assert row["difference"] == pytest.approx(differences.mean(), abs=1e-6)
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(abs(statistic), 7), abs=1e-4)

    other = conservative(queries=data.queries + np.float32(data.axes[1]))
    models = wj.compare(other, result)
    np.testing.assert_allclose(models["difference"], other.summary["dp"] - result.summary["dp"], atol=1e-6)
    assert models["low"][0] > 0
    for changed, words in [({"seed": 1}, "seed"), ({"labels": data.labels[::-1].reset_index(drop=True)}, "labels of")]:
        with pytest.raises(wj.InputError, match=words):
            wj.compare(audit(), audit(**changed))


def test_latex_needs_no_config_and_keeps_names_as_text(audit):
    result = audit(methods={"50%_\\bad": "wring"})
    row = result.summary.iloc[0]
    text = wj.report.latex_table({"one": result, "two": result}, "dp")
    assert f"one & tone & baseline & {100 * row.dp:.1f} {{[}}{100 * row.dp_low:.1f}, " in text
    assert r"50\%\_\textbackslash{}bad" in wj.report.latex_table(wj.compare(result))


def test_the_papers_split_resamples_and_then_cuts():
    generator = np.random.default_rng(0)
    for reference, target in zip(*sides(resamples).swapaxes(1, 2), strict=True):
        drawn = generator.integers(1500, size=1500)
        np.testing.assert_array_equal(
            [reference, target], [np.bincount(each, minlength=1500) for each in np.split(drawn, [300])]
        )
