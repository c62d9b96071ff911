"""Intervals from halves against plain NumPy, and the intervals that stand in where there are no halves."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import wring_jax as wj
from benchmarks.baseline import sweep
from tests.audit.halves import draws, halves_test
from wring_jax.audit.splits import holdouts, holdouts_in_halves

KEPT = Path(__file__).parent / "kept"
TESTED = ["low", "high", "p_value"]


@pytest.fixture(scope="module")
def result(audit):
    return audit()


@pytest.fixture(scope="module")
def gaps(data):
    """The audit's and the halves' `dp`, with the axes replicate, method, concept and query."""
    return [sweep(data.images, data.codes, data.queries, k, each) for k, each in zip((100, 50), draws(), strict=True)]


def interval(table, metric):
    return table[[f"{metric}_low", f"{metric}_high"]].to_numpy()


@pytest.mark.parametrize("is_clustered", [False, True])
def test_halves_are_disjoint_and_keep_clusters_whole(is_clustered):
    clusters = pd.factorize(np.random.default_rng(0).integers(300, size=1001))[0] if is_clustered else None
    reference, target = np.array(list(holdouts_in_halves(1001, 8, clusters=clusters).sides()), int).swapaxes(0, 1)
    rows = (reference + target).reshape(8, 2, 2, 1001)
    assert np.all(rows.sum(axis=1) == 1) and np.all(rows[:, :, 0] == rows[:, :, 1])
    assert len(np.unique(rows[:, 0, 0], axis=0)) == 8 and len(np.unique(reference, axis=0)) == 32
    short_of_a_fifth = np.round(0.2 * rows.sum(axis=3).ravel()) - reference.sum(axis=1)
    assert 0 <= short_of_a_fifth.min() <= short_of_a_fifth.max() < (np.bincount(clusters).max() if is_clustered else 1)
    for side in (reference, target) if is_clustered else ():
        assert (pd.DataFrame(side.T).groupby(clusters).nunique() == 1).all(axis=None)


def test_the_halves_are_fewer_than_100_replicates_and_under_15_percent_of_1000():
    assert len(holdouts_in_halves(1000, 100)) < 100
    assert len(holdouts_in_halves(1000, 1000)) < 150


def test_the_summary_and_each_query_have_the_interval_of_the_halves(result, gaps):
    low, high, _ = halves_test(*(each.mean(axis=3) for each in gaps))
    np.testing.assert_allclose(interval(result.summary, "dp").T, np.clip([low, high], 0, 1).reshape(2, -1), atol=1e-5)
    low, high, _ = halves_test(*gaps, family=6)
    np.testing.assert_allclose(
        interval(result.by("query"), "dp").T, np.clip([low, high], 0, 1).reshape(2, -1), atol=1e-5
    )
    assert (result.run["settings"]["interval"], result.run["without_halves"]) == ("halves", [])


def test_the_halves_change_nothing_but_the_intervals(conservative, result):
    conservative = conservative()
    pd.testing.assert_frame_equal(result.results, conservative.results)
    pd.testing.assert_frame_equal(result.shares, conservative.shares)
    rest = [name for name in result.summary if not name.endswith(("_low", "_high"))]
    pd.testing.assert_frame_equal(result.summary[rest], conservative.summary[rest])
    assert conservative.run["settings"]["interval"] == "conservative" and not conservative.run["notes"]


def test_a_comparison_of_side_effects_takes_its_width_from_the_halves(result, gaps):
    side_effects = [np.abs(each - each[:, :1]).mean(axis=3) for each in gaps]
    expected = halves_test(*(each[:, 2] - each[:, 1] for each in side_effects))
    table = wj.compare(result, method="wring", against="projection", metric="abs_change")
    np.testing.assert_allclose(table[TESTED].T, expected, atol=1e-4)


def test_two_results_are_compared_on_the_replicates_and_halves_that_they_share(audit, result, gaps):
    longer, pair = audit(bootstraps=20), {"method": "wring", "against": "baseline"}
    differences = [(each[:, 2] - each[:, 0]).mean(axis=2) for each in gaps]
    np.testing.assert_allclose(wj.compare(longer, result, **pair)[TESTED].T, halves_test(*differences), atol=1e-4)

    margin = stats.t.ppf(0.975, 7) * differences[0].std(axis=0, ddof=1) * np.sqrt(1 / 8 + 4)
    conservative = replace(
        result,
        results=result.results,
        run=result.run | {"settings": result.run["settings"] | {"interval": "conservative"}},
    )
    for results in ((result, conservative), (conservative, result)):
        with pytest.warns(wj.WringWarning, match="Only one of the results has halves"):
            table = wj.compare(*results, **pair)
        np.testing.assert_allclose(table["high"] - table["difference"], margin, atol=1e-5)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_the_scan_and_the_frontier_take_their_width_from_the_halves(audit, data):
    images, queries, tone = unit(data.images.astype(float)), unit(data.queries.astype(float)), data.codes[0]
    scores = data.axes[1:4] @ images.T
    shows = scores > np.quantile(scores, 0.9, axis=1, keepdims=True)

    def measure(reference, target, k):
        """Projection's change in each word's share, and its gap at half strength."""
        means = np.stack([images[reference][tone[reference] == group].mean(axis=0) for group in range(2)])
        edits = queries - np.reshape([0, 0.5, 1], (3, 1, 1)) * (queries @ np.linalg.pinv(means) @ means)
        before, halfway, after = target[np.argsort(-edits @ images[target].T)[..., :k]]
        gap = np.abs(tone[halfway].mean(axis=1) - tone[target].mean()).mean()
        return [*(shows[:, after].mean(axis=(1, 2)) - shows[:, before].mean(axis=(1, 2))), gap]

    figures = [np.array([measure(*draw, k) for draw in each]) for k, each in zip((100, 50), draws(), strict=True)]
    result = audit(methods="projection", watch=[], frontier=[0.5], scan=np.float32(data.axes[1:4]))
    scan = result.scan.query("method == 'projection'").sort_values("concept")
    np.testing.assert_allclose(scan[TESTED].T, np.array(halves_test(*figures, family=3))[:, :3], atol=1e-4)
    halfway = result.frontier.query("method == 'projection' and strength == 0.5")
    np.testing.assert_allclose(interval(halfway, "dp")[0], np.array(halves_test(*figures))[:2, 3], atol=1e-4)


def test_a_depth_too_short_to_halve_falls_back_alone(audit, data):
    options = {"labels": data.labels.assign(person=np.arange(1500) // 5), "cluster": "person", "watch": []}
    options |= {"top_k": [10, 100], "methods": "projection", "scan": np.float32(data.axes[1:4])}
    with pytest.warns(wj.WringWarning, match="`top_k` of 10 is too short to halve, so the intervals at that depth"):
        result = audit(**options)
    own = holdouts(1500, 8, clusters=np.arange(1500) // 5).sides()
    with pytest.warns(wj.WringWarning, match="replicates are given"):
        conservative = audit(replicates=[tuple(map(np.flatnonzero, sides)) for sides in own], **options)
    for name, column in (("summary", "dp_high"), ("scan", "high")):
        ours, theirs = getattr(result, name), getattr(conservative, name)
        np.testing.assert_array_equal(ours[column] == theirs[column], ours["top_k"] == 10)
    assert result.run["settings"]["interval"] == "halves" and len(result.run["notes"]) == 1
    series = [(each["method"], each["top_k"]) for each in result.run["without_halves"]]
    assert series == [("baseline", 10), ("projection", 10)]


def test_a_group_too_rare_for_halves_makes_only_the_edits_fall_back(audit, data, tmp_path):
    options = {"labels": data.labels.assign(tone=np.where(np.arange(1500) < 3, "dark", "light")), "min_group": 0}
    with pytest.warns(wj.WringWarning) as warnings:
        result, conservative = audit(**options), audit(replicates=draws()[0], **options)
    assert any("too few members" in str(w.message) and "of projection and wring" in str(w.message) for w in warnings)
    is_equal = result.summary["dp_high"] == conservative.summary["dp_high"]
    np.testing.assert_array_equal(is_equal, result.summary["method"] != "baseline")
    result.save(tmp_path)
    recorded = json.loads((tmp_path / "run.json").read_text())["without_halves"]
    assert {each["method"] for each in recorded} == {"projection", "wring"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"cluster": "person"}, "too few clusters"), ({"top_k": 1}, "`top_k` of 1 is too short")],
    ids=["clusters", "depth"],
)
def test_an_audit_that_cannot_be_halved_says_so(audit, data, options, cause):
    labels = data.labels.assign(person=np.arange(1500) // 50)
    with pytest.warns(wj.WringWarning, match=f"{cause}.*conservative"):
        result = audit(labels=labels, methods=[], watch=[], **options)
    means = result.results.groupby("replicate")["dp"].mean()
    margin = stats.t.ppf(0.975, 7) * means.std() * np.sqrt(1 / 8 + 4)
    assert result.summary["dp_low"].item() == pytest.approx(max(means.mean() - margin, 0), abs=1e-5)
    assert result.run["settings"]["interval"] == "conservative"


@pytest.mark.parametrize("split", ["paper", "own bootstraps", "own holdouts"])
def test_other_splits_have_one_t_margin_for_the_interval_and_the_p_value(audit, split):
    usual = draws()[0]
    own = {"own holdouts": usual, "own bootstraps": [(first, np.repeat(rest[:600], 2)) for first, rest in usual]}
    result = audit(**{"replicates": own[split]} if split in own else {"split": split})
    name, factor = ("conservative", np.sqrt(1 / 8 + 4)) if split == "own holdouts" else ("bootstrap", 1)
    changes = result.results.query("method == 'wring' and concept == 'kind'").groupby("replicate")["change"].mean()
    error = factor * changes.std()
    expected = [*stats.t.interval(0.95, 7, changes.mean(), error), 2 * stats.t.sf(abs(changes.mean()) / error, 7)]
    np.testing.assert_allclose(wj.compare(result, method="wring")[TESTED].iloc[1], expected, atol=1e-4)
    assert result.run["settings"]["interval"] == name


def test_a_comparison_with_no_split_says_why_it_has_no_interval(audit, data):
    result = audit(split="none", methods={"edited": data.queries + np.float32(data.axes[2])})
    with pytest.warns(wj.WringWarning, match="one replicate.*`split` holdout"):
        assert wj.compare(result)[TESTED].isna().all(axis=None)
    assert result.run["settings"]["interval"] == "none"


def test_a_comparison_of_a_metric_that_was_not_measured_says_so(audit):
    with pytest.warns(wj.WringWarning, match="no figure of precision"):
        assert wj.compare(audit(), metric="precision")[TESTED].isna().all(axis=None)


def test_a_saved_result_keeps_its_halves(result, tmp_path):
    result.save(tmp_path)
    loaded = wj.load_result(tmp_path)
    pd.testing.assert_frame_equal(loaded.summary, result.summary)
    pd.testing.assert_frame_equal(wj.compare(loaded), wj.compare(result))
    assert set(loaded.results["replicate"]) == set(range(8))


@pytest.mark.parametrize(("version", "name"), [(1, "percentile"), (2, "conservative"), (3, "halves")])
def test_a_stored_result_keeps_its_intervals_when_opened_and_saved_again(version, name, tmp_path):
    stored = pd.read_csv(KEPT / f"result-v{version}/summary.csv")
    wj.load_result(KEPT / f"result-v{version}").save(tmp_path)
    again = wj.load_result(tmp_path)
    np.testing.assert_allclose(interval(again.summary, "dp"), interval(stored, "dp"), atol=1e-6)
    assert again.run["settings"]["interval"] == name


def test_a_users_metric_has_the_conservative_interval_and_the_others_keep_their_halves(audit, conservative, result):
    metrics = {"count": lambda groups, _: (groups == 0).sum(), "first": lambda groups, _: (groups[:10] == 0).mean()}
    found, expected = audit(metrics=metrics).summary, conservative(metrics=metrics).summary
    for name in metrics:
        np.testing.assert_allclose(interval(found, name), interval(expected, name), atol=1e-6)
    np.testing.assert_allclose(interval(found, "dp"), interval(result.summary, "dp"), atol=1e-6)
